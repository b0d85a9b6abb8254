//! The `sql` transform.
//!
//! A plan is cut in two. What needs only some of one input's rows runs in the tasks that produce them (`cut`). The
//! rest runs after the exchange: in many tasks if `spread` finds a way to share it out, and otherwise in one.
//! `halves` may cut that rest once more.

mod arrange;
mod cut;
mod dependence;
mod distinct;
mod feed;
mod fragment;
mod grouping;
mod halves;
mod joins;
mod memory;
mod merging;
mod origins;
mod output;
mod partitions;
mod spread;
mod steps;
mod table;

use fanfold::arrow::datatypes::SchemaRef;
use fanfold::dag::{Blueprint, InputSchemas, OriginsKept, Transform};
use fanfold::{Result, async_trait};

pub(crate) use self::cut::any_node;
use self::fragment::Fragment;
use self::halves::Halves;
use self::origins::Arrival;
pub(crate) use self::output::{OutputShape, exchanged_name, with_columns};
use self::spread::Edges;
use self::steps::{KeepOrigins, Steps};
pub(crate) use self::table::InputTable;
use crate::dialect::{PlannedQuery, Planner};
use crate::errors::{in_setting, mistake};
use crate::volatility;

/// Runs a SQL query in which each input is a table of its own name. It gives the same rows at any parallelism.
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    sql: String,
}

impl Query {
    /// `sql` is one `SELECT`, which gives the rows that PostgreSQL gives, but for the manual's few differences.
    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into() }
    }

    async fn blueprint(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        let (names, schemas): (Vec<&str>, Vec<&SchemaRef>) = inputs.iter().unzip();
        let planner = Planner::new(inputs.iter(), inputs.now())?;
        let PlannedQuery { as_written, optimized: plan, columns } = planner.query(&self.sql)?;
        let shape = OutputShape::result(plan.schema(), columns, &schemas);
        let dependence = dependence::of_query(&plan, &shape.schema(), inputs, &planner.state);
        let volatility = volatility::of_query(&as_written, &shape.schema(), inputs);
        let declared =
            |blueprint: Blueprint| blueprint.depends(dependence).volatility(volatility).defined_by(&self.sql);

        if names.len() == 1 && steps::row_by_row(&plan).is_some() {
            let steps = Steps::compile(&plan, &planner.state, shape.clone()).map_err(mistake)?;
            return Ok(declared(steps.keeping_origins(KeepOrigins::Always).into_blueprint()));
        }

        let cut = cut::cut(plan, &planner, names.len()).await.map_err(mistake)?;
        let sizes: Vec<_> = names.iter().map(|name| inputs.source_bytes(name)).collect();
        let edges = spread::edges(&cut.rest, &sizes);
        let arrivals = names.iter().zip(&cut.combiners).map(|(name, combiner)| Arrival {
            is_lookup: inputs.is_lookup(name),
            is_row_by_row: combiner.is_row_by_row(),
        });
        // A plan that cannot take more columns still runs, and then declares that its rows have no origins.
        let with_origins = origins::carry(&cut.rest, &arrivals.collect::<Vec<_>>()).unwrap_or(None);
        let (kept, carried) = match &with_origins {
            Some(with_origins) => (with_origins.kept, with_origins.inputs.clone()),
            None => (OriginsKept::None, Default::default()),
        };
        let arranged = Vec::from_iter(
            cut::scans(&cut.rest)
                .iter()
                .filter_map(|(input, scan)| Some((*input, InputTable::of(scan)?.edge.clone()?))),
        );
        let with_inputs = |mut blueprint: Blueprint, edges: Edges| {
            for (input, combiner) in cut.combiners.into_iter().enumerate() {
                blueprint = blueprint.combiner(names[input], combiner.into_blueprint(carried.contains(&input)));
            }
            edges.into_iter().fold(blueprint, |so_far, (input, edge)| so_far.edge(names[input], edge))
        };

        // Where one exchange would do, two are better only if the first leaves the bulk of the rows where they are.
        let cut_point = halves::cut_point(&cut.rest, &sizes);
        if let Some((aggregate, first_edges)) =
            cut_point.filter(|(_, first_edges)| edges.is_none() || spread::streamed(first_edges).is_some())
            && let Some(Halves { first, second, between }) =
                halves::halves(&cut.rest, (aggregate, &first_edges), shape.clone()).await.map_err(mistake)?
        {
            return Ok(declared(second).keeps_origins(kept).after(with_inputs(first, first_edges), between));
        }
        let rest = if names.len() == 1 && !arranged.is_empty() && steps::row_by_row(&cut.rest).is_some() {
            Steps::compile(&cut.rest, &planner.state, shape)
                .map_err(mistake)?
                .keeping_origins(KeepOrigins::Always)
                .into_blueprint()
        } else {
            let rest = Fragment::after_exchange(cut.rest, with_origins, shape.clone(), (names.len(), edges.as_ref()));
            Blueprint::new(rest.await.map_err(mistake)?).emits(shape.schema()).holds_rows()
        };
        let rest = declared(rest).keeps_origins(kept);
        Ok(match edges {
            Some(edges) => with_inputs(rest, edges),
            None => with_inputs(rest.single_task(), arranged),
        })
    }
}

#[async_trait]
impl Transform for Query {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        self.blueprint(inputs).await.map_err(|error| in_setting(error, "query"))
    }
}
