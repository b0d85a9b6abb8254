//! A set of integers that mostly follow one another.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

/// The first id of each unbroken run, with its last. Stored as a list of such pairs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(into = "Vec<(i64, i64)>", from = "Vec<(i64, i64)>")]
pub(super) struct Ids(BTreeMap<i64, i64>);

impl Ids {
    pub(super) fn runs(&self) -> u64 {
        self.0.len() as u64
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contains(&self, id: i64) -> bool {
        self.0.range(..=id).next_back().is_some_and(|(_, last)| id <= *last)
    }

    pub(super) fn add(&mut self, id: i64) {
        if self.contains(id) {
            return;
        }
        let last = id.checked_add(1).and_then(|next| self.0.remove(&next)).unwrap_or(id);
        match self.0.range_mut(..id).next_back() {
            Some((_, end)) if *end + 1 == id => *end = last,
            _ => drop(self.0.insert(id, last)),
        }
    }

    pub(super) fn forget_below(&mut self, lowest: i64) {
        let kept = self.0.split_off(&lowest);
        let cut = self.0.last_key_value().map(|(_, last)| (lowest, *last)).filter(|(first, last)| first <= last);
        self.0 = kept;
        self.0.extend(cut);
    }

    /// The parts of a range that are not in the set, in order.
    pub(super) fn gaps(&self, within: Range<i64>) -> Vec<RangeInclusive<i64>> {
        let (mut gaps, mut next) = (Vec::new(), within.start);
        for (&first, &last) in self.0.range(..within.end) {
            if next < first {
                gaps.push(next..=first - 1);
            }
            next = next.max(last.saturating_add(1));
        }
        if next < within.end {
            gaps.push(next..=within.end - 1);
        }
        gaps
    }
}

impl From<Ids> for Vec<(i64, i64)> {
    fn from(ids: Ids) -> Self {
        ids.0.into_iter().collect()
    }
}

impl From<Vec<(i64, i64)>> for Ids {
    fn from(runs: Vec<(i64, i64)>) -> Self {
        Self(runs.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn random_ids_leave_the_gaps_of_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut ids, mut plain) = (Ids::default(), BTreeSet::new());
            for id in (0..random.usize(..60)).map(|_| random.i64(-20..20)) {
                ids.add(id);
                plain.insert(id);
            }
            let lowest = random.i64(-25..25);
            ids.forget_below(lowest);
            plain.retain(|id| *id >= lowest);
            let missing: Vec<_> = (-10..15).filter(|id| !plain.contains(id)).collect();
            assert_eq!(ids.gaps(-10..15).into_iter().flatten().collect::<Vec<_>>(), missing);
            assert_eq!(ids.runs(), plain.iter().filter(|id| !plain.contains(&(*id - 1))).count() as u64);
        }
    }
}
