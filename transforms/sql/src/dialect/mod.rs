//! From SQL text to DataFusion's logical plans and expressions.

mod aggregates;
mod calls;
mod catalog;
mod chains;
mod clauses;
mod expressions;
mod grammar;
mod names;
mod operators;
mod resolve;
mod rows;
mod scope;
mod syntax;
mod table_functions;
mod visit;

use std::sync::Arc;
use std::time::SystemTime;

use chrono::{DateTime, SubsecRound, Utc};
use datafusion::common::{DFSchema, SchemaError};
use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::execution::SessionState;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::prelude::SessionConfig;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{Statement, VisitMut};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::Token;
use fanfold::arrow::datatypes::{FieldRef, SchemaRef};
use fanfold::{Error, Result};

use self::catalog::Catalog;
pub(crate) use self::names::Names;
use self::names::Spellings;
use crate::errors::{known_names, mistake, plain_message};
use crate::exact;
use crate::rewrites::subqueries::{self, NameGenerator};
use crate::rewrites::{guards, ordering, sets};

/// For parsing and planning, which recurse as deep as the SQL is nested. Only what is used takes memory.
const STACK_BYTES: usize = 64 << 20;

/// The settings that planning and running share.
pub(crate) fn session_config() -> Result<SessionConfig> {
    let mut config = SessionConfig::new().with_target_partitions(1).with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.set("datafusion.execution.time_zone", "UTC").map_err(|error| Error::invalid(plain_message(&error)))?;
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.enable_subquery_sort_elimination = false;
    options.execution.skip_physical_aggregate_schema_check = true;
    // The default gives up after 100,000 rows, too few to see that a million keys repeat.
    options.execution.skip_partial_aggregation_probe_rows_threshold = 1_000_000;
    // Streams have no statistics, so joins are arranged from the sizes that each task measures.
    options.optimizer.join_reordering = false;
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_dynamic_filter_pushdown = false;
    Ok(config)
}

/// Plans one vertex's SQL.
pub(crate) struct Planner {
    pub(crate) state: SessionState,
    pub(crate) names: Names,
}

pub(crate) struct PlannedQuery {
    pub(crate) as_written: LogicalPlan,
    pub(crate) optimized: LogicalPlan,
    /// The names of its columns.
    pub(crate) columns: Vec<String>,
}

