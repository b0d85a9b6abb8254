//! Finds what changed since the last commit, and so what a run has to compile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::compile_in::COMPILE_IN;
use super::erased::CompilerWithCarry;
use super::stored::{self, EMPTIED, GRAPH, INPUTS, SETUP, Seen, Setup};
use super::{Change, Compilation, DepGraph, Input, Inputs, Key};
use crate::commit::{Driver, ReadyRun};
use crate::dag::{CheckDepth, resolve};
use crate::error::catch_panic;
use crate::names::quoted;
use crate::reconcile::RunOrSkip;
use crate::spec::JobSpec;
use crate::table::{Changes, Tables};
use crate::{Error, Place, Result};

const CONCURRENT_READS: usize = 8;

/// What the tasks of one run share.
#[derive(Default)]
pub(crate) struct Plan {
    /// Every input, compiled or not.
    inputs: Inputs,
    pub(super) groups: Vec<Inputs>,
    pub(super) scope: Scope,
}

pub(super) enum Scope {
    /// Every input is compiled, and the tasks compare the graph that results with the stored one.
    Full { changed: BTreeSet<Key>, earlier: Vec<Key> },
    /// The driver has updated the graph. `pruned` holds the affected outputs, with all their inputs.
    Pruned { updated: DepGraph, pruned: DepGraph, compiler: Box<dyn CompilerWithCarry> },
}

impl Default for Scope {
    fn default() -> Self {
        Self::Full { changed: BTreeSet::new(), earlier: Vec::new() }
    }
}

impl Plan {
    pub(super) fn check_input(&self, key: &Key) -> Result<()> {
        self.inputs.get(key).map(drop).ok_or_else(|| {
            Error::invalid(format!("an edge starts at {key}, which is no input")).with_help("use the `key` of an input")
        })
    }
}

impl Compilation {
    /// Gives the run its work, and the driver's changes to the state. `former` is the state that the run resets.
    pub(crate) async fn plan(
        self: &Arc<Self>,
        job: &JobSpec,
        driver: &mut Driver<'_>,
        ready: &mut ReadyRun,
        force: bool,
        former: Option<&Tables>,
    ) -> Result<RunOrSkip> {
        self.check_fit(job, ready)?;
        let tables = driver.tables().await?;
        let setup = Setup::of(self, &ready.members);
        // The graph says that an abandoned output has rows that it never got.
        let lost_rows = driver.history.latest_commit().is_some_and(|run| !run.abandoned.is_empty());
        let builds_all = force || lost_rows || Setup::load(&tables)?.as_ref() != Some(&setup);
        let planning = async {
            let mut plan = Plan { inputs: self.list_inputs(job).await?, ..Plan::default() };
            let (changes, mut restamped) = compare(job, &plan.inputs, stored::load_inputs(&tables)?).await?;
            ready.changes.entry(EMPTIED.to_owned()).or_default().clear();
            if builds_all {
                self.start_over(former.unwrap_or(&tables), former.is_some(), lost_rows, &setup, ready)?;
                plan.groups = self.group(&plan.inputs);
            } else if !changes.is_empty() {
                self.follow_changes(&mut plan, &changes, &tables, ready).await?;
            } else if restamped.is_empty() {
                return Ok(None);
            }
            let edits = ready.changes.entry(INPUTS.to_owned()).or_default();
            for change in &changes {
                match plan.inputs.get(change.key()) {
                    Some(input) => restamped.push(input.clone()),
                    None => stored::forget_input(edits, change.key()),
                }
            }
            restamped.iter().try_for_each(|input| stored::remember_input(edits, input))?;
            Ok(Some(plan))
        };
        let plan = catch_panic(planning).await;
        let Some(plan) = plan.map_err(|error| error.at(Place::Source(COMPILE_IN.to_owned())))? else {
            return Ok(RunOrSkip::Skip("no input has changed".to_owned()));
        };
        ready.dag = Arc::new(resolve(&self.vertices(Arc::new(plan)), &job.outputs, CheckDepth::Online).await?);
        Ok(RunOrSkip::Run(()))
    }

    fn check_fit(&self, job: &JobSpec, ready: &ReadyRun) -> Result<()> {
        if job.vertices.len() != 2 || job.outputs.len() != self.outputs.len() {
            return Err(Error::invalid("a job that compiles can have no other vertices or outputs")
                .with_help("make a job of its own for those"));
        }
        let holds = |outer: &str, inner: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
        let journal = ("the journal".to_owned(), job.journal_store()?.location());
        let outputs = ready.members.iter().map(|member| {
            let place = member.destination().file().unwrap_or(member.destination().location());
            (format!("output `{}`", member.name()), place.to_owned())
        });
        for (what, written) in outputs.chain([journal]) {
            let mut layers = self.inputs.iter().map(|layer| (&layer.name, layer.store.location()));
            if let Some((name, read)) = layers.find(|(_, read)| holds(read, &written) || holds(&written, read)) {
                return Err(Error::invalid(format!("the input layer `{name}` at {read} overlaps {what} at {written}"))
                    .with_help("move one"));
            }
        }
        Ok(())
    }

    async fn list_inputs(&self, job: &JobSpec) -> Result<Inputs> {
        let mut inputs = Vec::new();
        for layer in &self.inputs {
            inputs.extend(job.host.retry(|| layer.list()).await?);
        }
        Ok(Inputs::new(inputs))
    }

