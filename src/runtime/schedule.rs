//! How many tasks each stage has, and which splits each of them reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Result;
use crate::dag::{Dag, Link, Stage, Work};
use crate::edge::Routing;
use crate::error::catch_panic;
use crate::source::{SourceInput, Split};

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
}

pub(super) struct ScheduledStage {
    pub(super) stage: Stage,
    pub(super) tasks: usize,
    /// For each task of a source's stage, its splits.
    pub(super) splits: Vec<Vec<Split>>,
}

impl Schedule {
    /// `preloading` is the number of the output that takes rows while tasks still run.
    pub(crate) async fn new(dag: Arc<Dag>, parallelism: usize, preloading: Option<usize>) -> Result<Self> {
        let mut schedule = Self { dag: dag.clone(), stages: Vec::new(), stage_of: vec![0; dag.nodes.len()] };
        for stage in dag.stages() {
            let root = &dag.nodes[stage.root()];
            let (tasks, splits) = match &root.work {
                Work::Read { discovery, .. } if discovery.has_new_rows == Some(false) => (1, Vec::new()),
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
                Work::Process(_) => {
                    let natural = root.inputs.iter().map(|link| schedule.natural_tasks(link, parallelism)).max();
                    (root.parallelism.or(natural).unwrap_or(1), Vec::new())
                }
            };
            for &node in &stage.nodes {
                schedule.stage_of[node] = schedule.stages.len();
            }
            schedule.stages.push(ScheduledStage { stage, tasks, splits });
        }
        Ok(schedule)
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
