//! An incremental run's passes through the DAG. They all stage for one commit, and each output is written by one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;

use super::file_changes::{FileChanges, Parts};
use super::rebuild::{Files, Listings, Rebuild};
use crate::commit::{PassRunner, Redelivery, RunStrategy, StateUpdate};
use crate::dag::{Dag, Node, Work};
use crate::error::catch_panic;
use crate::output::merge_replaced;
use crate::runtime::{Gate, Pass, Schedule, TasksDone};
use crate::state::{Content, GRAPH, Graph, OutputId, OutputRecord, SourceFiles};
use crate::{Error, Place, Result};

/// By the source's node, what a pass reads.
pub(super) type Selection = BTreeMap<usize, Parts>;

/// What remains to be done of a run that reads only what is new.
pub(crate) struct IncrementalRun {
    /// With the sources' whole listings.
    dag: Arc<Dag>,
    file_changes: BTreeMap<usize, FileChanges>,
    graph: Graph,
    outputs: Vec<(OutputId, OutputRecord)>,
    /// The digests that the lookups that list no files had when the run was planned.
    pub(super) digests: BTreeMap<usize, u64>,
    rebuilds: Vec<Rebuild>,
    has_queued_rebuilds: bool,
    /// Whether even the first pass reads committed files for an output that appends or upserts.
    pub(super) starts_by_catching_up: bool,
    queue: VecDeque<Queued>,
    /// How many passes have started.
    started: usize,
    /// Which nodes take part in the pass that is under way.
    active: Vec<bool>,
    read: Files,
    /// By source, the latest pass's files and the node that reads them, which the next pass may use again.
    narrowed: BTreeMap<usize, (Parts, Node)>,
}

struct Queued {
    gates: Vec<Gate>,
    files: Selection,
}

impl IncrementalRun {
    pub(super) fn new(
        dag: Arc<Dag>,
        file_changes: BTreeMap<usize, FileChanges>,
        graph: Graph,
        outputs: Vec<(OutputId, OutputRecord)>,
    ) -> Self {
        let (digests, rebuilds, has_queued_rebuilds, queue, started, active, read, narrowed) = Default::default();
        Self {
            dag,
            file_changes,
            graph,
            outputs,
            digests,
            rebuilds,
            has_queued_rebuilds,
            starts_by_catching_up: false,
            queue,
            started,
            active,
            read,
            narrowed,
        }
    }

    /// Has these outputs take rows from just these files, in the first pass that reads no others of their sources.
    pub(super) fn queue(&mut self, gates: Vec<(usize, Gate)>, files: Selection) {
        let fits = |pass: &Queued| {
            gates.iter().all(|(output, _)| pass.gates[*output] == Gate::Shut)
                && files.iter().all(|(source, own)| pass.files.get(source).is_none_or(|others| others == own))
        };
        let at = self.queue.iter().position(fits).unwrap_or_else(|| {
            self.queue.push_back(Queued { gates: vec![Gate::Shut; self.dag.feeds.len()], files: Selection::new() });
            self.queue.len() - 1
        });
        gates.into_iter().for_each(|(output, gate)| self.queue[at].gates[output] = gate);
        self.queue[at].files.extend(files);
    }

    /// Queues a look at the new and changed files, or the rebuilding itself if no output needs that look.
    pub(super) fn rebuild(&mut self, mut rebuilds: Vec<Rebuild>) -> Result<()> {
        let listings = Listings { dag: &self.dag, file_changes: &self.file_changes };
        let mut probes = Vec::new();
        for rebuild in &mut rebuilds {
            rebuild.add_former_partitions(listings, &self.graph)?;
            probes.extend(rebuild.unknown_files(listings).map(|files| (rebuild.output, files)));
        }
        self.rebuilds = rebuilds;
        if probes.is_empty() {
            return self.queue_rebuilds();
        }
        probes
            .into_iter()
            .for_each(|(output, files)| self.queue(vec![(output, Gate::Probe)], self.without_repeats(files)));
        Ok(())
    }

