//! Operators and calls whose meaning depends on the types of their operands, as DataFusion plans them.

use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::greatest;
use datafusion::functions_nested::expr_fn::{array_element, array_has_any};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, RawScalarExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, Operator, binary_expr, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator as Op;
use fanfold::arrow::datatypes::DataType;

use crate::exact;
use crate::functions::{call, is_json};

#[derive(Debug)]
pub(super) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let original = |left, right| Ok(PlannerResult::Original(RawBinaryExpr { op: raw.op.clone(), left, right }));
        let (left, right) = (raw.left, raw.right);
        if matches!(raw.op, Op::And | Op::Or) {
            return original(left, right);
        }
        let (Ok((_, a)), Ok((_, b))) = (left.to_field(schema), right.to_field(schema)) else {
            return original(left, right);
        };
        let planned = match &raw.op {
            Op::Arrow => call("json_field", vec![left, right])?,
            Op::LongArrow => call("json_text", vec![call("json_field", vec![left, right])?])?,
            Op::HashArrow => call("json_path", vec![left, right])?,
            Op::HashLongArrow => call("json_text", vec![call("json_path", vec![left, right])?])?,
            Op::Question => call("json_has", vec![left, right])?,
            Op::QuestionPipe => call("json_has_any", vec![left, right])?,
            Op::QuestionAnd => call("json_has_all", vec![left, right])?,
            Op::AtArrow if a.data_type().is_string() && b.data_type().is_string() => {
                call("json_contains", vec![left, right])?
            }
            Op::ArrowAt if a.data_type().is_string() && b.data_type().is_string() => {
                call("json_contains", vec![right, left])?
            }
            Op::PGOverlap => array_has_any(left, right),
            Op::Eq | Op::NotEq if is_json(&a) || is_json(&b) => {
                let op = if raw.op == Op::Eq { Operator::Eq } else { Operator::NotEq };
                binary_expr(call("jsonb", vec![left])?, op, call("jsonb", vec![right])?)
            }
            op if is_json(&a) || is_json(&b) => {
                return plan_err!("not supported: `{op}` on JSON; take the value as text with `->>`, and cast that");
            }
            op => match exact::operator(op) {
                Some(op) => match exact::operation(left, op, right, schema)? {
                    Expr::BinaryExpr(operands) => return original(*operands.left, *operands.right),
                    other => other,
                },
                None => return original(left, right),
            },
        };
        Ok(PlannerResult::Planned(planned))
    }

    /// A negative index is outside the array. DataFusion would count from its end.
    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        Ok(match raw.field_access {
            GetFieldAccess::ListIndex { key } if matches!(raw.expr.get_type(schema), Ok(DataType::List(_))) => {
                PlannerResult::Planned(array_element(raw.expr, greatest(vec![*key, lit(0_i64)])))
            }
            field_access => PlannerResult::Original(RawFieldAccessExpr { field_access, expr: raw.expr }),
        })
    }

    fn plan_substring(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        // No schema is at hand, and a column may as well hold the position.
        Ok(match &arguments[..] {
            [_, pattern] if pattern.get_type(&DFSchema::empty()).is_ok_and(|own| own.is_string()) => {
                PlannerResult::Planned(call("substring_matching", arguments)?)
            }
            _ => PlannerResult::Original(arguments),
        })
    }

    fn plan_scalar(&self, mut raw: RawScalarExpr, schema: &DFSchema) -> Result<PlannerResult<RawScalarExpr>> {
        let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
        match (raw.func.name(), &mut raw.args[..]) {
            ("round", [value]) if type_of(value).is_floating() => {
                return call("round_to_even", raw.args).map(PlannerResult::Planned);
            }
            ("to_hex", [value]) if type_of(value) == DataType::Int32 => *value = value.clone() & lit(0xffff_ffff_i64),
            ("timezone", [_, value]) if !matches!(type_of(value), DataType::Timestamp(..)) => {
                *value = cast(value.clone(), exact::timestamptz());
            }
            (name, arguments) if exact::CHOOSERS.contains(&name) => {
                exact::align(arguments.iter_mut().collect(), false, schema)
            }
            _ => {}
        }
        Ok(PlannerResult::Original(raw))
    }
}
