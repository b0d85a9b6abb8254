//! The least and the greatest text of a column, by which readers skip row groups.

use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::value::Value;

/// Longer bounds are cut short, since each reader of the file loads them all.
const MOST_BYTES: usize = 64;

pub(super) struct Bounds {
    /// Each bound's first 16 bytes, as a number that sorts as they do.
    starts: (u128, u128),
    texts: Option<(Vec<u8>, Vec<u8>)>,
}

impl Bounds {
    pub(super) fn new() -> Self {
        Self { starts: (u128::MAX, 0), texts: None }
    }

    #[inline(always)]
    pub(super) fn include(&mut self, value: Value<'_>) {
        let [first, second, ..] = value.head();
        let start = u128::from(first.swap_bytes()) << 64 | u128::from(second.swap_bytes());
        if start <= self.starts.0 || start >= self.starts.1 {
            self.compare_whole(start, value.bytes);
        }
    }

    #[inline(never)]
    fn compare_whole(&mut self, start: u128, text: &[u8]) {
        self.starts = (self.starts.0.min(start), self.starts.1.max(start));
        let (least, greatest) = self.texts.get_or_insert_with(|| (text.to_vec(), text.to_vec()));
        if text < &least[..] {
            text.clone_into(least);
        } else if text > &greatest[..] {
            text.clone_into(greatest);
        }
    }

    pub(super) fn into_statistics(self, nulls: u64) -> Statistics {
        let Some((least, greatest)) = self.texts else {
            return Statistics::byte_array(None, None, None, Some(nulls), false);
        };
        let below = cut_short(&least).map(|start| start.as_bytes().to_vec());
        let above = cut_short(&greatest).and_then(after_all_that_start_with);
        let (is_least_exact, is_greatest_exact) = (below.is_none(), above.is_none());
        let [least, greatest] = [below.unwrap_or(least), above.unwrap_or(greatest)].map(ByteArray::from);
        let statistics = ValueStatistics::new(Some(least), Some(greatest), None, Some(nulls), false);
        statistics.with_min_is_exact(is_least_exact).with_max_is_exact(is_greatest_exact).into()
    }
}

/// The first whole characters of a text that is too long.
fn cut_short(text: &[u8]) -> Option<&str> {
    let start = text.get(..MOST_BYTES).filter(|_| text.len() > MOST_BYTES)?;
    start.utf8_chunks().next().map(|chunk| chunk.valid())
}

fn after_all_that_start_with(start: &str) -> Option<Vec<u8>> {
    let raised = |(at, last): (usize, char)| Some(format!("{}{}", &start[..at], char::from_u32(u32::from(last) + 1)?));
    start.char_indices().rev().find_map(raised).map(String::into_bytes)
}
