//! The `route` transform.

use std::collections::BTreeSet;

use fanfold::arrow::compute::not;
use fanfold::dag::{Blueprint, InputSchemas, Processor, Transform, Volatility};
use fanfold::runtime::{Collector, Inputs};
use fanfold::{Error, Result, async_trait};

use crate::condition::{Condition, Conditions, definition, passing_on};
use crate::errors::all_or_mistakes;

const UNMATCHED: &str = "unmatched";

/// Sends each row to the port of the first route whose condition is true, or else to the port `unmatched`.
///
/// ```
/// use fanfold::Vertex;
/// use fanfold_transform_sql::{Filter, Route};
///
/// let by_size = Route::new().route("large", "amount > 100").route("small", "amount > 0");
/// let sizes = Vertex::transform("sizes", by_size).input("raw");
/// let review = Vertex::transform("review", Filter::new("not verified")).input("sizes.large");
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Route {
    routes: Vec<(String, String)>,
}

impl Route {
    /// A transform with no routes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a route, which sees the rows that no earlier one took. Several routes may share a port.
    pub fn route(mut self, port: impl Into<String>, condition: impl Into<String>) -> Self {
        self.routes.push((port.into(), condition.into()));
        self
    }
}

#[async_trait]
impl Transform for Route {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        if self.routes.is_empty() {
            return Err(Error::invalid("it has no routes")
                .with_help("add one, such as routes = [{ port = \"large\", where = \"amount > 100\" }]")
                .with_setting("routes"));
        }
        let schema = inputs.merged()?;
        let conditions = Conditions::new(&schema, inputs)?;
        let routes = all_or_mistakes(self.routes.iter().enumerate().map(|(index, (port, sql))| {
            let condition = conditions.compile(sql, &format!("routes.{index}.where"));
            let reserved = ["", UNMATCHED, "rejected"].contains(&port.as_str()).then(|| {
                Error::invalid(format!("a route's port cannot be named `{port}`"))
                    .with_help("choose another name")
                    .with_setting(format!("routes.{index}.port"))
            });
            Error::all(reserved.into_iter().chain(condition.as_ref().err().cloned()))?;
            Ok((port.clone(), condition?))
        }))?;
        let routes_by = routes.iter().find_map(|(_, condition)| condition.volatile_call.clone());
        let mut seen = BTreeSet::new();
        let ports = self.routes.iter().map(|(port, _)| port).filter(|port| seen.insert(*port));
        let blueprint = ports.fold(Blueprint::new(Router { routes }), |so_far, port| so_far.port(port, schema.clone()));
        let blueprint = blueprint.volatility(Volatility { routes_by, ..inputs.volatility() });
        Ok(blueprint.depends(passing_on(&schema)).defined_by(definition(&self.routes)).guarded_port(UNMATCHED, schema))
    }
}

struct Router {
    routes: Vec<(String, Condition)>,
}

#[async_trait]
impl Processor for Router {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        let mut input = inputs.merged()?;
        while let Some(mut rows) = input.next_rows().await? {
            for (port, condition) in &self.routes {
                let matches = condition.matches(&rows)?;
                out.emit_to(port, rows.filter(&matches)?).await?;
                rows = rows.filter(&not(&matches)?)?;
            }
            out.emit_to(UNMATCHED, rows).await?;
        }
        Ok(())
    }
}
