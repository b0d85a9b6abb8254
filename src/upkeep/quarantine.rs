//! Reads the quarantines, and parts their rows into those that are replayed and those that stay.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use twox_hash::{XxHash3_64, XxHash3_128};

use super::edits::Edits;
use crate::dag::Dag;
use crate::error::catch_panic;
use crate::input::{SortSpace, Spool};
use crate::journal::{Journal, RunRecords, Verdict};
use crate::output::{GroupMember, Mode, OutputFormat, PartitionKey, Payload};
use crate::rows::{Quarantined, Rejection, WHOLE_FILE_REASONS, rejected_batch, rejected_schema};
use crate::runtime::Replay;
use crate::source::ReplayedRecord;
use crate::spec::JobSpec;
use crate::{Error, Result};

/// The columns by which a table loses rows. Others with the same values are written again.
const REWRITTEN_BY: [&str; 2] = ["run", "line"];

pub(super) struct Quarantine {
    output: usize,
    /// The format that takes rows out of it.
    format: Arc<dyn OutputFormat>,
    rows: Spool,
    /// The vertices whose rows it gets, by name, each with its node unless an earlier quarantine has them too.
    vertices: HashMap<String, Option<usize>>,
}

/// The rows that go on from one vertex.
pub(super) struct Entry {
    /// As a quarantine has them, in batches of one input and run.
    pub(super) rows: Spool,
    pub(super) batches: Vec<BatchDetails>,
}

/// The input's layout, and each row's position and whether it is edited.
type BatchDetails = (Option<Payload>, Vec<(i64, bool)>);

pub(super) struct Rewrite {
    pub(super) output: usize,
    pub(super) format: Arc<dyn OutputFormat>,
    pub(super) partitions: BTreeSet<PartitionKey>,
    /// The rows that are deleted with the replayed ones, and have to be written again.
    pub(super) kept: Spool,
    pub(super) deleted: u64,
}

#[derive(Default)]
pub(super) struct Sorted {
    /// By node.
    pub(super) entries: BTreeMap<usize, Entry>,
    pub(super) rewrites: Vec<Rewrite>,
    pub(super) replay: Replay,
    pub(super) warnings: Vec<String>,
}

impl Quarantine {
    pub(super) async fn read_all(
        job: &JobSpec,
        dag: &Dag,
        members: &[GroupMember],
        space: &SortSpace,
    ) -> Result<Vec<Self>> {
        let (mut all, mut seen) = (Vec::new(), HashSet::new());
        for (feed, member) in dag.feeds.iter().zip(members).filter(|(feed, _)| dag.takes_only_rejects(feed)) {
            let output = &feed.to_output();
            let reading = async {
                if feed.mode != Mode::Append {
                    return Err(Error::invalid(
                        "a later run could put replayed rows back into this quarantine, since it does not append",
                    )
                    .with_help("fix the input or the job, and run it again; or give the quarantine the mode `append`")
                    .with_setting("mode"));
                }
                let format = output.format.rewriting(&REWRITTEN_BY.map(str::to_owned));
                let reader = output.format.read_back(&job.name, &member.destination, &feed.schema).await?;
                let cannot = || {
                    Error::invalid("its sink cannot take rows out of a quarantine")
                        .with_help("fix the rows in a new input file")
                };
                let ((format, mut reader), mut rows) =
                    (format.zip(reader).ok_or_else(cannot)?, Spool::new(rejected_schema(), space.clone()));
                reader.read(&mut |batch| rows.push(Quarantined::batch(&Quarantined::all(&batch)?)?.into())).await?;
                Ok((format, rows))
            };
            let (format, rows) = catch_panic(reading).await.map_err(|error| error.at(output.place()))?;
            let vertices = feed
                .from
                .iter()
                .map(|port| (dag.nodes[port.node].name.clone(), seen.insert(port.node).then_some(port.node)));
            all.push(Self { output: member.number, format, rows, vertices: vertices.collect() });
        }
        if all.is_empty() {
            return Err(Error::invalid(
                "the job has no quarantine: no output takes rejected rows alone, and as they are",
            )
            .with_help("add one, with inputs such as \"raw.rejected\""));
        }
        Ok(all)
    }

