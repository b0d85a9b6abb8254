//! Merges a job's small files in a plain folder. Only those of one partition, ending and set of columns go together.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, RecordBatch, StringArray};
use fanfold::arrow::datatypes::{Schema, SchemaRef};
use fanfold::output::JobContext;
use fanfold::{Error, Result};
use fanfold_formats::encode::{Encoders, Format, Marking};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::FileOutput;
use crate::names::{PartName, folder_of, hash};
use crate::read::rows::{parquet_batches, records};
use crate::read::{decompressed, open};
use crate::target::{Target, WrittenFile, new_attempt};
use crate::write::Files;

/// The file source knows a merged file by this.
const MERGED: &str = "merged";
const TEXT_BYTES: usize = 1 << 20;

/// What a file starts with, which those that are merged must share.
#[derive(Clone, PartialEq)]
enum Columns {
    Parquet(SchemaRef),
    /// Empty for JSON Lines.
    Header(String),
}

/// The keys of files that are to become one, oldest first.
pub(crate) struct Group {
    columns: Columns,
    keys: Vec<String>,
    bytes: u64,
}

pub(crate) async fn choose(target: &dyn Target, output: &FileOutput, job: &str) -> Result<Vec<Group>> {
    let (mut files, own) = (target.list().await?, hash(job));
    files.retain(|file| PartName::parse(&file.key).is_some_and(|part| part.has_rows && part.job_hash == own));
    let mut files = target.stat(files).await?;
    files.retain(|file| file.size < output.file_size / 2);
    files.sort_by(|a, b| a.key.cmp(&b.key));
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    files.iter().for_each(|file| alike.entry((folder_of(&file.key), ending_of(&file.key))).or_default().push(file));
    let mut all = Vec::new();
    for files in alike.into_values().filter(|files| files.len() > 1) {
        let mut groups: Vec<Group> = Vec::new();
        for file in files {
            let columns = columns_of(open(target.store(), &file.key).await?, &file.key).map_err(damaged(&file.key))?;
            match groups
                .iter_mut()
                .rfind(|group| group.columns == columns)
                .filter(|group| group.bytes + file.size <= output.file_size)
            {
                Some(group) => {
                    group.keys.push(file.key.clone());
                    group.bytes += file.size;
                }
                None => groups.push(Group { columns, keys: vec![file.key.clone()], bytes: file.size }),
            }
        }
        all.extend(groups.into_iter().filter(|group| group.keys.len() > 1));
    }
    Ok(all)
}

/// Stages the merged files, and gives them with the keys of those that they stand for.
pub(crate) async fn merge(
    target: &dyn Target,
    output: &FileOutput,
    job: &JobContext,
) -> Result<(Vec<WrittenFile>, Vec<String>)> {
    let (groups, memory) = (choose(target, output, job.run().job()).await?, job.run().memory() / 4);
    let unbounded = FileOutput { file_size: u64::MAX, ..output.clone() };
    let mut files = Files::new(
        &unbounded,
        (&Arc::new(Schema::empty()), Marking::Nothing),
        target,
        (job, &new_attempt(MERGED)),
        memory,
    );
    let writing = async {
        for Group { columns, keys, .. } in &groups {
            let (folder, (format, compression)) =
                (folder_of(&keys[0]), Format::of_file(&keys[0]).unwrap_or((output.format, output.compression)));
            let encoders = match columns {
                Columns::Parquet(schema) => Encoders::new(format, output.compression, schema, Marking::Nothing, memory),
                Columns::Header(_) => Encoders::verbatim(compression),
            };
            files.encode_with(encoders, format!(".{}", ending_of(&keys[0])));
            for (index, key) in keys.iter().enumerate() {
                let file = open(target.store(), key).await?;
                let batches =
                    if format == Format::Parquet { parquet_batches(file) } else { pieces(file, key, index > 0) };
                for batch in batches.map_err(damaged(key))? {
                    files.write(folder, &batch.map_err(damaged(key))?).await?;
                    tokio::task::yield_now().await;
                }
            }
            files.end_file().await?;
        }
        Ok(())
    };
    let written = writing.await;
    Ok((files.close_after(written).await?, groups.into_iter().flat_map(|group| group.keys).collect()))
}

fn columns_of(file: std::fs::File, key: &str) -> std::io::Result<Columns> {
    Ok(match Format::of_file(key) {
        Some((Format::Parquet, _)) => {
            Columns::Parquet(ParquetRecordBatchReaderBuilder::try_new(file)?.schema().clone())
        }
        Some((Format::Csv, compression)) => Columns::Header(
            records(&mut BufReader::new(decompressed(file, compression)?), 1, true)?.unwrap_or_default(),
        ),
        _ => Columns::Header(String::new()),
    })
}

/// A text file as [`Encoders::verbatim`] takes it.
fn pieces(
    file: std::fs::File,
    key: &str,
    skips_header: bool,
) -> std::io::Result<Box<dyn Iterator<Item = std::io::Result<RecordBatch>> + Send>> {
    let (format, compression) = Format::of_file(key).ok_or(std::io::ErrorKind::InvalidData)?;
    let mut text = BufReader::new(decompressed(file, compression)?);
    if format == Format::Csv && skips_header {
        records(&mut text, 1, true)?;
    }
    let batch = |mut piece: String| {
        piece.extend((!piece.ends_with('\n')).then_some('\n'));
        RecordBatch::try_from_iter([("", Arc::new(StringArray::from(vec![piece])) as ArrayRef)])
            .map_err(std::io::Error::other)
    };
    Ok(Box::new(std::iter::from_fn(move || Some(records(&mut text, TEXT_BYTES, false).transpose()?.and_then(batch)))))
}

fn ending_of(key: &str) -> &str {
    key[folder_of(key).len()..].split_once('.').map_or("", |(_, ending)| ending)
}

fn damaged(key: &str) -> impl Fn(std::io::Error) -> Error {
    move |cause| {
        Error::refused(format!("cannot read {key}"))
            .because(cause)
            .with_help("restore the file; `fanfold verify` shows what else has changed")
    }
}
