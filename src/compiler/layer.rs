//! The named places that a compiler reads and writes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use twox_hash::XxHash3_64;

use super::{Input, Key};
use crate::output::{Mode, OutputFormat, PartitionKey, Partitioning};
use crate::store::Store;
use crate::{Error, Output, Result};

type Partitioner = Arc<dyn Fn(&Key) -> u64 + Send + Sync>;

/// A folder or S3 prefix, of which every file is an input. Names that start with `.` or `_` are passed over.
#[derive(Clone)]
#[must_use]
pub struct InputLayer {
    pub(crate) name: String,
    pub(crate) store: Store,
    pub(super) partitioner: Option<Partitioner>,
}

impl InputLayer {
    /// A layer whose inputs are compiled one by one.
    pub fn new(name: impl Into<String>, store: Store) -> Self {
        Self { name: name.into(), store, partitioner: None }
    }

    /// Puts the inputs in groups. Those with the same number, in any layers, always go to one call of `compile_in`.
    pub fn partitioner(self, group: impl Fn(&Key) -> u64 + Send + Sync + 'static) -> Self {
        Self { partitioner: Some(Arc::new(group)), ..self }
    }

    /// A missing folder would otherwise count as empty, and so remove all that was built from it.
    pub(super) fn check_present(&self) -> Result<()> {
        let Some(folder) = self.store.local_path().filter(|folder| !folder.is_dir()) else { return Ok(()) };
        Err(Error::refused(format!("the input layer `{}` has no folder at {}", self.name, folder.display()))
            .with_help("fix the path, or create the folder if the layer is meant to be empty"))
    }

    pub(super) async fn list(&self) -> Result<Vec<Input>> {
        self.check_present()?;
        let is_hidden = |name: &str| name.starts_with('.') || (name.starts_with('_') && !name.contains('='));
        let shown = self.store.list().await?.into_iter().filter(|object| !object.key.split('/').any(is_hidden));
        Ok(shown.map(|object| Input::new(&self.name, &self.store, object)).collect())
    }
}

/// An output of the job, of which every partition has a [`Key`].
#[derive(Clone)]
#[must_use]
pub struct OutputLayer {
    pub(crate) output: Output,
    pub(super) schema: SchemaRef,
    partitioner: Option<Partitioner>,
}

impl OutputLayer {
    /// A layer of rows with this schema. The format must be in [`Mode::ReplacePartitions`].
    pub fn new(name: impl Into<String>, schema: SchemaRef, format: impl OutputFormat) -> Self {
        Self { output: Output::new(name, format), schema, partitioner: None }
    }

    /// Places the partitions. Those with the same number, in any layers, are built by one task, one after another.
    /// By default they are spread by a hash.
    pub fn partitioner(self, place: impl Fn(&Key) -> u64 + Send + Sync + 'static) -> Self {
        Self { partitioner: Some(Arc::new(place)), ..self }
    }

    pub(super) fn name(&self) -> &str {
        &self.output.name
    }

    pub(super) fn slot_of(&self, key: &Key) -> u64 {
        self.partitioner.as_ref().map_or_else(|| XxHash3_64::oneshot(key.name().as_bytes()), |place| place(key))
    }

    pub(crate) fn partitioning(&self) -> Result<Partitioning> {
        if self.output.format.mode() != Mode::ReplacePartitions {
            let mistake = Error::invalid("a compiler's output must replace partitions").with_setting("mode");
            return Err(mistake.with_help("set `Mode::ReplacePartitions`").at(self.output.place()));
        }
        Partitioning::of(&self.output, &self.schema)
    }

    /// Refuses another spelling, such as `07` for 7, since two keys would then share a partition.
    pub(super) fn partition_of(&self, key: &Key) -> Result<PartitionKey> {
        let (partitioning, columns) = (self.partitioning()?, self.output.format.partition_columns());
        let partition = PartitionKey(key.name().splitn(columns.len(), '/').map(|text| Some(text.to_owned())).collect());
        let no_partition = || format!("the key {key} names no partition of `{}`", columns.join("/"));
        let values = partitioning.values([&partition]).map_err(|error| error.prefixed(no_partition()))?;
        match partitioning.split(&values)?.0.pop().filter(|spelled| *spelled != partition) {
            Some(spelled) => Err(Error::data(no_partition()).with_help(format!("spell it `{spelled}`"))),
            None => Ok(partition),
        }
    }

    /// A row outside the partition would take the place of another one's rows.
    pub(super) fn check_rows(&self, partition: &PartitionKey, rows: &RecordBatch) -> Result<()> {
        match self.partitioning()?.split(rows)?.0.iter().find(|found| *found != partition) {
            Some(stray) => Err(Error::data(format!("it gave a row of the partition {stray}"))
                .with_help("give each row the values of the key that is being built")),
            None => Ok(()),
        }
    }
}
