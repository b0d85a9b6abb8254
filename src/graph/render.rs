//! Draws a graph. Users' names appear only in labels, escaped for each language.

use std::fmt;

use super::{Graph, GraphOutput, GraphPort, GraphVertex, VertexKind};
use crate::names::printable;
use crate::output::Mode;

/// An edge between the ids that a drawing gives to vertices and outputs.
struct Arrow {
    from: String,
    to: String,
    label: String,
}

impl Graph {
    /// The graph as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        let mut lines =
            Vec::from_iter(self.unstaged().map(|id| format!("v{id}[{}]", mermaid(&self.vertices[id].title()))));
        for (index, stage) in self.stages.iter().enumerate() {
            lines.push(format!("subgraph s{index} [{}]", mermaid(&self.stage_title(index))));
            lines.extend(stage.vertices.iter().map(|&id| format!("  v{id}[{}]", mermaid(&self.vertices[id].title()))));
            lines.push("end".to_owned());
        }
        lines.extend(
            self.outputs.iter().enumerate().map(|(id, output)| format!("o{id}[({})]", mermaid(&output.title()))),
        );
        lines.extend(self.arrows().map(|Arrow { from, to, label }| {
            if label.is_empty() { format!("{from} --> {to}") } else { format!("{from} -->|{}| {to}", mermaid(&label)) }
        }));
        format!("flowchart LR\n  {}\n", lines.join("\n  "))
    }

    /// The graph in Graphviz's dot language.
    pub fn to_dot(&self) -> String {
        let mut lines = vec!["rankdir=LR;".to_owned(), "node [shape=box];".to_owned()];
        lines.extend(self.unstaged().map(|id| format!("v{id} [label={}];", dot(&self.vertices[id].title()))));
        for (index, stage) in self.stages.iter().enumerate() {
            lines.push(format!("subgraph cluster_{index} {{"));
            lines.push(format!("  label={};", dot(&self.stage_title(index))));
            lines.extend(
                stage.vertices.iter().map(|&id| format!("  v{id} [label={}];", dot(&self.vertices[id].title()))),
            );
            lines.push("}".to_owned());
        }
        for (id, output) in self.outputs.iter().enumerate() {
            lines.push(format!("o{id} [shape=cylinder, label={}];", dot(&output.title())));
        }
        lines.extend(self.arrows().map(|Arrow { from, to, label }| format!("{from} -> {to} [label={}];", dot(&label))));
        format!("digraph {} {{\n  {}\n}}\n", dot(&self.job), lines.join("\n  "))
    }

    fn stage_title(&self, index: usize) -> String {
        let stage = &self.stages[index];
        let tasks = stage.parallelism.map(|tasks| format!(" (parallelism {tasks})"));
        let cpus = (stage.cpus > 1).then(|| format!(" (cpus {})", stage.cpus));
        format!("stage {}{}{}", index + 1, tasks.unwrap_or_default(), cpus.unwrap_or_default())
    }

    fn arrows(&self) -> impl Iterator<Item = Arrow> {
        let arrow = |from: &GraphPort, to, edge: Option<String>| Arrow {
            from: format!("v{}", from.vertex),
            to,
            label: from.port.iter().cloned().chain(edge).collect::<Vec<_>>().join(": "),
        };
        let is_drawn =
            |(_, vertex): &(usize, &GraphVertex)| !self.stages.is_empty() || vertex.kind != VertexKind::Combiner;
        let edges = self.vertices.iter().enumerate().filter(is_drawn).flat_map(move |(id, vertex)| {
            vertex
                .inputs
                .iter()
                .map(move |(from, edge)| arrow(from, format!("v{id}"), edge.as_ref().map(ToString::to_string)))
        });
        let feeds = self.outputs.iter().enumerate();
        edges.chain(
            feeds.flat_map(move |(id, output)| {
                output.inputs.iter().map(move |from| arrow(from, format!("o{id}"), None))
            }),
        )
    }

    fn input_name(&self, from: &GraphPort) -> String {
        let vertex = &self.vertices[from.vertex];
        match &from.port {
            _ if vertex.kind == VertexKind::Combiner => {
                let names = Vec::from_iter(self.given_inputs(vertex).iter().map(|given| self.input_name(given)));
                format!("{}, combined", names.join(" and "))
            }
            Some(port) => format!("{}.{port}", vertex.name),
            None => vertex.name.clone(),
        }
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |text: String| writeln!(f, "{}", printable(&text));
        line(format!("job {}", self.job))?;
        let staged =
            self.stages.iter().enumerate().map(|(index, stage)| (self.stage_title(index), stage.vertices.clone()));
        let unstaged = self.stages.is_empty().then(|| ("vertices".to_owned(), self.unstaged().collect()));
        for (title, vertices) in staged.chain(unstaged) {
            line(title)?;
            for vertex in vertices.into_iter().map(|id| &self.vertices[id]) {
                line(format!("  {}", vertex.title()))?;
                for (from, edge) in &vertex.inputs {
                    let edge = edge.as_ref().map(|edge| format!(": {edge}")).unwrap_or_default();
                    line(format!("    <- {}{edge}", self.input_name(from)))?;
                }
            }
        }
        line("outputs".to_owned())?;
        for output in &self.outputs {
            line(format!("  {}", output.title()))?;
            output.inputs.iter().try_for_each(|from| line(format!("    <- {}", self.input_name(from))))?;
        }
        Ok(())
    }
}

impl GraphVertex {
    fn title(&self) -> String {
        let kind = match self.kind {
            VertexKind::Source => "source",
            VertexKind::Transform => "transform",
            VertexKind::Combiner => "combiner",
        };
        let ports = if self.ports.is_empty() { String::new() } else { format!("; ports: {}", self.ports.join(", ")) };
        format!("{} ({kind}{ports})", self.name)
    }
}

impl GraphOutput {
    fn title(&self) -> String {
        let mode = match self.mode {
            Mode::Append => "append",
            Mode::Replace => "replace",
            Mode::ReplacePartitions => "replace_partitions",
            Mode::Upsert => "upsert",
            Mode::Mirror => "mirror",
        };
        format!("{} ({}, {mode})", self.name, self.sink)
    }
}

/// Mermaid reads HTML, Markdown and directives even inside quotes, so other punctuation becomes an entity code.
fn mermaid(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " _-.,:;()".contains(c);
    let escape = |c: char| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) };
    format!("\"{}\"", printable(text).chars().map(escape).collect::<String>())
}

/// Graphviz reads both backslash escapes and HTML entities in a label.
fn dot(text: &str) -> String {
    format!("\"{}\"", printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
}
