//! Computes a subquery for every set of outer values at once, by passing those values up through its nodes as keys.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality, not_impl_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, Filter, Join, Limit, LogicalPlan, LogicalPlanBuilder, Operator,
    SubqueryAlias, Union, Unnest, Window, binary_expr, cast, lit,
};
use fanfold::arrow::datatypes::DataType;

use super::{NameGenerator, any_expr, outer_columns};
use crate::rewrites::{columns, ordering, project, with_row_number};

pub(super) struct Domain<'a> {
    outer: Arc<LogicalPlan>,
    /// Those of its columns that the subquery reads.
    read: Vec<Column>,
    is_distinct: bool,
    fresh: &'a NameGenerator,
}

/// A plan with its own columns first, and the columns after those, which hold the outer values.
type Keyed = (LogicalPlan, Vec<Expr>);

impl<'a> Domain<'a> {
    pub(super) fn distinct(outer: &LogicalPlan, read: Vec<Column>, fresh: &'a NameGenerator) -> Result<Self> {
        // The outer rows are computed twice, and must come out the same.
        if !read.is_empty() && any_expr(outer, Expr::is_volatile_node) {
            return not_impl_err!(
                "this subquery over rows that depend on random(); compute them in an earlier transform"
            );
        }
        Ok(Self { outer: Arc::new(outer.clone()), read, is_distinct: true, fresh })
    }

    pub(super) fn every_row(outer: &Arc<LogicalPlan>, fresh: &'a NameGenerator) -> Self {
        Self { outer: outer.clone(), read: outer.schema().columns(), is_distinct: false, fresh }
    }

    pub(super) fn join_back(
        &self,
        rows: LogicalPlan,
        computed: LogicalPlan,
        keys: Vec<Expr>,
        kind: JoinType,
        filter: Option<Expr>,
    ) -> Result<LogicalPlan> {
        join_by(rows, computed, self.read.iter().cloned().map(Expr::Column).zip(keys).collect(), kind, filter)
    }

    fn is_read_by(&self, plan: &LogicalPlan) -> bool {
        outer_columns(plan).iter().any(|column| self.read.contains(column))
    }

    fn values(&self) -> Result<Keyed> {
        let (values, keys) = self.renamed(self.read.iter().cloned().map(Expr::Column).collect());
        let values = project(self.outer.clone(), values)?;
        Ok((if self.is_distinct { LogicalPlan::Distinct(Distinct::All(Arc::new(values))) } else { values }, keys))
    }

    /// The values under new names, and the columns of those names.
    fn renamed(&self, values: Vec<Expr>) -> (Vec<Expr>, Vec<Expr>) {
        let named = |value: Expr| {
            let name = self.fresh.name();
            (value.alias(&name), Expr::Column(Column::from_name(name)))
        };
        values.into_iter().map(named).unzip()
    }

    /// Gives the values the names of the columns of `like`, and puts the keys after them.
    fn shaped(&self, plan: LogicalPlan, values: Vec<Expr>, keys: Vec<Expr>, like: &LogicalPlan) -> Result<Keyed> {
        let named = |(value, column): (Expr, Column)| match value.unalias() {
            Expr::Column(own) if own == column => Expr::Column(own),
            value => value.alias_qualified(column.relation, column.name),
        };
        let (aliased, keys) = self.renamed(keys);
        Ok((project(plan, values.into_iter().zip(like.schema().columns()).map(named).chain(aliased).collect())?, keys))
    }

    fn bind(&self, expr: &Expr, keys: &[Expr]) -> Result<Expr> {
        let bound = expr.clone().transform_up(|part| {
            let Expr::OuterReferenceColumn(_, column) = &part else { return Ok(Transformed::no(part)) };
            Ok(self
                .read
                .iter()
                .position(|read| read == column)
                .map_or(Transformed::no(part), |at| Transformed::yes(keys[at].clone())))
        });
        Ok(bound?.data)
    }

    fn bind_all(&self, exprs: &[Expr], keys: &[Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.bind(expr, keys)).collect()
    }

