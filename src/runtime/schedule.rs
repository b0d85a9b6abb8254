//! How many tasks each stage has, and which splits each of them reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::exchange::ExchangeId;
use crate::Result;
use crate::dag::{Dag, Link, Stage, Work};
use crate::edge::{OrderPurpose, Routing};
use crate::error::catch_panic;
use crate::output::GroupMember;
use crate::source::{Discovery, RunScope, SourceInput, Split};

/// With this much input per core, a preloading output is worth some extra tasks, and the extra files that they write.
const RAMP_FROM_BYTES: u64 = 32 << 20;
/// Splits per core, of which the first tasks get one each.
const RAMP_SPLITS: usize = 32;
/// The most splits in one of those tasks. The output can start on the last ones only once they have ended.
const RAMP_TOP: usize = 4;

pub(crate) struct Schedule {
    pub(crate) dag: Arc<Dag>,
    pub(super) stages: Vec<ScheduledStage>,
    /// For each node, its place in `stages`.
    pub(super) stage_of: Vec<usize>,
    pub(super) scope: RunScope,
}

pub(super) struct ScheduledStage {
    pub(super) stage: Stage,
    pub(super) tasks: usize,
    /// For each task of a source's stage, its splits.
    pub(super) splits: Vec<Vec<Split>>,
    /// The outputs whose rows its root's judges must see, and the stages that make those.
    pub(super) awaited_outputs: Vec<String>,
    pub(super) awaited_stages: Vec<usize>,
}

impl ScheduledStage {
    pub(super) fn new(stage: Stage, tasks: usize, splits: Vec<Vec<Split>>) -> Self {
        Self { stage, tasks, splits, awaited_outputs: Vec::new(), awaited_stages: Vec::new() }
    }
}

impl Schedule {
    /// `preloading` is the number of the output that takes rows while tasks still run.
    pub(crate) async fn new(dag: Arc<Dag>, parallelism: usize, preloading: Option<usize>) -> Result<Self> {
        let (dag, scope) = enlist_sources(&dag).await?;
        let mut schedule = Self { dag: dag.clone(), stages: Vec::new(), stage_of: vec![0; dag.nodes.len()], scope };
        for stage in dag.stages() {
            let root = &dag.nodes[stage.root()];
            let (tasks, splits) = match &root.work {
                Work::Read { discovery, .. } if !has_splits(discovery) => (1, Vec::new()),
                Work::Read { source, discovery, .. } => {
                    let bytes: u64 = discovery.inputs().iter().map(SourceInput::size).sum();
                    let mut preloaded = preloading.iter().flat_map(|&output| &dag.feeds[output].from);
                    let ramps_up = preloaded.any(|port| stage.nodes.contains(&port.node))
                        && root.parallelism.is_none()
                        && bytes / parallelism as u64 >= RAMP_FROM_BYTES;
                    let most = root.parallelism.unwrap_or(parallelism) * if ramps_up { RAMP_SPLITS } else { 1 };
                    let splits = catch_panic(source.splits(discovery, most)).await;
                    let splits = deal(splits.map_err(|error| error.at(root.place()))?, most);
                    let splits = if ramps_up { ramp(splits, parallelism) } else { splits };
                    (splits.len(), splits)
                }
                // A vertex that reads sorted rows may need to see them all in turn.
                Work::Process(_) if root.inputs.iter().any(is_ranged) && feeds_a_vertex(&dag, stage.root()) => {
                    (1, Vec::new())
                }
                Work::Process(_) => {
                    let natural = root.inputs.iter().map(|link| schedule.natural_tasks(link, parallelism)).max();
                    (root.parallelism.or(natural).unwrap_or(1), Vec::new())
                }
            };
            for &node in &stage.nodes {
                schedule.stage_of[node] = schedule.stages.len();
            }
            schedule.stages.push(ScheduledStage::new(stage, tasks, splits));
        }
        Ok(schedule)
    }

    /// Has each vertex with `fits` wait for the rows of the tables that its outputs point at, unless they wait for it.
    pub(crate) fn awaiting_parents(mut self, members: &[GroupMember]) -> Self {
        let dag = self.dag.clone();
        for stage in 0..self.stages.len() {
            let fits = dag.nodes[self.stages[stage].stage.root()].fits();
            let fitted = || members.iter().filter(|member| fits.contains(&member.name));
            let is_parent = |parent: &&GroupMember| {
                fitted().any(|child| {
                    child.destination.parents.iter().any(|identity| identity == parent.destination.identity())
                })
            };
            for parent in members.iter().filter(is_parent) {
                let makers = Vec::from_iter(dag.feeds[parent.number].from.iter().map(|port| self.stage_of[port.node]));
                if !self.any_follows(makers.clone(), stage) {
                    self.stages[stage].awaited_outputs.push(parent.name.clone());
                    self.stages[stage].awaited_stages.extend(makers);
                }
            }
        }
        self
    }

