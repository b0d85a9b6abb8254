//! What the journal stores. Every field here is a stored format: add to it, and change nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::counters::Counters;
use crate::output::{Deleted, GroupMember, Payload, Plan};

pub(super) const FIRST_SEQUENCE: u64 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// The journal's own id, at sequence number 0.
    Identity,
    /// The runs below this sequence number are forgotten.
    Floor,
    Begin,
    Outcome,
    /// With the number of the abandoned group's first member.
    Abandoned(usize),
    Published,
    Done,
}

/// A record's file name, such as `000000000007.begin.json`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) sequence: u64,
    pub(crate) kind: Kind,
}

const PLAIN_KINDS: [Kind; 6] = [Kind::Identity, Kind::Floor, Kind::Begin, Kind::Outcome, Kind::Published, Kind::Done];

impl Kind {
    pub(crate) fn at(self, sequence: u64) -> Key {
        Key { sequence, kind: self }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("abandoned-") {
            Some(number) => number.parse().ok().map(Self::Abandoned),
            None => PLAIN_KINDS.into_iter().find(|kind| kind.name() == text),
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Identity => "journal",
            Self::Floor => "floor",
            Self::Begin => "begin",
            Self::Outcome => "outcome",
            Self::Abandoned(_) => "abandoned",
            Self::Published => "published",
            Self::Done => "done",
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012}.{}", self.sequence, self.kind.name())?;
        if let Kind::Abandoned(number) = self.kind {
            write!(f, "-{number}")?;
        }
        f.write_str(".json")
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) id: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Floor {
    /// The latest commit, if it lies below the floor. It holds the job's state, so its records stay until the next.
    pub(super) keeps: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Begin {
    pub(crate) run: String,
    pub(crate) time: DateTime<Utc>,
    pub(crate) key: Option<String>,
    pub(crate) dry_run: bool,
    pub(crate) outputs: Vec<GroupMember>,
    /// The next run's number, where that does not simply follow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) next: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub(crate) enum Verdict {
    Commit(Commit),
    Abort {
        /// Missing for a dry run that went well.
        reason: Option<String>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub(crate) plans: Vec<Plan>,
    pub(crate) state: State,
    /// By output.
    pub(crate) rows: BTreeMap<String, u64>,
    /// By output, for those that can delete. Format version 1 has none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) deleted: BTreeMap<String, Deleted>,
    /// By output, for those that marked any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) marked_cells: BTreeMap<String, u64>,
    pub(crate) counters: Counters,
    /// Format version 1 has none, and it is not kept in memory for an earlier process's runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) provenance: Option<Provenance>,
}

/// What only the lasting history needs of a commit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Provenance {
    /// The locations of the files that it read, lookups aside.
    pub(crate) files: BTreeSet<String>,
    /// By source, how the files that had rejected rows were written, each way with its files.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) layouts: BTreeMap<String, Vec<(Payload, Vec<String>)>>,
    /// The outputs for which earlier commits no longer account, each with whether it had none of the job's rows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) restarts: BTreeMap<String, bool>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_replay: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_compaction: bool,
}

/// A [`Commit`] read without its plans, which grow with the files and are of no more use once they are published.
#[derive(Deserialize)]
pub(super) struct PublishedCommit {
    pub(super) state: State,
    pub(super) rows: BTreeMap<String, u64>,
    #[serde(default)]
    pub(super) deleted: BTreeMap<String, Deleted>,
    #[serde(default)]
    pub(super) marked_cells: BTreeMap<String, u64>,
    pub(super) counters: Counters,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Abandoned {
    pub(crate) time: DateTime<Utc>,
    /// The whole commit group.
    pub(crate) outputs: Vec<String>,
    pub(crate) reason: String,
}

/// The body of `published` and of `done`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) time: DateTime<Utc>,
}

/// The files that make up the state after a commit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    #[serde(default, skip_serializing_if = "TableFiles::is_empty")]
    pub(crate) tables: TableFiles,
}

impl State {
    pub(crate) fn names(&self, file: &str) -> bool {
        self.tables.0.values().flatten().any(|name| name == file)
    }
}

/// Each table's files, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct TableFiles(pub(crate) BTreeMap<String, Vec<String>>);

impl TableFiles {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
