//! The dependency graph: which partitions each input feeds, and what each output was made from.
//!
//! It is the table `graph`, whose layout the journal's manual gives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::DataType;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::dag::Feed;
use crate::output::{GroupMember, Mode, PartitionKey};
use crate::schema::type_name;
use crate::state::Content;
use crate::table::{Changes, Table, Tables, decode, digest, encode};

pub(crate) const GRAPH: &str = "graph";
const OUTPUT: &str = "output/";
const INPUT: &str = "input/";
const FEEDS: &str = "feeds/";
const PARTITION: &str = "partition/";
const EMPTIED: &str = "emptied/";

/// What an output's committed rows were made by.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct OutputRecord {
    /// A digest of each part upstream. There are none once its partitions have fallen behind the inputs.
    pub(crate) parts: BTreeMap<String, String>,
    /// Empty unless it replaces partitions.
    pub(crate) partition_by: Vec<String>,
    /// Their types, which decide how a partition's key is spelled.
    pub(crate) partition_types: Vec<String>,
    /// Whether some rows showed no file, so that any change rebuilds every partition.
    pub(crate) is_untraced: bool,
}

impl OutputRecord {
    /// A record of the feed's partition columns, and of nothing else.
    pub(crate) fn partitioned_as(feed: &Feed) -> Self {
        if feed.mode != Mode::ReplacePartitions {
            return Self::default();
        }
        let fields = feed.partition_by.iter().filter_map(|name| feed.schema.field_with_name(name).ok());
        let types = fields.map(|field| widest_spelled_alike(field.data_type()));
        Self { partition_by: feed.partition_by.clone(), partition_types: types.collect(), ..Self::default() }
    }

    pub(crate) fn is_partitioned_like(&self, other: &Self) -> bool {
        self.partition_by == other.partition_by && self.partition_types == other.partition_types
    }
}

/// A number's width makes no difference to a partition's key.
fn widest_spelled_alike(data_type: &DataType) -> String {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256, Dictionary, Int64};
    match data_type {
        Dictionary(_, values) => widest_spelled_alike(values),
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            type_name(&if *scale == 0 { Int64 } else { Decimal128(38, *scale) })
        }
        whole if whole.is_integer() => type_name(&Int64),
        other => type_name(other),
    }
}

/// A short name for a destination.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct OutputId(String);

impl OutputId {
    pub(crate) fn of(member: &GroupMember) -> Self {
        Self(digest(member.ledger_name().as_bytes()))
    }
}

pub(crate) struct Graph {
    table: Arc<Table>,
    /// Where the partitions are listed, which outlast a reset.
    written: Arc<Table>,
    pub(crate) changes: Changes,
}

impl Graph {
    pub(crate) fn new(tables: &Tables) -> Self {
        Self { table: tables.get(GRAPH), written: tables.get(GRAPH), changes: Changes::default() }
    }

    /// An empty graph that still knows the job's partitions, so that those whose input is gone are removed.
    pub(crate) fn starting_over(former: &Tables) -> Self {
        let (written, mut changes) = (former.get(GRAPH), Changes::default());
        written.with_prefix(PARTITION.as_bytes()).for_each(|(key, value)| changes.put(key.clone(), value.clone()));
        Self { table: Arc::default(), written, changes }
    }

    pub(crate) fn output(&self, id: &OutputId) -> Result<Option<OutputRecord>> {
        self.table.get(format!("{OUTPUT}{}", id.0).as_bytes()).map(|record| decode(record)).transpose()
    }

    /// What a file held when the partitions that it feeds were last built.
    pub(crate) fn input(&self, source: &str, location: &str) -> Result<Option<Content>> {
        self.table.get(input_key(source, location).as_bytes()).map(|content| decode(content)).transpose()
    }

    /// The locations of a source's files.
    pub(crate) fn inputs(&self, source: &str) -> Vec<Bytes> {
        keys_below(&self.table, &input_key(source, "")).collect()
    }

    pub(crate) fn feeds(&self, id: &OutputId, source: &str, location: &str) -> Result<Vec<PartitionKey>> {
        self.table.get(feeds_key(id, source, location).as_bytes()).map_or(Ok(Vec::new()), |keys| read_keys(keys))
    }