impl Planner {
    pub(crate) fn new<'a>(tables: impl IntoIterator<Item = (&'a str, &'a SchemaRef)>, now: SystemTime) -> Result<Self> {
        let mut state = catalog::session(session_config()?).map_err(mistake)?;
        state.mark_start_execution();
        state.execution_props_mut().query_execution_start_time = Some(DateTime::<Utc>::from(now).trunc_subsecs(6));
        Ok(Self { state, names: Names::new(tables) })
    }

    pub(crate) fn query(&self, sql: &str) -> Result<PlannedQuery> {
        stacker::grow(STACK_BYTES, || self.plan_query(sql))
    }

    fn plan_query(&self, sql: &str) -> Result<PlannedQuery> {
        let statements = grammar::parser(sql).and_then(|mut parser| parser.parse_statements());
        let mut statements = statements.map_err(syntax_mistake)?;
        let (Some(mut statement @ Statement::Query(_)), true) = (statements.pop(), statements.is_empty()) else {
            return Err(not_a_query());
        };
        let own_aliases = self.names.result_aliases(&statement);
        let spellings = self.prepare(&mut statement, true)?;
        let explain = |error| self.explain(error, &spellings);
        let catalog = Catalog::new(&self.state, &self.names);
        let plan = SqlToRel::new(&catalog).sql_statement_to_plan(statement).map_err(explain)?;
        let only_queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        only_queries.verify_plan(&plan).map_err(|_| not_a_query())?;
        let name = |(index, field): (usize, &FieldRef)| match own_aliases.get(field.name()) {
            Some(alias) => alias.clone(),
            None => self.names.spell_output(&plan, index, &spellings),
        };
        let columns = plan.schema().fields().iter().enumerate().map(name).collect();
        Ok(PlannedQuery { optimized: self.optimize(plan.clone()).map_err(explain)?, as_written: plan, columns })
    }

    /// Folds the names in a syntax tree, and rewrites what DataFusion would misread.
    fn prepare(&self, tree: &mut impl VisitMut, is_query: bool) -> Result<Spellings> {
        chains::flatten(tree)?;
        let spellings = self.names.fold_all(tree)?;
        clauses::check(tree, &self.state)?;
        expressions::rewrite(tree, is_query)?;
        table_functions::rewrite(tree, &self.names)?;
        resolve::resolve(tree, &self.names)?;
        Ok(spellings)
    }

    /// DataFusion's own joins for a subquery read each input once, so ours are for those that it cannot run.
    fn optimize(&self, plan: LogicalPlan) -> DfResult<LogicalPlan> {
        let (plan, fresh) = (sets::count_copies(ordering::settle(plan)?)?, NameGenerator::default());
        if !subqueries::has_any(&plan) {
            return self.run_optimizer(plan);
        }
        subqueries::refuse_outer_aggregates(&plan)?;
        let plan = subqueries::inline_table_functions(plan, &fresh)?;
        match subqueries::suit_datafusion(&plan).then(|| self.run_optimizer(plan.clone())) {
            Some(Ok(optimized)) if subqueries::can_run(&optimized) => Ok(optimized),
            _ => self.run_optimizer(subqueries::unnest(plan, &fresh)?),
        }
    }

    fn run_optimizer(&self, plan: LogicalPlan) -> DfResult<LogicalPlan> {
        let plan = exact::plan_before_coercion(plan)?;
        let plan = self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {})?;
        let plan = self.state.optimizer().optimize(exact::plan_after_coercion(plan)?, &self.state, |_, _| {})?;
        guards::in_plan(plan, &self.state)
    }

    /// One expression over the columns of `schema`, with its names resolved and nothing else done.
    pub(crate) fn expression(&self, sql: &str, schema: &DFSchema) -> Result<Expr> {
        stacker::grow(STACK_BYTES, || self.plan_expression(sql, schema))
    }

    fn plan_expression(&self, sql: &str, schema: &DFSchema) -> Result<Expr> {
        let parse = || {
            let mut parser = grammar::parser(sql)?;
            let expr = parser.parse_expr()?;
            parser.expect_token(&Token::EOF).map(|_| expr)
        };
        let mut expr = parse().map_err(syntax_mistake)?;
        let spellings = self.prepare(&mut expr, false)?;
        if spellings.has_subquery {
            return Err(Error::invalid("a condition looks at one row, so it cannot hold a subquery")
                .with_help("use a `sql` transform"));
        }
        let catalog = Catalog::new(&self.state, &self.names);
        let planned = SqlToRel::new(&catalog).sql_to_expr(expr, schema, &mut PlannerContext::new());
        planned.map_err(|error| self.explain(error, &spellings))
    }

    pub(crate) fn optimize_expression(&self, expr: Expr, schema: &Arc<DFSchema>) -> DfResult<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(schema.clone())
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let expr = simplifier.coerce(exact::before_coercion(expr, schema)?.data, schema)?;
        let expr = simplifier.simplify(exact::after_coercion(expr, schema)?.data)?;
        Ok(guards::in_expr(expr, false, schema, &self.state)?.data)
    }

    /// DataFusion stops at the first clause with a mistake, so unknown names in the others are added.
    fn explain(&self, error: DataFusionError, spellings: &Spellings) -> Error {
        let mut mistakes: Vec<Error> = error.iter().map(|one| self.mistake(one, spellings)).collect();
        if mistakes.iter().any(|mistake| mistake.message().starts_with("there is no ")) {
            mistakes.extend(spellings.unknown_tables.iter().map(|name| self.names.unknown_table(name)));
            if spellings.unknown_tables.is_empty() {
                mistakes
                    .extend(spellings.unknown_columns.iter().map(|name| unknown_column(name, self.names.columns())));
            }
        }
        let mut seen = std::collections::HashSet::new();
        mistakes.retain(|mistake| seen.insert(mistake.message().to_lowercase()));
        Error::all(mistakes).err().unwrap_or_else(|| Error::invalid(plain_message(&error)))
    }

    fn mistake(&self, error: &DataFusionError, spellings: &Spellings) -> Error {
        let problem = match error.find_root() {
            DataFusionError::SchemaError(problem, _) => problem,
            DataFusionError::External(cause) => {
                return cause.downcast_ref::<Error>().cloned().unwrap_or_else(|| Error::invalid(cause.to_string()));
            }
            _ => return Error::invalid(plain_message(error)),
        };
        let spell = |name| self.names.spell(name, spellings);
        match problem.as_ref() {
            SchemaError::FieldNotFound { field, valid_fields } => {
                let name = spell(&field.name);
                let valid = valid_fields.iter().map(|column| spell(&column.name));
                match &field.relation {
                    Some(table) if !spellings.unknown_columns.iter().any(|unknown| unknown == name) => {
                        let valid: Vec<_> = valid_fields.iter().map(|column| column.flat_name()).collect();
                        unknown_column(&format!("{table}.{name}"), valid.iter().map(String::as_str))
                    }
                    _ => unknown_column(name, valid),
                }
            }
            SchemaError::AmbiguousReference { field } => {
                Error::invalid(format!("more than one table has a column `{}`", spell(&field.name)))
                    .with_help("put the table's name and a dot before it")
            }
            SchemaError::DuplicateQualifiedField { name, .. } | SchemaError::DuplicateUnqualifiedField { name } => {
                Error::invalid(format!("two columns are named `{}`", spell(name)))
                    .with_help("give one of them, or its table, another name with `as`")
            }
        }
    }
}

pub(crate) fn unknown_column<'a>(name: &str, real: impl IntoIterator<Item = &'a str>) -> Error {
    Error::invalid(format!("there is no column `{name}`")).with_help(known_names(name, "columns", real))
}

fn syntax_mistake(error: ParserError) -> Error {
    Error::invalid(plain_message(&error.into()))
}

fn not_a_query() -> Error {
    Error::invalid("it must be one query, such as `select … from …`")
        .with_help("a transform only reads its inputs; an output writes its rows")
}
