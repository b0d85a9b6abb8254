//! Compares the outputs that have the same inputs, by the hashes of their rows.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;

use super::account::rows;
use super::rows::{Columns, on_own_thread, read_all};
use super::samples::{Difference, describe};
use super::{Check, Subject};
use crate::error::catch_panic;
use crate::host::lock;
use crate::input::{HashGroups, SortSpace};
use crate::output::{Finding, Mode};
use crate::{ErrorKind, Place, Result};

/// What two outputs must have in common, given how each takes a run's rows.
#[derive(Clone, PartialEq)]
pub(super) enum Relation {
    Same,
    /// The first has every row of the second, and more.
    Within,
    /// Also, the second has every key of the first. These are the key's columns.
    Versions(Vec<usize>),
}

/// Two outputs of a group, by their places, and how they differ.
pub(super) struct Pair {
    pub(super) sides: [usize; 2],
    pub(super) relation: Relation,
    /// What only that side has, or has more often.
    pub(super) surplus: [Difference; 2],
}

/// What a first reading tells of one output.
pub(super) struct Tally {
    place: usize,
    pub(super) rows: u64,
    /// Of each column's hashes.
    pub(super) sums: Vec<u128>,
    /// The keys that it is compared by.
    keys: Vec<Vec<usize>>,
}

/// A hash's number is its output's place, plus a multiple of this if it is a key's.
const KEY: u64 = 1 << 32;

pub(super) async fn check_group(group: Vec<Subject>, space: SortSpace) -> Result<Vec<Check>> {
    let (mut checks, mut subjects, mut is_counted) = (Vec::new(), Vec::new(), Vec::new());
    for mut subject in group {
        let (subject, findings) = on_own_thread(async {
            let found = catch_panic(subject.reader.check()).await;
            (subject, found)
        })
        .await?;
        let findings = findings.map_err(|error| error.at(Place::Output(subject.feed.output.clone())))?;
        is_counted.push(findings.is_empty());
        checks.extend(
            findings
                .into_iter()
                .chain(subject.account.abandonment())
                .map(|finding| Check::new(&[&subject.feed.output], finding)),
        );
        subjects.push(subject);
    }
    let names = Vec::from_iter(subjects.iter().map(|subject| subject.feed.output.clone()));
    let columns = Columns::of(&subjects);
    let mut pairs = choose_pairs(&subjects, &columns, &mut checks);
    if pairs.is_empty() && !is_counted.contains(&true) {
        return Ok(checks);
    }

    let hashes = Arc::new(Mutex::new(HashGroups::new(space.clone())));
    let (mut subjects, mut tallies) = (Vec::from_iter(subjects.into_iter().enumerate()), Vec::new());
    let start = subjects.drain(..).map(|(place, subject)| (subject, Tally::new(place, &pairs, &columns))).collect();
    let (shared, compared) = (hashes.clone(), Some(columns.clone()).filter(|_| !pairs.is_empty()));
    for (place, (subject, tally)) in read_all(start, move |tally, batch| tally.add(&batch, compared.as_ref(), &shared))
        .await?
        .into_iter()
        .enumerate()
    {
        let finding = match &tally {
            Ok(tally) => is_counted[place].then(|| subject.account.compare_count(tally.rows)),
            Err(error) if error.kind() == ErrorKind::Data => Some(Finding::Differs(error.message().to_owned())),
            Err(error) if error.kind() == ErrorKind::Refused => Some(Finding::Unchecked(error.message().to_owned())),
            Err(error) => return Err(error.clone().at(Place::Output(names[place].clone()))),
        };
        checks.extend(finding.map(|finding| Check::new(&[&names[place]], finding)));
        tallies.push(tally.ok());
        subjects.push((place, subject));
    }
    for Pair { sides, .. } in pairs.extract_if(.., |pair| pair.sides.iter().any(|&side| tallies[side].is_none())) {
        checks.push(Check::new(
            &sides.map(|side| names[side].as_str()),
            Finding::Unchecked("one of them cannot be read".to_owned()),
        ));
    }
    let hashes = std::mem::replace(&mut *lock(&hashes), HashGroups::new(space));
    hashes.for_each(|hash, numbers| pairs.iter_mut().for_each(|pair| pair.weigh(hash, numbers)))?;

    let samples = super::samples::gather(subjects, &pairs, &columns).await?;
    for pair in &pairs {
        let (named, [Some(first), Some(second)]) =
            (pair.sides.map(|side| names[side].as_str()), pair.sides.map(|side| tallies[side].as_ref()))
        else {
            continue;
        };
        let finding = match &pair.relation {
            _ if pair.surplus.iter().any(|surplus| surplus.count > 0) => {
                Finding::Differs(describe(pair, named, [first, second], &samples, &columns))
            }
            Relation::Same => Finding::Agrees(format!("they have the same {}", rows(first.rows))),
            Relation::Within => Finding::Agrees(format!(
                "`{}` has all {} of `{}`, which replaces its own",
                named[0],
                rows(second.rows),
                named[1]
            )),
            Relation::Versions(_) => Finding::Agrees(format!(
                "`{}` has all {} of `{}`, which has one for each of its keys",
                named[0],
                rows(second.rows),
                named[1]
            )),
        };
        checks.push(Check::new(&named, finding));
    }
    if let Some(pair) = pairs.first() {
        let named = pair.sides.map(|side| names[side].as_str());
        checks.extend(columns.left_out.iter().map(|why| Check::new(&named, Finding::Unchecked(why.clone()))));
    }
    Ok(checks)
}

