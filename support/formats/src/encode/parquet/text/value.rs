//! Text that can be copied, hashed and compared with no branch on its length, if it is short.

use fanfold::arrow::array::{Array, StringArray};

pub(super) const SHORT: usize = 32;

/// Read from the right place, this keeps a value's bytes and clears those after it.
const MASKS: &[u8; 2 * SHORT] = &{
    let (mut masks, mut index) = ([0; 2 * SHORT], 0);
    while index < SHORT {
        masks[index] = 0xff;
        index += 1;
    }
    masks
};

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub(super) bytes: &'a [u8],
    /// Its first bytes, and after a shorter value anything.
    window: &'a [u8; SHORT],
}

impl Value<'_> {
    /// Its first [`SHORT`] bytes, padded with zeros, as little-endian words.
    #[inline(always)]
    pub(super) fn head(self) -> [u64; 4] {
        let mask = &MASKS[SHORT - self.bytes.len().min(SHORT)..][..SHORT];
        let word = |bytes: &[u8], index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let masked = |index| word(self.window, index) & word(mask, index);
        [masked(0), masked(1), masked(2), masked(3)]
    }

    /// In Parquet's plain encoding.
    #[inline(always)]
    pub(super) fn append_to(self, page: &mut Vec<u8>) {
        page.extend_from_slice(&(self.bytes.len() as u32).to_le_bytes());
        if self.bytes.len() <= SHORT {
            let end = page.len() + self.bytes.len();
            page.extend_from_slice(self.window);
            page.truncate(end);
        } else {
            page.extend_from_slice(self.bytes);
        }
    }
}

/// Hands over the values that are not null. Gives the row of the first that is refused, or else the number of rows.
///
/// It has one loop with nulls and without, since the compiler inlines a table's search only where there is one call.
#[inline(never)]
pub(super) fn offer_values(rows: &StringArray, mut take: impl FnMut(Value<'_>) -> bool) -> usize {
    let nulls = rows.nulls().filter(|nulls| nulls.null_count() > 0);
    let (offsets, text) = (rows.value_offsets(), rows.value_data());
    let mut padded = [0; SHORT];
    for row in (0..rows.len()).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row))) {
        let (start, end) = (offsets[row] as usize, offsets[row + 1] as usize);
        let window = match text[start..].first_chunk() {
            Some(window) => window,
            None => {
                padded[..end - start].copy_from_slice(&text[start..end]);
                &padded
            }
        };
        if !take(Value { bytes: &text[start..end], window }) {
            return row;
        }
    }
    rows.len()
}
