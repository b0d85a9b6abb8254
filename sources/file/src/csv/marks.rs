//! Finding the bytes that give a text its structure: separators, line ends, quotes and escapes.

use super::dialect::Dialect;

const LANES: usize = 64;
/// The most text that is searched at once. Its marks must still be in the nearest cache when they are visited.
const LONGEST_STEP: usize = 8 << 10;
/// A block's marks are written this many at a time, wanted or not, since a loop over just those would be mispredicted.
const MARKS_AT_ONCE: usize = 12;

type Needles = [u8; 4];

/// The places of a text's special bytes, in order. The text is shorter than 4 GiB.
pub(super) struct Marks<'t> {
    text: &'t [u8],
    needles: Needles,
    found: Vec<u32>,
    visited: usize,
    searched: usize,
    /// Starts small and grows, since many callers want only one record.
    step: usize,
}

impl<'t> Marks<'t> {
    pub(super) fn new(text: &'t [u8], dialect: &Dialect, start: usize) -> Self {
        let Dialect { delimiter, newline, quote, escape, .. } = *dialect;
        let needles = [delimiter, newline, quote.unwrap_or(newline), escape.unwrap_or(newline)];
        Self { text, needles, found: Vec::new(), visited: 0, searched: start, step: LANES }
    }

    pub(super) fn seek(&mut self, start: usize) {
        self.found.clear();
        (self.visited, self.searched, self.step) = (0, start, LANES);
    }

    #[inline]
    pub(super) fn next(&mut self) -> Option<usize> {
        let at = self.peek(1)?[0];
        self.skip(1);
        Some(at as usize)
    }

    /// The next `count` marks, if there are that many.
    #[inline]
    pub(super) fn peek(&mut self, count: usize) -> Option<&[u32]> {
        if self.visited + count > self.found.len() {
            self.search(count);
        }
        self.found.get(self.visited..self.visited + count)
    }

    /// Passes over marks that were peeked at.
    #[inline]
    pub(super) fn skip(&mut self, count: usize) {
        self.visited += count;
    }

    #[inline(never)]
    fn search(&mut self, wanted: usize) {
        self.found.drain(..std::mem::take(&mut self.visited));
        while self.found.len() < wanted && self.searched < self.text.len() {
            let stretch = &self.text[self.searched..self.text.len().min(self.searched + self.step)];
            find(stretch, self.searched as u32, self.needles, &mut self.found);
            self.searched += stretch.len();
            self.step = LONGEST_STEP.min(self.step * 2);
        }
    }
}

/// Appends the places of the needles in a stretch of text that starts at `base`.
fn find(stretch: &[u8], base: u32, needles: Needles, found: &mut Vec<u32>) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("popcnt") {
        // SAFETY: the function is safe code that needs these three features.
        #[expect(unsafe_code, reason = "the only way to choose instructions at run time")]
        return unsafe { find_with_avx2(stretch, base, needles, found) };
    }
    find_portably(stretch, base, needles, found);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi1,popcnt")]
fn find_with_avx2(stretch: &[u8], base: u32, needles: Needles, found: &mut Vec<u32>) {
    use std::arch::x86_64::{
        _mm256_cmpeq_epi8, _mm256_movemask_epi8, _mm256_or_si256, _mm256_set1_epi8, _mm256_setr_epi64x,
    };
    let [a, b, c, d] = needles.map(|needle| _mm256_set1_epi8(needle as i8));
    find_by(stretch, base, found, |block| {
        let words = block.as_chunks().0;
        let word = |index: usize| i64::from_le_bytes(words[index]);
        let half = |first: usize| {
            let bytes = _mm256_setr_epi64x(word(first), word(first + 1), word(first + 2), word(first + 3));
            let either = |x, y| _mm256_or_si256(_mm256_cmpeq_epi8(bytes, x), _mm256_cmpeq_epi8(bytes, y));
            u64::from(_mm256_movemask_epi8(_mm256_or_si256(either(a, b), either(c, d))) as u32)
        };
        half(0) | half(4) << 32
    });
}

/// The comparisons compile to the vector instructions that every processor of the target has.
fn find_portably(stretch: &[u8], base: u32, [a, b, c, d]: Needles, found: &mut Vec<u32>) {
    find_by(stretch, base, found, |block| {
        let mut hits = [0; LANES];
        for (hit, &byte) in hits.iter_mut().zip(block) {
            *hit = u8::from((byte == a) | (byte == b) | (byte == c) | (byte == d));
        }
        gather_bits(&hits)
    });
}

/// A bit for each byte, which is 0 or 1.
#[inline(always)]
pub(super) fn gather_bits(flags: &[u8; LANES]) -> u64 {
    // The product gathers the low bit of each of eight bytes into the top byte.
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().enumerate().fold(0, |bits, (index, eight)| bits | gather(eight) << (index * 8))
}

/// `bits_of` gives a bit for each needle in a block.
#[inline(always)]
fn find_by(stretch: &[u8], mut base: u32, found: &mut Vec<u32>, bits_of: impl Fn(&[u8; LANES]) -> u64) {
    let (blocks, tail) = stretch.as_chunks();
    for block in blocks {
        push_places(bits_of(block), base, found);
        base += LANES as u32;
    }
    if !tail.is_empty() {
        let mut block = [0; LANES];
        block[..tail.len()].copy_from_slice(tail);
        push_places(bits_of(&block) & ((1 << tail.len()) - 1), base, found);
    }
}

#[inline(always)]
fn push_places(mut bits: u64, base: u32, found: &mut Vec<u32>) {
    let length = found.len() + bits.count_ones() as usize;
    while bits != 0 {
        found.extend((0..MARKS_AT_ONCE).map(|_| {
            let place = base + bits.trailing_zeros();
            bits &= bits.wrapping_sub(1);
            place
        }));
    }
    found.truncate(length);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_search_finds_what_a_plain_loop_does(text in vec(select(&b",\n\"\0ab\xac\xff"[..]), 0..400)) {
            let needles = *b",\n\"\0";
            let places = (5..).zip(&text).filter(|(_, byte)| needles.contains(byte));
            let expected: Vec<u32> = places.map(|(place, _)| place).collect();
            for search in [find, find_portably] {
                let mut found = Vec::new();
                search(&text, 5, needles, &mut found);
                prop_assert_eq!(&found, &expected);
            }
        }
    }
}
