//! What one entry of the log adds and removes, worked out against one version of the table.

use std::collections::{BTreeSet, HashSet};
use std::time::SystemTime;

use fanfold::arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use fanfold::arrow::compute::{filter_record_batch, interleave};
use fanfold::arrow::datatypes::{DataType, Schema};
use fanfold::arrow::util::display::array_value_to_string;
use fanfold::output::{Deleted, Mode};
use fanfold::{Error, Result};
use fanfold_delta::{Add, FileReader, Metadata, Table, arrow_schema, partition_value};
use serde::{Deserialize, Serialize};

use super::columns::Fit;
use super::merge::{Decision, Merge};
use super::publish::milliseconds;
use super::rewrite::{Emit, Series, Workshop};
use super::staged_rows::{RowFile, StagedRows};
use super::tombstones;
use crate::names::partition_values;
use crate::target::{StagedFile, WrittenFile};

/// A partition's values, in the order of the rows' `partition_by`.
pub(super) type Partition = Vec<Option<String>>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct NewFile {
    pub(super) staged: StagedFile,
    pub(super) checksum: String,
    pub(super) add: Add,
}

/// What the run's tasks staged.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Input {
    pub(super) files: Vec<NewFile>,
    pub(super) rows: Vec<RowFile>,
    /// The partitions that are replaced even without rows.
    pub(super) named: BTreeSet<Partition>,
    pub(super) later_wins: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Change {
    /// The table's id and version, unless there was none.
    pub(super) base: Option<(String, u64)>,
    /// The schema for which its files were written.
    pub(super) schema: String,
    pub(super) adds: Vec<NewFile>,
    pub(super) removes: Vec<Add>,
    /// How many staged rows it leaves out.
    #[serde(skip)]
    pub(super) unwritten: u64,
}

impl NewFile {
    pub(super) fn of(file: WrittenFile, schema: &Schema) -> Result<Self> {
        let spelled = |(name, value): (String, Option<String>)| {
            let is_plain_time = matches!(schema.field_with_name(&name)?.data_type(), DataType::Timestamp(_, None));
            Ok((name, value.map(|text| if is_plain_time { text.replace('T', " ") } else { text })))
        };
        let add = Add {
            path: Add::path_of(file.file.key()),
            partition_values: partition_values(file.file.key()).map(spelled).collect::<Result<_>>()?,
            size: file.size,
            modification_time: milliseconds(SystemTime::now()),
            stats: file.statistics,
            ..Add::default()
        };
        Ok(Self { staged: file.file, checksum: file.checksum, add })
    }
}

impl Change {
    pub(super) fn on(table: Option<&Table>, to: &Metadata) -> Self {
        Self {
            base: table.map(|table| (table.metadata.id.clone(), table.version)),
            schema: to.schema_string.clone(),
            ..Self::default()
        }
    }

    pub(super) fn remove<'a>(&mut self, files: impl IntoIterator<Item = &'a Add>) {
        self.removes.extend(files.into_iter().map(|file| Add { stats: None, ..file.clone() }));
    }

    /// Whether the table still has the rows that it removes.
    pub(super) fn finds_its_files(&self, table: &mut Table) -> Result<bool> {
        let is_same_table = self.base.as_ref().is_some_and(|(id, _)| *id == table.metadata.id);
        let live = table.files()?;
        Ok(is_same_table
            && self.removes.iter().all(|file| live.get(&file.key()).is_some_and(|now| now.has_rows_of(file))))
    }
}

/// Whether files that were written for one table can be added to another as they are.
pub(super) fn are_alike(written: &Metadata, wanted: &Metadata) -> bool {
    (&written.schema_string, &written.partition_columns) == (&wanted.schema_string, &wanted.partition_columns)
}

