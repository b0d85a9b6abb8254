//! The record of committed keys, input files and tables, and of the destinations that got them.
//!
//! It is the table `ledger`, whose layout the journal's manual gives.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::content::{Content, ContentId};
use super::content_index::ContentIndex;
use super::moved::Move;
use crate::Result;
use crate::error::damaged;
use crate::journal::{History, Journal};
use crate::table::{Table, Tables, decode};

pub(super) const LEDGER: &str = "ledger";
pub(super) const KEY: &str = "key/";
pub(super) const FILE: &str = "file/";
pub(super) const STEP: &str = "step/";
pub(super) const ORIGIN: &str = "origin/";
pub(super) const ROUTE: &str = "route/";
pub(super) const ABANDONED: &str = "abandoned/";
pub(super) const RESTORES: &str = "restores";

/// A digest of each vertex upstream of an output, by its kind and name.
pub(crate) type Definition = BTreeMap<String, String>;

pub(crate) struct Ledger {
    pub(super) table: Arc<Table>,
    pub(super) index: ContentIndex,
    routes: HashMap<String, Route>,
    /// The destinations that were given up, by their run's sequence number.
    pub(super) abandoned: BTreeMap<u64, BTreeSet<String>>,
    /// Oldest first.
    pub(super) restores: Vec<Restore>,
    /// From where the journal is today to each other place where it has been.
    moves: HashMap<String, Move>,
    /// Where the journal is today.
    pub(super) journal: String,
}

/// What many entries have in common.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Route {
    /// None for a key.
    pub(super) source: Option<String>,
    pub(super) destinations: BTreeSet<String>,
    /// Where the journal was.
    pub(super) journal: String,
    /// By destination. An incremental run leaves those of its files to the dependency graph.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) definitions: BTreeMap<String, Definition>,
    /// The quarantines whose rows the run noted, so that a later one can leave them out.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) noted: BTreeSet<String>,
}

/// The commit that gave a key, a file or a table to a route's destinations.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub(crate) sequence: u64,
    pub(super) route: String,
}

/// A destination that turned out to have lost the runs after `kept`, up to `latest`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Restore {
    pub(crate) destination: String,
    /// Its name during those runs, since restoring a database may change its identity.
    pub(crate) former: String,
    pub(crate) kept: u64,
    pub(crate) latest: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CommittedKey {
    pub(crate) run: String,
    pub(crate) by: Delivery,
}

/// One version of a file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CommittedFile {
    pub(crate) content: Content,
    pub(crate) by: Delivery,
    /// The committed content that it starts with. Only the rows after that were delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) extends: Option<ContentId>,
}

impl Ledger {
    /// The ledger in the tables that the latest commit left.
    pub(crate) fn new(tables: &Tables, journal: &Journal, history: &History) -> Result<Self> {
        let (table, journal) = (tables.get(LEDGER), journal.store().location());
        let routes = named(&table, ROUTE).map(|(id, route)| Ok((id, decode::<Route>(route)?)));
        let routes = routes.collect::<Result<HashMap<_, _>>>()?;
        let abandoned = named(&table, ABANDONED).map(|(sequence, names)| {
            let sequence = sequence.parse().map_err(|_| damaged("the state's ledger is malformed".to_owned()))?;
            Ok((sequence, decode(names)?))
        });
        let mut abandoned = abandoned.collect::<Result<BTreeMap<u64, BTreeSet<String>>>>()?;

        // An output is abandoned after its run's state was written, so the next run carries the correction.
        for run in history.latest_commit().iter() {
            for member in run.begin.outputs.iter().filter(|member| run.has_abandoned(&member.name)) {
                abandoned.entry(run.sequence).or_default().insert(member.ledger_name());
            }
        }
        let moved = |route: &Route| Some((route.journal.clone(), Move::between(&journal, &route.journal)?));
        let moves = routes.values().filter_map(moved).collect();
        let restores = table.get(RESTORES.as_bytes()).map_or(Ok(Vec::new()), |restores| decode(restores))?;
        Ok(Self { table, index: ContentIndex::new(tables), routes, abandoned, restores, moves, journal })
    }

    /// From here on, what these destinations have lost does not count as delivered to them.
    pub(crate) fn take_back(&mut self, restores: &[Restore]) {
        self.restores.extend_from_slice(restores);
    }

    /// The commits of a key, oldest first.
    pub(crate) fn commits_of(&self, key: &str) -> Result<Vec<CommittedKey>> {
        self.list(KEY, key)
    }

    /// The commits of all the rows of a table, a query or a stream.
    pub(crate) fn deliveries_of(&self, origin: &str) -> Result<Vec<Delivery>> {
        self.list(ORIGIN, origin)
    }

    /// Every committed version of the file that is at this location today, the latest last.
    pub(crate) fn versions(&self, location: &str) -> Result<Vec<CommittedFile>> {
        let mut versions = Vec::new();
        for (journal, was_at) in self.former_locations(location) {
            let is_of_then = |file: &CommittedFile| self.route(&file.by).is_some_and(|route| route.journal == journal);
            versions.extend(self.list(FILE, &was_at)?.into_iter().filter(is_of_then));
        }
        versions.extend(self.list(FILE, location)?);
        Ok(versions)
    }

    /// Where a file was when the journal was elsewhere, if the two moved together.
    pub(super) fn former_locations(&self, location: &str) -> impl Iterator<Item = (&str, String)> {
        self.moves.iter().filter_map(move |(journal, moved)| Some((journal.as_str(), moved.follow(location)?)))
    }

