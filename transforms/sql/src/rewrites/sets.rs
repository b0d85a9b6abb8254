//! `except all` and `intersect all` count equal rows. DataFusion only asks whether the other side has one.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use super::{columns, project, with_row_number};

/// Numbers the copies of each row on both sides, so that each copy matches at most one.
pub(crate) fn count_copies(plan: LogicalPlan) -> Result<LogicalPlan> {
    let counted = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(mut join)
            if matches!(join.join_type, JoinType::LeftAnti | JoinType::LeftSemi)
                && join.null_equality == NullEquality::NullEqualsNull
                && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_))) =>
        {
            let (own, (left, right)) = (columns(&join.schema), join.on.iter().cloned().unzip());
            join.left = Arc::new(with_row_number(join.left, left, Vec::new(), "__left_copy")?);
            join.right = Arc::new(with_row_number(join.right, right, Vec::new(), "__right_copy")?);
            join.on.push(["__left_copy", "__right_copy"].map(|name| Expr::Column(Column::from_name(name))).into());
            project(LogicalPlan::Join(join).recompute_schema()?, own).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(counted?.data)
}
