//! What a run counted. Only accepted attempts count.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

type Counts = BTreeMap<String, u64>;

/// A run's counters, by vertex.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Counters(BTreeMap<String, VertexCounters>);

/// One vertex's counters: plain ones, and others in named groups.
///
/// The runtime keeps `rows` (passed on), `read` (taken from inputs), `rejected` and `files`, and the groups
/// `reasons` (rejected rows by reason) and `ports` (rows by named port).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VertexCounters {
    counts: Counts,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    groups: BTreeMap<String, Counts>,
}

pub(crate) const ROWS: &str = "rows";
pub(crate) const READ: &str = "read";
pub(crate) const REJECTED: &str = "rejected";
pub(crate) const FILES: &str = "files";
pub(crate) const REASONS: &str = "reasons";
pub(crate) const PORTS: &str = "ports";

impl Counters {
    /// One vertex's counters; all zero for an unknown name.
    pub fn vertex(&self, name: &str) -> &VertexCounters {
        static NONE: VertexCounters = VertexCounters { counts: BTreeMap::new(), groups: BTreeMap::new() };
        self.0.get(name).unwrap_or(&NONE)
    }

    /// Every vertex's counters, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &VertexCounters)> {
        self.0.iter().map(|(name, counters)| (name.as_str(), counters))
    }

    pub(crate) fn vertex_mut(&mut self, name: &str) -> &mut VertexCounters {
        entry(&mut self.0, name)
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|vertex, _| keep(vertex));
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (vertex, counters) in other.iter() {
            let own = self.vertex_mut(vertex);
            counters.iter().for_each(|(name, count)| own.add(name, count));
            for group in counters.groups() {
                counters.group(group).for_each(|(name, count)| own.add_in(group, name, count));
            }
        }
    }
}

impl VertexCounters {
    /// A plain counter; zero if it was never counted.
    pub fn get(&self, name: &str) -> u64 {
        self.counts.get(name).copied().unwrap_or(0)
    }

    /// A counter in a group; zero if it was never counted.
    pub fn get_in(&self, group: &str, name: &str) -> u64 {
        self.groups.get(group).and_then(|counts| counts.get(name)).copied().unwrap_or(0)
    }

    /// The plain counters, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.counts.iter().map(|(name, count)| (name.as_str(), *count))
    }

    /// The names of the groups.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str)
    }

    /// The counters of one group, by name.
    pub fn group(&self, group: &str) -> impl Iterator<Item = (&str, u64)> {
        self.groups.get(group).into_iter().flatten().map(|(name, count)| (name.as_str(), *count))
    }

    pub(crate) fn set_files(&mut self, files: u64) {
        *entry(&mut self.counts, FILES) = files;
    }

    pub(super) fn add(&mut self, name: &str, amount: u64) {
        let count = entry(&mut self.counts, name);
        *count = count.saturating_add(amount);
    }

    pub(super) fn add_in(&mut self, group: &str, name: &str, amount: u64) {
        let count = entry(entry(&mut self.groups, group), name);
        *count = count.saturating_add(amount);
    }
}

fn entry<'a, V: Default>(map: &'a mut BTreeMap<String, V>, name: &str) -> &'a mut V {
    map.entry(name.to_owned()).or_default()
}
