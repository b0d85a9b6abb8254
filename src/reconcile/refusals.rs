//! The errors for an output and a journal that are at odds, each with a way out that neither doubles nor loses rows.

use super::can_be_read_again;
use crate::Error;
use crate::dag::Dag;
use crate::journal::Journal;
use crate::output::{CommitMark, GroupMember, Published};

pub(super) fn journal_is_behind(member: &GroupMember, mark: &CommitMark, journal: &Journal) -> Error {
    let (place, run, sequence) = (member.destination.location(), mark.run_id(), mark.sequence());
    let cause = match mark.journal_id() {
        Some(id) if id != journal.id() => "the job has also been run with another journal",
        _ => "it is an older copy, or the job has also been run with another",
    };
    Error::refused(format!(
        "{place} has the rows of run {run} (number {sequence}), which the journal in {} does not know: {cause}\n  \
         going on could load those rows again",
        journal.store().location()
    ))
    .with_help(
        "put back the journal that made that run, or point `journal` to it; or, if all the input can still be read, \
         empty every `append` output and run with `--reset-state`",
    )
}

pub(super) fn holds_unknown_rows(member: &GroupMember) -> Error {
    let place = member.destination.location();
    Error::refused(format!(
        "{place} lacks this job's runs, and holds rows from before the journal's state, as if restored from an old \
         backup\n  the journal cannot tell which rows those are"
    ))
    .with_help("bring the output back; or, if all the input can still be read, empty the output and run with `--force`")
}

pub(super) fn output_is_behind(
    dag: &Dag,
    member: &GroupMember,
    published: &Published,
    kept: u64,
    files: &[String],
) -> Error {
    let place = member.destination.location();
    let mut message = match kept {
        _ if !published.exists() => format!("{place} is gone, and with it all the rows that this job gave it"),
        0 => format!("{place} lacks all this job's runs, as if made again or restored from before them"),
        kept => format!("{place} lacks the rows of the runs after number {kept}, as if restored from a backup"),
    };
    message.extend(some_files(files).map(|files| format!("\n  the rows came from {files}")));
    Error::refused(message).with_help(match can_be_read_again(dag, member) {
        true => {
            "bring the output back; or see that its input files are in place and run with `--force`, which gives it \
             what it lacks and appends nothing twice"
        }
        false => {
            "bring the output back; or empty every `append` output and run with `--reset-state`, which reads the \
             sources from their start"
        }
    })
}

pub(super) fn some_files(files: &[impl AsRef<str>]) -> Option<String> {
    let first = files.first()?.as_ref();
    Some(if files.len() == 1 { first.to_owned() } else { format!("{} files, such as {first}", files.len()) })
}
