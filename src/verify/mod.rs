//! Reads the outputs back, and compares each with the history and those that have the same inputs with each other.

mod account;
mod compare;
mod rows;
mod samples;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use self::account::Account;
use self::compare::check_group;
use crate::dag::Feed;
use crate::error::catch_panic;
use crate::incremental::resolve_as_committed;
use crate::input::{SortSpace, SpillFolder};
use crate::journal::{History, Journal, RunRecords};
use crate::output::{Finding, GroupMember, ReadBack, find_destinations};
use crate::spec::JobSpec;
use crate::table::Tables;
use crate::{Error, ErrorKind, Output, Result};

/// All that [`Job::verify`](crate::Job::verify) found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Verification {
    /// Those of single outputs, and then those of pairs.
    pub checks: Vec<Check>,
}

/// One comparison.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Check {
    /// The output that was compared with the history, or the two that were compared with each other.
    pub outputs: Vec<String>,
    /// What came of it.
    pub finding: Finding,
}

impl Verification {
    /// Whether nothing that could be compared differs.
    pub fn agrees(&self) -> bool {
        self.checks.iter().all(|check| !matches!(check.finding, Finding::Differs(_)))
    }
}

impl Check {
    fn new(outputs: &[&str], finding: Finding) -> Self {
        Self { outputs: outputs.iter().map(|name| (*name).to_owned()).collect(), finding }
    }
}

/// An output that can be read back.
struct Subject {
    feed: Feed,
    reader: Box<dyn ReadBack>,
    account: Account,
}

pub(crate) async fn verify(job: &JobSpec, journal: &Journal, history: &History) -> Result<Verification> {
    let dag = resolve_as_committed(job, &Tables::latest_unlocked(journal).await?, false).await?;
    let (mut checks, mut subjects) = (Vec::new(), Vec::new());
    for ((output, schema), feed) in dag.outputs().into_iter().zip(&dag.feeds) {
        let member = member_of(job, history, (output.clone(), schema)).await?;
        let reader = catch_panic(output.format.read_back(&job.name, &member.destination, &feed.schema)).await;
        match reader.map_err(|error| error.at(output.place()))? {
            Some(reader) => subjects.push(Subject { feed: feed.clone(), reader, account: Account::new(&member) }),
            None => checks.push(Check::new(
                &[&output.name],
                Finding::Unchecked(format!("the `{}` sink cannot read back", member.sink.name())),
            )),
        }
    }
    let enter = |run: RunRecords| {
        subjects.iter_mut().try_for_each(|subject| subject.account.enter(&run, subject.reader.as_mut()))
    };
    let start = journal.each_commit(enter).await?;

    let mut groups: Vec<Vec<Subject>> = Vec::new();
    for mut subject in subjects {
        subject.account.close(start, subject.reader.as_mut());
        let inputs = |feed: &Feed| BTreeSet::from_iter(feed.from.iter().map(|port| (port.node, port.port)));
        match groups.iter_mut().find(|group| inputs(&group[0].feed) == inputs(&subject.feed)) {
            Some(group) => group.push(subject),
            None => groups.push(vec![subject]),
        }
    }
    let folder = Arc::new(SpillFolder::for_attempt(&job.host.new_id()));
    for group in groups {
        checks.extend(check_group(group, SortSpace { memory: job.limits.memory / 2, folder: folder.clone() }).await?);
    }
    checks.sort_by_key(|check| check.outputs.len());
    Ok(Verification { checks })
}

/// A foreign file may make an output refuse today's rows, and is just what has to be found.
async fn member_of(job: &JobSpec, history: &History, output: (Output, SchemaRef)) -> Result<GroupMember> {
    let found = find_destinations(&job.name, std::slice::from_ref(&output), &job.observer.listener())
        .await
        .and_then(|mut found| found.pop().ok_or_else(Error::stopped));
    found.or_else(|error| {
        let mut recorded = history.runs.values().rev().flat_map(|run| &run.begin.outputs);
        let same = recorded.find(|member| member.name == output.0.name).filter(|_| error.kind() == ErrorKind::Refused);
        same.cloned().ok_or(error)
    })
}
