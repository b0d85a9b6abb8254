//! Numbers the distinct values of a column of whole numbers, in the order in which they first come.

mod direct;
mod hashed;

use fanfold::arrow::array::{Array, BooleanBufferBuilder, Int64Array};
use fanfold::arrow::buffer::NullBuffer;

use self::direct::Direct;
use self::hashed::Hashed;

/// How many rows' slots are fetched from memory together.
const ROWS_AT_ONCE: usize = 256;

pub(super) struct Keys {
    table: Table,
    /// By group.
    values: Vec<i64>,
    null_group: Option<usize>,
}

/// Finds a key's group. It is chosen anew each time that it has to grow, and the numbers do not depend on it.
enum Table {
    Direct(Direct),
    Hashed(Hashed),
}

impl Keys {
    /// So many groups that another batch might overflow a slot's number.
    pub(super) const MOST: usize = 1 << 31;

    pub(super) fn new() -> Self {
        Self { table: Table::Hashed(Hashed::with_room(0)), values: Vec::new(), null_group: None }
    }

    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    pub(super) fn bytes(&self) -> usize {
        let table = match &self.table {
            Table::Direct(table) => table.bytes(),
            Table::Hashed(table) => table.bytes(),
        };
        table + self.values.capacity() * size_of::<i64>()
    }

    /// Each row's group.
    pub(super) fn number(&mut self, keys: &Int64Array) -> Vec<usize> {
        let Some(first_null) = keys.nulls().and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) else {
            return self.number_values(keys.values());
        };
        let present: Vec<_> = keys.iter().flatten().collect();
        let mut groups = self.number_values(&present[..first_null]);
        let null_group = *self.null_group.get_or_insert_with(|| {
            self.values.push(0);
            self.values.len() - 1
        });
        let mut later = self.number_values(&present[first_null..]).into_iter();
        groups.extend(keys.iter().skip(first_null).map(|key| key.and_then(|_| later.next()).unwrap_or(null_group)));
        groups
    }

    /// Each group's key.
    pub(super) fn into_column(self) -> Int64Array {
        let nulls = self.null_group.map(|group| {
            let mut valid = BooleanBufferBuilder::new(self.len());
            valid.append_n(self.len(), true);
            valid.set_bit(group, false);
            NullBuffer::new(valid.finish())
        });
        Int64Array::new(self.values.into(), nulls)
    }

    fn number_values(&mut self, keys: &[i64]) -> Vec<usize> {
        let mut groups = vec![0; keys.len()];
        for (keys, groups) in keys.chunks(ROWS_AT_ONCE).zip(groups.chunks_mut(ROWS_AT_ONCE)) {
            self.make_room(keys);
            match &mut self.table {
                Table::Direct(table) => table.number(keys, groups, &mut self.values),
                Table::Hashed(table) => table.number(keys, groups, &mut self.values),
            }
        }
        groups
    }

    fn make_room(&mut self, coming: &[i64]) {
        let most = self.len() + coming.len();
        let has_room = match &self.table {
            Table::Direct(table) => table.covers(coming),
            Table::Hashed(table) => table.has_room(most),
        };
        if has_room {
            return;
        }
        let known = self.values.iter().copied().enumerate().filter(|(group, _)| Some(*group) != self.null_group);
        let all = known.clone().map(|(_, key)| key).chain(coming.iter().copied());
        // A hash table would be that large after it had doubled once more.
        match (Direct::covering(all, 2 * Hashed::bytes_for(most)), &mut self.table) {
            (Some(direct), table) => *table = Table::Direct(direct.filled(known)),
            (None, Table::Hashed(table)) => table.grow(most),
            (None, table) => *table = Table::Hashed(Hashed::with_room(most).filled(known)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// Compares with a plain map, and says after each batch whether the table is the direct one.
    fn check(batches: impl IntoIterator<Item = Vec<Option<i64>>>) -> Vec<bool> {
        let (mut keys, mut model, mut order) = (Keys::new(), HashMap::new(), Vec::new());
        let mut add = |batch: Vec<Option<i64>>| {
            let mut number = |key| {
                *model.entry(key).or_insert_with(|| {
                    order.push(key);
                    order.len() - 1
                })
            };
            let expected: Vec<_> = batch.iter().map(|&key| number(key)).collect();
            assert_eq!(keys.number(&batch.into()), expected);
            matches!(keys.table, Table::Direct(_))
        };
        let are_direct = batches.into_iter().map(&mut add).collect();
        assert_eq!(keys.into_column(), order.into());
        are_direct
    }

    fn some(keys: impl IntoIterator<Item = i64>) -> Vec<Option<i64>> {
        keys.into_iter().map(Some).collect()
    }

    #[test]
    fn random_keys_keep_their_numbers_as_the_table_grows() {
        let mut random = 7_i64;
        let mut next = || {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            random
        };
        for _ in 0..10 {
            let batch = some((0..20_000).map(|_| next()));
            assert_eq!(check([batch.clone(), batch]), [false, false]);
        }
    }

    #[test]
    fn keys_keep_their_numbers_as_their_range_fills_widens_and_thins_out() {
        let with_nulls = (-900..900).map(|key| (key % 7 != 0).then_some(key)).collect();
        let batches = [
            some(1..3000),
            with_nulls,
            some((-9000..9000).rev()),
            some([1_000_000, 5, 0]),
            some(0..200_000),
            some([i64::MIN, i64::MAX, 0]),
            vec![None, Some(199_999), Some(1_000_000)],
        ];
        assert_eq!(check(batches), [true, true, true, false, true, false, false]);
    }

    #[test]
    fn keys_at_either_end_of_the_whole_numbers_stay_apart() {
        let (low, high) = (some(i64::MIN..i64::MIN + 2000), some(i64::MAX - 2000..=i64::MAX));
        assert_eq!(check([low.clone(), high.clone(), low.clone()]), [true, false, false]);
        assert_eq!(check([high.clone(), some([i64::MIN]), high, low]), [true, true, true, false]);
    }
}
