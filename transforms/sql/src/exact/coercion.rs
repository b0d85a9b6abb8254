//! Chooses the common type of mixed operands, where DataFusion's choice would not hold them all.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::binary::comparison_coercion;
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, cast, lit, when};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use fanfold::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};

use super::operation;

/// The functions that give one of their arguments, all of which are first brought to one type.
pub(crate) const CHOOSERS: [&str; 5] = ["coalesce", "greatest", "least", "nullif", "nvl"];

pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(super) const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub(crate) fn timestamptz() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub(crate) fn before_coercion(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut expr| {
        let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
        match &mut expr {
            Expr::BinaryExpr(binary) => {
                let (left, right) = (std::mem::take(&mut *binary.left), std::mem::take(&mut *binary.right));
                expr = operation(left, binary.op, right, schema)?;
            }
            Expr::Between(test) => align(vec![&mut test.expr, &mut test.low, &mut test.high], true, schema),
            Expr::InList(test) => align([&mut *test.expr].into_iter().chain(&mut test.list).collect(), true, schema),
            Expr::InSubquery(InSubquery { expr: value, subquery, .. })
            | Expr::SetComparison(SetComparison { expr: value, subquery, .. }) => {
                let columns = subquery.subquery.schema().fields().iter().map(|field| field.data_type().clone());
                if let [column] = &Vec::from_iter(columns)[..]
                    && let Some(common) = common_type(&[type_of(value), column.clone()])
                {
                    convert(value, &common);
                    subquery.subquery = with_types(subquery.subquery.clone(), &[Some(common)])?;
                }
            }
            Expr::Case(case) => {
                let (tests, results): (Vec<_>, Vec<_>) =
                    case.when_then_expr.iter_mut().map(|(a, b)| (&mut **a, &mut **b)).unzip();
                align(results.into_iter().chain(case.else_expr.as_deref_mut()).collect(), false, schema);
                if let Some(value) = &mut case.expr {
                    align([&mut **value].into_iter().chain(tests).collect(), true, schema);
                }
            }
            Expr::ScalarFunction(call) => match (call.func.name(), &mut call.args[..]) {
                ("now", _) => expr = cast(expr, timestamptz()),
                ("nvl2", [_, values @ ..]) => align(values.iter_mut().collect(), false, schema),
                (name, values) if CHOOSERS.contains(&name) => align(values.iter_mut().collect(), false, schema),
                ("regexp_like" | "regexp_count", [_, pattern]) => dot_matches_line_ends(pattern),
                ("regexp_replace", [_, pattern, _, flags @ ..])
                    if flags.iter().all(|flags| text_literal(flags).is_some_and(|flags| !flags.contains('m'))) =>
                {
                    dot_matches_line_ends(pattern);
                }
                ("concat" | "concat_ws", parts) => {
                    for part in parts {
                        match type_of(part) {
                            DataType::Boolean => {
                                *part = when(part.clone(), lit("t")).when(!part.clone(), lit("f")).end()?
                            }
                            own if own.is_floating() || own.is_temporal() => convert(part, &DataType::Utf8),
                            _ => {}
                        }
                    }
                }
                _ => {}
            },
            // DataFusion would cut the default to the value's type.
            Expr::WindowFunction(call) if matches!(call.fun.name(), "lag" | "lead") => {
                if let [value, _, default] = &mut call.params.args[..]
                    && (type_of(value).is_integer() || type_of(value).is_decimal())
                    && (type_of(default).is_decimal() || type_of(default).is_floating())
                {
                    let types = [type_of(value), type_of(default)];
                    let common = common_type(&types).or_else(|| comparison_coercion(&types[0], &types[1]));
                    common.iter().for_each(|common| convert(value, common));
                }
            }
            _ => return Ok(Transformed::no(expr)),
        }
        Ok(Transformed::yes(expr))
    })
}

pub(super) fn convert(expr: &mut Expr, to: &DataType) {
    *expr = cast(std::mem::take(expr), to.clone());
}

/// A decimal that meets a float becomes a double: the other way round would round small floats and fail on large
/// ones. A date that meets a timestamp takes its unit, since nanoseconds end in 2262.
fn common_type(types: &[DataType]) -> Option<DataType> {
    let any = |is: fn(&DataType) -> bool| types.iter().any(is);
    if any(DataType::is_floating) && any(DataType::is_decimal) {
        return Some(DataType::Float64);
    }
    if any(|own| matches!(own, DataType::Interval(_))) && any(|own| matches!(own, DataType::Duration(_))) {
        return Some(INTERVAL);
    }
    let timestamp = types.iter().find(|own| matches!(own, DataType::Timestamp(TimeUnit::Microsecond, _)));
    timestamp.filter(|_| types.contains(&DataType::Date32)).cloned()
}

