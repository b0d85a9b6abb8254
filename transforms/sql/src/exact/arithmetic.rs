//! Operators on integers and floats that fail on overflow, and on a division by zero.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, exec_err, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, binary_expr,
};
use datafusion::physical_expr_common::datum::apply;
use fanfold::arrow::compute::kernels::numeric;
use fanfold::arrow::datatypes::{DataType, Field, FieldRef};

use super::finite::first_fault;

/// `+`, `-`, `*` or `/`. With one argument, it is a negation.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Checked {
    operator: Operator,
    signature: Signature,
}

impl Checked {
    pub(super) fn replace(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
        let is = |operand: &Expr, kind: fn(&DataType) -> bool| operand.get_type(schema).is_ok_and(|own| kind(&own));
        let (operator, operands) = match expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
                right,
            }) if is(&left, DataType::is_integer) && is(&right, DataType::is_integer) => (op, vec![*left, *right]),
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply | Operator::Divide),
                right,
            }) if is(&left, DataType::is_floating) && is(&right, DataType::is_floating) => (op, vec![*left, *right]),
            Expr::Negative(operand) if is(&operand, DataType::is_integer) => (Operator::Minus, vec![*operand]),
            other => return Transformed::no(other),
        };
        let signature = Signature::any(operands.len(), Volatility::Immutable);
        Transformed::yes(ScalarUDF::new_from_impl(Self { operator, signature }).call(operands))
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            Operator::Divide => "checked_divide",
            _ => "checked_multiply",
        }
    }

    /// The operator's own, since the plan above refers to this column by it.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let original = match args {
            [left, right] => binary_expr(left.clone(), self.operator, right.clone()),
            [operand] => Expr::Negative(Box::new(operand.clone())),
            _ => return internal_err!("an operator has one or two operands"),
        };
        Ok(original.schema_name().to_string())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        Ok(arg_types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), args.arg_fields[0].data_type().clone(), nullable)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result = match (&args.args[..], self.operator) {
            ([left, right], Operator::Plus) => apply(left, right, numeric::add),
            ([left, right], Operator::Minus) => apply(left, right, numeric::sub),
            ([left, right], Operator::Divide) => apply(left, right, numeric::div),
            ([left, right], _) => apply(left, right, numeric::mul),
            ([operand], _) => Ok(ColumnarValue::Array(numeric::neg(&operand.to_array(args.number_rows)?)?)),
            _ => internal_err!("an operator has one or two operands"),
        }?;
        match first_fault(&result, &args.args)?.as_deref() {
            Some([_, 0.0]) => exec_err!("division by zero"),
            Some([left, right]) => exec_err!("{left:?} {} {right:?} overflows its type", self.operator),
            _ => Ok(result),
        }
    }
}
