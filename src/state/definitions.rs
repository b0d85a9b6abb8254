//! Notices when an output's new rows would be made in another way than its committed ones.

use std::collections::{BTreeMap, BTreeSet};

use crate::Result;
use crate::dag::{Dag, Feed, Node, PortId, Work};
use crate::table::{digest, encode};

const SOURCE: &str = "source";
const LOOKUP: &str = "lookup";
/// Stands for a lookup whose content a full run or a check did not identify.
const UNKNOWN: &str = "";
const OUTPUT: &str = "output/";
/// Before a vertex's name, a dot, and one of its program's files. Older records have none of these parts.
const PROGRAM: &str = "program/";

/// A digest of each part upstream of an output, and of its own inputs. `lookups` identifies their content, by node.
pub(crate) fn parts_of(dag: &Dag, feed: &Feed, lookups: &BTreeMap<usize, String>) -> Result<BTreeMap<String, String>> {
    let mut parts = BTreeMap::new();
    let upstream = dag.upstream_of(feed);
    for (index, node) in dag.nodes.iter().enumerate().filter(|(index, node)| upstream[*index] && !node.is_combiner) {
        let (kind, facts) = match &node.work {
            Work::Read { lookup: true, .. } => {
                (LOOKUP, vec![columns(node), lookups.get(&index).cloned().unwrap_or_default()])
            }
            Work::Read { .. } => (SOURCE, vec![columns(node)]),
            Work::Process(_) => ("transform", node.inputs.iter().map(|link| link.name.clone()).collect()),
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
    parts.insert(OUTPUT.to_owned(), digest(&encode(&feed.from.iter().map(name).collect::<BTreeSet<_>>())?));
    Ok(parts)
}

fn columns(source: &Node) -> String {
    crate::schema::format(&source.ports[0].schema)
}

/// The parts that were added, removed or changed, in words.
pub(crate) fn differences(then: &BTreeMap<String, String>, now: &BTreeMap<String, String>) -> Vec<String> {
    let parts: BTreeSet<&String> = then.keys().chain(now.keys()).collect();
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
pub(crate) fn is_same(then: &BTreeMap<String, String>, now: &BTreeMap<String, String>) -> bool {
    then.keys().chain(now.keys()).all(|part| match (then.get(part), now.get(part)) {
        (Some(then), Some(now)) => then == now,
        _ => part.starts_with(PROGRAM),
    })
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
pub(crate) fn has_lost_source(then: &BTreeMap<String, String>, now: &BTreeMap<String, String>) -> bool {
    then.keys().any(|part| part.starts_with(SOURCE) && !now.contains_key(part))
}
