//! A full run whose files are all committed: it brings the outputs that are not current up to date, or is skipped.

use super::files::ListedFiles;
use super::record::inputs_of;
use super::{FullRun, FullRunPlanner};
use crate::dag::Work;
use crate::incremental::committed_definition;
use crate::output::{GroupMember, Mode};
use crate::reconcile::{RunOrSkip, not_committed_to};
use crate::source::SourceInput;
use crate::state::{Base, FileMatch, Relation, differences, outputs_served};
use crate::{Error, Place, Result};

/// How an output stands to files that are all committed.
#[derive(Default)]
struct Freshness<'a> {
    has: Option<&'a str>,
    lacks: Option<&'a str>,
    /// The vertices that have changed since it got some file, in words.
    changed: Vec<String>,
    /// Whether that is not recorded for some file.
    is_unknown: bool,
    /// Whether some file has been put back after another version of it was committed.
    is_put_back: bool,
    /// Whether the rejected rows that it got from some file were not noted.
    is_unnoted: bool,
}

impl FullRunPlanner<'_> {
    pub(super) async fn refresh(&self, files: &ListedFiles, run: &mut FullRun) -> Result<RunOrSkip> {
        let standings = self.members.iter().map(|member| self.standing(member, files)).collect::<Result<Vec<_>>>()?;
        let is_lacking = |standing: &Freshness<'_>| standing.lacks.is_some();
        run.parts = files.repeats(self.dag, self.ledger)?;
        if self.options.force && !standings.iter().any(is_lacking) && self.lost().next().is_none() {
            return self.repeat_everything(&standings, run).await;
        }

        let (mut refusals, mut is_needed) = (Vec::new(), false);
        for (member, standing) in self.members.iter().zip(&standings) {
            let needs_rows = match member.mode {
                Mode::Append => self.refresh_append(member, standing, run).await,
                Mode::Replace | Mode::Mirror => {
                    Ok(self.is_stale(member, standing) || self.is_of_other_files(member, files, run))
                }
                _ => Ok(self.is_stale(member, standing) || standing.is_put_back),
            };
            match needs_rows {
                Ok(true) => is_needed = true,
                // Any run replaces such an output, so it must get its rows.
                Ok(false) if member.mode.rebuilds() || run.topped_up.contains(&member.number) => {}
                Ok(false) => _ = run.shut.insert(member.number),
                Err(refusal) => refusals.push(refusal.at(Place::Output(member.name.clone()))),
            }
        }
        Error::all(refusals)?;

        let duplicates = files.duplicates_only(self.dag);
        let is_reported = duplicates.values().flat_map(|parts| parts.values()).any(|part| part.original.is_some());
        if !(is_needed || is_reported || self.options.force) {
            return Ok(RunOrSkip::Skip("every input file is already committed".to_owned()));
        }
        if is_needed || self.members.iter().any(|member| member.mode.rebuilds()) {
            let duplicate =
                files.iter(self.dag).find_map(|(_, input, found)| Some((input.location(), found.original()?)));
            run.warnings
                .extend(duplicate.map(|(copy, of)| format!("{copy} repeats {of}, so its rows are not appended again")));
        } else {
            (run.parts, run.reads_no_rows) = (duplicates, true);
            run.shut.retain(|&output| !self.is_quarantine(&self.members[output]));
        }
        Ok(RunOrSkip::Run(()))
    }

    /// A forced run appends everything again, unless that would only double a quarantine.
    async fn repeat_everything(&self, standings: &[Freshness<'_>], run: &mut FullRun) -> Result<RunOrSkip> {
        let appending = || self.members.iter().zip(standings).filter(|(member, _)| member.mode == Mode::Append);
        if appending().all(|(member, standing)| self.is_quarantine(member) && !standing.is_unnoted) {
            for (member, _) in appending() {
                run.topped_up.extend(self.job.holds_earlier_rows(member).await?.then_some(member.number));
            }
        }
        Ok(RunOrSkip::Run(()))
    }

    /// Whether an appending output needs the run. A quarantine may take part without needing it.
    async fn refresh_append(&self, member: &GroupMember, standing: &Freshness<'_>, run: &mut FullRun) -> Result<bool> {
        if let Some(lacked) = standing.lacks {
            if !self.options.force {
                let help = "use `--force`, which loads the files into the outputs that lack them, unless those were \
                            moved with their rows";
                return Err(not_committed_to(member, lacked).with_help(help));
            }
            if let Some(had) = standing.has {
                return Err(Error::refused(format!("it lacks rows of {lacked} but has rows of {had}")).with_help(
                    "move away the files that it has, or set `incremental = true`, and use `--force` again",
                ));
            }
            let is_moved = self.reconciliation.outputs[member.number].restore.is_none()
                && !self.ledger.names(&member.ledger_name())
                && self.job.holds_earlier_rows(member).await?;
            if is_moved {
                let name = &member.name;
                run.warnings
                    .push(format!("output `{name}` holds rows of this job, so {lacked} now counts as among them"));
            }
            return Ok(!is_moved);
        }
        if self.is_quarantine(member) && !standing.is_unnoted {
            run.topped_up.insert(member.number);
            return Ok(!standing.changed.is_empty());
        }
        if standing.changed.is_empty() || self.options.force {
            return Ok(false);
        }
        Err(Error::refused(format!(
            "{} changed since it got the rows of these files, and appended rows cannot be made again",
            standing.changed.join(", ")
        ))
        .with_help(
            "move the committed files away, and the change applies to new ones; or empty every `append` output and use \
             `--reset-state`",
        ))
    }

    /// Whether an output that can take the same input again would then hold other rows.
    fn is_stale(&self, member: &GroupMember, standing: &Freshness<'_>) -> bool {
        let output = &self.reconciliation.outputs[member.number];
        let upstream = self.dag.nodes.iter().zip(self.dag.upstream_of(&self.dag.feeds[member.number]));
        let has_unlisted_lookup = upstream.filter(|(_, is_upstream)| *is_upstream).any(
            |(node, _)| matches!(&node.work, Work::Read { discovery, lookup: true, .. } if !discovery.lists_inputs()),
        );
        standing.lacks.is_some()
            || output.restore.is_some()
            || output.unknown.is_some()
            || !standing.changed.is_empty()
            || standing.is_unknown
            || has_unlisted_lookup
    }

    /// Whether an output was last replaced from other files than these.
    fn is_of_other_files(&self, member: &GroupMember, files: &ListedFiles, run: &FullRun) -> bool {
        let inputs = inputs_of(self.dag, &self.dag.feeds[member.number], &run.parts, files.fingerprints(self.dag));
        self.reconciliation.outputs[member.number].state.inputs != Some(inputs)
    }

    fn standing<'a>(&self, member: &GroupMember, files: &'a ListedFiles) -> Result<Freshness<'a>>
    where
        Self: 'a,
    {
        let name = member.ledger_name();
        let is_served = |node| outputs_served(self.dag, node, self.members).iter().any(|to| to.number == member.number);
        let served: Vec<bool> = (0..self.dag.nodes.len()).map(is_served).collect();
        let (mut standing, mut compared) = (Freshness::default(), Vec::new());
        let fallback = committed_definition(self.tables, member)?;
        for (_, input, found) in files.iter(self.dag).filter(|(node, ..)| served[*node]) {
            let Some(base) = found.whole(input) else { continue };
            let Some(version) = base.versions.iter().rfind(|version| self.ledger.reached(&version.by, &name)) else {
                standing.lacks.get_or_insert(input.location());
                if self.ledger.bytes_reached(&base.versions, &name)? > 0 {
                    standing.has.get_or_insert(input.location());
                }
                continue;
            };
            standing.has = standing.has.or((input.size() > 0).then_some(input.location()));
            standing.is_put_back |= is_put_back(input, found, base);
            let is_noted = |by| self.ledger.reached(by, &name) && self.ledger.has_noted(by, &name);
            standing.is_unnoted |= !base.versions.iter().any(|version| is_noted(&version.by));
            match self.ledger.definition_of(&version.by, &name).or(fallback.as_ref()) {
                Some(then) if compared.contains(&then) => {}
                Some(then) => {
                    standing.changed.extend(differences(then, &self.definitions[member.number]));
                    compared.push(then);
                }
                None => standing.is_unknown = true,
            }
        }
        standing.changed.sort();
        standing.changed.dedup();
        Ok(standing)
    }
}

fn is_put_back(input: &SourceInput, found: &FileMatch, base: &Base) -> bool {
    let is_latest = found.earlier.last().is_none_or(|latest| latest.content.id() == base.content);
    base.relation == Relation::Own && input.size() > 0 && !is_latest
}
