//! An input as a table of DataFusion's.

use std::any::Any;
use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableSource, TableType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::streaming::StreamingTableExec;
use fanfold::arrow::compute::SortOptions;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::async_trait;
use fanfold::dag::Edge;

use super::feed::Feeds;

/// It holds no rows: each task's session brings its own [`Feeds`].
#[derive(Debug, Clone)]
pub(crate) struct InputTable {
    /// Its place among the vertex's inputs.
    pub(crate) input: usize,
    schema: SchemaRef,
    /// Set if the input's rows are this aggregate's partial states, which a scan merges.
    pub(super) partial: Option<Arc<AggregateExec>>,
    /// Set if the rows must cross this edge, which does a part of the plan.
    pub(super) edge: Option<Edge>,
    /// The columns by which that edge hashes them, and the order in which it gives them.
    pub(super) hashed_by: Vec<usize>,
    pub(super) order: Vec<(usize, SortOptions)>,
}

impl InputTable {
    pub(crate) fn new(input: usize, schema: SchemaRef) -> Self {
        Self { input, schema, partial: None, edge: None, hashed_by: Vec::new(), order: Vec::new() }
    }

    /// The same table with further columns at its end.
    pub(super) fn widened(&self, schema: SchemaRef) -> Self {
        Self { schema, ..self.clone() }
    }

    pub(crate) fn of(scan: &TableScan) -> Option<Arc<Self>> {
        let provider: Arc<dyn Any + Send + Sync> = source_as_provider(&scan.source).ok()?;
        provider.downcast().ok()
    }

    /// A scan of this table to put in the place of `branch`, made from one that `branch` holds.
    pub(super) fn standing_for(self, branch: &LogicalPlan, scan: &TableScan) -> LogicalPlan {
        let mut received = scan.clone();
        (received.source, received.projection) = (self.into_source(), None);
        (received.projected_schema, received.fetch) = (branch.schema().clone(), None);
        LogicalPlan::TableScan(received)
    }

    pub(crate) fn into_source(self) -> Arc<dyn TableSource> {
        provider_as_source(Arc::new(self))
    }
}

#[async_trait]
impl TableProvider for InputTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let feeds = session.config().get_extension::<Feeds>();
        let feeds = feeds.ok_or_else(|| internal_datafusion_err!("the session has no inputs"))?;
        let schema = self.partial.as_ref().map_or_else(|| self.schema.clone(), |partial| partial.schema());
        let stream = feeds.scan(self.input, schema.clone());
        let sorted_by = |&(index, options): &(usize, SortOptions)| {
            let place = projection.map_or(Some(index), |columns| columns.iter().position(|column| *column == index))?;
            Some(PhysicalSortExpr::new(Arc::new(Column::new(schema.field(index).name(), place)), options))
        };
        let order = LexOrdering::new(self.order.iter().map_while(sorted_by));
        let rows = Arc::new(StreamingTableExec::try_new(schema, vec![stream], projection, order, false, None)?);
        let Some(partial) = &self.partial else { return Ok(rows) };
        Ok(Arc::new(AggregateExec::try_new(
            AggregateMode::Final,
            partial.group_expr().as_final(),
            partial.aggr_expr().to_vec(),
            vec![None; partial.aggr_expr().len()],
            rows,
            partial.input_schema(),
        )?))
    }
}
