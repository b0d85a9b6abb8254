//! Whether a run whose key is committed may be skipped.

use crate::dag::Dag;
use crate::output::GroupMember;
use crate::state::{Definition, FingerprintCache, Ledger, Matcher, Relation, differences};
use crate::{Error, Place, Result};

/// Skips a key that is committed, unless the outputs would then not hold what it stands for today.
pub(crate) async fn judge_key(
    key: &str,
    (dag, members): (&Dag, &[GroupMember]),
    definitions: &[Definition],
    ledger: &Ledger,
) -> Result<RunOrSkip> {
    let commits = ledger.commits_of(key)?;
    let Some(latest) = commits.last() else { return Ok(RunOrSkip::Run(())) };
    let mut refusals = Vec::new();
    for (member, definition) in members.iter().zip(definitions) {
        let name = member.ledger_name();
        let Some(commit) = commits.iter().rfind(|commit| ledger.reached(&commit.by, &name)) else {
            let help = "use `--force`, which loads it into the outputs that lack it";
            refusals.push(not_committed_to(member, &format!("the key `{key}`")).with_help(help));
            continue;
        };
        let changed = ledger.definition_of(&commit.by, &name).map(|then| differences(then, definition));
        if let Some(changed) = changed.filter(|changed| !changed.is_empty()) {
            let refusal = Error::refused(format!("{} changed since the key `{key}` was committed", changed.join(", ")));
            refusals.push(refusal.with_help(RUN_AGAIN).at(Place::Output(member.name.clone())));
        }
    }
    Error::all(refusals)?;
    check_files_unchanged(key, latest.by.sequence, dag, ledger).await?;
    Ok(RunOrSkip::Skip(format!("the key `{key}` was committed by run {}", latest.run)))
}

const RUN_AGAIN: &str = "use `--force` to run it again, after removing its earlier rows from any `append` output; or give \
                         a new batch a new key";

/// Refuses a file that was committed by the time of the key, and now holds what no run has loaded.
async fn check_files_unchanged(key: &str, sequence: u64, dag: &Dag, ledger: &Ledger) -> Result<()> {
    for (index, node) in dag.nodes.iter().enumerate().filter(|(_, node)| !node.is_lookup) {
        let Some(matcher) = Matcher::new(ledger, dag, index) else { continue };
        let mut matches = matcher.look_up()?;
        let was_loaded = |&file: &usize| {
            matches[file].earlier.iter().any(|version| version.by.sequence <= sequence && version.content.size > 0)
        };
        let loaded: Vec<usize> = (0..matches.len()).filter(was_loaded).collect();
        let examined = matcher.examine(&mut matches, &loaded, &mut FingerprintCache::default()).await;
        examined.map_err(|error| error.at(node.place()))?;
        for file in loaded {
            let (input, found) = (&node.listing()[file], &matches[file]);
            let is_same = found.whole(input).is_some_and(|base| !matches!(base.relation, Relation::Copy(..)));
            if !is_same && !found.earlier.is_empty() {
                let location = input.location();
                let refusal = Error::refused(format!("{location} has changed since the key `{key}` was committed"));
                return Err(refusal.with_help(RUN_AGAIN).at(node.place()));
            }
        }
    }
    Ok(())
}

pub(crate) fn not_committed_to(member: &GroupMember, what: &str) -> Error {
    let place = member.destination.location();
    Error::refused(format!(
        "{what} is already committed, but not to {place}: the output was added, moved, restored, given other inputs or \
         abandoned"
    ))
    .at(Place::Output(member.name.clone()))
}

#[must_use]
pub(crate) enum RunOrSkip<T = ()> {
    Run(T),
    /// With the reason.
    Skip(String),
}
