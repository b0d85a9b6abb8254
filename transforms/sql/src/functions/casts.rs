//! The casts for which Arrow gives another answer than PostgreSQL.

use std::fmt::LowerExp;
use std::sync::Arc;

use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use fanfold::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use fanfold::arrow::compute::{CastOptions, cast, cast_with_options};
use fanfold::arrow::datatypes::{
    DataType, DurationMicrosecondType, Field, FieldRef, Float32Type, Float64Type, IntervalMonthDayNanoType, TimeUnit,
};

use super::arguments::Value;
use super::time::intervals;
use super::{Kind, arrays};

enum CustomCast {
    ToText,
    ToInterval,
    ToArray,
    ToDecimal,
    /// A column may carry a time zone of its own, and the session's is UTC.
    ThroughUtc(TimeUnit),
}

fn special(from: &DataType, to: &DataType) -> Option<CustomCast> {
    use DataType as T;
    Some(match (from, to) {
        (T::Timestamp(..) | T::Time32(_) | T::Time64(_) | T::Duration(_) | T::Interval(_), _)
        | (T::Float32 | T::Float64 | T::List(_), _)
            if to.is_string() =>
        {
            CustomCast::ToText
        }
        (T::Duration(_) | T::Time32(_) | T::Time64(_), T::Interval(_)) => CustomCast::ToInterval,
        (_, T::Interval(_)) if from.is_string() => CustomCast::ToInterval,
        (_, T::List(_)) if from.is_string() => CustomCast::ToArray,
        (T::Float32 | T::Float64, _) if to.is_decimal() => CustomCast::ToDecimal,
        (T::Timestamp(unit, Some(zone)), T::Date32 | T::Time64(_)) if &**zone != "UTC" => CustomCast::ThroughUtc(*unit),
        _ => return None,
    })
}

/// With `is_try`, a value that does not convert gives a null.
pub(super) fn convert(values: &ArrayRef, to: &DataType, is_try: bool) -> Result<ArrayRef> {
    let from = values.data_type();
    let closer = match special(from, to) {
        None => values.clone(),
        Some(CustomCast::ToText) => Arc::new(to_text(values)?),
        Some(CustomCast::ToInterval) if from.is_string() => parsed(values, "an interval", is_try, intervals::parse)?,
        Some(CustomCast::ToInterval) => {
            let micros = match from {
                DataType::Duration(_) => values.clone(),
                _ => cast(&cast(values, &Kind::Time.data_type(None))?, &DataType::Int64)?,
            };
            let micros = cast(&micros, &DataType::Duration(TimeUnit::Microsecond))?;
            let micros = micros.as_primitive::<DurationMicrosecondType>();
            Arc::new(micros.unary::<_, IntervalMonthDayNanoType>(intervals::of_micros))
        }
        Some(CustomCast::ToArray) => parsed(values, "an array such as '{1,2}'", is_try, arrays::parse)?,
        // The digits that the float is good for, so that 1.005 rounds up although it is stored as 1.00499….
        Some(CustomCast::ToDecimal) => {
            let places = if *from == DataType::Float32 { 5 } else { 14 };
            let doubles = cast(values, &DataType::Float64)?;
            let digits = doubles.as_primitive::<Float64Type>().iter().map(|x| x.map(|x| format!("{x:.places$e}")));
            Arc::new(StringArray::from_iter(digits))
        }
        Some(CustomCast::ThroughUtc(unit)) => cast(values, &DataType::Timestamp(unit, Some("UTC".into())))?,
    };
    Ok(cast_with_options(&closer, to, &CastOptions { safe: is_try, ..CastOptions::default() })?)
}

fn parsed<T: Value>(texts: &ArrayRef, what: &str, is_try: bool, parse: fn(&str) -> Option<T>) -> Result<ArrayRef> {
    let value = |text: Option<&str>| match (text, text.and_then(parse)) {
        (Some(text), None) if !is_try => exec_err!("'{text}' is not {what}"),
        (_, value) => Ok(value),
    };
    T::array(cast(texts, &DataType::Utf8)?.as_string::<i32>().iter().map(value).collect::<Result<_>>()?)
}