    /// Drops the graph, and replaces every partition in it that is still at one of the job's destinations.
    fn start_over(
        &self,
        tables: &Tables,
        is_reset: bool,
        lost_rows: bool,
        setup: &Setup,
        ready: &mut ReadyRun,
    ) -> Result<()> {
        // By destination, since a layer may have been renamed.
        let (earlier, mut heirs) = (Setup::load(tables)?, BTreeMap::new());
        for (name, old) in earlier.iter().flat_map(|earlier| &earlier.outputs) {
            let mut present = setup.outputs.iter();
            let Some((heir, new)) = present.find(|(_, new)| new.destination == old.destination) else { continue };
            if new.partition_by == old.partition_by {
                heirs.insert(name.as_str(), heir);
            } else if !is_reset {
                let columns = quoted(&old.partition_by);
                return Err(Error::refused(format!("its earlier rows are partitioned by {columns}"))
                    .with_help("write the layer to a new destination, or empty this one and reset the state")
                    .at(Place::Output(heir.clone())));
            }
        }
        let left_behind = if lost_rows { stored::load_emptied(tables)? } else { Vec::new() };
        for output in stored::load_outputs(tables)?.into_iter().chain(left_behind) {
            if let Some(heir) = heirs.get(output.layer()) {
                self.replace(&Key::new(heir, output.name()), ready)?;
            }
        }
        ready.changes.entry(GRAPH.to_owned()).or_default().clear();
        setup.store(ready.changes.entry(SETUP.to_owned()).or_default())
    }

    async fn follow_changes(
        &self,
        plan: &mut Plan,
        changes: &[Change],
        tables: &Tables,
        ready: &mut ReadyRun,
    ) -> Result<()> {
        let changed: BTreeSet<Key> = changes.iter().map(|change| change.key().clone()).collect();
        plan.groups = self.group(&plan.inputs);
        let Some(extension) = self.extension.clone() else {
            plan.scope = Scope::Full { changed, earlier: stored::load_outputs(tables)? };
            return Ok(());
        };
        let updating = extension.update(&plan.inputs, changes, stored::load_graph(tables)?);
        let (mut updated, compiler) = updating.await.map_err(|error| error.prefixed("updating the graph"))?;
        changed.iter().filter(|key| plan.inputs.get(key).is_none()).for_each(|removed| updated.remove_input(removed));
        updated.inputs().try_for_each(|input| plan.check_input(input))?;

        let (earlier, graph) = (stored::load_outputs(tables)?, tables.get(GRAPH));
        let (mut pruned, mut edits) = (DepGraph::new(), Changes::default());
        for output in updated.outputs().chain(&earlier).collect::<BTreeSet<_>>() {
            let is_rewired = stored::update_output(&graph, &mut edits, output, updated.inputs_of(output));
            if is_rewired || updated.inputs_of(output).any(|input| changed.contains(input)) {
                updated.inputs_of(output).for_each(|input| pruned.add(input, output));
                self.replace(output, ready)?;
            }
        }
        ready.changes.insert(GRAPH.to_owned(), edits);
        // A changed input is compiled even without edges, which shows up any that the update missed.
        let is_needed =
            |input: &Input| changed.contains(input.key()) || pruned.outputs_of(input.key()).next().is_some();
        plan.groups.retain(|group| group.iter().any(is_needed));
        plan.scope = Scope::Pruned { updated, pruned, compiler };
        Ok(())
    }

    fn replace(&self, output: &Key, ready: &mut ReadyRun) -> Result<()> {
        let partition = self.layer_of(output)?.partition_of(output)?;
        ready.replaced.entry(output.layer().to_owned()).or_default().insert(partition);
        stored::remember_emptied(ready.changes.entry(EMPTIED.to_owned()).or_default(), output);
        Ok(())
    }

    fn group(&self, inputs: &Inputs) -> Vec<Inputs> {
        let (mut alone, mut numbered) = (Vec::new(), BTreeMap::<u64, Vec<Input>>::new());
        for input in inputs {
            let layer = self.inputs.iter().find(|layer| layer.name == input.key().layer());
            match layer.and_then(|layer| layer.partitioner.as_ref()) {
                Some(group) => numbered.entry(group(input.key())).or_default().push(input.clone()),
                None => alone.push(vec![input.clone()]),
            }
        }
        numbered.into_values().chain(alone).map(Inputs::new).collect()
    }
}

/// Gives the changes, and the inputs that were only touched. It reads those that have a new stamp and the old size.
async fn compare(job: &JobSpec, inputs: &Inputs, mut seen: BTreeMap<Key, Seen>) -> Result<(Vec<Change>, Vec<Input>)> {
    let (mut changes, mut doubtful, mut touched) = (Vec::new(), Vec::new(), Vec::new());
    for input in inputs {
        match seen.remove(input.key()) {
            None => changes.push(Change::Added(input.key().clone())),
            Some(old) if old.size == input.size() && old.stamp == input.stamp() => {}
            Some(old) if old.size == input.size() && old.digest.is_some() => doubtful.push((input.clone(), old.digest)),
            Some(_) => changes.push(Change::Changed(input.key().clone())),
        }
    }
    let reads: Vec<_> = doubtful.iter().map(|(input, _)| job.host.retry(move || input.read())).collect();
    stream::iter(reads).buffer_unordered(CONCURRENT_READS).map_ok(drop).try_collect::<()>().await?;
    for (input, digest) in doubtful {
        if stored::spell_digest(&input) == digest {
            touched.push(input);
        } else {
            changes.push(Change::Changed(input.key().clone()));
        }
    }
    changes.extend(seen.into_keys().map(Change::Removed));
    changes.sort_by(|a, b| a.key().cmp(b.key()));
    Ok((changes, touched))
}
