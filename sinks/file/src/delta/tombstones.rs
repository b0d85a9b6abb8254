//! The keys that `deleted_if` has deleted, with their versions. Without them, an older row that came late would bring its
//! key back.
//!
//! They lie in a hidden folder of the table, which other readers and their VACUUM pass over. A tombstone stays true
//! whatever becomes of its key, so files are only added and merged.

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::compute::filter_record_batch;
use fanfold::arrow::datatypes::Field;
use fanfold::{Error, Result};
use fanfold_delta::{Add, Columns, FileReader, Metadata, arrow_schema, column_of};
use fanfold_formats::encode::Marking;
use serde::{Deserialize, Serialize};

use super::columns::Fit;
use super::merge::Merge;
use super::rewrite::Workshop;
use crate::names::hash;
use crate::target::{StagedFile, new_attempt};
use crate::write::Files;

/// With more files than this, the smaller half are merged.
const MOST_FILES: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tombstones {
    pub(super) publish: Vec<StagedFile>,
    pub(super) delete: Vec<String>,
}

fn folder(merge: &Merge<'_>) -> String {
    let columns = Vec::from_iter(merge.identity.fields().iter().map(|field| field.name().to_lowercase()));
    format!("_fanfold_deleted_{}/", hash(&columns.join("\0")))
}

/// Smallest first.
pub(super) fn list(shop: &Workshop, merge: &Merge<'_>) -> Result<Vec<Add>> {
    if shop.recorded.settings.latest_by.is_empty() {
        return Ok(Vec::new());
    }
    let folder = folder(merge);
    let mut files = shop.runtime.block_on(shop.target.store().child(&folder).list())?;
    files.sort_by_key(|file| file.size);
    Ok(files
        .into_iter()
        .map(|file| Add { path: Add::path_of(&format!("{folder}{}", file.key)), size: file.size, ..Add::default() })
        .collect())
}

/// What their files are read as.
pub(super) fn table(merge: &Merge<'_>, fit: &Fit) -> Result<Metadata> {
    let columns =
        merge.identity.fields().iter().filter_map(|field| column_of(&Field::clone(field).with_nullable(true)));
    let schema_string = serde_json::to_string(&Columns::new_unchecked(columns))
        .map_err(|cause| Error::invalid("cannot spell the key").because(cause))?;
    Ok(Metadata { schema_string, partition_columns: Vec::new(), ..fit.of_rows()? })
}

/// Stages those of the run. A new table forgets any that are there.
pub(super) fn stage(shop: &Workshop, merge: &Merge<'_>, fit: &Fit, is_new_table: bool) -> Result<Tombstones> {
    let (settings, mut old) = (&shop.recorded.settings, list(shop, merge)?);
    if !is_new_table {
        old.truncate(if old.len() > MOST_FILES { old.len() / 2 } else { 0 });
    }
    if settings.latest_by.is_empty() || (settings.deleted_if.is_none() && old.is_empty()) {
        return Ok(Tombstones::default());
    }
    let (table, folder) = (table(merge, fit)?, folder(merge));
    let (schema, reader) = (arrow_schema(&table.columns()?)?, FileReader::new(&shop.storage, &table, None)?);
    let mut files = Files::new(
        &shop.files,
        (&schema, Marking::Nothing),
        &*shop.target,
        (&shop.job, &new_attempt("driver")),
        shop.job.run().memory() / 4,
    );
    let mut write = |batch: RecordBatch| {
        if batch.num_rows() == 0 { Ok(()) } else { shop.runtime.block_on(files.write(&folder, &batch)) }
    };
    let written = merge.each_identity(|_, columns, flags| {
        flags
            .map_or(Ok(()), |flags| write(filter_record_batch(&RecordBatch::try_new(schema.clone(), columns)?, flags)?))
    });
    let written = written.and_then(|()| {
        old.iter().filter(|_| !is_new_table).try_for_each(|file| reader.read(file)?.try_for_each(|batch| write(batch?)))
    });
    let publish = shop.runtime.block_on(files.close_after(written))?.into_iter().map(|written| written.file).collect();
    Ok(Tombstones { publish, delete: old.iter().map(Add::key).collect() })
}
