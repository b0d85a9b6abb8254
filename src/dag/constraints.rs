//! What the DAG knows of a vertex with `unique` or `fits`.

use super::graph::{Dag, Node};
use crate::Error;
use crate::names::known_names;
use crate::output::Output;

#[derive(Debug, Clone, Default)]
pub(crate) struct OrderedConstraints {
    pub(crate) fits: Vec<String>,
    pub(crate) has_unique: bool,
}

impl Node {
    pub(crate) fn fits(&self) -> &[String] {
        self.constraints.as_ref().map_or(&[], |constraints| &constraints.fits)
    }
}

/// An output can judge only the very rows that it would get.
pub(super) fn fits_mistakes(dag: &Dag, outputs: &[Output]) -> Vec<Error> {
    let mistake = |node: &Node, name: &String| match outputs.iter().find(|output| output.name == *name) {
        None => Some(Error::invalid(format!("`fits` names an unknown output `{name}`")).with_help(known_names(
            name,
            "outputs",
            outputs.iter().map(|output| &output.name),
        ))),
        Some(output) if !output.inputs.contains(&node.name) => Some(
            Error::invalid(format!(
                "`fits` names output `{name}`, which does not take the rows of `{}` as they are",
                node.name
            ))
            .with_help("put a `validate` with `fits` right before that output, and feed the others from it too"),
        ),
        Some(_) => None,
    };
    let named = dag.nodes.iter().flat_map(|node| node.fits().iter().map(move |name| (node, name)));
    named.filter_map(|(node, name)| Some(mistake(node, name)?.with_setting("fits").at(node.place()))).collect()
}
