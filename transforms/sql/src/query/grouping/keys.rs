//! Numbers the distinct values of a column of whole numbers, in the order in which they first come.

use std::hash::{BuildHasher, RandomState};

use fanfold::arrow::array::{Array, BooleanBufferBuilder, Int64Array};
use fanfold::arrow::buffer::NullBuffer;

const FEWEST_SLOTS: usize = 1 << 10;
/// How many rows' slots are fetched from memory together.
const ROWS_AT_ONCE: usize = 256;
/// A table of this many slots stays in the cache anyway.
const CACHED_SLOTS: usize = 1 << 14;
/// 2^64 divided by the golden ratio.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// The halves of a key, and its group's number plus one. An empty slot is all zeros.
type Slot = [u32; 3];

/// A hash table with linear probing, whose slots hold their keys, so that a row costs one cache miss at most.
pub(super) struct Keys {
    /// A power of two of them.
    slots: Vec<Slot>,
    /// One multiplication spreads a range of ids more evenly than chance would, but piles up some other sets of keys.
    /// Once that shows, the hash becomes a random one. The groups' numbers do not depend on it.
    seed: Option<u64>,
    /// How many more steps past a key's own slot it takes to show that.
    patience: isize,
    /// By group.
    values: Vec<i64>,
    null_group: Option<usize>,
}

impl Keys {
    /// So many groups that another batch might overflow a slot's number.
    pub(super) const MOST: usize = 1 << 31;

    pub(super) fn new() -> Self {
        let slots = vec![Slot::default(); FEWEST_SLOTS];
        Self { slots, seed: None, patience: FEWEST_SLOTS as isize, values: Vec::new(), null_group: None }
    }

    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.values.capacity() * size_of::<i64>()
    }

    /// Each row's group.
    pub(super) fn number(&mut self, keys: &Int64Array) -> Vec<usize> {
        let mut groups = vec![0; keys.len()];
        let steps = keys.values().chunks(ROWS_AT_ONCE).zip(groups.chunks_mut(ROWS_AT_ONCE));
        for (step, (values, groups)) in steps.enumerate() {
            if self.len() + ROWS_AT_ONCE > self.slots.len() / 3 * 2 {
                self.rebuild(self.slots.len() * 2);
            }
            if self.patience < 0 && self.seed.is_none() {
                self.seed = Some(RandomState::new().hash_one(0));
                self.rebuild(self.slots.len());
            }
            self.patience += 2 * values.len() as isize;
            values.iter().zip(&mut *groups).for_each(|(&key, slot)| *slot = self.home(key));
            if self.slots.len() > CACHED_SLOTS {
                // No branch waits on these loads, so their cache misses overlap. Those of the probes would not.
                std::hint::black_box(groups.iter().fold(0, |bits, &slot| bits | self.slots[slot][2]));
            }
            for (row, (&key, group)) in values.iter().zip(groups).enumerate() {
                *group = match keys.is_null(step * ROWS_AT_ONCE + row) {
                    true => self.null_group(),
                    false => self.find_or_add(key, *group),
                };
            }
        }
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

    /// The hash's top bits, so that growing writes the new slots in order.
    #[inline]
    fn home(&self, key: i64) -> usize {
        let mixed = self.seed.map_or(key as u64, |seed| {
            let product = u128::from(key as u64 ^ seed) * u128::from(SPREAD);
            product as u64 ^ (product >> 64) as u64
        });
        let hash = mixed.wrapping_mul(SPREAD);
        (hash >> (64 - self.slots.len().trailing_zeros())) as usize
    }

    #[inline]
    fn find_or_add(&mut self, key: i64, mut at: usize) -> usize {
        let last = self.slots.len() - 1;
        loop {
            let slot = &mut self.slots[at];
            if slot[2] == 0 {
                self.values.push(key);
                *slot = [key as u32, (key >> 32) as u32, self.values.len() as u32];
            } else if key_in(slot) != key {
                at = (at + 1) & last;
                self.patience -= 1;
                continue;
            }
            return slot[2] as usize - 1;
        }
    }

    fn null_group(&mut self) -> usize {
        *self.null_group.get_or_insert_with(|| {
            self.values.push(0);
            self.values.len() - 1
        })
    }

    /// Works in place, from the top down, since fresh memory costs more than the moves. When the table doubles, nearly
    /// every key moves up, to where all slots are already final.
    fn rebuild(&mut self, count: usize) {
        let (before, mut left) = (self.slots.len(), Vec::new());
        self.slots.resize(count, Slot::default());
        for at in (0..before).rev() {
            let slot = std::mem::take(&mut self.slots[at]);
            if slot[2] == 0 {
                continue;
            }
            let home = self.home(key_in(&slot));
            match self.slots[home..].iter_mut().find(|free| free[2] == 0) {
                Some(free) if home >= at => *free = slot,
                _ => left.push(slot),
            }
        }
        for slot in left {
            let mut at = self.home(key_in(&slot));
            while self.slots[at][2] != 0 {
                at = (at + 1) & (count - 1);
            }
            self.slots[at] = slot;
        }
    }
}

#[inline]
fn key_in(slot: &Slot) -> i64 {
    i64::from(slot[0]) | i64::from(slot[1]) << 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_keys_keep_their_numbers_as_the_table_grows() {
        let mut random = 7_i64;
        let mut next = || {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            random
        };
        for _ in 0..20 {
            let (mut keys, column) = (Keys::new(), Int64Array::from_iter_values((0..20_000).map(|_| next())));
            for _ in 0..2 {
                assert_eq!(keys.number(&column), Vec::from_iter(0..20_000));
            }
        }
    }

    #[test]
    fn keys_that_pile_up_keep_their_numbers_under_a_random_hash() {
        // Multiples of a Fibonacci number are the golden ratio's worst case.
        for (stride, piles_up) in [(1, false), (1_134_903_170, true)] {
            let mut keys = Keys::new();
            let numbers = keys.number(&(0..10_000).map(|row| row % 5000 * stride).collect());
            assert_eq!(numbers, Vec::from_iter((0..10_000).map(|row| row % 5000)));
            assert_eq!(keys.seed.is_some(), piles_up);
        }
    }
}
