//! Finds where a job's outputs write, and refuses a place at which a run would do harm.

use super::JobSpec;
use crate::dag::{Dag, Work};
use crate::error::catch_panic;
use crate::output::{GroupMember, Mode, Output, Published, find_destinations};
use crate::source::Discovery;
use crate::{Error, Place, Result};

impl JobSpec {
    /// Whether an output appends to rows of this job.
    pub(crate) async fn holds_earlier_rows(&self, member: &GroupMember) -> Result<bool> {
        Ok(member.mode == Mode::Append && self.holds_rows(member).await?)
    }

    pub(crate) async fn holds_rows(&self, member: &GroupMember) -> Result<bool> {
        let output = self.output_of(member)?;
        let ask = || catch_panic(output.format.holds_rows_of(&self.name, &member.destination));
        self.host.retry(ask).await.map_err(|error| error.at(output.place()))
    }

    pub(crate) async fn published(&self, member: &GroupMember) -> Result<Option<Published>> {
        let output = self.output_of(member)?;
        let listener = self.observer.listener();
        let ask =
            || listener.waiting(&output.name, catch_panic(output.format.published(&self.name, &member.destination)));
        self.host.retry(ask).await.map_err(|error| error.at(output.place()))
    }

    fn output_of(&self, member: &GroupMember) -> Result<Output> {
        Output::find(&self.outputs, &member.name)
            .ok_or_else(|| Error::invalid(format!("the job has no output `{}`", member.name)))
    }

    pub(crate) async fn find_members(&self, dag: &Dag) -> Result<Vec<GroupMember>> {
        let members = find_destinations(&self.name, &dag.outputs(), &self.observer.listener()).await?;
        self.check_places(dag, &members).map(|()| members)
    }

    pub(crate) fn check_places(&self, dag: &Dag, members: &[GroupMember]) -> Result<()> {
        let journal = self.journal_store()?.location();
        Error::all(members.iter().filter_map(|member| {
            let mistake = overlap(member, members, dag, &journal).or_else(|| feeds_back(member, dag));
            mistake.map(|mistake| mistake.at(Place::Output(member.name.clone())))
        }))
    }
}

/// Refuses an output that shares its place with another, or whose replace would take an input, a database or the journal.
fn overlap(member: &GroupMember, members: &[GroupMember], dag: &Dag, journal: &str) -> Option<Error> {
    let location = member.destination.location();
    let holds = |inner: &str| inner.strip_prefix(location).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    for other in members.iter().filter(|other| other.number != member.number) {
        if other.destination.identity() == member.destination.identity() && other.sink.name() == member.sink.name() {
            let mistake = Error::invalid(format!("output `{}` writes to {location} too", other.name));
            return (other.number < member.number)
                .then(|| mistake.with_help("give one output both inputs, or move one"));
        }
        if other.destination.location() != location && holds(other.destination.location()) {
            return Some(
                Error::invalid(format!("output `{}` lies inside {location}", other.name)).with_help("move one"),
            );
        }
    }
    if !member.mode.deletes() {
        return None;
    }
    let discoveries = dag.nodes.iter().filter_map(|node| match &node.work {
        Work::Read { discovery, .. } => Some(discovery),
        Work::Process(_) => None,
    });
    let inputs = discoveries.flat_map(Discovery::files).map(|file| ("input", file));
    let outputs = members.iter().filter_map(|other| other.destination.file()).map(|file| ("output", file));
    let mut precious = inputs.chain(outputs).chain([("journal", journal)]);
    let (what, path) = precious.find(|(_, path)| holds(path))?;
    Some(
        Error::invalid(format!("replacing {location} would put the {what} {path} at risk"))
            .with_help("write to another folder"),
    )
}

/// Refuses an output whose files the next run would take for input. Reference data may be what earlier runs wrote.
fn feeds_back(member: &GroupMember, dag: &Dag) -> Option<Error> {
    let file = member.destination.typical_file.as_deref()?;
    let reads = |work: &Work| matches!(work, Work::Read { source, lookup: false, .. } if source.would_read(file));
    let source = &dag.nodes.iter().find(|node| !node.is_table && reads(&node.work))?.name;
    let location = member.destination.location();
    let (what, help) = match member.destination.group() {
        Some(_) => ("rows", "write to another database or schema, or `exclude` the copies"),
        None => ("files", "write to a folder outside the source's, or narrow the source's `path` with a glob"),
    };
    Some(
        Error::invalid(format!("source `{source}` would read the {what} written to {location} as new input"))
            .with_help(help),
    )
}
