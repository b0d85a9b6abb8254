//! Fetches some of the rows that differ, and says how.

use std::collections::{HashMap, HashSet};

use arrow::array::RecordBatch;

use super::Subject;
use super::account::rows;
use super::compare::{Pair, Relation, Tally};
use super::rows::{Columns, read_all};
use crate::Result;
use crate::names::{printable, quoted};

/// Up to this many differences are all looked for, so that a row is found beside its changed self.
const MOST_HASHES: usize = 100_000;
const MOST_FETCHED: usize = 500;
const MOST_SHOWN: usize = 5;
const SHOWN_CHARS: usize = 60;

/// Rows, or keys, that one output has more of than another.
#[derive(Default)]
pub(super) struct Difference {
    pub(super) count: u64,
    hashes: HashSet<u128>,
}

impl Difference {
    pub(super) fn add(&mut self, hash: u128, count: u64) {
        self.count += count;
        if count > 0 && self.hashes.len() < MOST_HASHES {
            self.hashes.insert(hash);
        }
    }
}

pub(super) struct Sample {
    /// Under which it was looked for.
    hash: u128,
    hashes: Vec<u128>,
    values: Vec<Option<String>>,
    copies: u64,
}

/// What is looked for in one output, and what was found.
struct Search {
    place: usize,
    wanted: HashSet<u128>,
    keys: Vec<Vec<usize>>,
    found: Vec<Sample>,
}

/// By the output's place. Only outputs that differ from another are read again.
pub(super) async fn gather(
    subjects: Vec<(usize, Subject)>,
    pairs: &[Pair],
    columns: &Columns,
) -> Result<HashMap<usize, Vec<Sample>>> {
    let search = |(place, subject): (usize, Subject)| {
        let own = || pairs.iter().filter(|pair| pair.sides.contains(&place));
        let wanted: HashSet<u128> =
            own().flat_map(|pair| &pair.surplus).flat_map(|surplus| &surplus.hashes).copied().collect();
        let keys = own().filter_map(Pair::key).cloned().collect();
        (!wanted.is_empty()).then_some((subject, Search { place, wanted, keys, found: Vec::new() }))
    };
    let columns = columns.clone();
    let take = move |search: &mut Search, batch: RecordBatch| {
        columns.each_row(&batch, |row| {
            let hashes = [row.hash()].into_iter().chain(search.keys.iter().map(|key| row.hash_of_key(key)));
            for hash in hashes.filter(|hash| search.wanted.contains(hash)) {
                match search.found.iter().position(|sample| sample.hash == hash) {
                    Some(known) => search.found[known].copies += 1,
                    None if search.found.len() < MOST_FETCHED => {
                        search.found.push(Sample { hash, hashes: row.hashes.to_vec(), values: row.values(), copies: 1 })
                    }
                    None => {}
                }
            }
        })
    };
    let searched = read_all(subjects.into_iter().filter_map(search).collect(), take).await?;
    searched.into_iter().map(|(_, search)| search.map(|search| (search.place, search.found))).collect()
}

pub(super) fn describe(
    pair: &Pair,
    names: [&str; 2],
    tallies: [&Tally; 2],
    samples: &HashMap<usize, Vec<Sample>>,
    columns: &Columns,
) -> String {
    let found = pair.sides.map(|side| samples.get(&side).map_or(&[][..], Vec::as_slice));
    let [own, mut theirs] = [0, 1].map(|side| {
        Vec::from_iter(found[side].iter().filter(|sample| pair.surplus[side].hashes.contains(&sample.hash)))
    });
    let copies_in = |side: usize, sample: &Sample| {
        found[side].iter().find(|other| other.hash == sample.hash).map_or(0, |other| other.copies)
    };
    let alone = |side: usize, sample: &Sample| match copies_in(1 - side, sample) {
        0 => format!("only in `{}`: {}", names[side], show(sample, columns)),
        fewer => format!(
            "{} times in `{}`, and {fewer} in `{}`: {}",
            sample.copies,
            names[side],
            names[1 - side],
            show(sample, columns)
        ),
    };
    let mut lines = Vec::new();
    for sample in own {
        let differing = |other: &Sample| {
            Vec::from_iter((0..sample.hashes.len()).filter(|&at| sample.hashes[at] != other.hashes[at]))
        };
        let changed = (0..theirs.len()).filter(|&at| {
            pair.relation == Relation::Same && copies_in(1, sample) == 0 && copies_in(0, theirs[at]) == 0
        });
        let nearest = changed
            .min_by_key(|&at| differing(theirs[at]).len())
            .filter(|&at| differing(theirs[at]).len() <= (sample.hashes.len() / 3).max(1));
        lines.push(match nearest.map(|at| theirs.remove(at)) {
            Some(other) => {
                let cell = |at: usize| {
                    let (first, second) = (value(&sample.values[at]), value(&other.values[at]));
                    format!("`{}` is {first} in `{}` and {second} in `{}`", columns.name(at), names[0], names[1])
                };
                format!(
                    "{}: {}",
                    Vec::from_iter(differing(other).into_iter().map(cell)).join(", "),
                    show(sample, columns)
                )
            }
            None => alone(0, sample),
        });
    }
    lines.truncate(MOST_SHOWN);
    lines.extend(theirs.iter().take(MOST_SHOWN).map(|sample| alone(1, sample)));

    let counts = (0..2).filter(|&side| pair.surplus[side].count > 0).map(|side| {
        let what = if side == 0 && pair.key().is_some() { " whose key" } else { " that" };
        format!("`{}` has {}{what} `{}` lacks", names[side], rows(pair.surplus[side].count), names[1 - side])
    });
    let mut headline = Vec::from_iter(counts).join(", and ");
    let differing =
        Vec::from_iter((0..columns.compared.len()).filter(|&at| tallies[0].sums[at] != tallies[1].sums[at]));
    if tallies[0].rows == tallies[1].rows && (1..columns.compared.len()).contains(&differing.len()) {
        headline += &format!("; they differ in {}", quoted(differing.into_iter().map(|at| columns.name(at))));
    }
    [headline].into_iter().chain(lines).collect::<Vec<_>>().join("\n")
}

fn show(sample: &Sample, columns: &Columns) -> String {
    Vec::from_iter(
        sample.values.iter().enumerate().map(|(at, text)| format!("{} = {}", printable(columns.name(at)), value(text))),
    )
    .join(", ")
}

fn value(text: &Option<String>) -> String {
    match text {
        None => "null".to_owned(),
        Some(text) if text.chars().count() > SHOWN_CHARS => format!("{}…", printable(&format!("{text:.SHOWN_CHARS$}"))),
        Some(text) if text.is_empty() || text == "null" || text.contains([' ', ',']) => format!("{text:?}"),
        Some(text) => printable(text),
    }
}
