//! A job's parts and wiring as its file has them, which can be shown before any source is reached.

use crate::JobFile;
use crate::document::Node;
use crate::parts::{Group, INPUTS};

/// A job's parts and wiring, each in the order written.
#[derive(Default)]
pub struct Outline {
    /// The sources.
    pub sources: Vec<Part>,
    /// The transforms.
    pub transforms: Vec<Part>,
    /// The outputs.
    pub outputs: Vec<Part>,
}

/// A source, a transform or an output.
pub struct Part {
    /// Its name.
    pub name: String,
    /// Its `type`.
    pub kind: String,
    /// What it reads.
    pub inputs: Vec<Outlet>,
}

/// Where an edge starts.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outlet {
    /// The name of a source or a transform.
    pub vertex: String,
    /// `None` for the main port.
    pub port: Option<String>,
}

impl JobFile {
    /// The parts and their wiring, which are known before any source is reached.
    pub fn outline(&self) -> Outline {
        let parts = |group: Group| group.parts(&self.root).iter().map(|table| self.part(table)).collect();
        Outline { sources: parts(Group::Sources), transforms: parts(Group::Transforms), outputs: parts(Group::Outputs) }
    }

    fn part(&self, table: &Node) -> Part {
        let inputs = table.child(INPUTS).map(Node::children).unwrap_or_default();
        Part {
            name: table.key.clone(),
            kind: table.child("type").and_then(|kind| self.text(kind)).unwrap_or_default(),
            inputs: inputs.iter().filter_map(|input| self.text(input)).map(|input| Outlet::named(&input)).collect(),
        }
    }

    /// A string with its variables expanded.
    pub(crate) fn text(&self, node: &Node) -> Option<String> {
        self.loader.expand(node.text()?).ok().map(|expansion| expansion.text)
    }
}

impl Outlet {
    /// Parses `vertex` or `vertex.port`.
    pub fn named(input: &str) -> Self {
        let (vertex, port) = input.split_once('.').unwrap_or((input, ""));
        Self { vertex: vertex.to_owned(), port: (!port.is_empty()).then(|| port.to_owned()) }
    }
}
