//! Flattens long chains of operators. DataFusion walks an operator's operands again for each one above it.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, VisitMut, VisitorMut};
use fanfold::{Error, Result};

use super::syntax::{call, null, text};
use super::visit::walk;
use crate::exact::Chain;

/// A shorter chain stays as it is, for the optimizer to look into. A balanced tree is never this deep.
const LONG: usize = 15;
const DEEPEST: usize = 200;

pub(super) fn flatten(tree: &mut impl VisitMut) -> Result<()> {
    walk(tree, &mut Flattener { depth: 0 })
}

struct Flattener {
    depth: usize,
}

impl VisitorMut for Flattener {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.depth += 1;
        if self.depth > DEEPEST {
            return ControlFlow::Break(Error::invalid(format!("an expression is nested more than {DEEPEST} deep")));
        }
        if let Expr::BinaryOp { op: last, .. } = expr {
            let last = last.clone();
            let is_logic = matches!(last, BinaryOperator::And | BinaryOperator::Or);
            let belongs = |op: &BinaryOperator| if is_logic { *op == last } else { Chain::sign(op).is_some() };
            if let Some((operators, terms)) = take_long(expr, belongs) {
                let signs = String::from_iter(operators.iter().filter_map(Chain::sign));
                *expr = if is_logic {
                    balanced(terms, &last)
                } else {
                    call(Chain::NAME, [text(signs)].into_iter().chain(terms))
                };
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

fn take_long(expr: &mut Expr, belongs: impl Fn(&BinaryOperator) -> bool) -> Option<(Vec<BinaryOperator>, Vec<Expr>)> {
    let mut spine = std::iter::successors(Some(&*expr), |expr| match expr {
        Expr::BinaryOp { left, op, .. } if belongs(op) => Some(left),
        _ => None,
    });
    spine.nth(LONG)?;
    let (mut operators, mut terms, mut rest) = (Vec::new(), Vec::new(), std::mem::replace(expr, null()));
    loop {
        match rest {
            Expr::BinaryOp { left, op, right } if belongs(&op) => {
                operators.push(op);
                terms.push(*right);
                rest = *left;
            }
            first => break terms.push(first),
        }
    }
    operators.reverse();
    terms.reverse();
    Some((operators, terms))
}

pub(super) fn balanced(mut terms: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if terms.len() <= 1 {
        return terms.pop().unwrap_or_else(null);
    }
    let right = Box::new(balanced(terms.split_off(terms.len() / 2), op));
    Expr::BinaryOp { left: Box::new(balanced(terms, op)), op: op.clone(), right }
}