    /// Whether the listed partitions are of the feed's columns.
    pub(crate) fn is_partitioned_as(&self, id: &OutputId, feed: &Feed) -> Result<bool> {
        let record = self.written.get(format!("{OUTPUT}{}", id.0).as_bytes()).map(|record| decode(record));
        Ok(record.transpose()?.is_some_and(|record| OutputRecord::partitioned_as(feed).is_partitioned_like(&record)))
    }

    /// The partitions in which the job may have rows. Those that it last emptied still do if that was abandoned.
    pub(crate) fn partitions(&self, id: &OutputId) -> Result<BTreeSet<PartitionKey>> {
        let prefixes = [PARTITION, EMPTIED].map(|kind| format!("{kind}{}/", id.0));
        let keys = prefixes.iter().flat_map(|prefix| keys_below(&self.written, prefix));
        keys.map(|key| PartitionKey::from_bytes(&key)).collect()
    }

    pub(crate) fn has_partition(&self, id: &OutputId, key: &PartitionKey) -> bool {
        self.written.get(&partition_key(id, key)).is_some()
    }

    /// Any other output that replaces partitions falls behind the inputs.
    pub(crate) fn set_outputs<'a>(
        &mut self,
        all: impl Iterator<Item = (&'a OutputId, &'a OutputRecord)>,
    ) -> Result<()> {
        for (key, record) in self.table.with_prefix(OUTPUT.as_bytes()) {
            let record: OutputRecord = decode(record)?;
            if !record.partition_by.is_empty() {
                self.changes.put(key.clone(), encode(&OutputRecord { parts: BTreeMap::new(), ..record })?);
            }
        }
        for (id, record) in all {
            self.changes.put(format!("{OUTPUT}{}", id.0), encode(record)?);
        }
        Ok(())
    }

    pub(crate) fn set_input(&mut self, source: &str, location: &str, content: Option<&Content>) -> Result<()> {
        match content {
            Some(content) => self.changes.put(input_key(source, location), encode(content)?),
            None => self.changes.delete(input_key(source, location)),
        }
        Ok(())
    }

    pub(crate) fn set_feeds(
        &mut self,
        id: &OutputId,
        source: &str,
        location: &str,
        keys: Option<&BTreeSet<PartitionKey>>,
    ) {
        match keys {
            Some(keys) => {
                let keys: Vec<u8> = keys.iter().flat_map(PartitionKey::to_bytes).collect();
                self.changes.put(feeds_key(id, source, location), keys);
            }
            None => self.changes.delete(feeds_key(id, source, location)),
        }
    }

    pub(crate) fn forget_feeds(&mut self, id: &OutputId) {
        self.delete_below(&format!("{FEEDS}{}/", id.0));
    }

    pub(crate) fn set_partition(&mut self, id: &OutputId, key: &PartitionKey, has_rows: bool) {
        match has_rows {
            true => self.changes.put(partition_key(id, key), Bytes::new()),
            false => self.changes.delete(partition_key(id, key)),
        }
    }

    pub(crate) fn set_emptied(&mut self, id: &OutputId, keys: &BTreeSet<PartitionKey>) {
        let prefix = format!("{EMPTIED}{}/", id.0);
        self.delete_below(&prefix);
        keys.iter().for_each(|key| self.changes.put([prefix.as_bytes(), &key.to_bytes()].concat(), Bytes::new()));
    }

    fn delete_below(&mut self, prefix: &str) {
        self.table.with_prefix(prefix.as_bytes()).for_each(|(key, _)| self.changes.delete(key.clone()));
    }
}

pub(crate) fn count_partitions(tables: &Tables) -> u64 {
    tables.get(GRAPH).with_prefix(PARTITION.as_bytes()).count() as u64
}

fn keys_below<'a>(table: &'a Table, prefix: &'a str) -> impl Iterator<Item = Bytes> {
    table.with_prefix(prefix.as_bytes()).map(|(key, _)| key.slice(prefix.len()..))
}

fn input_key(source: &str, location: &str) -> String {
    [INPUT, source, "\0", location].concat()
}

fn feeds_key(id: &OutputId, source: &str, location: &str) -> String {
    [FEEDS, &id.0, "/", source, "\0", location].concat()
}

fn partition_key(id: &OutputId, key: &PartitionKey) -> Vec<u8> {
    [format!("{PARTITION}{}/", id.0).into_bytes(), key.to_bytes()].concat()
}

fn read_keys(mut bytes: &[u8]) -> Result<Vec<PartitionKey>> {
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| PartitionKey::read(&mut bytes))).collect()
}
