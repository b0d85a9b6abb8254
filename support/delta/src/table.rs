//! A table at one version, which follows the log without listing it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::{EngineData, KernelError, KernelResult, Snapshot, SnapshotRef};
use fanfold::arrow::array::RecordBatch;
use fanfold::output::json_lines;
use fanfold::store::Put;
use fanfold::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::actions::{key_of, vector_id};
use crate::{Action, Add, Column, ColumnType, Columns, Metadata, Protocol, Storage};

pub const LOG: &str = "_delta_log";
/// Unless the table sets `delta.checkpointInterval`.
const CHECKPOINT_EVERY: u64 = 20;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Table {
    pub storage: Storage,
    pub version: u64,
    pub protocol: Protocol,
    pub metadata: Metadata,
    /// Of this version or an earlier one, with the same protocol and metadata.
    snapshot: SnapshotRef,
    /// Of this version's entry. While that stays, the next one has not been cleaned up and the table is the same.
    stamp: Option<String>,
    /// By key, once they are asked for.
    files: Option<BTreeMap<String, Add>>,
    /// Those that were asked for, and those since the snapshot.
    transactions: HashMap<String, Option<i64>>,
    checkpointed: u64,
}

impl Table {
    /// The latest version unless one is given, or `None` if there is no table.
    pub fn open(storage: &Storage, version: Option<u64>) -> Result<Option<Self>> {
        let builder = version
            .into_iter()
            .fold(Snapshot::builder_for(&storage.root), |builder, version| builder.at_version(version));
        let snapshot = match builder.build(&*storage.engine) {
            Ok(snapshot) => snapshot,
            Err(KernelError::EmptyLog) => return Ok(None),
            Err(cause) => return Err(storage.failure(cause)),
        };
        let configuration = snapshot.table_configuration();
        Ok(Some(Self {
            storage: storage.clone(),
            version: snapshot.version(),
            protocol: recast(configuration.protocol())?,
            metadata: recast(configuration.metadata())?,
            stamp: storage.stamp(snapshot.version())?,
            files: None,
            transactions: HashMap::new(),
            checkpointed: snapshot.log_segment().checkpoint_version.unwrap_or(0),
            snapshot,
        }))
    }

    /// The latest version, starting from one that is known.
    pub fn latest(storage: &Storage, known: Option<Self>) -> Result<Option<Self>> {
        let Some(mut table) = known.filter(|known| known.storage.location() == storage.location()) else {
            return Self::open(storage, None);
        };
        let (first, mut is_changed) = (table.version, false);
        while !is_changed && let Some(actions) = storage.entry(table.version + 1)? {
            is_changed = actions.iter().any(|action| action.protocol.is_some() || action.meta_data.is_some());
            table.apply(actions);
        }
        if is_changed || table.stamp.is_none() || storage.stamp(first)? != table.stamp {
            return Self::open(storage, None);
        }
        if table.version > first {
            table.stamp = storage.stamp(table.version)?;
        }
        Ok(Some(table))
    }

