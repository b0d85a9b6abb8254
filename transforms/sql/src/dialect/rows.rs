//! Comparisons of rows, such as `(a, b) = (1, 2)`, value by value. As structs, their nulls would be equal.

use datafusion::sql::sqlparser::ast::{BinaryOperator as Op, Expr};
use fanfold::{Error, Result};

use super::chains::balanced;
use super::syntax::template;

pub(super) fn rewritten(expr: &Expr) -> Result<Option<Expr>> {
    let each = |row: &[Expr], test: fn(Box<Expr>) -> Expr| {
        balanced(row.iter().map(|value| test(Box::new(value.clone()))).collect(), &Op::And)
    };
    Ok(match expr {
        Expr::IsNull(value) => values(value).map(|row| each(row, Expr::IsNull)),
        Expr::IsNotNull(value) => values(value).map(|row| each(row, Expr::IsNotNull)),
        Expr::BinaryOp { left, op, right } => match (values(left), values(right)) {
            (Some(left), Some(right)) => compare(left, op, right)?,
            _ => None,
        },
        Expr::InList { expr, list, negated } => {
            let (Some(row), Some(others)) = (values(expr), list.iter().map(values).collect::<Option<Vec<_>>>()) else {
                return Ok(None);
            };
            let (op, join) = if *negated { (Op::NotEq, Op::And) } else { (Op::Eq, Op::Or) };
            let tests = others.into_iter().map(|other| compare(row, &op, other)).collect::<Result<Option<_>>>()?;
            tests.map(|tests| balanced(tests, &join))
        }
        _ => None,
    })
}

fn values(expr: &Expr) -> Option<&[Expr]> {
    if let Expr::Tuple(values) = expr { Some(values) } else { None }
}

fn compare(left: &[Expr], op: &Op, right: &[Expr]) -> Result<Option<Expr>> {
    if left.len() != right.len() {
        return Err(Error::invalid(format!("a row of {} values is compared with one of {}", left.len(), right.len())));
    }
    let pair = |(a, b): (&Expr, &Expr)| Expr::BinaryOp {
        left: Box::new(a.clone()),
        op: op.clone(),
        right: Box::new(b.clone()),
    };
    let mut pairs = left.iter().zip(right);
    let sql = match op {
        Op::Eq => return Ok(Some(balanced(pairs.map(pair).collect(), &Op::And))),
        Op::NotEq => return Ok(Some(balanced(pairs.map(pair).collect(), &Op::Or))),
        Op::Lt | Op::LtEq => "case when $1 = $2 then $3 else $1 < $2 end",
        Op::Gt | Op::GtEq => "case when $1 = $2 then $3 else $1 > $2 end",
        _ => return Ok(None),
    };
    let last = pairs.next_back().map(pair);
    last.map(|last| pairs.try_rfold(last, |later, (a, b)| template(sql, &[a, b, &later]))).transpose()
}
