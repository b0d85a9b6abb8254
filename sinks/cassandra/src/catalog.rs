//! What the cluster says of a keyspace and a table.

use std::collections::HashMap;

use fanfold::{Error, Result};
use uuid::Uuid;

use crate::connection::Connection;
use crate::types::{CqlType, Records};

const READING: &str = "read the schema";

/// Half of the default `commitlog_segment_size`.
const DEFAULT_MUTATION_BYTES: usize = 16 << 20;
/// The default of `sai_string_term_size_fail_threshold`.
const ATTACHED_INDEX_BYTES: usize = 8 << 10;

pub(crate) struct Table {
    pub(crate) name: String,
    pub(crate) id: Uuid,
    /// The partition key first, then the clustering columns.
    pub(crate) columns: Vec<TableColumn>,
}

pub(crate) struct TableColumn {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) declared: String,
    pub(crate) holds: CqlType,
    /// Set where an index limits the values.
    pub(crate) max_bytes: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Partition,
    Clustering,
    Static,
    Regular,
}

impl Connection {
    /// The keyspace's own name: as it is written, or else in lower case, as CQL reads a name without quotes.
    pub(crate) async fn keyspace(&self) -> Result<String> {
        let written = &self.address.keyspace;
        for name in [written.clone(), written.to_lowercase()] {
            let query = "SELECT keyspace_name FROM system_schema.keyspaces WHERE keyspace_name = ?";
            if let Some((name,)) = self.rows(READING, query, (name,)).await?.pop() {
                return Ok(name);
            }
        }
        Err(Error::refused(format!("the cluster has no keyspace named {written}"))
            .with_help("check the URL, or create the keyspace with the replication that it needs")
            .with_setting("url"))
    }

    pub(crate) async fn table_id(&self, keyspace: &str, name: &str) -> Result<Option<Uuid>> {
        let query = "SELECT id FROM system_schema.tables WHERE keyspace_name = ? AND table_name = ?";
        Ok(self.rows(READING, query, (keyspace, name)).await?.pop().map(|(id,)| id))
    }

    pub(crate) async fn table(&self, keyspace: &str, name: &str) -> Result<Option<Table>> {
        let query = "SELECT column_name, kind, position, type FROM system_schema.columns WHERE keyspace_name = ? AND table_name = ?";
        let mut found: Vec<(String, String, i32, String)> = self.rows(READING, query, (keyspace, name)).await?;
        if found.is_empty() {
            return Ok(None);
        }
        let id = self.table_id(keyspace, name).await?.ok_or_else(|| {
            Error::refused(format!("`{name}` is a materialized view"))
                .with_help("write to its base table")
                .with_setting("table")
        })?;
        let query = "SELECT type_name, field_names, field_types FROM system_schema.types WHERE keyspace_name = ?";
        let records = self.rows::<(String, Vec<String>, Vec<String>)>(READING, query, (keyspace,)).await?;
        let records = Records::from_iter(records.into_iter().map(|(name, names, types)| (name, (names, types))));
        let query = "SELECT options FROM system_schema.indexes WHERE keyspace_name = ? AND table_name = ?";
        let indexes: Vec<(HashMap<String, String>,)> = self.rows(READING, query, (keyspace, name)).await?;
        let max_bytes = |column: &str| {
            let own = indexes
                .iter()
                .filter(|(index,)| index.get("target").is_some_and(|target| target.trim_matches('"') == column));
            own.map(|(index,)| if index.contains_key("class_name") { ATTACHED_INDEX_BYTES } else { u16::MAX.into() })
                .min()
        };
        found.sort_by_key(|(_, kind, position, _)| (Kind::named(kind), *position));
        let columns = found.into_iter().map(|(name, kind, _, declared)| TableColumn {
            kind: Kind::named(&kind),
            holds: CqlType::parse(&declared, &records),
            max_bytes: max_bytes(&name),
            name,
            declared,
        });
        Ok(Some(Table { name: name.to_owned(), id, columns: columns.collect() }))
    }

    /// The largest write that a node takes. Not every role, nor every version, may ask.
    pub(crate) async fn mutation_bytes(&self) -> usize {
        let query = "SELECT value FROM system_views.settings WHERE name = 'max_mutation_size'";
        let setting = self.rows::<(Option<String>,)>(READING, query, ()).await.ok().and_then(|mut rows| rows.pop()?.0);
        let in_bytes = |setting: String| {
            let mut units = [("KiB", 10), ("MiB", 20)].into_iter();
            units.find_map(|(unit, shift)| Some(setting.strip_suffix(unit)?.parse::<usize>().ok()? << shift))
        };
        // A request may be no larger than this by default either.
        setting.and_then(in_bytes).map_or(DEFAULT_MUTATION_BYTES, |bytes| bytes.min(DEFAULT_MUTATION_BYTES))
    }
}

impl Kind {
    fn named(name: &str) -> Self {
        match name {
            "partition_key" => Self::Partition,
            "clustering" => Self::Clustering,
            "static" => Self::Static,
            _ => Self::Regular,
        }
    }
}