    fn each_batch(&self) -> impl Iterator<Item = Result<Vec<Quarantined>>> {
        self.rows.iter().map(|rows| Quarantined::all(rows?.batch()))
    }
}

pub(super) struct Sorting<'a> {
    dag: &'a Dag,
    space: SortSpace,
    edits: Option<Edits>,
    /// The runs that the quarantines name, and that the history has.
    own_runs: HashSet<String>,
    is_history_whole: bool,
    /// By run, source and input.
    layouts: HashMap<(String, String, String), Payload>,
    /// How many of the rows of each hash were replayed.
    replayed: HashMap<u128, usize>,
    /// Why rows stay, with their number.
    staying: BTreeMap<&'static str, u64>,
    sorted: Sorted,
}

impl<'a> Sorting<'a> {
    pub(super) async fn new(
        dag: &'a Dag,
        journal: &Journal,
        quarantines: &[Quarantine],
        mut edits: Option<Edits>,
        space: SortSpace,
    ) -> Result<Self> {
        let (mut named, mut own_runs, mut layouts) = (HashSet::new(), HashSet::new(), HashMap::new());
        for quarantine in quarantines {
            for rows in quarantine.each_batch() {
                for row in rows? {
                    let is_first = quarantine.vertices.get(&row.vertex).is_some_and(Option::is_some);
                    edits.iter_mut().filter(|_| is_first).for_each(|edits| edits.count(&row));
                    named.insert(row.run);
                }
            }
        }
        edits.as_ref().map_or(Ok(()), Edits::check_unambiguous)?;
        let note = |run: RunRecords| {
            let (Some(id), Some(Verdict::Commit(commit))) = (named.take(&run.begin.run), run.outcome) else {
                return Ok(());
            };
            for (source, ways) in commit.provenance.unwrap_or_default().layouts {
                for (layout, files) in ways {
                    layouts.extend(files.into_iter().map(|file| ((id.clone(), source.clone(), file), layout.clone())));
                }
            }
            own_runs.insert(id);
            Ok(())
        };
        let is_history_whole = journal.each_commit(note).await? == 1;
        let (replayed, staying, sorted) = Default::default();
        Ok(Self { dag, space, edits, own_runs, is_history_whole, layouts, replayed, staying, sorted })
    }

    pub(super) fn sort(mut self, quarantines: Vec<Quarantine>) -> Result<Sorted> {
        for quarantine in &quarantines {
            self.sort_one(quarantine)?;
        }
        let unmatched = self.edits.as_ref().map_or(0, Edits::unmatched) as u64;
        let stay = self.staying.iter().map(|(why, rows)| format!("{} not replayed: {why}", counted(*rows)));
        let unknown = (unmatched > 0).then(|| {
            format!(
                "{} not replayed: the edited copy has them, and the quarantine does not under that vertex",
                counted(unmatched)
            )
        });
        self.sorted.warnings.extend(stay.chain(unknown));
        Ok(self.sorted)
    }

    fn sort_one(&mut self, quarantine: &Quarantine) -> Result<()> {
        let is_whole = quarantine.format.mode() == Mode::Replace;
        let (mut fates, mut partitions, mut elsewhere) = (Vec::new(), BTreeSet::new(), self.replayed.clone());
        for rows in quarantine.each_batch() {
            let (rows, mut taken) = (rows?, Vec::new());
            for row in &rows {
                let leaves = match quarantine.vertices.get(&row.vertex) {
                    // A table may be other jobs' quarantine too.
                    _ if !is_whole && self.is_history_whole && !self.own_runs.contains(&row.run) => {
                        self.stay("no run of this job's history rejected them")
                    }
                    None => self.stay("the vertex that rejected them no longer sends its rows to that quarantine"),
                    Some(None) => {
                        elsewhere.get_mut(&identity(row)).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
                    }
                    Some(Some(node)) => self.take(row, *node).map(|record| taken.push((*node, row, record))).is_some(),
                };
                partitions.extend(leaves.then(|| partition_of(row)));
                fates.push(leaves);
            }
            let is_alike = |a: &(usize, &Quarantined, _), b: &(usize, &Quarantined, _)| {
                (a.0, &a.1.run, a.1.why.source()) == (b.0, &b.1.run, b.1.why.source())
            };
            taken.sort_by_key(|(node, ..)| *node);
            for alike in taken.chunk_by(is_alike) {
                self.enter(alike[0].0, &alike[0].1.run, alike.iter().map(|(_, _, record)| record.clone()).collect())?;
            }
        }
        let (mut kept, mut deleted, mut fates) =
            (Spool::new(rejected_schema(), self.space.clone()), 0, fates.into_iter());
        if partitions.is_empty() {
            return Ok(());
        }
        for rows in quarantine.each_batch() {
            let mut rows = rows?;
            rows.retain(|row| {
                let (leaves, is_deleted) =
                    (fates.next() == Some(true), is_whole || partitions.contains(&partition_of(row)));
                deleted += u64::from(is_deleted);
                is_deleted && !leaves
            });
            kept.push(Quarantined::batch(&rows)?.into())?;
        }
        partitions.retain(|_| !is_whole);
        self.sorted.rewrites.push(Rewrite {
            output: quarantine.output,
            format: quarantine.format.clone(),
            partitions,
            kept,
            deleted,
        });
        Ok(())
    }