    pub(super) fn compute(&self, plan: &LogicalPlan) -> Result<Keyed> {
        let own = columns(plan.schema());
        match plan {
            _ if self.read.is_empty() => Ok((plan.clone(), Vec::new())),
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row && own.is_empty() => self.values(),
            _ if self.is_distinct && !self.is_read_by(plan) => {
                let (values, keys) = self.values()?;
                Ok((join_by(plan.clone(), values, Vec::new(), JoinType::Inner, None)?, keys))
            }
            LogicalPlan::Subquery(marked) => self.compute(&marked.subquery),
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.compute(&sort.input),
            LogicalPlan::Limit(limit) => self.compute(&limit_as_filter(limit, &self.fresh.name())?),
            LogicalPlan::Join(join) => self.join(plan, join),
            LogicalPlan::Union(union) => self.union(plan, union.inputs.iter().map(|input| (**input).clone()).collect()),
            LogicalPlan::Values(values) => {
                let row = |row: &Vec<Expr>| {
                    let typed = row
                        .iter()
                        .zip(plan.schema().fields())
                        .map(|(value, field)| cast(value.clone(), field.data_type().clone()).alias(field.name()));
                    project(LogicalPlanBuilder::empty(true).build()?, typed.collect())
                };
                self.union(plan, values.values.iter().map(row).collect::<Result<_>>()?)
            }
            _ => match plan.inputs()[..] {
                [input] => self.above(plan, self.compute(input)?),
                _ => not_impl_err!("a recursive or materialized query that reads an outer query's columns"),
            },
        }
    }

    /// A node with one input.
    fn above(&self, plan: &LogicalPlan, (input, keys): Keyed) -> Result<Keyed> {
        let input = Arc::new(input);
        let unique = |exprs: &[Expr]| {
            Ok::<_, datafusion::error::DataFusionError>(
                self.renamed(self.bind_all(exprs, &keys)?.into_iter().map(Expr::unalias).collect()),
            )
        };
        match plan {
            LogicalPlan::Projection(node) => {
                self.shaped(Arc::unwrap_or_clone(input), self.bind_all(&node.expr, &keys)?, keys, plan)
            }
            LogicalPlan::Filter(node) => {
                Ok((LogicalPlan::Filter(Filter::try_new(self.bind(&node.predicate, &keys)?, input)?), keys))
            }
            LogicalPlan::Distinct(Distinct::All(_)) => Ok((LogicalPlan::Distinct(Distinct::All(input)), keys)),
            LogicalPlan::SubqueryAlias(node) => {
                let aliased = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(input, node.alias.clone())?);
                self.by_position(aliased, plan)
            }
            LogicalPlan::Unnest(node) => {
                let unnested = Unnest::try_new(input, node.exec_columns.clone(), node.options.clone())?;
                self.shaped(LogicalPlan::Unnest(unnested), columns(plan.schema()), keys, plan)
            }
            LogicalPlan::Distinct(Distinct::On(node)) => {
                let mut order = Vec::from_iter(keys.iter().map(|key| key.clone().sort(true, false)));
                for key in node.sort_expr.iter().flatten() {
                    order.push(key.with_expr(self.bind(&key.expr, &keys)?));
                }
                let (on, values) = (
                    [keys.clone(), self.bind_all(&node.on_expr, &keys)?].concat(),
                    [unique(&node.select_expr)?.0, keys.clone()].concat(),
                );
                let first = DistinctOn::try_new(on, values, node.sort_expr.as_ref().and(Some(order)), input)?;
                self.by_position(LogicalPlan::Distinct(Distinct::On(first)), plan)
            }
            LogicalPlan::Window(node) => {
                let (mut calls, results) = unique(&node.window_expr)?;
                for call in &mut calls {
                    if let Expr::Alias(alias) = call
                        && let Expr::WindowFunction(call) = &mut *alias.expr
                    {
                        call.params.partition_by.splice(..0, keys.clone());
                    }
                }
                let values = [columns(node.input.schema()), results].concat();
                self.shaped(LogicalPlan::Window(Window::try_new(calls, input)?), values, keys, plan)
            }
            LogicalPlan::Aggregate(node) if !node.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) => {
                let ((groups, by), (calls, results)) = (unique(&node.group_expr)?, unique(&node.aggr_expr)?);
                let grouped =
                    LogicalPlan::Aggregate(Aggregate::try_new(input, [groups, keys.clone()].concat(), calls)?);
                if !by.is_empty() {
                    return self.shaped(grouped, [by, results].concat(), keys, plan);
                }
                // With no groups there is one row even for no input, in which a count is 0.
                let (values, all_keys) = self.values()?;
                let joined =
                    join_by(values, grouped, all_keys.iter().cloned().zip(keys).collect(), JoinType::Left, None)?;
                let result = |(result, call): (Expr, &Expr)| match call.clone().unalias() {
                    Expr::AggregateFunction(call)
                        if matches!(call.func.name(), "approx_distinct" | "count" | "regr_count") =>
                    {
                        coalesce(vec![cast(result, DataType::Int64), lit(0_i64)])
                    }
                    _ => result,
                };
                self.shaped(joined, results.into_iter().zip(&node.aggr_expr).map(result).collect(), all_keys, plan)
            }
            _ => not_impl_err!("`rollup`, `cube` or `grouping sets` over rows that depend on an outer query"),
        }
    }

    fn by_position(&self, keyed: LogicalPlan, like: &LogicalPlan) -> Result<Keyed> {
        let mut values = columns(keyed.schema());
        let keys = values.split_off(like.schema().fields().len());
        self.shaped(keyed, values, keys, like)
    }

    fn union(&self, plan: &LogicalPlan, branches: Vec<LogicalPlan>) -> Result<Keyed> {
        let mut inputs =
            branches.iter().map(|branch| Ok(Arc::new(self.compute(branch)?.0))).collect::<Result<Vec<_>>>()?;
        let united = match inputs.len() {
            1 => Arc::unwrap_or_clone(inputs.swap_remove(0)),
            _ => LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?),
        };
        self.by_position(united, plan)
    }

    fn join(&self, plan: &LogicalPlan, join: &Join) -> Result<Keyed> {
        use JoinType::{Full, Inner, Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
        let kind = join.join_type;
        let keys_left_alone = matches!(kind, Inner | Left | LeftSemi | LeftAnti) && !self.is_read_by(&join.right);
        let keys_right_alone =
            !keys_left_alone && matches!(kind, Inner | Right | RightSemi | RightAnti) && !self.is_read_by(&join.left);
        let side =
            |side: &LogicalPlan, is_plain| if is_plain { Ok((side.clone(), Vec::new())) } else { self.compute(side) };
        let ((left, left_keys), (right, right_keys)) =
            (side(&join.left, keys_right_alone)?, side(&join.right, keys_left_alone)?);
        let mut same = Vec::from_iter(left_keys.iter().cloned().zip(right_keys.iter().cloned()));
        let mut terms = Vec::from_iter(join.filter.clone());
        match join.null_equality {
            NullEquality::NullEqualsNull => same.extend(join.on.iter().cloned()),
            NullEquality::NullEqualsNothing => terms.extend(join.on.iter().map(|(a, b)| a.clone().eq(b.clone()))),
        }
        let terms = self.bind_all(&terms, if keys_right_alone { &right_keys } else { &left_keys })?;
        let keys = match kind {
            Full => left_keys.into_iter().zip(right_keys).map(|(a, b)| coalesce(vec![a, b])).collect(),
            Right | RightSemi | RightAnti => right_keys,
            _ if keys_right_alone => right_keys,
            _ => left_keys,
        };
        self.shaped(join_by(left, right, same, kind, conjunction(terms))?, columns(plan.schema()), keys, plan)
    }
}

