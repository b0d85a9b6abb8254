//! Which nodes share their tasks, and in what order those run.

use std::collections::{BTreeMap, BTreeSet};

use super::{Dag, Link};
use crate::edge::Routing;

/// A tree of fused nodes, its root first.
pub(crate) struct Stage {
    pub(crate) nodes: Vec<usize>,
}

impl Stage {
    pub(crate) fn root(&self) -> usize {
        self.nodes[0]
    }

    /// The cores that one of its tasks asks for.
    pub(crate) fn cpus(&self, dag: &Dag) -> usize {
        self.nodes.iter().map(|&node| dag.nodes[node].cpus).max().unwrap_or(1)
    }

    /// The links that bring rows from other stages, each with its node and its place among that node's inputs.
    pub(crate) fn exchanges<'a>(&self, dag: &'a Dag) -> impl Iterator<Item = (usize, usize, &'a Link)> {
        self.nodes.iter().flat_map(move |&node| {
            let links = dag.nodes[node].inputs.iter().enumerate();
            let stored = links.filter(move |(input, _)| dag.nodes[node].fused_input != Some(*input));
            stored.map(move |(input, link)| (node, input, link))
        })
    }
}

/// The stages by their roots, and the root of each node's.
struct Forest {
    stages: BTreeMap<usize, Stage>,
    root_of: Vec<usize>,
}

impl Forest {
    fn of(dag: &Dag) -> Self {
        let mut forest = Self { stages: BTreeMap::new(), root_of: Vec::new() };
        for (index, node) in dag.nodes.iter().enumerate() {
            let root = node.fused_input.map_or(index, |input| forest.root_of[node.inputs[input].from.node]);
            forest.stages.entry(root).or_insert(Stage { nodes: Vec::new() }).nodes.push(index);
            forest.root_of.push(root);
        }
        forest
    }

    /// The roots of these nodes' stages and of all that those wait for, each after those that it reads.
    fn leading_to(&self, dag: &Dag, nodes: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let (mut seen, mut order) = (BTreeSet::new(), Vec::new());
        nodes.into_iter().for_each(|node| self.visit(dag, self.root_of[node], &mut seen, &mut order));
        order
    }

    fn visit(&self, dag: &Dag, root: usize, seen: &mut BTreeSet<usize>, order: &mut Vec<usize>) {
        if seen.insert(root) {
            for (_, _, link) in self.stages[&root].exchanges(dag) {
                self.visit(dag, self.root_of[link.from.node], seen, order);
            }
            order.push(root);
        }
    }
}

impl Dag {
    /// The stages, each after those that it reads.
    pub(crate) fn stages(&self) -> Vec<Stage> {
        let mut forest = Forest::of(self);
        let order = forest.leading_to(self, 0..self.nodes.len());
        order.iter().filter_map(|root| forest.stages.remove(root)).collect()
    }

    /// The input in whose tasks a new node could run. Any others must be broadcast, and that stage then waits for them.
    pub(super) fn fusable_input(&self, inputs: &[Link]) -> Option<usize> {
        let (sides, main): (Vec<_>, Vec<_>) =
            inputs.iter().enumerate().partition(|(_, link)| link.edge.routing == Routing::Broadcast);
        let [(input, link)] = main[..] else { return None };
        let can_wait = || {
            let forest = Forest::of(self);
            // A vertex with `fits` may have to wait for that stage's rows in turn.
            let is_free = |root: &usize| *root != forest.root_of[link.from.node] && self.nodes[*root].fits().is_empty();
            forest.leading_to(self, sides.iter().map(|(_, side)| side.from.node)).iter().all(is_free)
        };
        (link.edge.is_one_to_one() && (sides.is_empty() || can_wait())).then_some(input)
    }
}
