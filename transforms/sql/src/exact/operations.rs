//! What a binary operator means for the types of its operands.

use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator as Op, binary_expr};
use datafusion::sql::sqlparser::ast::BinaryOperator as Written;
use fanfold::arrow::datatypes::DataType as T;

use super::coercion::{INTERVAL, TIMESTAMP, align, convert, dot_matches_line_ends};
use crate::functions::call;

/// Those that DataFusion cannot plan for some types unless [`operation`] has seen them first.
pub(crate) fn operator(written: &Written) -> Option<Op> {
    Some(match written {
        Written::Plus => Op::Plus,
        Written::Minus => Op::Minus,
        Written::Multiply => Op::Multiply,
        Written::Divide => Op::Divide,
        Written::Eq => Op::Eq,
        Written::NotEq => Op::NotEq,
        Written::Lt => Op::Lt,
        Written::LtEq => Op::LtEq,
        Written::Gt => Op::Gt,
        Written::GtEq => Op::GtEq,
        _ => return None,
    })
}

pub(super) fn compares(op: Op) -> bool {
    matches!(
        op,
        Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq | Op::IsDistinctFrom | Op::IsNotDistinctFrom
    )
}

pub(crate) fn operation(mut left: Expr, op: Op, mut right: Expr, schema: &DFSchema) -> Result<Expr> {
    match op {
        Op::BitwiseXor => {
            return plan_err!("`^` means a power in some databases and exclusive or in others; use power(x, y)");
        }
        Op::RegexMatch | Op::RegexIMatch | Op::RegexNotMatch | Op::RegexNotIMatch => dot_matches_line_ends(&mut right),
        Op::Plus | Op::Minus | Op::Multiply | Op::Divide => return arithmetic(left, op, right, schema),
        _ if compares(op) => align(vec![&mut left, &mut right], true, schema),
        _ => {}
    }
    Ok(binary_expr(left, op, right))
}

fn arithmetic(mut left: Expr, op: Op, mut right: Expr, schema: &DFSchema) -> Result<Expr> {
    let (Ok(a), Ok(b)) = (left.get_type(schema), right.get_type(schema)) else {
        return Ok(binary_expr(left, op, right));
    };
    let is_span = |own: &T| matches!(own, T::Interval(_) | T::Duration(_));
    let is_time = |own: &T| matches!(own, T::Time32(_) | T::Time64(_));
    let is_column_of_integers = |expr: &Expr, own: &T| own.is_integer() && expr.as_literal().is_none();
    match (&a, op, &b) {
        (_, Op::Multiply, _) if is_span(&a) => return call("multiply_interval", vec![left, right]),
        (_, Op::Multiply, _) if is_span(&b) => return call("multiply_interval", vec![right, left]),
        (_, Op::Divide, _) if is_span(&a) => return call("divide_interval", vec![left, right]),
        // Arrow would give a date, and drop the hours.
        (T::Date32, Op::Plus | Op::Minus, _) if is_span(&b) || is_time(&b) => {
            convert(&mut left, &TIMESTAMP);
            convert(&mut right, &INTERVAL);
        }
        (_, Op::Plus, T::Date32) if is_span(&a) || is_time(&a) => {
            convert(&mut left, &INTERVAL);
            convert(&mut right, &TIMESTAMP);
        }
        (T::Date32, Op::Minus, T::Timestamp(..)) | (T::Utf8, Op::Minus, T::Date32 | T::Timestamp(..)) => {
            convert(&mut left, &b)
        }
        (T::Timestamp(..), Op::Minus, T::Date32) | (T::Date32 | T::Timestamp(..), Op::Minus, T::Utf8) => {
            convert(&mut right, &a)
        }
        (T::Timestamp(..), Op::Plus, T::Utf8) | (T::Interval(_), _, T::Duration(_)) => convert(&mut right, &INTERVAL),
        (T::Duration(_), _, T::Interval(_)) => convert(&mut left, &INTERVAL),
        // A real holds only 7 digits.
        (T::Float32, ..) if is_column_of_integers(&right, &b) => convert(&mut left, &T::Float64),
        (.., T::Float32) if is_column_of_integers(&left, &a) => convert(&mut right, &T::Float64),
        _ => {}
    }
    Ok(binary_expr(left, op, right))
}
