//! A job's parts and wiring as its file has them, which can be shown before any source is reached.

use super::JobFile;
use super::document::{Node, Value};
use super::variables::expand;

#[derive(Default)]
pub(crate) struct Outline {
    pub(crate) sources: Vec<Part>,
    pub(crate) transforms: Vec<Part>,
    pub(crate) outputs: Vec<Part>,
}

pub(crate) struct Part {
    pub(crate) name: String,
    /// Its `type`.
    pub(crate) kind: String,
    pub(crate) inputs: Vec<Outlet>,
}

/// Where an edge starts.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Outlet {
    pub(crate) vertex: String,
    /// None for the main port.
    pub(crate) port: Option<String>,
}

impl JobFile {
    pub(crate) fn outline(&self) -> Outline {
        let parts = |key| items(&self.root, key).iter().map(part).collect();
        Outline { sources: parts("sources"), transforms: parts("transforms"), outputs: parts("outputs") }
    }
}

fn part(table: &Node) -> Part {
    Part {
        name: table.key.clone(),
        kind: table.child("type").and_then(text).unwrap_or_default(),
        inputs: items(table, "inputs").iter().filter_map(text).map(|input| Outlet::named(&input)).collect(),
    }
}

impl Outlet {
    pub(crate) fn named(input: &str) -> Self {
        let (vertex, port) = input.split_once('.').unwrap_or((input, ""));
        Self { vertex: vertex.to_owned(), port: (!port.is_empty()).then(|| port.to_owned()) }
    }
}

fn items<'a>(table: &'a Node, key: &str) -> &'a [Node] {
    table.child(key).map(Node::children).unwrap_or_default()
}

fn text(node: &Node) -> Option<String> {
    let Value::Text(written) = &node.value else { return None };
    expand(written, &|name| std::env::var(name)).ok().map(|expansion| expansion.text)
}