    /// The versions that held this content, and that a file has since grown from.
    pub(super) fn steps(&self, content: ContentId) -> Result<Vec<CommittedFile>> {
        self.list(STEP, &content.to_string())
    }

    /// Every location at which a file was committed, with its versions.
    pub(super) fn files(&self) -> impl Iterator<Item = Result<(String, Vec<CommittedFile>)>> {
        named(&self.table, FILE).map(|(location, versions)| Ok((location, decode(versions)?)))
    }

    /// The locations of the committed files, by the sequence number of their commit.
    pub(crate) fn files_by_commit(&self) -> Result<BTreeMap<u64, Vec<String>>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for file in self.files() {
            let (location, versions) = file?;
            for sequence in BTreeSet::from_iter(versions.iter().map(|version| version.by.sequence)) {
                all.entry(sequence).or_default().push(location.clone());
            }
        }
        Ok(all)
    }

    /// Whether anything was ever committed to this destination.
    pub(crate) fn names(&self, destination: &str) -> bool {
        self.routes.values().any(|route| route.destinations.contains(destination))
    }

    /// The source that read a file.
    pub(crate) fn source_of(&self, delivery: &Delivery) -> Option<&str> {
        self.route(delivery)?.source.as_deref()
    }

    /// What made the rows that a destination got, if that was recorded.
    pub(crate) fn definition_of(&self, delivery: &Delivery, destination: &str) -> Option<&Definition> {
        self.route(delivery)?.definitions.get(destination)
    }

    /// Whether the rejected rows that a destination got were noted.
    pub(crate) fn has_noted(&self, delivery: &Delivery, destination: &str) -> bool {
        self.route(delivery).is_some_and(|route| route.noted.contains(destination))
    }

    /// Whether the destination with this [ledger name](crate::output::GroupMember::ledger_name) got it, and has it.
    pub(crate) fn reached<'a>(&'a self, delivery: &Delivery, mut destination: &'a str) -> bool {
        let mut kept = u64::MAX;
        for restore in self.restores.iter().rev().filter(|restore| delivery.sequence <= restore.latest) {
            if restore.destination == destination {
                // A backup from before an earlier loss has what was lost then.
                if restore.latest < kept {
                    kept = restore.kept;
                }
                destination = &restore.former;
            }
        }
        delivery.sequence <= kept
            && self.route(delivery).is_some_and(|route| route.destinations.contains(destination))
            && !self.was_abandoned(delivery.sequence, destination)
    }

    pub(super) fn went_only_to(&self, delivery: &Delivery, destinations: &[String]) -> bool {
        self.route(delivery).is_some_and(|route| route.destinations.iter().all(|name| destinations.contains(name)))
    }

    /// The files whose rows a destination has lost. It must not have been [taken back](Self::take_back) yet.
    pub(crate) fn lost_files(&self, restore: &Restore) -> Result<Vec<String>> {
        let mut lost = Vec::new();
        for file in self.files() {
            let (location, versions) = file?;
            let is_lost =
                |file: &CommittedFile| file.by.sequence > restore.kept && self.reached(&file.by, &restore.former);
            lost.extend(versions.iter().any(is_lost).then_some(location));
        }
        Ok(lost)
    }

    pub(crate) fn was_abandoned(&self, sequence: u64, destination: &str) -> bool {
        self.abandoned.get(&sequence).is_some_and(|given_up| given_up.contains(destination))
    }

    /// How many leading bytes of a content, which these versions hold, a destination has the rows of.
    pub(crate) fn bytes_reached(&self, versions: &[CommittedFile], destination: &str) -> Result<u64> {
        let mut steps;
        let mut versions = versions;
        loop {
            if let Some(reached) = versions.iter().find(|version| self.reached(&version.by, destination)) {
                return Ok(reached.content.size);
            }
            let Some(shorter) = extended_by(versions) else { return Ok(0) };
            steps = self.steps(shorter)?;
            versions = &steps;
        }
    }

    fn route(&self, delivery: &Delivery) -> Option<&Route> {
        self.routes.get(&delivery.route)
    }

    /// The committed files in a folder, at any depth.
    pub(super) fn locations_under(&self, folder: &str) -> impl Iterator<Item = String> {
        let prefix = format!("{FILE}{folder}/");
        Vec::from_iter(
            self.table
                .with_prefix(prefix.as_bytes())
                .map(|(key, _)| String::from_utf8_lossy(&key[FILE.len()..]).into_owned()),
        )
        .into_iter()
    }

    pub(super) fn list<T: DeserializeOwned>(&self, prefix: &str, name: &str) -> Result<Vec<T>> {
        self.table.get([prefix, name].concat().as_bytes()).map_or(Ok(Vec::new()), |value| decode(value))
    }
}

/// The shorter content that versions of one content start with.
pub(super) fn extended_by(versions: &[CommittedFile]) -> Option<ContentId> {
    versions.iter().find_map(|version| version.extends.filter(|shorter| shorter.size < version.content.size))
}

fn named<'a>(table: &'a Table, prefix: &'static str) -> impl Iterator<Item = (String, &'a [u8])> {
    let entries = table.with_prefix(prefix.as_bytes());
    entries.map(|(key, value)| (String::from_utf8_lossy(&key[prefix.len()..]).into_owned(), &value[..]))
}