/// Values as PostgreSQL prints them.
pub(super) fn to_text(values: &ArrayRef) -> Result<StringArray> {
    let by_arrow = |values: &ArrayRef| {
        Ok::<_, datafusion::error::DataFusionError>(cast(values, &DataType::Utf8)?.as_string::<i32>().clone())
    };
    let times = |kind: Kind, zone: &str| -> Result<StringArray> {
        let texts = by_arrow(&cast(values, &kind.data_type(None))?)?;
        let tidy = |text: &str| without_last_zeros(text.trim_end_matches('Z')).replacen('T', " ", 1) + zone;
        Ok(texts.iter().map(|text| text.map(tidy)).collect())
    };
    Ok(match values.data_type() {
        DataType::Timestamp(_, None) => times(Kind::Local, "")?,
        DataType::Timestamp(..) => times(Kind::Instant, "+00")?,
        DataType::Time32(_) | DataType::Time64(_) => times(Kind::Time, "")?,
        DataType::Float32 => values.as_primitive::<Float32Type>().iter().map(|x| x.map(|x| float(x, 6))).collect(),
        DataType::Float64 => values.as_primitive::<Float64Type>().iter().map(|x| x.map(|x| float(x, 15))).collect(),
        DataType::Duration(_) | DataType::Interval(_) => {
            let values = convert(values, &Kind::Interval.data_type(None), false)?;
            values.as_primitive::<IntervalMonthDayNanoType>().iter().map(|value| value.map(intervals::text)).collect()
        }
        DataType::List(_) => {
            values.as_list::<i32>().iter().map(|items| items.as_ref().map(array).transpose()).collect::<Result<_>>()?
        }
        _ => by_arrow(values)?,
    })
}

pub(super) fn without_last_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

/// The fewest digits that give the value back, with an exponent below 0.0001 and from 10^`digits`.
fn float(value: impl LowerExp + ToString, digits: i32) -> String {
    let short = format!("{value:e}");
    match short.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?))) {
        Some((_, exponent)) if (-4..digits).contains(&exponent) => value.to_string(),
        Some((mantissa, exponent)) => format!("{mantissa}e{exponent:+03}"),
        None => short.replace("inf", "Infinity"),
    }
}

fn array(items: &ArrayRef) -> Result<String> {
    let item = |item: Option<&str>| match (item, items.data_type()) {
        (None, _) => "NULL".to_owned(),
        (Some(item), DataType::List(_)) => item.to_owned(),
        (Some(item), DataType::Boolean) => item[..1].to_owned(),
        (Some(item), _) => arrays::quoted(item),
    };
    Ok(format!("{{{}}}", Vec::from_iter(to_text(items)?.iter().map(item)).join(",")))
}

/// Stands in for a cast.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Convert {
    to: DataType,
    is_try: bool,
    signature: Signature,
}

impl Convert {
    pub(crate) fn replacing(from: &DataType, to: &DataType, is_try: bool) -> Option<ScalarUDF> {
        let signature = Signature::any(1, Volatility::Immutable);
        special(from, to).map(|_| ScalarUDF::new_from_impl(Self { to: to.clone(), is_try, signature }))
    }
}

impl ScalarUDFImpl for Convert {
    fn name(&self) -> &str {
        "cast"
    }

    /// A cast leaves no trace in a column's name.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(args.iter().map(|value| value.schema_name().to_string()).collect())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = self.is_try || args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.to.clone(), is_nullable)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match &args.args[0] {
            ColumnarValue::Array(values) => ColumnarValue::Array(convert(values, &self.to, self.is_try)?),
            ColumnarValue::Scalar(value) => ColumnarValue::Scalar(ScalarValue::try_from_array(
                &convert(&value.to_array()?, &self.to, self.is_try)?,
                0,
            )?),
        })
    }
}
