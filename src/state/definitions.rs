//! Notices when an output's new rows would be made in another way than its committed ones.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::FieldRef;
use serde::{Deserialize, Serialize};

use super::ledger::Definition;
use crate::dag::{Dag, Feed, Node, OnChange, PortId, Work};
use crate::source::{Metadata, Source};
use crate::table::{decode, digest, encode};
use crate::{Result, schema};

const SOURCE: &str = "source";
const LOOKUP: &str = "lookup";
/// Stands for a lookup whose content a full run or a check did not identify.
const UNKNOWN: &str = "";
/// Before a source's name: its [`SourceColumns`]. They only explain a change of the source's own part.
const COLUMNS: &str = "columns/";
const OUTPUT: &str = "output/";
/// Before a vertex's name, a dot, and one of its program's files. Older records have none of these parts.
const PROGRAM: &str = "program/";

/// A digest of each part upstream of an output, and of its own inputs. `lookups` identifies their content, by node.
pub(crate) fn parts_of(dag: &Dag, feed: &Feed, lookups: &BTreeMap<usize, String>) -> Result<Definition> {
    let mut parts = BTreeMap::new();
    let (upstream, passing) = (dag.upstream_of(feed), dag.passing_rows_to(feed));
    // A quarantine is the same whichever tables there are.
    let counts = |index: usize| if dag.nodes[index].is_table { passing[index] } else { upstream[index] };
    for (index, node) in dag.nodes.iter().enumerate().filter(|(index, node)| counts(*index) && !node.is_combiner) {
        let (kind, facts) = match &node.work {
            Work::Read { source, lookup: true, .. } => {
                let facts = [columns(node), lookups.get(&index).cloned().unwrap_or_default()];
                (LOOKUP, Vec::from_iter(facts.into_iter().chain(column_rules(node, source.as_ref()))))
            }
            Work::Read { source, .. } => {
                parts.insert(format!("{COLUMNS}{}", node.name), SourceColumns::of(node).encode()?);
                (SOURCE, [columns(node)].into_iter().chain(column_rules(node, source.as_ref())).collect())
            }
            Work::Process(_) => {
                ("transform", dag.nodes[dag.receiver(index)].inputs.iter().map(|link| link.name.clone()).collect())
            }
        };
        let is_unknown = matches!(node.work, Work::Read { lookup: true, .. }) && !lookups.contains_key(&index);
        let part = if is_unknown { UNKNOWN.to_owned() } else { digest(&encode(&(&node.definition, facts))?) };
        parts.insert(format!("{kind}/{}", node.name), part);
        for file in &node.files {
            let part = |digest| (format!("{PROGRAM}{}.{}", node.name, file.name), format!("{digest:032x}"));
            parts.extend(file.digest.map(part));
        }
    }
    let name = |port: &PortId| (&dag.nodes[port.node].name, &dag.port(*port).name);
    parts.insert(
        OUTPUT.to_owned(),
        digest(&encode(&feed.from.iter().filter(|port| counts(port.node)).map(name).collect::<BTreeSet<_>>())?),
    );
    Ok(parts)
}

fn columns(source: &Node) -> String {
    schema::format(&source.ports[0].schema)
}

/// `None` where there are none, which leaves the digest as it was before there were such rules.
fn column_rules(node: &Node, source: &dyn Source) -> Option<String> {
    let metadata = node.metadata.iter().map(|holds| holds.name());
    Some(source.column_rules() + &Vec::from_iter(metadata).join(",")).filter(|rules| !rules.is_empty())
}

/// Changes with each setting that may decide whether a source can read a file.
pub(crate) fn reading_digest(node: &Node) -> String {
    let Work::Read { source, .. } = &node.work else { return String::new() };
    let declared = source.declared_schema().map(|schema| schema::format(&schema));
    digest([node.definition.clone(), source.column_rules(), declared.unwrap_or_default()].join("\0").as_bytes())
}

/// A source's columns, and a digest of the settings that decide their values.
#[derive(Serialize, Deserialize)]
struct SourceColumns {
    definition: String,
    /// Each one's type by its name, with what it holds if it is metadata.
    columns: BTreeMap<String, String>,
}

impl SourceColumns {
    fn of(source: &Node) -> Self {
        let fields = source.ports[0].schema.fields();
        let metadata =
            std::iter::repeat_n(None, fields.len() - source.metadata.len()).chain(source.metadata.iter().map(Some));
        let column = |(field, holds): (&FieldRef, Option<&Metadata>)| {
            (
                field.name().clone(),
                holds.map_or_else(|| schema::column_type(field), |holds| format!("metadata {}", holds.name())),
            )
        };
        Self {
            definition: digest(source.definition.as_bytes()),
            columns: fields.iter().zip(metadata).map(column).collect(),
        }
    }

