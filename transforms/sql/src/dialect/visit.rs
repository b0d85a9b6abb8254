//! Walks a syntax tree. The parser's walk is generic over the visitor, and each copy of it is megabytes of code to
//! compile, so all visitors share one.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Expr, VisitMut, VisitorMut};
use fanfold::{Error, Result};

pub(super) fn walk(tree: &mut impl VisitMut, visitor: &mut dyn VisitorMut<Break = Error>) -> Result<()> {
    tree.visit(&mut Shared(visitor)).break_value().map_or(Ok(()), Err)
}

/// From the leaves up.
pub(super) fn each_expr(tree: &mut impl VisitMut, change: impl FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    walk(tree, &mut EachExpr(change))
}

pub(super) fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

struct EachExpr<F>(F);

impl<F: FnMut(&mut Expr) -> Result<()>> VisitorMut for EachExpr<F> {
    type Break = Error;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(self.0(expr))
    }
}

struct Shared<'a>(&'a mut dyn VisitorMut<Break = Error>);

macro_rules! forward {
    ($($node:ident: $($hook:ident),+;)+) => {
        $($(fn $hook(&mut self, node: &mut ast::$node) -> ControlFlow<Error> {
            self.0.$hook(node)
        })+)+
    };
}

impl VisitorMut for Shared<'_> {
    type Break = Error;

    forward! {
        Query: pre_visit_query, post_visit_query;
        Select: pre_visit_select, post_visit_select;
        ObjectName: pre_visit_relation, post_visit_relation;
        TableFactor: pre_visit_table_factor, post_visit_table_factor;
        Expr: pre_visit_expr, post_visit_expr;
        Statement: pre_visit_statement, post_visit_statement;
        ValueWithSpan: pre_visit_value, post_visit_value;
        Ident: pre_visit_ident, post_visit_ident;
        OrderBy: pre_visit_order_by, post_visit_order_by;
        OrderByExpr: pre_visit_order_by_expr, post_visit_order_by_expr;
        GroupByExpr: pre_visit_group_by, post_visit_group_by;
    }
}