    fn stay(&mut self, why: &'static str) -> bool {
        *self.staying.entry(why).or_default() += 1;
        false
    }

    fn take(&mut self, row: &Quarantined, node: usize) -> Option<ReplayedRecord> {
        let text = match &mut self.edits {
            Some(edits) => edits.take(row)?,
            None => row.why.text().to_owned(),
        };
        if WHOLE_FILE_REASONS.contains(&row.why.reason()) {
            self.stay("they stand for whole files, which a run reads once they are fixed");
            return None;
        }
        if self.dag.nodes[node].is_lookup {
            self.stay("they are a lookup's, so fix them there");
            return None;
        }
        *self.replayed.entry(identity(row)).or_default() += 1;
        let (is_edited, rejection) = (text != row.why.text(), row.why.clone().record(text));
        self.sorted.replay.add(&row.run, &rejection);
        Some(record_of(self.dag, node, rejection, is_edited))
    }

    fn enter(&mut self, index: usize, run: &str, records: Vec<ReplayedRecord>) -> Result<()> {
        let node = &self.dag.nodes[index];
        let new = || Entry { rows: Spool::new(rejected_schema(), self.space.clone()), batches: Vec::new() };
        let Entry { rows: spool, batches } = self.sorted.entries.entry(index).or_insert_with(new);
        let location = records[0].rejection.source().unwrap_or_default().to_owned();
        batches.push((
            self.layouts.get(&(run.to_owned(), node.name.clone(), location)).cloned(),
            records.iter().map(|record| (record.position, record.is_edited)).collect(),
        ));
        let rejections = Vec::from_iter(records.into_iter().map(|record| record.rejection));
        spool.push(rejected_batch(std::iter::repeat((run, node.name.as_str())), &rejections)?.into())
    }
}

/// A row keeps its position where that is its line, and otherwise gets one that no row of its file has.
fn record_of(dag: &Dag, node: usize, rejection: Rejection, is_edited: bool) -> ReplayedRecord {
    let (location, line) = (rejection.source().unwrap_or_default(), rejection.line().unwrap_or(0));
    let is_by_line = dag.source_of_file(node, location).is_none_or(|(_, source)| source.has_row_per_line(location));
    let position = if is_by_line {
        line
    } else {
        (XxHash3_64::oneshot_with_seed(line as u64, rejection.text().as_bytes()) >> 2 | 1 << 62) as i64
    };
    ReplayedRecord { rejection, line, position, is_edited }
}

/// The same in each quarantine that has the row.
fn identity(row: &Quarantined) -> u128 {
    XxHash3_128::oneshot(
        format!("{:?}", (&row.run, &row.vertex, row.why.source(), row.why.line(), row.why.text())).as_bytes(),
    )
}

fn partition_of(row: &Quarantined) -> PartitionKey {
    PartitionKey(vec![Some(row.run.clone()), row.why.line().map(|line| line.to_string())])
}

fn counted(rows: u64) -> String {
    if rows == 1 { "1 row is".to_owned() } else { format!("{rows} rows are") }
}
