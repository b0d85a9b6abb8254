//! A call's arguments, row by row, in the types that its form declares.

use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};
use fanfold::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int32Array, Int64Array,
    IntervalMonthDayNanoArray, ListArray, StringArray,
};
use fanfold::arrow::buffer::{NullBuffer, OffsetBuffer};
use fanfold::arrow::datatypes::{
    Field, FieldRef, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimestampMicrosecondType,
};

use super::{Kind, casts};

pub(super) struct Arguments {
    /// A constant has one value, which stands for every row.
    columns: Vec<(ArrayRef, bool)>,
    pub(super) fields: Vec<FieldRef>,
    rows: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    arguments: &'a Arguments,
    index: usize,
}

impl Arguments {
    pub(super) fn new(call: &ScalarFunctionArgs, kinds: &[Kind]) -> Result<Self> {
        let column = |(value, kind): (&ColumnarValue, &Kind)| {
            let (values, is_constant) = match value {
                ColumnarValue::Array(values) => (values.clone(), false),
                ColumnarValue::Scalar(value) => (value.to_array()?, true),
            };
            Ok((casts::convert(&values, &kind.data_type(Some(values.data_type())), false)?, is_constant))
        };
        let columns: Vec<_> = call.args.iter().zip(kinds).map(column).collect::<Result<_>>()?;
        let rows = columns.iter().find(|(_, is_constant)| !is_constant).map_or(1, |(values, _)| values.len());
        Ok(Self { columns, fields: call.arg_fields.clone(), rows })
    }

    pub(super) fn len(&self) -> usize {
        self.columns.len()
    }

    /// For a setting such as a unit, which is the same in every row.
    pub(super) fn constant(&self, argument: usize) -> Result<&str> {
        match &self.columns[argument] {
            (values, true) => Ok(values.as_string::<i32>().value(0)),
            _ => exec_err!("argument {} must be a constant", argument + 1),
        }
    }

    /// One argument's value for each row.
    pub(super) fn column(&self, argument: usize) -> Result<ArrayRef> {
        match &self.columns[argument] {
            (values, false) => Ok(values.clone()),
            (values, true) => Ok(fanfold::arrow::compute::take(values, &Int32Array::from(vec![0; self.rows]), None)?),
        }
    }

    /// A null argument gives a null.
    pub(super) fn map<T: Value>(&self, mut value: impl FnMut(Row) -> Result<T>) -> Result<ArrayRef> {
        self.filter_map(|row| value(row).map(Some))
    }

    pub(super) fn filter_map<T: Value>(&self, mut value: impl FnMut(Row) -> Result<Option<T>>) -> Result<ArrayRef> {
        let with_nulls = Vec::from_iter((0..self.len()).filter(|&at| self.columns[at].0.logical_null_count() > 0));
        self.map_with_nulls(|row| if with_nulls.iter().any(|&at| row.is_null(at)) { Ok(None) } else { value(row) })
    }

    pub(super) fn map_with_nulls<T: Value>(&self, value: impl FnMut(Row) -> Result<Option<T>>) -> Result<ArrayRef> {
        T::array((0..self.rows).map(|index| Row { arguments: self, index }).map(value).collect::<Result<_>>()?)
    }
}

impl<'a> Row<'a> {
    /// The array that holds an argument, and this row's place in it.
    pub(super) fn place(self, argument: usize) -> (&'a ArrayRef, usize) {
        let (values, is_constant) = &self.arguments.columns[argument];
        (values, if *is_constant { 0 } else { self.index })
    }

    pub(super) fn has(self, argument: usize) -> bool {
        argument < self.arguments.len()
    }

    pub(super) fn is_null(self, argument: usize) -> bool {
        let (values, index) = self.place(argument);
        values.data_type().is_null() || values.is_null(index)
    }

    pub(super) fn text(self, argument: usize) -> &'a str {
        let (values, index) = self.place(argument);
        values.as_string::<i32>().value(index)
    }

    pub(super) fn bytes(self, argument: usize) -> &'a [u8] {
        let (values, index) = self.place(argument);
        values.as_binary::<i32>().value(index)
    }

    pub(super) fn bigint(self, argument: usize) -> i64 {
        let (values, index) = self.place(argument);
        values.as_primitive::<Int64Type>().value(index)
    }

    pub(super) fn double(self, argument: usize) -> f64 {
        let (values, index) = self.place(argument);
        values.as_primitive::<Float64Type>().value(index)
    }

    /// Of a timestamp since 1970, or of a time since midnight.
    pub(super) fn micros(self, argument: usize) -> i64 {
        let (values, index) = self.place(argument);
        match values.as_primitive_opt::<TimestampMicrosecondType>() {
            Some(timestamps) => timestamps.value(index),
            None => values.as_primitive::<Time64MicrosecondType>().value(index),
        }
    }

    pub(super) fn interval(self, argument: usize) -> IntervalMonthDayNano {
        let (values, index) = self.place(argument);
        values.as_primitive::<IntervalMonthDayNanoType>().value(index)
    }

    pub(super) fn texts(self, argument: usize) -> Vec<Option<String>> {
        let (values, index) = self.place(argument);
        values.as_list::<i32>().value(index).as_string::<i32>().iter().map(|item| item.map(str::to_owned)).collect()
    }
}

/// A function's result for one row. A date is an `i32` and a timestamp an `i64`.
pub(super) trait Value: Sized {
    fn array(values: Vec<Option<Self>>) -> Result<ArrayRef>;
}

macro_rules! values {
    ($($value:ty => $array:ty),*) => {$(
        impl Value for $value {
            fn array(values: Vec<Option<Self>>) -> Result<ArrayRef> {
                Ok(Arc::new(<$array>::from_iter(values)))
            }
        }
    )*};
}

values!(
    String => StringArray, Vec<u8> => BinaryArray, bool => BooleanArray, i32 => Int32Array, i64 => Int64Array,
    f64 => Float64Array, IntervalMonthDayNano => IntervalMonthDayNanoArray
);

impl<T: Value> Value for Vec<Option<T>> {
    fn array(lists: Vec<Option<Self>>) -> Result<ArrayRef> {
        let lengths = lists.iter().map(|list| list.as_ref().map_or(0, Vec::len));
        if i32::try_from(lengths.clone().sum::<usize>()).is_err() {
            return exec_err!("a batch's arrays have more than 2 billion elements");
        }
        let offsets = OffsetBuffer::from_lengths(lengths);
        let nulls = NullBuffer::from_iter(lists.iter().map(Option::is_some));
        let items = T::array(lists.into_iter().flatten().flatten().collect())?;
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(field, offsets, items, Some(nulls))?))
    }
}
