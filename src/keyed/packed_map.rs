//! A sorted map of bytes whose entries lie end to end in small blocks. A run may make millions, and an allocation for each would
//! take more room than they do.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

const BLOCK_BYTES: usize = 512;

/// A name and its value, which may be `None`.
pub(super) type Entry<'a> = (&'a [u8], Option<&'a [u8]>);

/// Each block is under a name that is at or before its first, and after those of the block before. An entry is the length of its
/// name, that of its value plus one or else zero, both as varints, and then their bytes.
#[derive(Default)]
pub(super) struct PackedMap(BTreeMap<Box<[u8]>, Vec<u8>>);

impl PackedMap {
    pub(super) fn get(&self, name: &[u8]) -> Option<Entry<'_>> {
        let (_, block) = self.0.range::<[u8], _>(up_to(name)).next_back()?;
        entries(block).map(|(_, entry)| entry).find(|(own, _)| *own >= name).filter(|(own, _)| *own == name)
    }

    /// The entries at or after a name, in order.
    pub(super) fn starting_at<'a>(&'a self, name: &[u8]) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let (bound, first) = self.0.range::<[u8], _>(up_to(name)).next_back().unzip();
        let first = first.map_or(&[][..], |block| &block[place_of(block, name).start..]);
        let later = std::iter::once(bound).flat_map(|bound| {
            self.0
                .range::<[u8], _>((bound.map_or(Bound::Unbounded, |bound| Bound::Excluded(&**bound)), Bound::Unbounded))
        });
        entries(first).chain(later.flat_map(|(_, block)| entries(block))).map(|(_, entry)| entry)
    }

    pub(super) fn insert(&mut self, (name, value): Entry<'_>) {
        let mut entry = Vec::with_capacity(4 + name.len() + value.map_or(0, <[u8]>::len));
        put_varint(name.len(), &mut entry);
        put_varint(value.map_or(0, |value| value.len() + 1), &mut entry);
        entry.extend_from_slice(name);
        entry.extend_from_slice(value.unwrap_or_default());
        let Some((_, block)) = self.0.range_mut::<[u8], _>(up_to(name)).next_back() else {
            self.0.insert(Box::default(), entry);
            return;
        };
        let old = place_of(block, name);
        *block = [&block[..old.start], &entry, &block[old.end..]].concat();
        if block.len() > BLOCK_BYTES
            && let Some((place, (bound, _))) =
                entries(block).skip(1).min_by_key(|(place, _)| place.start.abs_diff(block.len() / 2))
        {
            let (bound, rest) = (bound.into(), block[place.start..].to_vec());
            *block = block[..place.start].to_vec();
            self.0.insert(bound, rest);
        }
    }

    pub(super) fn remove(&mut self, name: &[u8]) {
        let Some((bound, block)) = self.0.range_mut::<[u8], _>(up_to(name)).next_back() else { return };
        block.drain(place_of(block, name));
        if block.is_empty() {
            let bound = bound.clone();
            self.0.remove(&bound);
        } else if block.len() < block.capacity() / 4 {
            block.shrink_to_fit();
        }
    }

    /// Frees each block once its entries are converted.
    pub(super) fn into_mapped<T>(self, convert: impl Fn(Entry<'_>) -> T) -> impl Iterator<Item = T> {
        self.0.into_values().flat_map(move |block| Vec::from_iter(entries(&block).map(|(_, entry)| convert(entry))))
    }
}

fn up_to(name: &[u8]) -> (Bound<&[u8]>, Bound<&[u8]>) {
    (Bound::Unbounded, Bound::Included(name))
}

/// The bytes of a name's entry, or the empty place where it belongs.
fn place_of(block: &[u8], name: &[u8]) -> Range<usize> {
    match entries(block).find(|(_, (own, _))| *own >= name) {
        Some((place, (own, _))) if own == name => place,
        Some((place, _)) => place.start..place.start,
        None => block.len()..block.len(),
    }
}

fn entries(block: &[u8]) -> impl Iterator<Item = (Range<usize>, Entry<'_>)> {
    let mut rest = block;
    std::iter::from_fn(move || {
        let start = block.len() - rest.len();
        let (name, value) = (take_varint(&mut rest)?, take_varint(&mut rest)?);
        let entry = (rest.split_off(..name)?, value.checked_sub(1).and_then(|length| rest.split_off(..length)));
        Some((start..block.len() - rest.len(), entry))
    })
}

fn put_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_history_leaves_what_it_would_in_a_plain_map() {
        let (mut random, mut packed) = (fastrand::Rng::with_seed(1), PackedMap::default());
        let mut plain = BTreeMap::<Vec<u8>, Option<Vec<u8>>>::new();
        for step in 0..20_000 {
            let name = Vec::from_iter((0..random.usize(..5)).map(|_| random.u8(..4)));
            // It fills and empties in turn.
            if random.usize(..20) < [2, 19][step / 2500 % 2] {
                packed.remove(&name);
                plain.remove(&name);
            } else {
                let length = if random.usize(..30) == 0 { 700 } else { random.usize(..20) };
                let value = (random.usize(..5) > 0).then(|| vec![random.u8(..); length]);
                packed.insert((&name, value.as_deref()));
                plain.insert(name.clone(), value);
            }
            let from = &name[..name.len().min(random.usize(..5))];
            assert_eq!(packed.get(from).map(|(_, value)| value), plain.get(from).map(Option::as_deref));
            let expected = plain.range(from.to_vec()..).map(|(name, value)| (&name[..], value.as_deref()));
            assert!(packed.starting_at(from).take(40).eq(expected.take(40)), "step {step}");
        }
        assert!(packed.into_mapped(|(name, value)| (name.to_vec(), value.map(<[u8]>::to_vec))).eq(plain));
    }
}
