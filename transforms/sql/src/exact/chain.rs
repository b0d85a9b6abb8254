//! A long chain such as `a + b - c …` as one call, which folds its terms from the left.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, col,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::sql::sqlparser::ast::BinaryOperator as Written;
use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::datatypes::{DataType, Field, FieldRef, Schema};

use super::{after_coercion, operation};

const OPERATORS: [(Written, char, Operator); 6] = [
    (Written::Plus, '+', Operator::Plus),
    (Written::Minus, '-', Operator::Minus),
    (Written::Multiply, '*', Operator::Multiply),
    (Written::Divide, '/', Operator::Divide),
    (Written::Modulo, '%', Operator::Modulo),
    (Written::StringConcat, '|', Operator::StringConcat),
];

/// Its first argument holds a sign for each operator, and the others are the terms.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Chain(Signature);

/// One operator for one pair of types.
struct Step {
    operands: DFSchema,
    expr: Arc<dyn PhysicalExpr>,
    result: DataType,
}

#[derive(Default)]
struct Steps(HashMap<(DataType, char, DataType), Step>);

impl Chain {
    pub(crate) const NAME: &str = "operator_chain";

    pub(crate) fn function() -> ScalarUDF {
        ScalarUDF::new_from_impl(Self(Signature::variadic_any(Volatility::Immutable)))
    }

    pub(crate) fn sign(written: &Written) -> Option<char> {
        OPERATORS.iter().find(|(own, ..)| own == written).map(|(_, sign, _)| *sign)
    }
}

fn not_a_chain() -> datafusion::error::DataFusionError {
    plan_datafusion_err!("there is no function {}", Chain::NAME)
}

fn signs(first: Option<&ScalarValue>, arguments: usize) -> Result<&str> {
    first
        .and_then(ScalarValue::try_as_str)
        .flatten()
        .filter(|signs| signs.len() + 2 == arguments)
        .ok_or_else(not_a_chain)
}

impl Steps {
    fn get(&mut self, left: &DataType, sign: char, right: &DataType) -> Result<&Step> {
        let entry = match self.0.entry((left.clone(), sign, right.clone())) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(entry) => entry,
        };
        let (.., op) = OPERATORS.iter().find(|(_, own, _)| *own == sign).ok_or_else(not_a_chain)?;
        let fields = vec![Field::new("a", left.clone(), true), Field::new("b", right.clone(), true)];
        let operands = DFSchema::try_from(Schema::new(fields))?;
        let expr = operation(col("a"), *op, col("b"), &operands)?.rewrite(&mut TypeCoercionRewriter::new(&operands))?;
        let expr = after_coercion(expr.data, &operands)?.data;
        let compiled =
            create_physical_expr(&expr, &operands, &ExecutionProps::new(), &PhysicalPlanningContext::default())?;
        Ok(entry.insert(Step { result: expr.get_type(&operands)?, expr: compiled, operands }))
    }
}

impl ScalarUDFImpl for Chain {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Err(not_a_chain())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let signs = signs(args.scalar_arguments.first().copied().flatten(), args.arg_fields.len())?;
        let (mut steps, mut so_far) = (Steps::default(), args.arg_fields[1].data_type().clone());
        for (sign, term) in signs.chars().zip(&args.arg_fields[2..]) {
            so_far = steps.get(&so_far, sign, term.data_type())?.result.clone();
        }
        Ok(Arc::new(Field::new(Self::NAME, so_far, args.arg_fields.iter().any(|field| field.is_nullable()))))
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let signs = signs(args.first().and_then(Expr::as_literal), args.len())?;
        let later = signs.chars().zip(&args[2..]).map(|(sign, term)| format!(" {sign} {}", term.schema_name()));
        Ok(args[1].schema_name().to_string() + &String::from_iter(later))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [ColumnarValue::Scalar(first), value, terms @ ..] = &args.args[..] else { return Err(not_a_chain()) };
        let (mut steps, mut so_far) = (Steps::default(), value.to_array(args.number_rows)?);
        for (sign, term) in signs(Some(first), args.args.len())?.chars().zip(terms) {
            let step = steps.get(so_far.data_type(), sign, &term.data_type())?;
            let operands =
                RecordBatch::try_new(step.operands.inner().clone(), vec![so_far, term.to_array(args.number_rows)?])?;
            so_far = step.expr.evaluate(&operands)?.into_array(args.number_rows)?;
        }
        Ok(ColumnarValue::Array(so_far))
    }
}
