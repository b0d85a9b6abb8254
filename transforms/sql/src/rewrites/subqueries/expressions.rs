//! Replaces a subquery in an expression by columns that are joined to the node's input.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, ScalarValue, not_impl_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{bool_or, count, first_value};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit, when,
};

use super::domain::Domain;
use super::{NameGenerator, outer_columns};
use crate::functions::call;
use crate::rewrites::columns;

pub(super) struct Attacher<'a> {
    /// Each as it was, and with the columns added so far.
    inputs: Vec<(LogicalPlan, LogicalPlan)>,
    fresh: &'a NameGenerator,
}

impl<'a> Attacher<'a> {
    pub(super) fn new(inputs: Vec<&LogicalPlan>, fresh: &'a NameGenerator) -> Self {
        Self { inputs: inputs.into_iter().map(|input| (input.clone(), input.clone())).collect(), fresh }
    }

    pub(super) fn into_inputs(self) -> Vec<LogicalPlan> {
        self.inputs.into_iter().map(|(_, widened)| widened).collect()
    }

    pub(super) fn replace(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        let negated_if = |negated: bool, test: Expr| if negated { !test } else { test };
        Ok(Transformed::yes(match expr {
            Expr::Exists(Exists { subquery, negated }) => negated_if(negated, self.exists(&subquery.subquery)?),
            Expr::ScalarSubquery(subquery) => {
                let value = first_value(only_column(&subquery.subquery)?, Vec::new());
                call("only_row", self.totals(&subquery.subquery, vec![count(lit(1)), value])?)?
            }
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                negated_if(negated, self.any(*expr, Operator::Eq, &subquery.subquery)?)
            }
            Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => match (quantifier, op.negate()) {
                (SetQuantifier::Any, _) => self.any(*expr, op, &subquery.subquery)?,
                (SetQuantifier::All, Some(opposite)) => !self.any(*expr, opposite, &subquery.subquery)?,
                (SetQuantifier::All, None) => return not_impl_err!("`{op} all` with this subquery"),
            },
            other => return Ok(Transformed::no(other)),
        }))
    }

    fn exists(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        Ok(self.totals(subquery, vec![count(lit(1))])?.swap_remove(0).gt(lit(0_i64)).is_true())
    }

    /// True if the test holds for a row. Otherwise null if there are rows and one side is null, and else false.
    fn any(&mut self, value: Expr, op: Operator, subquery: &LogicalPlan) -> Result<Expr> {
        let column = only_column(subquery)?;
        let outer = value.clone().transform_up(|part| {
            let Expr::Column(column) = &part else { return Ok(Transformed::no(part)) };
            let field = self.inputs.iter().find_map(|(_, input)| part.to_field(input.schema()).ok());
            Ok(Transformed::yes(
                field.map_or(part.clone(), |(_, field)| Expr::OuterReferenceColumn(field, column.clone())),
            ))
        })?;
        let matching =
            LogicalPlanBuilder::from(subquery.clone()).filter(binary_expr(outer.data, op, column.clone()))?;
        let is_found = self.exists(matching.plan())?;
        let has_null = self.totals(subquery, vec![bool_or(column.is_null())])?.swap_remove(0);
        let is_unknown = has_null.clone().is_not_null().and(has_null.or(value.is_null()));
        when(is_found, lit(true)).when(is_unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(false))
    }

    /// Aggregates over the subquery's rows, for each row of the input. With no rows they may all be null.
    fn totals(&mut self, subquery: &LogicalPlan, aggregates: Vec<Expr>) -> Result<Vec<Expr>> {
        let has = |input: &LogicalPlan, column: &Column| input.schema().has_column(column);
        let mut read = outer_columns(subquery);
        read.retain(|column| self.inputs.iter().any(|(_, input)| has(input, column)));
        let has_all = |input: &LogicalPlan| read.iter().all(|column| has(input, column));
        let Some((plain, input)) = self.inputs.iter_mut().find(|(_, input)| has_all(input)) else {
            return not_impl_err!("a subquery that reads both sides of an outer join in its `on`");
        };
        let domain = Domain::distinct(if has_all(plain) { plain } else { input }, read, self.fresh)?;
        let (rows, keys) = domain.compute(subquery)?;
        let names = Vec::from_iter(aggregates.iter().map(|_| self.fresh.name()));
        let aggregates = aggregates.into_iter().zip(&names).map(|(call, name)| call.alias(name));
        let totals = LogicalPlanBuilder::from(rows).aggregate(keys.clone(), aggregates)?.build()?;
        *input = domain.join_back(input.clone(), totals, keys, JoinType::Left, None)?;
        Ok(names.into_iter().map(|name| Expr::Column(Column::from_name(name))).collect())
    }
}

fn only_column(subquery: &LogicalPlan) -> Result<Expr> {
    match &columns(subquery.schema())[..] {
        [only] => Ok(only.clone()),
        _ => not_impl_err!("this subquery with several columns; use `exists`"),
    }
}
