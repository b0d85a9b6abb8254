//! From what the judges found to the rows that are rejected.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

use crate::output::{Reason, Verdicts};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Refusal {
    pub(super) reason: Reason,
    /// The earlier row whose values it repeats.
    pub(super) first: Option<u64>,
}

/// Takes the rows in order, as if they were inserted one by one: a row that is refused is in no later one's way.
pub(super) fn settle(verdicts: &mut Verdicts) -> HashMap<u64, Refusal> {
    let mut refused = HashMap::new();
    for (row, reason) in std::mem::take(&mut verdicts.refused) {
        refused.entry(row).or_insert(Refusal { reason, first: None });
    }
    refuse_orphans(&verdicts.needs, &mut refused);

    verdicts.shared.sort_unstable();
    let mut taken = HashMap::<(Reason, u64), (u64, u64)>::new();
    for claims in verdicts.shared.chunk_by(|a, b| a.0 == b.0) {
        let Entry::Vacant(verdict) = refused.entry(claims[0].0) else { continue };
        let conflict = claims.iter().find_map(|&(_, reason, value, owner)| {
            let &(first, _) = taken.get(&(reason, value)).filter(|(_, other)| *other != owner)?;
            Some(Refusal { reason, first: Some(first) })
        });
        match conflict {
            Some(refusal) => _ = verdict.insert(refusal),
            None => claims
                .iter()
                .for_each(|&(row, reason, value, owner)| _ = taken.entry((reason, value)).or_insert((row, owner))),
        }
    }
    refuse_orphans(&verdicts.needs, &mut refused);
    refused
}

/// Refuses the rows that need only refused ones, and so on.
fn refuse_orphans(needs: &[(u64, Reason, u64)], refused: &mut HashMap<u64, Refusal>) {
    if needs.is_empty() || refused.is_empty() {
        return;
    }
    let (mut left, mut needed_by) = (HashMap::<_, usize>::new(), HashMap::<_, Vec<_>>::new());
    for &(row, reason, other) in needs {
        *left.entry((row, reason)).or_default() += 1;
        needed_by.entry(other).or_default().push((row, reason));
    }
    let mut gone: BTreeSet<u64> = refused.keys().copied().collect();
    while let Some(other) = gone.pop_first() {
        for (row, reason) in needed_by.remove(&other).unwrap_or_default() {
            if *left.entry((row, reason)).and_modify(|left| *left -= 1).or_default() == 0
                && let Entry::Vacant(verdict) = refused.entry(row)
            {
                verdict.insert(Refusal { reason, first: None });
                gone.insert(row);
            }
        }
    }
}