    /// The files that hold its rows, by key.
    pub fn files(&mut self) -> Result<&BTreeMap<String, Add>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Scanned {
            #[serde(flatten)]
            add: Add,
            file_constant_values: Add,
        }
        if self.files.is_none() {
            let (storage, mut files) = (&self.storage, BTreeMap::new());
            let scan = self.current()?.scan_builder().build().map_err(|cause| storage.failure(cause))?;
            for scanned in scan.scan_metadata(&*storage.engine).map_err(|cause| storage.failure(cause))? {
                for Scanned { add, file_constant_values } in
                    storage.rows_of(scanned.and_then(|scanned| scanned.scan_files.apply_selection_vector()))?
                {
                    let deletion_vector = add.deletion_vector.map(without_nulls);
                    let add = Add { partition_values: file_constant_values.partition_values, deletion_vector, ..add };
                    files.insert(add.key(), add);
                }
            }
            self.files = Some(files);
        }
        Ok(self.files.get_or_insert_default())
    }

    /// The last version that an application has recorded.
    pub fn transaction(&mut self, application: &str) -> Result<Option<i64>> {
        if let Some(known) = self.transactions.get(application) {
            return Ok(*known);
        }
        let found = self
            .current()?
            .get_app_id_version(application, &*self.storage.engine)
            .map_err(|cause| self.storage.failure(cause))?;
        Ok(*self.transactions.entry(application.to_owned()).or_insert(found))
    }

    /// When each file that the log still remembers was last removed, by key.
    pub fn removals(&self) -> Result<HashMap<String, i64>> {
        let (storage, mut removals) = (&self.storage, HashMap::new());
        let remove = Columns::new_unchecked([
            Column::nullable("path", ColumnType::STRING),
            Column::nullable("deletionTimestamp", ColumnType::LONG),
        ]);
        let (schema, snapshot) =
            (Arc::new(Columns::new_unchecked([Column::nullable("remove", remove)])), self.current()?);
        for batch in
            snapshot.log_segment().read_actions(&*storage.engine, schema).map_err(|cause| storage.failure(cause))?
        {
            for action in storage.rows_of::<serde_json::Value>(batch.map(|batch| batch.actions))? {
                let Some(path) = action["remove"]["path"].as_str() else { continue };
                let time = removals.entry(key_of(path)).or_insert(0);
                *time = action["remove"]["deletionTimestamp"].as_i64().unwrap_or(0).max(*time);
            }
        }
        Ok(removals)
    }

    /// For how long the log remembers a removed file, and keeps its own entries.
    pub fn retentions(&self) -> (Duration, Duration) {
        let properties = self.snapshot.table_properties();
        let is_cleaned = properties.enable_expired_log_cleanup != Some(false);
        let of_log = if is_cleaned { properties.log_retention_duration.unwrap_or(30 * DAY) } else { Duration::MAX };
        (properties.deleted_file_retention_duration.unwrap_or(7 * DAY), of_log)
    }

    /// Writes a checkpoint if one is due, and says whether it did.
    pub fn checkpoint(&mut self) -> Result<bool> {
        let every = self.snapshot.table_properties().checkpoint_interval.map_or(CHECKPOINT_EVERY, u64::from);
        if self.version < self.checkpointed + every {
            return Ok(false);
        }
        self.checkpointed = self.version;
        self.current()?
            .checkpoint(&*self.storage.engine, None)
            .map(|_| true)
            .map_err(|cause| self.storage.failure(cause))
    }

    fn current(&self) -> Result<SnapshotRef> {
        if self.snapshot.version() == self.version {
            return Ok(self.snapshot.clone());
        }
        Snapshot::builder_for(&self.storage.root)
            .at_version(self.version)
            .build(&*self.storage.engine)
            .map_err(|cause| self.storage.failure(cause))
    }

    fn apply(&mut self, actions: Vec<Action>) {
        self.version += 1;
        for Action { txn, remove, add, .. } in actions {
            self.transactions.extend(txn.map(|txn| (txn.app_id, Some(txn.version))));
            let Some(files) = &mut self.files else { continue };
            // An entry that gives a file a new deletion vector adds and removes it, in any order.
            if let Some(remove) = remove
                && files
                    .get(&key_of(&remove.path))
                    .is_some_and(|live| vector_id(&live.deletion_vector) == vector_id(&remove.deletion_vector))
            {
                files.remove(&key_of(&remove.path));
            }
            files.extend(add.map(|add| (add.key(), add)));
        }
    }
}

impl Storage {
    /// The actions of one version, if the log has it.
    pub fn entry(&self, version: u64) -> Result<Option<Vec<Action>>> {
        let Some(text) = self.wait(|store| async move { store.get(&entry_key(version)).await })? else {
            return Ok(None);
        };
        let actions = serde_json::Deserializer::from_slice(&text).into_iter().collect::<Result<_, _>>();
        actions.map(Some).map_err(|cause| {
            Error::refused(format!("cannot read {}/{}", self.location(), entry_key(version))).because(cause)
        })
    }

    /// Says whether this call wrote the version. If not, another writer or an earlier try has.
    pub fn write_entry(&self, version: u64, actions: &[Action]) -> Result<bool> {
        let lines = actions
            .iter()
            .map(|action| serde_json::to_string(action).map(|line| line + "\n"))
            .collect::<Result<String, _>>();
        let lines = lines.map_err(|cause| Error::invalid("cannot spell a log entry").because(cause))?;
        match self.wait(|store| async move { store.put_if_absent(&entry_key(version), lines).await }) {
            // Another job's recovery may have taken the unfinished file for its own.
            Err(error) if !self.location().contains("://") => Err(Error::transient(error.message())),
            put => Ok(put? == Put::Created),
        }
    }

    fn stamp(&self, version: u64) -> Result<Option<String>> {
        Ok(self.wait(|store| async move { store.head(&entry_key(version)).await })?.map(|entry| entry.stamp))
    }

    fn rows_of<T: DeserializeOwned>(&self, data: KernelResult<Box<dyn EngineData>>) -> Result<Vec<T>> {
        let batch: RecordBatch = data.try_into_record_batch().map_err(|cause| self.failure(cause))?;
        let rows = serde_json::Deserializer::from_slice(&json_lines(&batch)?).into_iter().collect::<Result<_, _>>();
        rows.map_err(|cause| Error::refused(format!("cannot read the log of {}", self.location())).because(cause))
    }
}

fn entry_key(version: u64) -> String {
    format!("{LOG}/{version:020}.json")
}

fn without_nulls(mut object: serde_json::Value) -> serde_json::Value {
    object.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
    object
}

/// Between our form of an action and the kernel's.
pub(crate) fn recast<T: DeserializeOwned>(value: &impl Serialize) -> Result<T> {
    serde_json::to_value(value)
        .and_then(serde_json::from_value)
        .map_err(|cause| Error::refused("cannot read the table's log").because(cause))
}
