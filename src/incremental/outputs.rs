//! Decides what each output needs of a run, and refuses what it cannot take.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::IncrementalRun;
use super::file_changes::{FileChanges, rewritten_input};
use super::passes::Selection;
use super::rebuild::Rebuild;
use crate::dag::{Dag, Node, PortId, PortKind, Work as Role, flows};
use crate::names::quoted;
use crate::output::{GroupMember, Mode};
use crate::reconcile::not_committed_to;
use crate::runtime::Gate;
use crate::state::{
    Graph, OutputId, OutputRecord, differences, has_lost_source, is_same, parts_of, position_of, unchanged_lookups,
    with_accepted_lookups, with_additions,
};
use crate::table::Tables;
use crate::{Error, Place, Result, RunOptions};

pub(super) struct OutputPlanner<'a> {
    pub(super) dag: &'a Dag,
    pub(super) members: &'a [GroupMember],
    pub(super) tables: &'a Tables,
    pub(super) graph: &'a Graph,
    pub(super) file_changes: &'a BTreeMap<usize, FileChanges>,
    pub(super) lookups: &'a BTreeMap<usize, String>,
    pub(super) options: &'a RunOptions,
    /// For each output, whether the latest commit gave it up.
    pub(super) abandoned: Vec<bool>,
    /// For each output of a forced run, whether the state does not know it although it holds rows of the job, as when
    /// its folder was renamed.
    pub(super) moved_with_rows: Vec<bool>,
    /// For each output that has lost runs, the latest that it still has, or zero.
    pub(super) kept: Vec<Option<u64>>,
}

#[derive(Default)]
pub(super) struct Work {
    /// Whether some output needs a run even if no input is new.
    pub(super) is_needed: bool,
    pub(super) warnings: Vec<String>,
    additions: Vec<Addition>,
    rebuilds: Vec<Rebuild>,
    records: Vec<(OutputId, OutputRecord)>,
}

/// The work on one output that does not replace partitions.
struct Addition {
    output: usize,
    gate: Gate,
    files: Selection,
    /// Whether it also gets files that the others have already.
    catches_up: bool,
}

impl Work {
    pub(super) fn into_increment(
        mut self,
        dag: Arc<Dag>,
        file_changes: BTreeMap<usize, FileChanges>,
        graph: Graph,
    ) -> Result<IncrementalRun> {
        let mut increment = IncrementalRun::new(dag, file_changes, graph, self.records);
        // The others must share the first pass, since they may share a source or a state that gives rows only once.
        self.additions.sort_by_key(|addition| addition.catches_up);
        increment.starts_by_catching_up = self.additions.first().is_some_and(|addition| addition.catches_up);
        for Addition { output, gate, files, .. } in self.additions {
            increment.queue(vec![(output, gate)], files);
        }
        increment.rebuild(self.rebuilds)?;
        Ok(increment)
    }
}

