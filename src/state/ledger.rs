//! The record of committed keys and input files, and of the destinations that got them.
//!
//! It is the table `ledger`, whose layout the journal's manual gives.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::moved::Move;
use super::rerun::outputs_served;
use super::values::{decode, digest, encode};
use super::{StateChanges, Table, Tables};
use crate::Result;
use crate::commit::journal::{History, Journal, RunRecords, damaged};
use crate::dag::{Dag, Work};
use crate::error::catch_panic;
use crate::output::{GroupMember, Mode};
use crate::source::SourceInput;

pub(super) const LEDGER: &str = "ledger";
pub(super) const KEY: &str = "key/";
pub(super) const FILE: &str = "file/";
const ROUTE: &str = "route/";
const ABANDONED: &str = "abandoned/";

/// By the source's node and the input's location.
pub(crate) type Fingerprints = BTreeMap<(usize, String), u128>;

pub(crate) struct Ledger {
    table: Arc<Table>,
    routes: HashMap<String, Route>,
    /// The destinations that were given up, by their run's sequence number.
    abandoned: BTreeMap<u64, BTreeSet<String>>,
    /// From where the journal is today to each other place where it has been.
    moves: HashMap<String, Move>,
    /// Where the journal is today.
    journal: String,
    /// The set of files that the latest commit read.
    pub(super) latest_inputs: Option<String>,
}

/// What many entries have in common.
#[derive(Debug, Serialize, Deserialize)]
struct Route {
    /// None for a key.
    source: Option<String>,
    destinations: BTreeSet<String>,
    /// Where the journal was.
    journal: String,
}

/// The commit that gave a key or a file to a route's destinations.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Delivery {
    sequence: u64,
    route: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct CommittedKey {
    pub(super) run: String,
    pub(super) by: Delivery,
}

/// One version of a file.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CommittedFile {
    pub(crate) content: Content,
    pub(crate) by: Delivery,
}

/// What a file held.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Content {
    pub(crate) size: u64,
    stamp: String,
    #[serde(with = "super::values::hexadecimal")]
    pub(crate) fingerprint: u128,
}

impl Content {
    pub(crate) fn of(input: &SourceInput, fingerprint: u128) -> Self {
        Self { size: input.size(), stamp: input.stamp().to_owned(), fingerprint }
    }

    /// Whether the listing alone shows that the file still holds this.
    pub(crate) fn is_untouched(&self, input: &SourceInput) -> bool {
        self.size == input.size() && self.stamp == input.stamp()
    }

    pub(crate) fn is(&self, size: u64, fingerprint: u128) -> bool {
        (self.size, self.fingerprint) == (size, fingerprint)
    }
}

/// Identifies a set of files by their fingerprints, in any order.
#[derive(Default)]
pub(crate) struct InputSet(u128);

impl InputSet {
    pub(crate) fn add(&mut self, fingerprint: u128) {
        self.0 = self.0.wrapping_add(XxHash3_128::oneshot(&fingerprint.to_le_bytes()));
    }

    pub(crate) fn spell(&self) -> String {
        format!("{:032x}", self.0)
    }
}

impl Ledger {
    /// The ledger in the tables that the latest commit left.
    pub(crate) fn new(tables: &Tables, journal: &Journal, history: &History) -> Result<Self> {
        let (table, journal) = (tables.get(LEDGER), journal.store().location());
        let named = |prefix: &'static str| {
            let entries = table.with_prefix(prefix.as_bytes());
            entries.map(move |(key, value)| (String::from_utf8_lossy(&key[prefix.len()..]).into_owned(), value))
        };
        let routes = named(ROUTE).map(|(id, route)| Ok((id, decode::<Route>(route)?)));
        let routes = routes.collect::<Result<HashMap<_, _>>>()?;
        let abandoned = named(ABANDONED).map(|(sequence, names)| {
            let sequence = sequence.parse().map_err(|_| damaged("the state's ledger is malformed".to_owned()))?;
            Ok((sequence, decode(names)?))
        });
        let mut abandoned = abandoned.collect::<Result<BTreeMap<u64, BTreeSet<String>>>>()?;