/// Each output is compared with the first that takes rows as it does, and those with the one that keeps the most.
fn choose_pairs(subjects: &[Subject], columns: &Columns, checks: &mut Vec<Check>) -> Vec<Pair> {
    let keeps = |subject: &Subject| {
        [Mode::Append, Mode::ReplacePartitions, Mode::Replace, Mode::Mirror]
            .iter()
            .position(|mode| *mode == subject.feed.mode)
    };
    let fullest = (0..subjects.len()).min_by_key(|&place| keeps(&subjects[place]).unwrap_or(usize::MAX)).unwrap_or(0);
    let way = |subject: &Subject| {
        let partitions = (subject.feed.mode == Mode::ReplacePartitions)
            .then(|| BTreeSet::from_iter(subject.feed.partition_by.clone()));
        (subject.feed.mode, partitions, subject.reader.key(), subject.feed.ignores_order)
    };
    let mut pairs = Vec::new();
    for (place, own) in subjects.iter().enumerate().filter(|(place, _)| *place != fullest) {
        let alike = subjects[..place].iter().position(|other| way(other) == way(own));
        let (other, (key, deletes)) = (&subjects[fullest], own.reader.key());
        let is_one_load = own.account.has_one_load() && other.account.has_one_load();
        let mut unchecked = |why: &str| {
            checks.push(Check::new(&[&other.feed.output, &own.feed.output], Finding::Unchecked(why.to_owned())))
        };
        let relation = match (other.feed.mode, own.feed.mode) {
            _ if alike.is_some() => Relation::Same,
            (Mode::Replace | Mode::Mirror, Mode::Mirror) => Relation::Same,
            (first, Mode::Upsert) if first == Mode::Append || (is_one_load && first != Mode::Upsert) => {
                match columns.places(&key).filter(|_| !deletes) {
                    Some(key) => Relation::Versions(key),
                    None => {
                        unchecked("keys that the second lacks were not looked for, since it deletes some");
                        Relation::Within
                    }
                }
            }
            (Mode::Append | Mode::ReplacePartitions, Mode::Replace | Mode::ReplacePartitions) if is_one_load => {
                Relation::Same
            }
            (Mode::Append, Mode::Replace | Mode::ReplacePartitions) | (Mode::ReplacePartitions, Mode::Replace) => {
                Relation::Within
            }
            _ => {
                unchecked("their modes keep different rows of earlier runs");
                continue;
            }
        };
        pairs.push(Pair { sides: [alike.unwrap_or(fullest), place], relation, surplus: Default::default() });
    }
    pairs
}

impl Tally {
    fn new(place: usize, pairs: &[Pair], columns: &Columns) -> Self {
        let mut keys = Vec::new();
        for pair in pairs.iter().filter(|pair| pair.sides.contains(&place)) {
            keys.extend(pair.key().filter(|key| !keys.contains(*key)).cloned());
        }
        Self { place, rows: 0, sums: vec![0; columns.compared.len()], keys }
    }

    fn add(&mut self, batch: &RecordBatch, compared: Option<&Columns>, hashes: &Mutex<HashGroups>) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        let (Some(columns), mut found) = (compared, Vec::new()) else { return Ok(()) };
        columns.each_row(batch, |row| {
            self.sums.iter_mut().zip(row.hashes).for_each(|(sum, hash)| *sum = sum.wrapping_add(*hash));
            found.push((row.hash(), self.place as u64));
            found.extend(self.keys.iter().map(|key| (row.hash_of_key(key), key_number(key, self.place))));
        })?;
        let mut hashes = lock(hashes);
        found.into_iter().try_for_each(|(hash, number)| hashes.add(hash, number))
    }
}

/// Tells apart the outputs, and the keys of different upserts.
fn key_number(key: &[usize], place: usize) -> u64 {
    key.iter().fold(1_u64, |all, &column| all.wrapping_mul(1021).wrapping_add(2 * column as u64)).wrapping_mul(KEY)
        + place as u64
}

impl Pair {
    pub(super) fn key(&self) -> Option<&Vec<usize>> {
        if let Relation::Versions(key) = &self.relation { Some(key) } else { None }
    }

    fn weigh(&mut self, hash: u128, numbers: &[u64]) {
        let count = |number: u64| numbers.iter().filter(|&&other| other == number).count() as u64;
        let [first, second] = self.sides.map(|side| count(side as u64));
        self.surplus[1].add(hash, second.saturating_sub(first));
        match &self.relation {
            Relation::Same => self.surplus[0].add(hash, first.saturating_sub(second)),
            Relation::Within => {}
            Relation::Versions(key) => {
                let [first, second] = self.sides.map(|side| count(key_number(key, side)));
                self.surplus[0].add(hash, u64::from(first > 0 && second == 0));
            }
        }
    }
}
