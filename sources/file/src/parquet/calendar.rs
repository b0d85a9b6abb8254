//! Old dates in the Julian calendar, as Spark 2 wrote them and later versions do in their legacy mode.
//!
//! Read as Gregorian, they would be off by up to ten days. Times before 1900 are also off by what the writer's time
//! zone then was, of which Spark keeps tables of its own. So such values are rejected and not converted.

use fanfold::arrow::array::ArrayData;
use fanfold::arrow::datatypes::{DataType, TimeUnit};
use parquet::file::metadata::ParquetMetaData;

use super::footer::footer_value;

/// In days since 1970: 1582-10-15, and 1900-01-01.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
const FIRST_DAY_OF_STANDARD_TIME: i64 = -25_567;

/// For each kind of value that a file has in the old calendar, the first day that is the same in both.
#[derive(Clone, Copy)]
pub(super) struct Calendar {
    dates: Option<i64>,
    instants: Option<i64>,
    int96: Option<i64>,
}

impl Calendar {
    /// `None` if the file has only the usual calendar.
    pub(super) fn of(metadata: &ParquetMetaData) -> Option<Self> {
        let spark = |key: &str| footer_value(metadata, &format!("org.apache.spark.{key}"));
        let is_before = |release: &str| spark("version").is_some_and(|version| version < release);
        let is_old = spark("legacyDateTime").is_some() || is_before("3.0");
        let has_old_int96 = spark("legacyINT96").is_some() || is_before("3.1");
        let is_utc = matches!(spark("timeZone"), Some("UTC" | "Etc/UTC" | "GMT" | "Z"));
        let first_time = if is_utc { FIRST_GREGORIAN_DAY } else { FIRST_DAY_OF_STANDARD_TIME };
        (is_old || has_old_int96).then_some(Self {
            dates: is_old.then_some(FIRST_GREGORIAN_DAY),
            instants: is_old.then_some(first_time),
            int96: has_old_int96.then_some(first_time),
        })
    }

    /// The values, at any depth, that the calendars disagree on, by their indices in their own arrays. `has_int96`
    /// says that the column's timestamps without a zone are INT96.
    pub(super) fn old_values(self, values: &ArrayData, has_int96: bool) -> Vec<usize> {
        let valid = || (0..values.len()).filter(|&index| values.is_valid(index));
        match values.data_type() {
            DataType::Date32 => {
                let Some(first) = self.dates else { return Vec::new() };
                valid().filter(|&index| i64::from(values.buffer::<i32>(0)[index]) < first).collect()
            }
            DataType::Timestamp(unit, zone) => {
                let first = if zone.is_some() { self.instants } else { self.int96.filter(|_| has_int96) };
                let Some(first) = first.map(|day| (day * 86_400).saturating_mul(per_second(*unit))) else {
                    return Vec::new();
                };
                valid().filter(|&index| values.buffer::<i64>(0)[index] < first).collect()
            }
            _ => values.child_data().iter().flat_map(|child| self.old_values(child, has_int96)).collect(),
        }
    }
}

fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}
