//! A table with a slot for every whole number in a range, for keys that lie close together, as ids and dates do.

use std::hint::{black_box, select_unpredictable};

const LEAST_MARGIN: u64 = 256;

pub(super) struct Direct {
    /// The key of the first slot. The range may wrap around.
    first: i64,
    /// The group's number plus one, or zero.
    slots: Vec<u32>,
}

impl Direct {
    /// An empty table, unless it would be larger than `most_bytes`. Its margins keep it from growing often.
    pub(super) fn covering(keys: impl Iterator<Item = i64>, most_bytes: usize) -> Option<Self> {
        let (least, greatest) = keys.fold((i64::MAX, i64::MIN), |(low, high), key| (low.min(key), high.max(key)));
        let width = greatest.abs_diff(least);
        let margin = width / 4 + LEAST_MARGIN;
        let count = usize::try_from(width.checked_add(2 * margin)?).ok()?;
        (count <= most_bytes / size_of::<u32>())
            .then(|| Self { first: least.wrapping_sub_unsigned(margin), slots: vec![0; count] })
    }

    pub(super) fn filled(mut self, groups: impl Iterator<Item = (usize, i64)>) -> Self {
        for (group, key) in groups {
            let at = self.place(key) as usize;
            self.slots[at] = group as u32 + 1;
        }
        self
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    pub(super) fn covers(&self, keys: &[i64]) -> bool {
        keys.iter().all(|&key| self.place(key) < self.slots.len() as u64)
    }

    /// Gives each of these covered keys its group, and adds the new ones to `values`.
    pub(super) fn number(&mut self, keys: &[i64], groups: &mut [usize], values: &mut Vec<i64>) {
        // Nothing waits on these loads, so their cache misses overlap.
        black_box(keys.iter().fold(0, |bits, &key| bits | self.slots[self.place(key) as usize]));
        let mut count = values.len();
        values.resize(count + keys.len(), 0);
        // No branch asks whether a key is new, since that is hard to predict.
        for (&key, group) in keys.iter().zip(groups) {
            let at = self.place(key) as usize;
            let slot = &mut self.slots[at];
            values[count] = key;
            count += usize::from(*slot == 0);
            *slot = select_unpredictable(*slot == 0, count as u32, *slot);
            *group = *slot as usize - 1;
        }
        values.truncate(count);
    }

    #[inline]
    fn place(&self, key: i64) -> u64 {
        key.wrapping_sub(self.first) as u64
    }
}
