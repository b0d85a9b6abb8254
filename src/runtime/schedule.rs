//! How many tasks each stage has, and which splits each of them reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Result;
use crate::dag::{Dag, Link, Routing, Stage, Work};
use crate::error::catch_panic;
use crate::source::Split;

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
    pub(crate) async fn new(dag: Arc<Dag>, parallelism: usize) -> Result<Self> {
        let mut schedule = Self { dag: dag.clone(), stages: Vec::new(), stage_of: vec![0; dag.nodes.len()] };
        for stage in dag.stages() {
            let root = &dag.nodes[stage.root()];
            let (tasks, splits) = match &root.work {
                Work::Read { source, discovery, .. } => {
                    let most = root.parallelism.unwrap_or(parallelism);
                    let splits = catch_panic(source.splits(discovery, most)).await;
                    let splits = deal(splits.map_err(|error| error.at(root.place()))?, most);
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
