//! An infinity or a NaN that comes from finite numbers is an error, as in `1 / 0` and `ln(-1)`.

use std::sync::Arc;

use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use fanfold::arrow::array::{Array, AsArray, new_empty_array};
use fanfold::arrow::datatypes::{DataType, FieldRef, Float64Type};

const CAN_FAIL: [&str; 13] =
    ["acos", "acosh", "asin", "atanh", "ceil", "cosh", "exp", "floor", "ln", "log", "log10", "log2", "power"];

/// The operands of the first row for which they are finite and the result is not.
pub(super) fn first_fault(result: &ColumnarValue, operands: &[ColumnarValue]) -> Result<Option<Vec<f64>>> {
    if !result.data_type().is_floating() {
        return Ok(None);
    }
    let results = result.cast_to(&DataType::Float64, None)?.into_array(1)?;
    let results = results.as_primitive::<Float64Type>();
    if results.values().iter().fold(true, |all, value| all & value.is_finite()) {
        return Ok(None);
    }
    for row in (0..results.len()).filter(|&row| results.is_valid(row) && !results.value(row).is_finite()) {
        let value = |operand: &ColumnarValue| {
            let value = match operand {
                ColumnarValue::Array(values) => ScalarValue::try_from_array(values, row)?,
                ColumnarValue::Scalar(value) => value.clone(),
            };
            f64::try_from(value.cast_to(&DataType::Float64)?)
        };
        let values = operands.iter().map(value).collect::<Result<Vec<_>>>()?;
        if values.iter().all(|value| value.is_finite()) {
            return Ok(Some(values));
        }
    }
    Ok(None)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Finite(Arc<ScalarUDF>);

impl Finite {
    pub(super) fn replacing(function: &Arc<ScalarUDF>) -> Arc<ScalarUDF> {
        match CAN_FAIL.contains(&function.name()) {
            true => Arc::new(ScalarUDF::new_from_impl(Self(function.clone()))),
            false => function.clone(),
        }
    }
}

impl ScalarUDFImpl for Finite {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // `ceil` and `floor` panic on a constant with no rows.
        if args.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(args.return_type())));
        }
        let operands = args.args.clone();
        let result = self.0.invoke_with_args(args)?;
        match first_fault(&result, &operands)? {
            Some(values) => {
                let values = Vec::from_iter(values.iter().map(|value| format!("{value:?}")));
                exec_err!("{}({}) is out of range", self.name(), values.join(", "))
            }
            None => Ok(result),
        }
    }
}