/// In the `same` pairs, a null matches a null.
fn join_by(
    left: LogicalPlan,
    right: LogicalPlan,
    same: Vec<(Expr, Expr)>,
    kind: JoinType,
    filter: Option<Expr>,
) -> Result<LogicalPlan> {
    let same = same.into_iter().map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b));
    let filter = conjunction(same.chain(filter)).or((kind != JoinType::Inner).then(|| lit(true)));
    let (left, right, nulls) = (Arc::new(left), Arc::new(right), NullEquality::NullEqualsNothing);
    Join::try_new(left, right, Vec::new(), filter, kind, JoinConstraint::On, nulls, false).map(LogicalPlan::Join)
}

/// Each set of outer values has a limit of its own, which only a window can count.
fn limit_as_filter(limit: &Limit, name: &str) -> Result<LogicalPlan> {
    let input = ordering::with_places(&limit.input)?.map_or_else(|| limit.input.clone(), Arc::new);
    let order = Vec::from_iter(ordering::place(&input));
    let number = cast(Expr::Column(Column::from_name(name)), DataType::Int64);
    let count = |count: &Expr| cast(count.clone(), DataType::Int64);
    let taken = number - limit.skip.as_deref().map_or(lit(0_i64), |skip| coalesce(vec![count(skip), lit(0_i64)]));
    let is_early = limit.fetch.as_deref().map(|fetch| taken.clone().gt(count(fetch)).is_not_true());
    let predicate = is_early.into_iter().fold(taken.gt(lit(0_i64)), Expr::and);
    let numbered = Arc::new(with_row_number(input, Vec::new(), order, name)?);
    project(LogicalPlan::Filter(Filter::try_new(predicate, numbered)?), columns(limit.input.schema()))
}