        // An output is abandoned after its run's state was written, so the next run carries the correction.
        let latest = history.latest_commit();
        for run in latest.iter() {
            for member in run.begin.outputs.iter().filter(|member| run.has_abandoned(&member.name)) {
                abandoned.entry(run.sequence).or_default().insert(member.ledger_name());
            }
        }
        let moved = |route: &Route| Some((route.journal.clone(), Move::between(&journal, &route.journal)?));
        let moves = routes.values().filter_map(moved).collect();
        let latest_inputs = latest.and_then(|run| run.commit()?.state.inputs.clone());
        Ok(Self { table, routes, abandoned, moves, journal, latest_inputs })
    }

    /// The commits of a key, oldest first.
    pub(super) fn commits_of(&self, key: &str) -> Result<Vec<CommittedKey>> {
        self.list(KEY, key)
    }

    /// Every committed version of the file that is at this location today.
    pub(crate) fn versions(&self, location: &str) -> Result<Vec<CommittedFile>> {
        let mut versions: Vec<CommittedFile> = self.list(FILE, location)?;
        for (journal, moved) in &self.moves {
            let Some(was_at) = moved.follow(location) else { continue };
            let is_of_then = |file: &CommittedFile| self.route(&file.by).is_some_and(|route| route.journal == *journal);
            versions.extend(self.list(FILE, &was_at)?.into_iter().filter(is_of_then));
        }
        Ok(versions)
    }

    /// Whether any key or file was ever committed to this destination.
    pub(crate) fn names(&self, destination: &str) -> bool {
        self.routes.values().any(|route| route.destinations.contains(destination))
    }

    /// The source that read a file.
    pub(crate) fn source_of(&self, delivery: &Delivery) -> Option<&str> {
        self.route(delivery)?.source.as_deref()
    }

    /// Whether the destination with this [ledger name](GroupMember::ledger_name) got it.
    pub(crate) fn reached(&self, delivery: &Delivery, destination: &str) -> bool {
        self.route(delivery).is_some_and(|route| route.destinations.contains(destination))
            && self.abandoned.get(&delivery.sequence).is_none_or(|given_up| !given_up.contains(destination))
    }

    /// Adds a run's key and the files that its DAG lists, and gives a hash of that set of files. It computes the
    /// fingerprints that are missing.
    pub(crate) async fn record(
        self,
        run: &RunRecords,
        dag: &Dag,
        fingerprints: &mut Fingerprints,
        changes: &mut StateChanges,
    ) -> Result<String> {
        let changes = changes.entry(LEDGER.to_owned()).or_default();
        for (sequence, destinations) in &self.abandoned {
            changes.put(format!("{ABANDONED}{sequence}"), encode(destinations)?);
        }
        let route_to = |source, members: &[&GroupMember]| Route {
            source,
            destinations: members.iter().map(|member| member.ledger_name()).collect(),
            journal: self.journal.clone(),
        };
        if let Some(key) = &run.begin.key {
            let route = encode(&route_to(None, &Vec::from_iter(&run.begin.outputs)))?;
            let by = Delivery { sequence: run.sequence, route: digest(&route) };
            changes.put(format!("{ROUTE}{}", by.route), route);
            let mut commits = self.commits_of(key)?;
            commits.push(CommittedKey { run: run.begin.run.clone(), by });
            changes.put(format!("{KEY}{key}"), encode(&commits)?);
        }

        let mut inputs = InputSet::default();
        // Two sources may read one file.
        let mut edited = BTreeMap::<&str, Vec<CommittedFile>>::new();
        for (index, node) in dag.nodes.iter().enumerate() {
            let Work::Read { source, discovery, lookup: false } = &node.work else { continue };
            let served = outputs_served(dag, index, &run.begin.outputs);
            let route = route_to(Some(node.name.clone()), &served);
            let (encoded, appends) = (encode(&route)?, served.iter().any(|member| member.mode == Mode::Append));
            let id = digest(&encoded);
            if !discovery.inputs().is_empty() {
                changes.put(format!("{ROUTE}{id}"), encoded);
            }
            for input in discovery.inputs() {
                let location = input.location();
                let mut versions = edited.remove(location).map_or_else(|| self.list(FILE, location), Ok)?;
                let untouched = versions.iter().find(|file| file.content.is_untouched(input));
                let key = (index, location.to_owned());
                let fingerprint = match fingerprints.get(&key).or(untouched.map(|file| &file.content.fingerprint)) {
                    Some(&known) => known,
                    None => {
                        let computed = catch_panic(source.fingerprint(input, input.size())).await;
                        computed.map_err(|error| error.at(node.place()))?
                    }
                };
                fingerprints.insert(key, fingerprint);
                inputs.add(fingerprint);

                let content = Content::of(input, fingerprint);
                let is_known = |file: &&mut CommittedFile| {
                    file.content.is(input.size(), fingerprint)
                        && self.source_of(&file.by) == Some(&node.name)
                        && route.destinations.iter().all(|destination| self.reached(&file.by, destination))
                };
                if let Some(known) = versions.iter_mut().find(is_known) {
                    known.content = content;
                } else {
                    // Only an append keeps the rows of a file's earlier versions.
                    versions.retain(|file| appends || file.by.route != id);
                    versions
                        .push(CommittedFile { content, by: Delivery { sequence: run.sequence, route: id.clone() } });
                }
                edited.insert(location, versions);
            }
        }
        for (location, versions) in edited {
            changes.put(format!("{FILE}{location}"), encode(&versions)?);
        }
        Ok(inputs.spell())
    }

    fn route(&self, delivery: &Delivery) -> Option<&Route> {
        self.routes.get(&delivery.route)
    }

    fn list<T: serde::de::DeserializeOwned>(&self, prefix: &str, name: &str) -> Result<Vec<T>> {
        self.table.get([prefix, name].concat().as_bytes()).map_or(Ok(Vec::new()), |value| decode(value))
    }
}