impl OutputPlanner<'_> {
    pub(super) fn work(&self) -> Result<Work> {
        let (mut work, mut refusals) = (Work::default(), Vec::new());
        for (&source, file_changes) in self.file_changes.iter().filter(|_| !self.options.force) {
            let node = &self.dag.nodes[source];
            let refuse =
                |&file: &usize| rewritten_input(&node.listing()[file], file_changes.rewritten.len()).at(node.place());
            refusals.extend(file_changes.rewritten.first().map(refuse));
        }
        for (feed, member) in self.dag.feeds.iter().zip(self.members) {
            let id = OutputId::of(member);
            let then = self.graph.output(&id)?;
            let now = OutputRecord {
                parts: parts_of(self.dag, feed, self.lookups)?,
                is_untraced: then.as_ref().is_some_and(|then| then.is_untraced),
                ..OutputRecord::partitioned_as(feed)
            };
            let planned = match member.mode {
                Mode::ReplacePartitions => self.rebuild(member, (then.as_ref(), &now), &mut work),
                // Neither depends on how the earlier rows were made.
                _ if member.mode == Mode::Mirror
                    || (!self.options.reset_tables.is_empty() && self.dag.is_fed_anew(feed)) =>
                {
                    let (gate, files) = (Gate::Open { withheld: BTreeSet::new() }, Selection::new());
                    work.additions.push(Addition { output: member.number, gate, files, catches_up: false });
                    Ok(())
                }
                _ => self.add(member, (then.as_ref(), &now), &mut work),
            };
            refusals.extend(planned.err().map(|refusal| refusal.at(Place::Output(member.name.clone()))));
            work.records.push((id, now));
        }
        Error::all(refusals).map(|()| work)
    }

    fn rebuild(&self, member: &GroupMember, (then, now): Records<'_>, work: &mut Work) -> Result<()> {
        let (id, feed) = (OutputId::of(member), &self.dag.feeds[member.number]);
        if let Some(then) = then.filter(|then| !then.is_partitioned_like(now) && !then.partition_by.is_empty()) {
            let (columns, types) = (quoted(&then.partition_by), then.partition_types.join(", "));
            return Err(Error::refused(format!("its committed rows are partitioned by {columns}, as {types}"))
                .with_help("write to a new place, or empty this one and use `--reset-state`")
                .with_setting("partition_by"));
        }
        let sources = self.file_sources(member);
        let file_changes = || sources.iter().map(|source| &self.file_changes[source]);
        let has_changes =
            file_changes().any(|file_changes| !file_changes.changed.is_empty() || !file_changes.removed.is_empty());
        let is_made_alike = |then: &OutputRecord| {
            let mut parts = if sources.is_empty() {
                then.parts.clone()
            } else {
                with_accepted_lookups(self.dag, &then.parts, &now.parts)
            };
            // Without their files, the earlier partitions cannot get a new column.
            if file_changes().any(|changes| !changes.kept.is_empty()) {
                parts = with_additions(&parts, &now.parts);
            }
            is_same(&parts, &now.parts) && then.partition_by == now.partition_by
        };
        let is_current = then.is_some_and(is_made_alike) && !self.abandoned[member.number] && !self.options.force;
        if is_current && !has_changes {
            return Ok(());
        }
        work.is_needed |= file_changes().any(|file_changes| !file_changes.present.is_empty())
            || feed.from.iter().all(|port| self.dag.nodes[port.node].is_lookup)
            || !self.graph.partitions(&id)?.is_empty();
        let partitions = (is_current && !now.is_untraced).then(BTreeSet::new);
        work.rebuilds.push(Rebuild { output: member.number, id, sources, partitions });
        Ok(())
    }

    fn add(&self, member: &GroupMember, (then, now): Records<'_>, work: &mut Work) -> Result<()> {
        let (output, feed) = (member.number, &self.dag.feeds[member.number]);
        let earlier = then.filter(|then| !then.parts.is_empty()).map(|then| with_additions(&then.parts, &now.parts));
        let changed = earlier.iter().flat_map(|earlier| differences(earlier, &now.parts)).collect::<Vec<_>>();
        let unaccepted = match earlier.filter(|_| !self.repeats_a_lookup(member, &changed)) {
            Some(earlier) => differences(&with_accepted_lookups(self.dag, &earlier, &now.parts), &now.parts),
            None => changed.clone(),
        };
        if !unaccepted.is_empty() && member.mode != Mode::Replace {
            let fact = format!("{} changed since its earlier rows were made", unaccepted.join(", "));
            let has_lost_source = then.is_some_and(|then| has_lost_source(&then.parts, &now.parts));
            let is_reload =
                self.options.accepts_changes && !has_lost_source && !self.repeats_a_lookup(member, &changed);
            let restarted = if has_lost_source { self.source_without_position(member)? } else { None };
            if !self.options.force && !is_reload {
                let help = match restarted {
                    Some(source) => format!(
                        "a position is kept under its source's name, so if `{source}` was renamed, rename it back; \
                         `--force` reads all its rows from the start"
                    ),
                    None if unaccepted.iter().all(|part| part.starts_with("lookup ")) && !self.repeats_a_lookup(member, &changed) => {
                        "set `on_change = \"new_rows\"` on the lookup; or use `--force` to apply this one change to new rows only".to_owned()
                    }
                    None => "use `--force` to apply the change to new rows only, or empty the output and use \
                             `--reset-state`"
                        .to_owned(),
                };
                let refusal = Error::refused(format!("{fact}, and only `replace_partitions` can make those again"));
                return Err(refusal.with_help(help));
            }
            work.warnings
                .extend(restarted.map(|source| format!("`{source}` has no position, and is read from the start")));
            work.warnings.push(format!("output `{}`: {fact}; those stay as they are", member.name));
            // Committing the change at once keeps a restart from refusing it.
            work.is_needed |= is_reload;
        }
        let is_empty = self.kept[output].map_or(then.is_none() && !self.moved_with_rows[output], |kept| kept == 0);
        let has_new_lookups = is_empty || (member.mode == Mode::Replace && !changed.is_empty());
        work.is_needed |= self.kept[output].is_some();
        let withheld = match has_new_lookups || member.mode == Mode::Replace {
            true => BTreeSet::new(),
            false => unchanged_lookups(self.dag, &changed),
        };
        let is_of_lookups = feed.from.iter().all(|port| self.dag.nodes[port.node].is_lookup);
        work.is_needed |= is_of_lookups && (has_new_lookups || !changed.is_empty());

        let sources = self.file_sources(member);
        let lacking = |source: &usize| self.file_changes[source].lacking.get(&output).into_iter().flatten();
        let lacked = sources
            .iter()
            .find_map(|source| Some(self.dag.nodes[*source].listing()[*lacking(source).next()?.0].location()));
        let (upstream, flows) = (self.dag.upstream_of(feed), flows(self.dag));
        let mut can_catch_up = feed.from.iter().all(|port| flows[port.node].stateful.is_none());
        let mut lacked = lacked.map(str::to_owned);
        for (node, _) in self.dag.nodes.iter().zip(upstream).filter(|(_, is_upstream)| *is_upstream) {
            // Only a quarantine is fed by a source of tables itself. While there was none, no row was rejected.
            let has_tables = node.discovery().is_some_and(|found| found.tables.is_some());
            if resumes(node) && !(node.is_table && self.dag.takes_only_rejects(feed)) {
                can_catch_up = false;
                let position =
                    position_of(self.tables, &node.name)?.filter(|at| !(has_tables && at.destinations.is_empty()));
                if position.is_some_and(|at| !at.destinations.contains(&member.ledger_name())) {
                    lacked = Some(format!("what `{}` has given so far", node.name));
                }
            }
        }
        if let Some(lacked) = lacked.as_ref().filter(|_| !self.options.force) {
            return Err(not_committed_to(member, lacked).with_help(match can_catch_up {
                true => "use `--force` to give this output the files that it lacks, unless it was moved with its rows",
                false => "use `--force` to give it new rows only, or empty every output and use `--reset-state`",
            }));
        }
        let catches_up = lacked.is_some() && can_catch_up && !self.moved_with_rows[output];
        work.is_needed |= lacked.is_some();
        if let Some(lacked) = lacked.filter(|_| !catches_up) {
            work.warnings.push(format!(
                "output `{}` gets new rows only: earlier input, such as {lacked}, now counts as committed to it",
                member.name
            ));
        }
        let files = sources.iter().map(|source| {
            let (mut parts, listing) = (self.file_changes[source].new.clone(), self.dag.nodes[*source].listing());
            parts.extend(lacking(source).filter(|_| catches_up).map(|(file, part)| (*file, part.clone())));
            parts.retain(|file, part| !part.is_nothing_of(&listing[*file]));
            (*source, parts)
        });
        work.additions.push(Addition { output, gate: Gate::Open { withheld }, files: files.collect(), catches_up });
        Ok(())
    }

    /// Whether an output would append all the rows of a changed lookup to those that it has of it.
    fn repeats_a_lookup(&self, member: &GroupMember, changed: &[String]) -> bool {
        let unchanged = unchanged_lookups(self.dag, changed);
        let is_repeated = |port: &PortId| {
            self.dag.nodes[port.node].is_lookup
                && !unchanged.contains(&port.node)
                && self.dag.port(*port).kind != PortKind::Rejected
        };
        member.mode == Mode::Append && self.dag.feeds[member.number].from.iter().any(is_repeated)
    }

    /// A source upstream that resumes, but has no committed position.
    fn source_without_position(&self, member: &GroupMember) -> Result<Option<&str>> {
        let upstream = self.dag.upstream_of(&self.dag.feeds[member.number]);
        for (node, _) in self.dag.nodes.iter().zip(upstream).filter(|(_, is_upstream)| *is_upstream) {
            if resumes(node) && position_of(self.tables, &node.name)?.is_none() {
                return Ok(Some(&node.name));
            }
        }
        Ok(None)
    }

    fn file_sources(&self, member: &GroupMember) -> Vec<usize> {
        let upstream = self.dag.upstream_of(&self.dag.feeds[member.number]);
        self.file_changes.keys().copied().filter(|&source| upstream[source]).collect()
    }
}

fn resumes(node: &Node) -> bool {
    matches!(&node.work, Role::Read { discovery, lookup: false, .. } if discovery.has_new_rows.is_some())
}

/// An output's committed record, and today's.
type Records<'a> = (Option<&'a OutputRecord>, &'a OutputRecord);