    fn queue_rebuilds(&mut self) -> Result<()> {
        self.has_queued_rebuilds = true;
        let (listings, mut files) = (Listings { dag: &self.dag, file_changes: &self.file_changes }, Files::new());
        for rebuild in &self.rebuilds {
            rebuild.check_files_present(listings, &self.graph)?;
            for (source, needed) in rebuild.files(listings, &self.graph)? {
                files.entry(source).or_default().extend(needed);
            }
        }
        let gates = self.rebuilds.iter().map(|rebuild| (rebuild.output, Gate::Rebuild(rebuild.partitions.clone())));
        if !self.rebuilds.is_empty() {
            self.queue(gates.collect(), self.without_repeats(files));
        }
        Ok(())
    }

    /// What partitions are built from of these files.
    fn without_repeats(&self, files: Files) -> Selection {
        let part = |source, file| (file, self.file_changes[&source].repeats.get(&file).cloned().unwrap_or_default());
        files
            .into_iter()
            .map(|(source, files)| (source, files.into_iter().map(|file| part(source, file)).collect()))
            .collect()
    }

    /// The DAG with the files of the next pass, given what the earlier ones have done.
    pub(crate) async fn next_pass(&mut self, done: &mut TasksDone) -> Result<Option<(Arc<Dag>, Pass)>> {
        if self.queue.is_empty() && !self.has_queued_rebuilds {
            let listings = Listings { dag: &self.dag, file_changes: &self.file_changes };
            for rebuild in &mut self.rebuilds {
                rebuild
                    .add_found_partitions(&done.traces.outputs.remove(&rebuild.output).unwrap_or_default(), listings);
            }
            self.queue_rebuilds()?;
        }
        let Some(Queued { gates, files }) = self.queue.pop_front() else { return Ok(None) };
        let mut pass = Pass::new(&self.dag, self.started, gates)?;
        pass.catches_up = self.starts_by_catching_up;
        self.started += 1;
        let mut nodes = Vec::new();
        for (index, node) in self.dag.nodes.iter().enumerate() {
            let files = files.get(&index).filter(|files| pass.active[index] && !files.is_empty());
            self.read.entry(index).or_default().extend(files.into_iter().flat_map(Parts::keys));
            let node = match self.narrowed.remove(&index) {
                Some((earlier, node)) if files == Some(&earlier) => node,
                _ => narrow(node, pass.active[index], files).await.map_err(|error| error.at(node.place()))?,
            };
            self.narrowed.extend(files.map(|files| (index, (files.clone(), node.clone()))));
            nodes.push(node);
        }
        self.active.clone_from(&pass.active);
        Ok(Some((Arc::new(self.dag.with_nodes(nodes)), pass)))
    }

    /// Adds what the latest pass did. A vertex's counters are those of the last pass that it took part in, whose
    /// files include the new ones.
    fn absorb(&self, done: &mut TasksDone, pass: TasksDone) -> Result<()> {
        for (&lookup, &planned) in self.digests.iter().filter(|(lookup, _)| self.active[**lookup]) {
            if pass.traces.digests.get(&lookup).copied().unwrap_or(0) != planned {
                let error = Error::transient("it changed while the run was under way").with_help("run again");
                return Err(error.at(self.dag.nodes[lookup].place()));
            }
        }
        for (node, &is_active) in self.dag.nodes.iter().zip(&self.active) {
            if is_active || done.counters.iter().all(|(vertex, _)| vertex != node.name) {
                *done.counters.vertex_mut(&node.name) = pass.counters.vertex(&node.name).clone();
            }
        }
        for (&source, files) in self.read.iter().filter(|(source, _)| self.file_changes.contains_key(source)) {
            done.counters.vertex_mut(&self.dag.nodes[source].name).set_files(files.len() as u64);
        }
        done.receipts.extend(pass.receipts);
        done.files.extend(pass.files);
        done.fingerprints.extend(pass.fingerprints);
        done.traces.merge(pass.traces);
        crate::table::merge_changes(&mut done.changes, pass.changes);
        merge_replaced(&mut done.replaced, pass.replaced);
        Ok(())
    }
}