    fn encode(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&encode(self)?).into_owned())
    }

    /// Whether every earlier column is still there, and takes the values that it took.
    fn extends(&self, earlier: &Self) -> bool {
        let parse = |name: &str| Some(schema::parse(&format!("c {name}")).ok()?.field(0).data_type().clone());
        let is_widened = |then: &str, now: &str| {
            parse(then)
                .zip(parse(now))
                .is_some_and(|(then, now)| then != now && schema::wider_type(&then, &now) == Some(now))
        };
        let is_kept = |(name, then): (&String, &String)| {
            self.columns.get(name).is_some_and(|now| now == then || is_widened(then, now))
        };
        self.definition == earlier.definition && earlier.columns.iter().all(is_kept)
    }
}

/// The parts of `then`, as if each source that has only gained columns, wider types or aliases had had them.
pub(crate) fn with_additions(then: &Definition, now: &Definition) -> Definition {
    let mut parts = then.clone();
    for (key, columns) in now {
        let Some(part) = key.strip_prefix(COLUMNS).map(|source| format!("{SOURCE}/{source}")) else { continue };
        let read = |text: &String| decode::<SourceColumns>(text.as_bytes()).ok();
        if read(columns).zip(then.get(key).and_then(read)).is_some_and(|(now, then)| now.extends(&then)) {
            parts.extend(now.get(&part).map(|digest| (part.clone(), digest.clone())));
        }
    }
    parts
}

/// The parts of `then`, as if each lookup whose changes apply to new rows only had been as it is now.
pub(crate) fn with_accepted_lookups(dag: &Dag, then: &Definition, now: &Definition) -> Definition {
    let accepted = dag.nodes.iter().filter(|node| node.on_change == OnChange::NewRows);
    let keys = accepted.map(|node| format!("{LOOKUP}/{}", node.name)).filter(|key| then.contains_key(key));
    let current = keys.filter_map(|key| now.get(&key).cloned().map(|digest| (key, digest)));
    then.clone().into_iter().chain(current).collect()
}

/// The parts that were added, removed or changed, in words.
pub(crate) fn differences(then: &Definition, now: &Definition) -> Vec<String> {
    let parts: BTreeSet<&String> = compared(then, now).collect();
    let describe = |part: &String| match part.split_once('/') {
        Some((_, name)) if part.starts_with(PROGRAM) => {
            let (vertex, file) = name.split_once('.').unwrap_or_default();
            format!("the file `{file}` of {}", in_words("transform", vertex))
        }
        Some((kind, name)) if !name.is_empty() => in_words(kind, name),
        _ => "its inputs".to_owned(),
    };
    let differs = |part: &&String| match (then.get(*part), now.get(*part)) {
        (Some(then), Some(now)) => then != UNKNOWN && now != UNKNOWN && then != now,
        _ => !part.starts_with(PROGRAM),
    };
    parts.into_iter().filter(differs).map(describe).collect()
}

/// Whether rows that were made by the parts of `then` would be made in the same way now.
pub(crate) fn is_same(then: &Definition, now: &Definition) -> bool {
    compared(then, now).all(|part| match (then.get(part), now.get(part)) {
        (Some(then), Some(now)) => then == now,
        _ => part.starts_with(PROGRAM),
    })
}

fn compared<'a>(then: &'a Definition, now: &'a Definition) -> impl Iterator<Item = &'a String> {
    then.keys().chain(now.keys()).filter(|part| !part.starts_with(COLUMNS))
}

fn in_words(kind: &str, name: &str) -> String {
    format!("{kind} `{name}`")
}

/// The nodes whose rows are made from lookups alone, none of which is among the `differences`.
pub(crate) fn unchanged_lookups(dag: &Dag, differences: &[String]) -> BTreeSet<usize> {
    let mut unchanged = BTreeSet::new();
    for (index, node) in dag.nodes.iter().enumerate().filter(|(_, node)| node.is_lookup) {
        if !differences.contains(&in_words(LOOKUP, &node.name))
            && node.inputs.iter().all(|link| unchanged.contains(&link.from.node))
        {
            unchanged.insert(index);
        }
    }
    unchanged
}

/// A source that was renamed has lost its position, and would give its rows again.
pub(crate) fn has_lost_source(then: &Definition, now: &Definition) -> bool {
    then.keys().any(|part| part.starts_with(SOURCE) && !now.contains_key(part))
}
