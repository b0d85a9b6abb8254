//! Refuses the clauses that the parser knows and DataFusion would pass over.

use std::ops::ControlFlow;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, Fetch, Function, FunctionArgumentClause, FunctionArguments, GroupByExpr, LimitClause, OrderByExpr, Query,
    Select, TableFactor, Value, VisitMut, VisitorMut,
};
use fanfold::{Error, Result};

use super::syntax::last_name;
use super::visit::{flow, walk};

/// The functions that can skip nulls.
const OF_NEIGHBOURS: [&str; 6] = ["array_agg", "first_value", "lag", "last_value", "lead", "nth_value"];

pub(super) fn check(tree: &mut impl VisitMut, state: &SessionState) -> Result<()> {
    walk(tree, &mut Clauses { state })
}

struct Clauses<'a> {
    state: &'a SessionState,
}

fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    match clauses.into_iter().find(|(is_used, _)| *is_used) {
        Some((_, clause)) => Err(Error::invalid(format!("not supported: {clause}"))),
        None => Ok(()),
    }
}

impl VisitorMut for Clauses<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let fetch = query.fetch.take();
        let (has_limit, has_limit_by) = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, limit_by, .. }) => (limit.is_some(), !limit_by.is_empty()),
            other => (other.is_some(), false),
        };
        flow(refuse([
            (!query.locks.is_empty(), "`for update` and `for share`"),
            (query.for_clause.is_some(), "`for json` and `for xml`"),
            (query.settings.is_some(), "`settings`"),
            (query.format_clause.is_some(), "`format`"),
            (has_limit_by, "`limit by`; use `distinct on` or row_number()"),
            (query.order_by.as_ref().is_some_and(|order| order.interpolate.is_some()), "`interpolate`"),
            (fetch.as_ref().is_some_and(|fetch| fetch.with_ties), "`with ties`; filter on rank()"),
            (fetch.as_ref().is_some_and(|fetch| fetch.percent), "`percent`; filter on cume_dist()"),
            (fetch.is_some() && has_limit, "both `limit` and `fetch`"),
        ]))?;
        if let Some(Fetch { quantity, .. }) = fetch {
            let offset = match query.limit_clause.take() {
                Some(LimitClause::LimitOffset { offset, .. }) => offset,
                _ => None,
            };
            let limit = quantity.or(Some(Expr::value(Value::Number("1".to_owned(), false))));
            query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_order_by_expr(&mut self, key: &mut OrderByExpr) -> ControlFlow<Error> {
        flow(refuse([(key.with_fill.is_some(), "`with fill`; join with generate_series")]))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        flow(refuse([
            (select.prewhere.is_some(), "`prewhere`; use `where`"),
            (!select.connect_by.is_empty(), "`connect by`; use `with recursive`"),
            (!modifiers.is_empty(), "`with rollup`, `with cube` and `with totals`; write `group by rollup (…)`"),
            (select.exclude.is_some(), "`exclude` after the select list; put it after the star"),
            (select.value_table_mode.is_some(), "`as struct` and `as value`"),
            (!select.distribute_by.is_empty(), "`distribute by`"),
        ]))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        const SAMPLE: &str = "`tablesample`; filter with `where random() < 0.1`";
        flow(match table {
            TableFactor::Table { with_hints, version, partitions, json_path, sample, index_hints, args, .. } => {
                refuse([
                    (sample.is_some(), SAMPLE),
                    (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
                    (version.is_some(), "a table's version"),
                    (!partitions.is_empty(), "`partition` after a table; use `where`"),
                    (json_path.is_some(), "a path after a table"),
                    (args.as_ref().is_some_and(|args| args.settings.is_some()), "`settings`"),
                ])
            }
            TableFactor::Derived { sample, .. } => refuse([(sample.is_some(), SAMPLE)]),
            TableFactor::UNNEST { with_offset, .. } => refuse([(*with_offset, "`with offset`; use `with ordinality`")]),
            TableFactor::Function { .. } | TableFactor::NestedJoin { .. } => Ok(()),
            other => refuse([(true, &format!("`{other}`"))]),
        })
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(match expr {
            Expr::Function(function) => self.function(function),
            Expr::Cast { format, .. } => refuse([(format.is_some(), "`format` in a cast; use to_char or to_date")]),
            Expr::Collate { .. } => refuse([(true, "`collate`; text is compared by its bytes")]),
            // DataFusion would print the parser's own names for these.
            Expr::JsonAccess { .. }
            | Expr::IsJson { .. }
            | Expr::IsNormalized { .. }
            | Expr::InUnnest { .. }
            | Expr::RLike { .. }
            | Expr::Convert { .. }
            | Expr::Prefixed { .. }
            | Expr::MatchAgainst { .. }
            | Expr::OuterJoin(_)
            | Expr::Prior(_)
            | Expr::MemberOf(_) => refuse([(true, &format!("`{expr}`"))]),
            _ => Ok(()),
        })
    }
}

impl Clauses<'_> {
    fn function(&self, function: &Function) -> Result<()> {
        let name = last_name(&function.name);
        let takes_rows = self.state.aggregate_functions().contains_key(&name)
            || matches!(name.as_str(), "json_agg" | "jsonb_agg" | "percentile_disc" | "mode");
        let (mut is_distinct, mut is_ordered, mut skips_nulls) = (false, false, function.null_treatment.is_some());
        if let FunctionArguments::List(list) = &function.args {
            is_distinct = list.duplicate_treatment.is_some();
            for clause in &list.clauses {
                match clause {
                    FunctionArgumentClause::OrderBy(_) => is_ordered = true,
                    FunctionArgumentClause::IgnoreOrRespectNulls(_) => skips_nulls = true,
                    other => refuse([(true, &format!("`{other}` in {name}"))])?,
                }
            }
        }
        refuse([
            (function.parameters != FunctionArguments::None, &format!("parameters before the arguments of {name}")),
            (!takes_rows && is_distinct, &format!("`distinct` in {name}")),
            (!takes_rows && function.filter.is_some(), &format!("`filter` after {name}")),
            (!takes_rows && !function.within_group.is_empty(), &format!("`within group` after {name}")),
            ((!takes_rows || function.over.is_some()) && is_ordered, &format!("`order by` in {name}")),
            (skips_nulls && !OF_NEIGHBOURS.contains(&name.as_str()), &format!("`ignore nulls` in {name}")),
        ])
    }
}