impl Workshop {
    /// Works out the change for the table as it is now, and says what that deletes.
    pub(super) fn change(&self, input: &Input, fit: &Fit, table: Option<&mut Table>) -> Result<(Change, Deleted)> {
        let (mode, mut change) = (self.mode(), Change::on(table.as_deref(), &fit.metadata));
        let (from, live) = match table {
            Some(table) if mode != Mode::Append || fit.widens => {
                (table.metadata.clone(), Vec::from_iter(table.files()?.values().cloned()))
            }
            _ => (fit.metadata.clone(), Vec::new()),
        };
        let staged = &self.recorded.staged;
        change.adds = match are_alike(staged, &fit.of_rows()?) {
            true => input.files.clone(),
            false => self.rewrite(
                &Vec::from_iter(input.files.iter().map(|file| vec![(&file.add, &[][..])])),
                staged,
                &fit.metadata,
            )?,
        };
        let deleted = match mode {
            Mode::Upsert | Mode::Mirror => self.upsert(input, fit, (&live, &from), &mut change)?,
            Mode::Append => Deleted::new(),
            _ => self.replace(input, fit, (&live, &from), &mut change)?,
        };
        if fit.widens {
            let removed: HashSet<_> = change.removes.iter().map(|file| file.path.clone()).collect();
            let others = Vec::from_iter(live.iter().filter(|file| !removed.contains(&file.path)));
            change.adds.extend(self.rewrite(
                &Vec::from_iter(others.iter().map(|&file| vec![(file, &[][..])])),
                &from,
                &fit.metadata,
            )?);
            change.remove(others);
        }
        Ok((change, deleted))
    }

    fn replace(
        &self,
        input: &Input,
        fit: &Fit,
        (live, from): (&[Add], &Metadata),
        change: &mut Change,
    ) -> Result<Deleted> {
        let (schema, is_whole) = (arrow_schema(&fit.metadata.columns()?)?, self.mode() == Mode::Replace);
        let names = if is_whole {
            from.partition_columns.clone()
        } else {
            fit.names(&self.recorded.rows, &self.recorded.settings.partition_by)
        };
        let partition_of = |file: &Add| -> Result<Partition> {
            names.iter().map(|name| text_of(&partition_value(file, name, schema.field_with_name(name)?)?, 0)).collect()
        };
        let mut replaced = input.named.clone();
        for file in &change.adds {
            replaced.insert(partition_of(&file.add)?);
        }
        let (mut doomed, mut partitions) = (Vec::new(), BTreeSet::new());
        for file in live {
            let partition = partition_of(file)?;
            if is_whole || replaced.contains(&partition) {
                partitions.insert(partition);
                doomed.push(file);
            }
        }
        let mut deleted = Deleted::new().files(doomed.len() as u64);
        deleted.rows = doomed.iter().map(|file| file.rows()).sum();
        deleted.partitions = (!names.is_empty()).then_some(partitions.len() as u64);
        change.remove(doomed);
        Ok(deleted)
    }

    fn upsert(
        &self,
        input: &Input,
        fit: &Fit,
        (live, from): (&[Add], &Metadata),
        change: &mut Change,
    ) -> Result<Deleted> {
        let rows = self.runtime.block_on(StagedRows::open(&self.job, &input.rows))?;
        let merge = Merge::new(self, &rows, fit, input.later_wins)?;
        let (candidates, given) = (merge.candidates(live.iter().cloned(), from)?, fit.of_rows()?.columns()?);
        let lacked = Vec::from_iter(
            from.columns()?.fields().map(|column| column.name().clone()).filter(|name| !given.contains(name)),
        );
        let buried = if change.base.is_some() { tombstones::list(self, &merge)? } else { Vec::new() };
        let decision = merge.decide((&candidates, from), (&buried, &tombstones::table(&merge, fit)?), &lacked)?;
        self.check_not_stale(&decision, rows.rows)?;
        change.unwritten = decision.is_written.iter().filter(|is_written| !**is_written).count() as u64;

        let touched = candidates.iter().zip(&decision.dropped).filter(|(_, places)| !places.is_empty());
        change.remove(touched.clone().map(|(file, _)| file));
        let series: Vec<Series<'_>> = touched.map(|(file, places)| vec![(file, &places[..])]).collect();
        change.adds = self.rewrite(&series, from, &fit.metadata)?;
        let lacked = FileReader::new(&self.storage, from, Some(&lacked))?;
        change.adds.extend(self.write(&fit.metadata, |emit| written_rows(&rows, &decision, lacked.schema(), emit))?);
        Ok(Deleted::new().rows(decision.deleted))
    }