/// For operands that are compared, or of which one is chosen. A literal takes the type of the others.
pub(crate) fn align(mut operands: Vec<&mut Expr>, compares: bool, schema: &DFSchema) {
    let types_of = |operands: &[&mut Expr]| {
        Vec::from_iter(operands.iter().map(|operand| operand.get_type(schema).unwrap_or(DataType::Null)))
    };
    let types = types_of(&operands);
    let float = types.iter().filter(|own| own.is_floating()).max_by_key(|float| float.primitive_width());
    let time = types.iter().filter(|own| own.is_temporal()).max_by_key(|own| own.primitive_width());
    let (has_decimal, has_duration) =
        (types.iter().any(DataType::is_decimal), types.iter().any(|own| matches!(own, DataType::Duration(_))));
    for operand in &mut operands {
        let Some(value) = operand.as_literal() else { continue };
        let to = match (value, text_literal(operand)) {
            // Parquet holds a duration, and no interval.
            (ScalarValue::IntervalMonthDayNano(Some(span)), _) if has_duration && span.months == 0 => {
                let micros = i64::from(span.days)
                    .checked_mul(86_400_000_000)
                    .and_then(|days| days.checked_add(span.nanoseconds / 1000));
                **operand =
                    micros.map_or(lit(value.clone()), |micros| lit(ScalarValue::DurationMicrosecond(Some(micros))));
                None
            }
            (_, Some(_)) if has_duration => Some(INTERVAL),
            (_, Some(text)) => time.cloned().or_else(|| quoted_decimal_type(text).filter(|_| compares && has_decimal)),
            _ => float.filter(|_| value.data_type().is_decimal()).cloned(),
        };
        to.iter().for_each(|to| convert(operand, to));
    }
    let types = types_of(&operands);
    if let Some(common) = common_type(&types) {
        let differs = |own: &DataType| own.is_decimal() || matches!(own, DataType::Date32 | DataType::Duration(_));
        operands
            .into_iter()
            .zip(&types)
            .filter(|(_, own)| differs(own))
            .for_each(|(operand, _)| convert(operand, &common));
    }
}

pub(super) fn text_literal(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

pub(super) fn dot_matches_line_ends(pattern: &mut Expr) {
    if let Some(written) = text_literal(pattern).filter(|written| written.contains('.') && !written.starts_with("(?s)"))
    {
        *pattern = lit(format!("(?s){written}"));
    }
}

/// The type that holds a literal such as `'10.504'`, which would otherwise be rounded to the other side's scale.
fn quoted_decimal_type(text: &str) -> Option<DataType> {
    let (whole, fraction) = text.trim().trim_start_matches(['+', '-']).split_once('.')?;
    let digits = u8::try_from(whole.len() + fraction.len()).ok().filter(|digits| (1..=38).contains(digits))?;
    let is_number = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    is_number.then_some(DataType::Decimal128(digits, fraction.len() as i8))
}

/// The same for the columns of a union, and the keys of `except` and `intersect`.
pub(super) fn align_inputs(node: LogicalPlan) -> Result<LogicalPlan> {
    Ok(match node {
        LogicalPlan::Union(mut union) => {
            let types = |column: usize| {
                Vec::from_iter(union.inputs.iter().map(|input| input.schema().field(column).data_type().clone()))
            };
            let common = Vec::from_iter((0..union.schema.fields().len()).map(|column| common_type(&types(column))));
            union.inputs = union.inputs.into_iter().map(|input| with_types(input, &common)).collect::<Result<_>>()?;
            TypeCoercionRewriter::coerce_union(union)?
        }
        LogicalPlan::Join(mut join) if !join.on.is_empty() => {
            let mut common = vec![None; join.left.schema().fields().len()];
            for ((left, right), common) in join.on.iter_mut().zip(&mut common) {
                let types = [left.get_type(join.left.schema())?, right.get_type(join.right.schema())?];
                let are_numbers = types[0] != types[1] && types.iter().all(DataType::is_numeric);
                *common =
                    common_type(&types).or_else(|| comparison_coercion(&types[0], &types[1]).filter(|_| are_numbers));
                common.iter().for_each(|common| convert(right, common));
            }
            join.left = with_types(join.left, &common)?;
            LogicalPlan::Join(join)
        }
        other => other,
    })
}

fn with_types(plan: Arc<LogicalPlan>, types: &[Option<DataType>]) -> Result<Arc<LogicalPlan>> {
    if types.iter().all(Option::is_none) {
        return Ok(plan);
    }
    let columns = plan.schema().columns().into_iter().zip(types).map(|(column, to)| match to {
        Some(to) => cast(Expr::Column(column.clone()), to.clone()).alias_qualified(column.relation, column.name),
        None => Expr::Column(column),
    });
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), plan)?)))
}