    /// The stages that must end before this one starts.
    pub(super) fn stages_before(&self, stage: usize) -> impl Iterator<Item = usize> {
        let inputs = self.stages[stage].stage.exchanges(&self.dag).map(|(_, _, link)| self.stage_of[link.from.node]);
        inputs.chain(self.stages[stage].awaited_stages.iter().copied())
    }

    pub(super) fn exchanges_into(&self, stage: usize) -> impl Iterator<Item = ExchangeId> {
        self.stages[stage].stage.exchanges(&self.dag).map(|(consumer, input, _)| ExchangeId { consumer, input })
    }

    fn any_follows(&self, mut stages: Vec<usize>, first: usize) -> bool {
        let mut seen = vec![false; self.stages.len()];
        while let Some(stage) = stages.pop() {
            if !std::mem::replace(&mut seen[stage], true) {
                stages.extend(self.stages_before(stage));
            }
        }
        seen[first]
    }

    /// The number of tasks, and the size of their splits.
    pub(crate) fn totals(&self) -> (usize, u64) {
        let splits = self.stages.iter().flat_map(|stage| stage.splits.iter().flatten());
        (self.stages.iter().map(|stage| stage.tasks).sum(), splits.map(Split::size).sum())
    }

    pub(super) fn tasks_of(&self, node: usize) -> usize {
        self.stages[self.stage_of[node]].tasks
    }

    /// How many consumers an edge asks for when the vertex does not say.
    fn natural_tasks(&self, link: &Link, parallelism: usize) -> usize {
        match link.edge.routing {
            Routing::OneToOne => self.tasks_of(link.from.node),
            Routing::ScatterGather { .. } => parallelism,
            Routing::Broadcast => 1,
        }
    }
}

fn is_ranged(link: &Link) -> bool {
    link.edge.order.purpose == OrderPurpose::Ranges
}

fn feeds_a_vertex(dag: &Dag, node: usize) -> bool {
    dag.nodes.iter().flat_map(|reader| &reader.inputs).any(|link| link.from.node == node)
}

fn has_splits(discovery: &Discovery) -> bool {
    discovery.has_new_rows != Some(false) && discovery.tables.is_none()
}

async fn enlist_sources(dag: &Dag) -> Result<(Arc<Dag>, RunScope)> {
    let (mut nodes, mut scope) = (dag.nodes.clone(), RunScope::default());
    for node in &mut nodes {
        let place = node.place();
        if let Work::Read { source, discovery, .. } = &mut node.work
            && has_splits(discovery)
        {
            *discovery =
                catch_panic(source.enlist(discovery.clone(), &mut scope)).await.map_err(|error| error.at(place))?;
        }
    }
    Ok((Arc::new(dag.with_nodes(nodes)), scope))
}

/// Joins even shares into waves of tasks that start small and grow. A preloading output then has rows early,
/// and is busy with each wave until the next is done.
fn ramp(shares: Vec<Vec<Split>>, parallelism: usize) -> Vec<Vec<Split>> {
    let (mut shares, mut tasks, mut size) = (shares.into_iter(), Vec::new(), 1);
    while shares.len() > 0 {
        let even = size.min(shares.len().div_ceil(parallelism - tasks.len() % parallelism));
        tasks.push(shares.by_ref().take(even).flatten().collect());
        if tasks.len() % parallelism == 0 {
            size = RAMP_TOP.min(size + 1);
        }
    }
    tasks
}

/// Groups neighbouring splits into at most `most` tasks of about equal size, and at least one.
fn deal(splits: Vec<Split>, most: usize) -> Vec<Vec<Split>> {
    if (1..=most).contains(&splits.len()) {
        return splits.into_iter().map(|split| vec![split]).collect();
    }
    let weight = |split: &Split| u128::from(split.size().max(1));
    let total: u128 = splits.iter().map(weight).sum();
    let mut tasks = BTreeMap::<u128, Vec<Split>>::new();
    let mut before = 0;
    for split in splits {
        let middle = before + weight(&split) / 2;
        before += weight(&split);
        tasks.entry(middle * most as u128 / total).or_default().push(split);
    }
    if tasks.is_empty() { vec![Vec::new()] } else { tasks.into_values().collect() }
}
