//! Between Arrow's values and the text that PostgreSQL prints.

use std::sync::Arc;

use fanfold::arrow::array::{Array, ArrayRef, AsArray, ListBuilder, RecordBatch, StringArray, StringBuilder};
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::arrow::datatypes::{DataType, IntervalUnit};
use fanfold::arrow::util::display::array_value_to_string;
use fanfold::schema;

pub(super) type Cells = Vec<Option<String>>;

pub(super) fn column<'a>(postgres_type: &str, cells: impl Iterator<Item = &'a Option<String>>) -> ArrayRef {
    let (text, data_type): (ArrayRef, _) = match postgres_type.strip_suffix("[]") {
        Some(element) => {
            let mut lists = ListBuilder::new(StringBuilder::new());
            for cell in cells {
                let items = cell.as_deref().map(|cell| cell.trim_matches(['{', '}']).split_terminator(','));
                lists.append_option(items.map(|items| items.map(|item| (item != "NULL").then_some(item))));
            }
            (Arc::new(lists.finish()), DataType::new_list(arrow_type(element), true))
        }
        // An interval comes as `@ 1 day`.
        None => {
            let cells = cells.map(|cell| cell.as_deref().map(|text| text.trim_start_matches("@ ")));
            (Arc::new(cells.collect::<StringArray>()), arrow_type(postgres_type))
        }
    };
    cast_with_options(&text, &data_type, &CastOptions { safe: false, ..CastOptions::default() }).unwrap()
}

fn arrow_type(postgres_type: &str) -> DataType {
    let name = match postgres_type {
        "interval" => return DataType::Interval(IntervalUnit::MonthDayNano),
        "timestamp without time zone" => "timestamp".to_owned(),
        "timestamp with time zone" => "timestamptz".to_owned(),
        "time without time zone" => "time".to_owned(),
        "double precision" => "double".to_owned(),
        "json" | "jsonb" => "text".to_owned(),
        other => other.replace("numeric", "decimal"),
    };
    schema::parse(&format!("it {name}")).unwrap().field(0).data_type().clone()
}

pub(super) fn difference(batches: &[RecordBatch], expected: &[Cells], is_ordered: bool) -> Option<String> {
    let types: Vec<DataType> =
        batches.iter().take(1).flat_map(RecordBatch::columns).map(|column| column.data_type().clone()).collect();
    let comparable = |rows: &[Cells]| {
        let cell = |(index, cell): (usize, &Option<String>)| match cell {
            Some(text) => plain_number(text, types.get(index)),
            None => "NULL".to_owned(),
        };
        let mut rows =
            Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.iter().enumerate().map(cell)).join("|")));
        if !is_ordered {
            rows.sort();
        }
        rows
    };
    let (found, expected) = (comparable(&rows(batches)), comparable(expected));
    let first = (0..found.len().max(expected.len())).find(|&row| found.get(row) != expected.get(row))?;
    let from_there =
        |rows: &[String]| format!("{:?} of {}", Vec::from_iter(rows.iter().skip(first).take(4)), rows.len());
    Some(format!("from row {first}, gives {}, and PostgreSQL {}", from_there(&found), from_there(&expected)))
}

pub(super) fn rows(batches: &[RecordBatch]) -> Vec<Cells> {
    let row = |batch: &RecordBatch, row| batch.columns().iter().map(|column| text(column, row)).collect();
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index))).collect()
}

fn text(column: &dyn Array, row: usize) -> Option<String> {
    if column.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) {
        return None;
    }
    let shown = array_value_to_string(column, row).unwrap();
    Some(match column.data_type() {
        DataType::Boolean => shown[..1].to_owned(),
        DataType::Binary => format!("\\x{shown}"),
        DataType::Timestamp(_, Some(_)) => without_last_zeros(shown.trim_end_matches('Z')).replace('T', " ") + "+00",
        DataType::Timestamp(..) | DataType::Time64(_) => without_last_zeros(&shown).replace('T', " "),
        DataType::List(_) => {
            let items = column.as_list::<i32>().value(row);
            let item = |index| match text(&items, index) {
                Some(item) if item.is_empty() || item.contains(' ') => format!("\"{item}\""),
                item => item.unwrap_or("NULL".to_owned()),
            };
            format!("{{{}}}", Vec::from_iter((0..items.len()).map(item)).join(","))
        }
        _ => shown,
    })
}

fn without_last_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

/// Numbers are compared by value, and floats without their last digits, which depend on the order of a sum.
fn plain_number(text: &str, data_type: Option<&DataType>) -> String {
    match (data_type, text.parse::<f64>()) {
        (Some(DataType::Float64), Ok(number)) => format!("{:.9e}", number + 0.0).parse::<f64>().unwrap().to_string(),
        (Some(DataType::Float32), Ok(number)) => (number as f32 + 0.0).to_string(),
        (Some(data_type), Ok(_)) if data_type.is_numeric() => without_last_zeros(text).to_owned(),
        _ => text.to_owned(),
    }
}
