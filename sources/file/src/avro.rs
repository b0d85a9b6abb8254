//! Avro container files, each read from its start by one task.

use arrow_avro::reader::ReaderBuilder;
use async_trait::async_trait;
use fanfold::arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};
use fanfold::source::Prefix;
use fanfold::{Error, Result};

use crate::columnar;
use crate::columnar::fit::{Decoded, Fitter};
use crate::columnar::schema::FileColumns;
use crate::emitter::Emitter;
use crate::format::{Found, Reader, whole};
use crate::input::InputFile;
use crate::input::blocking::{self, Seekable};
use crate::settings::Settings;

const BATCH_ROWS: usize = 4096;
/// Of the marker that ends the header and each block.
const SYNC_BYTES: u64 = 16;

pub(crate) struct AvroReader;

#[async_trait]
impl Reader for AvroReader {
    /// The names of the file's partition columns.
    type Layout = Vec<String>;
    type Part = ();

    async fn discover(settings: &Settings, files: &[InputFile]) -> Result<Found<Self::Layout>> {
        let mut found = Vec::new();
        for file in files {
            let columns = columns(settings, file).await?;
            check_required(settings, &columns)?;
            found.push(columns);
        }
        columnar::settle(settings, &found)
    }

    async fn survey(settings: &Settings, file: &InputFile) -> Result<Fields> {
        Ok(columns(settings, file).await?.stored)
    }

    fn describe(partitions: &Self::Layout) -> String {
        columnar::describe("Avro", partitions)
    }

    async fn prefix(_: &Settings, _: &SchemaRef, file: &InputFile, length: u64) -> Result<Prefix> {
        if length < file.size() {
            return Ok(Prefix::Partial);
        }
        let is_empty = blocking::run(file, |file| Ok(open(file)?.next().is_none())).await?;
        Ok(if is_empty { Prefix::NoRows } else { Prefix::WholeRows })
    }

    async fn cut(file: &InputFile, _: &Self::Layout, _: &[u64]) -> Result<Vec<((), u64)>> {
        whole(file)
    }

    async fn read(
        settings: &Settings,
        schema: &SchemaRef,
        file: &InputFile,
        _: &Self::Layout,
        (): &(),
        out: &Emitter<'_>,
    ) -> Result<Vec<String>> {
        let fitter = Fitter::new(settings, schema, &columns(settings, file).await?);
        let mut batches = blocking::produce(file, |file, send| {
            open(file)?.try_for_each(|batch| send(batch.map_err(|cause| damaged(file, cause))?))
        });
        let mut first_row = 1;
        while let Some(batch) = batches.next().await? {
            let decoded = Decoded { batch: batch.project(fitter.stored_columns())?, first_row, rejections: Vec::new() };
            first_row += batch.num_rows() as i64;
            fitter.fit(decoded)?.send(out).await?;
        }
        out.advance(file.size());
        Ok(fitter.unread)
    }
}

/// A renamed column would otherwise load as null.
fn check_required(settings: &Settings, columns: &FileColumns<'_>) -> Result<()> {
    let declared = settings.schema.iter().flat_map(|schema| schema.fields());
    let lacked = declared.filter(|field| !settings.is_optional(field) && columns.find(field.name()).is_none());
    Error::all(lacked.map(|field| {
        Error::refused(format!("{} lacks the column `{}`", columns.file, field.name()))
            .with_help("if it was renamed, set `aliases`; if files may lack it, name it in `optional`")
            .with_setting("schema")
    }))
}

fn open(file: &InputFile) -> Result<arrow_avro::reader::Reader<Seekable>> {
    ReaderBuilder::new().with_batch_size(BATCH_ROWS).build(Seekable::new(file)).map_err(|cause| damaged(file, cause))
}

async fn columns<'a>(settings: &Settings, file: &'a InputFile) -> Result<FileColumns<'a>> {
    let (schema, sync) =
        blocking::run(file, |file| open(file).map(|reader| (reader.schema(), reader.avro_header().sync()))).await?;
    // The crate takes a file that ends within a block for a whole one.
    if file.get_range(file.size().saturating_sub(SYNC_BYTES)..file.size()).await? != sync[..] {
        return Err(damaged(file, "it ends within a block"));
    }
    if let Some(field) = schema.fields().iter().find(|field| matches!(field.data_type(), DataType::Union(..))) {
        let is_read = settings
            .schema
            .as_ref()
            .is_none_or(|schema| settings.positions(schema, std::slice::from_ref(field.name())).contains(&Some(0)));
        if is_read {
            return Err(Error::refused(format!("column `{}` of {file} is a union of several types", field.name()))
                .with_help("declare a `schema` without it, or save it with one type")
                .with_setting("schema"));
        }
    }
    let is_uuid = |field: &&FieldRef| field.metadata().get("logicalType").is_some_and(|name| name == "uuid");
    FileColumns::new(
        settings,
        file,
        schema.fields(),
        schema.fields().iter().filter(is_uuid).map(|field| field.name().clone()).collect(),
    )
}

fn damaged(file: &InputFile, why: impl std::fmt::Display) -> Error {
    Error::data(format!("{file} is not a whole, valid Avro file: {why}"))
        .with_help("get a good copy of it, or wait until it has been written")
}