    /// Whether an upsert that was worked out for an earlier version is right for this one: others have neither touched
    /// the files that it rewrites, nor added a row with one of its keys.
    pub(super) fn still_holds(&self, change: &Change, input: &Input, fit: &Fit, table: &mut Table) -> Result<bool> {
        let Some((_, base)) =
            change.base.as_ref().filter(|_| !fit.widens && change.schema == fit.metadata.schema_string)
        else {
            return Ok(false);
        };
        if *base > table.version || !change.finds_its_files(table)? {
            return Ok(false);
        }
        let mut arrived = Vec::new();
        for version in base + 1..=table.version {
            let Some(actions) =
                self.storage.entry(version)?.filter(|actions| actions.iter().all(|action| action.meta_data.is_none()))
            else {
                return Ok(false);
            };
            arrived
                .extend(actions.into_iter().filter_map(|action| table.files().ok()?.get(&action.add?.key()).cloned()));
        }
        let rows = self.runtime.block_on(StagedRows::open(&self.job, &input.rows))?;
        let merge = Merge::new(self, &rows, fit, input.later_wins)?;
        let candidates = merge.candidates(arrived, &table.metadata)?;
        Ok(candidates.is_empty()
            || merge.decide((&candidates, &table.metadata), (&[], &table.metadata), &[])?.met.is_none())
    }

    fn check_not_stale(&self, decision: &Decision, rows: usize) -> Result<()> {
        let settings = &self.recorded.settings;
        let what = match &decision.met {
            _ if !self.job.run().may_be_stale() || !settings.latest_by.is_empty() || rows == 0 => return Ok(()),
            Some(key) => {
                format!("already has the key of a replayed row, and nothing tells which is the newer\nthe key is {key}")
            }
            None if settings.deleted_if.is_some() => {
                "may have deleted the key of a replayed row, and nothing tells which is the newer".to_owned()
            }
            None => return Ok(()),
        };
        Err(Error::refused(format!("the Delta table {what}")).with_help(
            "set `latest_by`; or replay a copy without that row, with `--from`; `--force` lets the replayed rows win",
        ))
    }
}

/// The staged rows that are written, each with the other columns of the row that it updates.
fn written_rows(rows: &StagedRows, decision: &Decision, lacked: &Schema, emit: &mut Emit<'_>) -> Result<()> {
    rows.each(None, |first, batch| {
        let is_written = &decision.is_written[first..first + batch.num_rows()];
        let batch = filter_record_batch(&batch, &BooleanArray::from(is_written.to_vec()))?;
        let numbers = (first..).zip(is_written).filter(|(_, is_written)| **is_written).map(|(row, _)| row);
        let places =
            Vec::from_iter(numbers.map(|row| decision.kept_of.get(&row).copied().unwrap_or((decision.kept.len(), 0))));
        let mut columns = Vec::from_iter(
            batch.schema_ref().fields().iter().map(|field| field.name().clone()).zip(batch.columns().iter().cloned()),
        );
        for (index, field) in lacked.fields().iter().enumerate().filter(|_| !decision.kept.is_empty()) {
            let null = new_null_array(field.data_type(), 1);
            let pieces =
                Vec::from_iter(decision.kept.iter().map(|kept| kept.column(index)).chain([&null]).map(AsRef::as_ref));
            columns.push((field.name().clone(), interleave(&pieces, &places)?));
        }
        emit(RecordBatch::try_from_iter(columns)?)
    })
}

pub(super) fn text_of(values: &ArrayRef, row: usize) -> Result<Option<String>> {
    Ok(values.is_valid(row).then(|| array_value_to_string(values, row)).transpose()?)
}
