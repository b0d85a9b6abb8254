//! The bounds of a file's columns, as a Delta log has them. Readers skip files by these, so none may be too tight.

use std::sync::Arc;

use fanfold::Result;
use fanfold::arrow::array::{
    Array, ArrayRef, ArrowNumericType, AsArray, PrimitiveArray, RecordBatch, StringArray, downcast_primitive_array,
};
use fanfold::arrow::compute::{concat, max, max_string, min, min_string};
use fanfold::arrow::datatypes::{DataType, TimestampMicrosecondType};
use fanfold::arrow::temporal_conversions::timestamp_ms_to_datetime;
use fanfold::arrow::util::display::array_value_to_string;
use serde_json::Value;

/// What Spark keeps of a text.
const TEXT_CHARS: usize = 32;

pub(super) struct Statistics {
    names: Arc<[String]>,
    rows: usize,
    /// For each of the names that the file has: its nulls, and its least and greatest value.
    columns: Vec<Option<(usize, Option<ArrayRef>)>>,
}

impl Statistics {
    pub(super) fn new(names: Arc<[String]>) -> Self {
        Self { columns: vec![None; names.len()], names, rows: 0 }
    }

    pub(super) fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        for (name, known) in self.names.iter().zip(&mut self.columns) {
            let Some(column) = batch.column_by_name(name).filter(|column| !column.data_type().is_nested()) else {
                continue;
            };
            let (nulls, so_far) = known.get_or_insert_default();
            *nulls += column.null_count();
            *so_far = match (so_far.take(), bounds(column)) {
                (Some(earlier), Some(new)) => bounds(&concat(&[&earlier, &new])?),
                (_, new) => new,
            };
        }
        Ok(())
    }

    pub(super) fn finish(self) -> String {
        let (mut least, mut greatest, mut nulls) = (Vec::new(), Vec::new(), Vec::new());
        for (name, (count, bounds)) in
            self.names.iter().zip(self.columns).filter_map(|(name, known)| Some((Value::from(name.as_str()), known?)))
        {
            nulls.push(format!("{name}:{count}"));
            if let Some([low, high]) = bounds.and_then(|bounds| spelled(&bounds)) {
                least.push(format!("{name}:{low}"));
                greatest.push(format!("{name}:{high}"));
            }
        }
        let [least, greatest, nulls] = [least, greatest, nulls].map(|members| members.join(","));
        format!(
            r#"{{"numRecords":{},"minValues":{{{least}}},"maxValues":{{{greatest}}},"nullCount":{{{nulls}}}}}"#,
            self.rows
        )
    }
}

/// The least and the greatest value, for the types that have bounds.
fn bounds(column: &ArrayRef) -> Option<ArrayRef> {
    fn of<T: ArrowNumericType>(values: &PrimitiveArray<T>) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::from_iter([min(values), max(values)]).with_data_type(values.data_type().clone()))
    }
    if let Some(texts) = column.as_string_opt::<i32>() {
        return Some(Arc::new(StringArray::from(vec![min_string(texts), max_string(texts)])));
    }
    let column = column.as_ref();
    downcast_primitive_array!(column => Some(of(column)), _ => None)
}

/// Both as JSON, or neither.
fn spelled(bounds: &ArrayRef) -> Option<[String; 2]> {
    let both =
        |spell: &dyn Fn(usize) -> Option<String>| Some([spell(0)?, spell(1)?]).filter(|_| bounds.null_count() == 0);
    let plain = |at| array_value_to_string(bounds, at).ok();
    // Readers agree only on years of four digits.
    let dated = |text: String| {
        (text.as_bytes().get(4) == Some(&b'-') && !text.starts_with(['-', '+', '0'])).then(|| format!("\"{text}\""))
    };
    match bounds.data_type() {
        DataType::Utf8 => both(&|at| {
            let text = bounds.as_string::<i32>().value(at);
            let Some((cut, _)) = text.char_indices().nth(TEXT_CHARS) else {
                return Some(Value::from(text).to_string());
            };
            Some(Value::from(if at == 0 { text[..cut].to_owned() } else { above(&text[..cut])? }).to_string())
        }),
        DataType::Date32 => both(&|at| dated(plain(at)?)),
        DataType::Timestamp(_, zone) => both(&|at| {
            let micros = bounds.as_primitive_opt::<TimestampMicrosecondType>()?.value(at);
            let time = timestamp_ms_to_datetime(micros.checked_add(999 * at as i64)?.div_euclid(1000))?;
            dated(format!("{}{}", time.format("%Y-%m-%dT%H:%M:%S%.3f"), if zone.is_some() { "Z" } else { "" }))
        }),
        // NaN and the infinities sort outermost, and JSON has none of them.
        number if number.is_numeric() => {
            both(&|at| plain(at).filter(|text| text.parse::<f64>().is_ok_and(f64::is_finite)))
        }
        _ => None,
    }
}

/// A text that sorts after all that start with this one.
fn above(start: &str) -> Option<String> {
    let (at, next) =
        start.char_indices().rev().find_map(|(at, last)| Some((at, char::from_u32(u32::from(last) + 1)?)))?;
    Some(format!("{}{next}", &start[..at]))
}
