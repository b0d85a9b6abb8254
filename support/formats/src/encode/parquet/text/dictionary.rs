//! Numbers a column's distinct texts, in the order in which they first come.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;
use twox_hash::XxHash3_64;

use super::value::{SHORT, Value};

/// Readers hold a dictionary in memory whole.
const MOST_BYTES: usize = 1 << 20;

pub(super) struct Dictionary {
    entries: HashTable<Entry>,
    page: Vec<u8>,
    /// Random, so that no input makes the table slow. The numbers do not depend on them.
    seeds: [u64; 4],
}

struct Entry {
    head: [u64; 4],
    /// Where the value is in the page.
    start: u32,
    length: u32,
    number: u16,
}

impl Dictionary {
    pub(super) fn new() -> Self {
        let random = RandomState::new();
        Self { entries: HashTable::new(), page: Vec::new(), seeds: [0, 1, 2, 3].map(|index| random.hash_one(index)) }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// How many bits a number needs.
    pub(super) fn bits(&self) -> usize {
        self.len().max(2).next_power_of_two().trailing_zeros() as usize
    }

    /// The values in the order of their numbers, in the plain encoding.
    pub(super) fn page(&self) -> &[u8] {
        &self.page
    }

    pub(super) fn memory(&self) -> usize {
        self.page.capacity() + self.entries.allocation_size()
    }

    #[inline(always)]
    pub(super) fn find(&self, value: Value<'_>) -> Option<u16> {
        let (head, length) = (value.head(), value.bytes.len());
        let is_same = |entry: &Entry| {
            entry.head.iter().zip(head).fold(u64::from(entry.length) ^ length as u64, |bits, (a, b)| bits | (a ^ b))
                == 0
                && (length <= SHORT || entry.bytes(&self.page) == value.bytes)
        };
        self.entries.find(hash(self.seeds, head, value.bytes), is_same).map(|entry| entry.number)
    }

    /// Numbers a value that is not there yet, unless the dictionary is full.
    #[cold]
    pub(super) fn add(&mut self, value: Value<'_>) -> Option<u16> {
        let Self { entries, page, seeds } = self;
        let length = value.bytes.len();
        let number = u16::try_from(entries.len()).ok().filter(|_| page.len() + length <= MOST_BYTES)?;
        value.append_to(page);
        let entry = Entry { head: value.head(), start: (page.len() - length) as u32, length: length as u32, number };
        let hash_of = |entry: &Entry| hash(*seeds, entry.head, entry.bytes(page));
        entries.insert_unique(hash_of(&entry), entry, hash_of);
        Some(number)
    }
}

impl Entry {
    fn bytes<'a>(&self, page: &'a [u8]) -> &'a [u8] {
        &page[self.start as usize..][..self.length as usize]
    }
}

#[inline(always)]
fn hash(seeds: [u64; 4], head: [u64; 4], bytes: &[u8]) -> u64 {
    if bytes.len() > SHORT {
        return hash_long(seeds[0], bytes);
    }
    let mix = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        product as u64 ^ (product >> 64) as u64
    };
    let word = |index: usize| head[index] ^ seeds[index];
    mix(mix(word(0), word(1)) ^ mix(word(2), word(3)), seeds[0] ^ bytes.len() as u64)
}

#[inline(never)]
fn hash_long(seed: u64, bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(seed, bytes)
}
