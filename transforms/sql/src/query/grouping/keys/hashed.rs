//! A hash table with linear probing, whose slots hold their keys, so that a row costs one cache miss at most.

use std::hash::{BuildHasher, RandomState};

const FEWEST_SLOTS: usize = 1 << 10;
/// A table of this many slots stays in the cache anyway.
const CACHED_SLOTS: usize = 1 << 14;
/// 2^64 divided by the golden ratio.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// The halves of a key, and its group's number plus one. An empty slot is all zeros.
type Slot = [u32; 3];

pub(super) struct Hashed {
    /// A power of two of them, at most two thirds in use.
    slots: Vec<Slot>,
    /// One multiplication spreads a range of ids more evenly than chance would, but piles up some other sets of keys.
    /// Once that shows, the hash becomes a random one. The groups' numbers do not depend on it.
    seed: Option<u64>,
    /// How many more steps past a key's own slot it takes to show that.
    patience: isize,
}

impl Hashed {
    pub(super) fn with_room(groups: usize) -> Self {
        Self { slots: vec![Slot::default(); slots_for(groups)], seed: None, patience: FEWEST_SLOTS as isize }
    }

    /// Takes the random hash at once, since nothing would watch these keys pile up.
    pub(super) fn filled(mut self, groups: impl Iterator<Item = (usize, i64)>) -> Self {
        self.seed = Some(random_seed());
        groups.for_each(|(group, key)| self.insert(slot_of(key, group)));
        self
    }

    pub(super) fn bytes_for(groups: usize) -> usize {
        slots_for(groups) * size_of::<Slot>()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    pub(super) fn has_room(&self, groups: usize) -> bool {
        slots_for(groups) <= self.slots.len()
    }

    pub(super) fn grow(&mut self, groups: usize) {
        self.rebuild(slots_for(groups));
    }

    /// Gives each key its group, and adds the new ones to `values`. There must be room for all to be new.
    pub(super) fn number(&mut self, keys: &[i64], groups: &mut [usize], values: &mut Vec<i64>) {
        if self.patience < 0 && self.seed.is_none() {
            self.seed = Some(random_seed());
            self.rebuild(self.slots.len());
        }
        self.patience += 2 * keys.len() as isize;
        keys.iter().zip(&mut *groups).for_each(|(&key, slot)| *slot = self.home(key));
        if self.slots.len() > CACHED_SLOTS {
            // No branch waits on these loads, so their cache misses overlap. Those of the probes would not.
            std::hint::black_box(groups.iter().fold(0, |bits, &slot| bits | self.slots[slot][2]));
        }
        keys.iter().zip(groups).for_each(|(&key, group)| *group = self.find_or_add(key, *group, values));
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
    fn find_or_add(&mut self, key: i64, mut at: usize, values: &mut Vec<i64>) -> usize {
        let last = self.slots.len() - 1;
        loop {
            let slot = &mut self.slots[at];
            if slot[2] == 0 {
                *slot = slot_of(key, values.len());
                values.push(key);
            } else if key_in(slot) != key {
                at = (at + 1) & last;
                self.patience -= 1;
                continue;
            }
            return slot[2] as usize - 1;
        }
    }

    fn insert(&mut self, slot: Slot) {
        let mut at = self.home(key_in(&slot));
        while self.slots[at][2] != 0 {
            at = (at + 1) & (self.slots.len() - 1);
        }
        self.slots[at] = slot;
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
        left.into_iter().for_each(|slot| self.insert(slot));
    }
}

fn slots_for(groups: usize) -> usize {
    (groups + groups / 2).next_power_of_two().max(FEWEST_SLOTS)
}

fn random_seed() -> u64 {
    RandomState::new().hash_one(0)
}

#[inline]
fn slot_of(key: i64, group: usize) -> Slot {
    [key as u32, (key >> 32) as u32, group as u32 + 1]
}

#[inline]
fn key_in(slot: &Slot) -> i64 {
    i64::from(slot[0]) | i64::from(slot[1]) << 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_pile_up_keep_their_numbers_under_a_random_hash() {
        // Multiples of a Fibonacci number are the golden ratio's worst case.
        for (stride, piles_up) in [(1, false), (1_134_903_170, true)] {
            let (mut table, mut values) = (Hashed::with_room(5000), Vec::new());
            for first in (0..10_000).step_by(250) {
                let expected = Vec::from_iter((first..first + 250).map(|row| row % 5000));
                let mut groups = [0; 250];
                table.number(&Vec::from_iter(expected.iter().map(|&id| id as i64 * stride)), &mut groups, &mut values);
                assert_eq!(groups[..], expected);
            }
            assert_eq!(table.seed.is_some(), piles_up);
        }
    }
}
