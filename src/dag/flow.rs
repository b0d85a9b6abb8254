//! What holds for a vertex's rows, given all that lies upstream of it.

use crate::dag::{Dag, InputScope, Link, Node, Work};
use crate::edge::Routing;

/// A vertex that is the cause of something, and the reason.
#[derive(Debug, Clone)]
pub(crate) struct Cause {
    pub(crate) vertex: String,
    pub(crate) reason: String,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Flow {
    /// Why the rows made from part of the input are not simply part of the rows.
    pub(crate) needs_everything: Option<Cause>,
    /// Why the rows are not in source order.
    pub(crate) disorder: Option<Cause>,
    /// A vertex that must get each row just once.
    pub(crate) stateful: Option<String>,
    pub(crate) lacks_origins: bool,
}

/// One for each node. Those made from lookups alone have the default.
pub(crate) fn flows(dag: &Dag) -> Vec<Flow> {
    let mut flows: Vec<Flow> = Vec::new();
    for node in &dag.nodes {
        let changing: Vec<&Link> = node.inputs.iter().filter(|link| !dag.nodes[link.from.node].is_lookup).collect();
        let mut flow = Flow::default();
        for input in changing.iter().map(|link| flows[link.from.node].clone()) {
            flow.needs_everything = flow.needs_everything.or(input.needs_everything);
            flow.disorder = flow.disorder.or(input.disorder);
            flow.stateful = flow.stateful.or(input.stateful);
            flow.lacks_origins |= input.lacks_origins;
        }
        if matches!(node.work, Work::Process(_)) && !node.is_combiner && !node.is_lookup {
            let cause = |reason: &str| Some(Cause { vertex: node.name.clone(), reason: reason.to_owned() });
            let need = need_of(dag, node);
            flow.lacks_origins |= need != InputScope::OneRowInOrder;
            match (need, &changing[..]) {
                (InputScope::Everything(reason), _) => flow.needs_everything = flow.needs_everything.or(cause(&reason)),
                (InputScope::OwnState, _) => (flow.stateful, flow.disorder) = (Some(node.name.clone()), None),
                (InputScope::OneRow, _) => flow.disorder = cause("it gives its rows in any order"),
                (InputScope::OneRowInOrder, [only]) if only.edge.is_one_to_one() => {}
                (InputScope::OneRowInOrder, [_]) => flow.disorder = cause("its rows are dealt out to tasks of its own"),
                (InputScope::OneRowInOrder, _) => flow.disorder = cause("it unites several inputs"),
            }
        }
        flows.push(flow);
    }
    flows
}

/// A function of single rows may still be wired so that part of the input does not give part of its rows.
fn need_of(dag: &Dag, node: &Node) -> InputScope {
    let misfit = |link: &Link| match (dag.nodes[link.from.node].is_lookup, &link.edge.routing) {
        (false, Routing::Broadcast) => Some(format!("it needs all of `{}`, which is not a lookup", link.name)),
        (true, Routing::Broadcast) | (false, _) => None,
        (true, _) => Some(format!("it passes on the rows of the lookup `{}` in every run", link.name)),
    };
    match &node.dependence.need {
        InputScope::OneRowInOrder => {
            node.inputs.iter().find_map(misfit).map_or(InputScope::OneRowInOrder, InputScope::Everything)
        }
        other => other.clone(),
    }
}
