//! All that SQL can name: the vertex's inputs and the built-in functions. No file or URL is among them.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::{DataType as SqlType, ExactNumberInfo, TimezoneInfo};
use fanfold::arrow::datatypes::{DataType, Field, FieldRef, SchemaRef, TimeUnit};

use super::Names;
use super::operators::Operators;
use crate::errors::external;
use crate::exact::Chain;
use crate::functions;
use crate::query::InputTable;
use crate::rewrites::optimizer;

/// DataFusion's functions, with ours in place of those of the same name.
pub(super) fn session(config: SessionConfig) -> Result<SessionState> {
    let builder = SessionStateBuilder::new_with_default_features().with_config(config);
    let mut builder = builder.with_optimizer_rules(optimizer::rules());
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(Operators));
    let mut state = builder.build();
    // The first two need a file of DataFusion's own, and the last gives an array where PostgreSQL gives rows.
    for name in ["input_file_name", "file_row_index", "generate_series"] {
        state.deregister_udf(name)?;
    }
    let ceiling = state.udf("ceil")?.as_ref().clone().with_aliases(["ceiling"]);
    for function in functions::all().cloned().chain([Chain::function(), ceiling].map(Arc::new)) {
        state.register_udf(function)?;
    }
    for (name, alias) in [("bool_and", "every"), ("var", "variance")] {
        state.register_udaf(Arc::new(state.udaf(name)?.as_ref().clone().with_aliases([alias])))?;
    }
    Ok(state)
}

pub(super) struct Catalog<'a> {
    state: &'a SessionState,
    names: &'a Names,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(state: &'a SessionState, names: &'a Names) -> Self {
        Self { state, names }
    }
}

impl ContextProvider for Catalog<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let name = name.to_vec().join(".");
        let input = self.names.find_table(&name).ok_or_else(|| external(self.names.unknown_table(&name)))?;
        Ok(InputTable::new(input, self.names.folded_schema(input)).into_source())
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(SchemaTypes))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.state.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}

/// Gives type names the meaning that they have in a `schema`. DataFusion's nanoseconds end in the year 2262.
#[derive(Debug)]
struct SchemaTypes;

impl TypePlanner for SchemaTypes {
    fn plan_type_field(&self, sql_type: &SqlType) -> Result<Option<FieldRef>> {
        let micros = TimeUnit::Microsecond;
        let data_type = match sql_type {
            SqlType::Timestamp(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
                DataType::Timestamp(micros, None)
            }
            SqlType::Timestamp(None, _) => DataType::Timestamp(micros, Some("UTC".into())),
            SqlType::Time(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => DataType::Time64(micros),
            SqlType::Float(ExactNumberInfo::Precision(..=24)) => DataType::Float32,
            SqlType::Float(_) => DataType::Float64,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}