#[async_trait]
impl RunStrategy for IncrementalRun {
    async fn run_passes(&mut self, first: Schedule, runner: &mut PassRunner<'_>) -> Result<TasksDone> {
        let (mut schedule, mut all) = (first, TasksDone::default());
        loop {
            let mut done = runner.run(schedule).await?;
            all.rejects.supersede(std::mem::take(&mut done.rejects));
            self.absorb(&mut all, done)?;
            let Some((dag, pass)) = runner.job().unless_stopped(self.next_pass(&mut all)).await? else {
                return Ok(all);
            };
            runner.carry_verdicts(&all.changes);
            schedule = runner.schedule(dag, pass).await?;
        }
    }

    async fn redeliveries(&self, done: &TasksDone) -> Result<Vec<Redelivery>> {
        let (listings, mut all) = (Listings { dag: &self.dag, file_changes: &self.file_changes }, Vec::new());
        for rebuild in &self.rebuilds {
            all.extend(rebuild.redeliveries(listings, &self.graph, done).await?);
        }
        Ok(all)
    }

    fn files_to_record(&self) -> BTreeMap<usize, SourceFiles> {
        let files = |(&source, file_changes): (&usize, &FileChanges)| {
            let mut committed = self.read.get(&source).cloned().unwrap_or_default();
            committed.extend(file_changes.lacking.values().flat_map(Parts::keys));
            committed.extend(file_changes.present.iter().filter(|&&file| !file_changes.matches[file].is_untouched));
            let listing = self.dag.nodes[source].shared_listing();
            (source, SourceFiles { listing, matches: file_changes.matches.clone(), committed })
        };
        self.file_changes.iter().map(files).collect()
    }

    /// Brings the graph up to date, and names the partitions that were left empty.
    fn record(mut self: Box<Self>, StateUpdate { done, changes, observer, .. }: StateUpdate<'_>) -> Result<()> {
        let listings = Listings { dag: &self.dag, file_changes: &self.file_changes };
        for rebuild in &self.rebuilds {
            let name = &self.dag.feeds[rebuild.output].output;
            let trace = done.traces.outputs.remove(&rebuild.output).unwrap_or_default();
            let is_untraced = !rebuild.is_traced(&trace, listings);
            if is_untraced {
                observer.warn(format!(
                    "the rows of output `{name}` do not show which file they came from, so any change rebuilds all \
                     its partitions"
                ));
            } else {
                let stayed = rebuild.check_rows_stayed(&trace, listings, &self.graph);
                stayed.map_err(|error| error.at(Place::Output(name.clone())))?;
            }
            self.outputs[rebuild.output].1.is_untraced = is_untraced;
            let emptied = rebuild.conclude(&trace, listings, &mut self.graph)?;
            done.replaced.entry(name.clone()).or_default().extend(emptied);
        }
        for (&source, file_changes) in &self.file_changes {
            let node = &self.dag.nodes[source];
            for &file in &file_changes.changed {
                let (input, repeated) =
                    (&node.listing()[file], file_changes.repeats.get(&file).map_or(0, |part| part.start));
                let fingerprint = done.fingerprints.get(&(source, input.location().to_owned()));
                let content = fingerprint.map(|&fingerprint| Content::of(input, fingerprint).repeating(repeated));
                self.graph.set_input(&node.name, input.location(), content.as_ref())?;
            }
            file_changes.removed.iter().try_for_each(|location| self.graph.set_input(&node.name, location, None))?;
        }
        self.graph.set_outputs(self.outputs.iter().map(|(id, record)| (id, record)))?;
        changes.entry(GRAPH.to_owned()).or_default().merge(self.graph.changes);
        Ok(())
    }
}

/// The node as a pass sees it: a source of files has only these, and one that takes no part has nothing.
pub(crate) async fn narrow(node: &Node, is_active: bool, files: Option<&Parts>) -> Result<Node> {
    let mut narrowed = node.clone();
    if let Work::Read { source, discovery, lookup } = &mut narrowed.work {
        if let Some(files) = files {
            let inputs = files.iter().map(|(&file, part)| part.of(&node.listing()[file])).collect();
            *discovery = catch_panic(source.select(discovery, inputs)).await?;
        } else if !is_active || (discovery.lists_inputs() && !*lookup) {
            discovery.pass_over();
        }
    }
    Ok(narrowed)
}
