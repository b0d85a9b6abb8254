//! Parquet, read a row group at a time with ranged reads.

mod calendar;
mod decode;
mod fetch;

mod footer;
mod readings;

mod writers;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use async_trait::async_trait;
use fanfold::arrow::datatypes::{Fields, SchemaRef};
use fanfold::source::Prefix;
use fanfold::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};

use self::decode::{BATCH_ROWS, Decoder};
use self::footer::{Footer, RowGroup};
use crate::columnar;
use crate::columnar::fit::Fitter;
use crate::columnar::schema::FileColumns;
use crate::emitter::Emitter;
use crate::format::{Found, Reader};
use crate::input::{InputFile, cannot_resume};
use crate::settings::Settings;

/// How many footers are fetched at once.
const FOOTERS_AT_ONCE: usize = 16;

pub(crate) struct ParquetReader;

#[async_trait]
impl Reader for ParquetReader {
    /// The names of the file's partition columns.
    type Layout = Vec<String>;
    /// Stands for the row groups whose middle lies in these bytes.
    type Part = Range<u64>;

    async fn discover(settings: &Settings, files: &[InputFile]) -> Result<Found<Self::Layout>> {
        let columns_of = |index: usize| async move {
            let file = &files[index];
            columns(settings, file, &Footer::read(file).await?)
        };
        let found: Vec<_> =
            stream::iter(0..files.len()).map(columns_of).buffered(FOOTERS_AT_ONCE).try_collect().await?;
        columnar::settle(settings, &found)
    }

    async fn survey(settings: &Settings, file: &InputFile) -> Result<Fields> {
        Ok(columns(settings, file, &Footer::read(file).await?)?.stored)
    }

    fn describe(partitions: &Self::Layout) -> String {
        columnar::describe("Parquet", partitions)
    }

    async fn prefix(_: &Settings, _: &SchemaRef, file: &InputFile, length: u64) -> Result<Prefix> {
        if length < file.size() {
            return Ok(Prefix::Partial);
        }
        let is_empty = Footer::read(file).await?.row_groups().iter().all(|group| group.rows.is_empty());
        Ok(if is_empty { Prefix::NoRows } else { Prefix::WholeRows })
    }

    async fn cut(file: &InputFile, _: &Self::Layout, offsets: &[u64]) -> Result<Vec<(Self::Part, u64)>> {
        if file.input().start() > 0 {
            return Err(cannot_resume(file));
        }
        let bounds = [&[0], offsets, &[file.size()]].concat();
        Ok(bounds.windows(2).map(|pair| (pair[0]..pair[1], pair[1] - pair[0])).collect())
    }

    async fn read(
        settings: &Settings,
        schema: &SchemaRef,
        file: &InputFile,
        _: &Self::Layout,
        part: &Self::Part,
        out: &Emitter<'_>,
    ) -> Result<Vec<String>> {
        let footer = Footer::read(file).await?;
        let columns = columns(settings, file, &footer)?;
        let fitter = Fitter::new(settings, schema, &columns);
        let limits = (BATCH_ROWS, footer.second.is_some() || footer.calendar.is_some());
        let mut narrow = out.wanted_columns().and_then(|wanted| fitter.narrow(&columns, &wanted, limits));
        let mut unreported = part.end - part.start;
        for group in footer.row_groups().iter().filter(|group| part.contains(&group.middle())) {
            let mut next_row = group.rows.start;
            while next_row < group.rows.end {
                let own = narrow.as_ref().unwrap_or(&fitter);
                next_row = read_group(file, (&footer, group), own, (next_row, narrow.is_some()), out).await?;
                // A rejected row is quoted whole, so from the first on every column is read.
                narrow = narrow.filter(|_| next_row == group.rows.end);
            }
            let done = unreported.min(group.bytes.end - group.bytes.start);
            unreported -= done;
            out.advance(done);
        }
        out.advance(unreported);
        Ok(fitter.unread)
    }
}

/// Reads from a row on, and gives the row before which it stopped. A narrow fitter stops before a batch that it would reject
/// a row of.
async fn read_group(
    file: &InputFile,
    (footer, group): (&Footer, &RowGroup),
    fitter: &Fitter<'_>,
    (first_row, is_narrow): (i64, bool),
    out: &Emitter<'_>,
) -> Result<i64> {
    let mut decoder = Decoder::open(file, footer, group, fitter.stored_columns()).await?;
    while let Some(decoded) = guard(file, || decoder.next())? {
        let decoded = decoded.starting_at(first_row);
        let start = decoded.first_row;
        let fitted = guard(file, || fitter.fit(decoded))?;
        if is_narrow && !fitted.rejections.is_empty() {
            return Ok(start);
        }
        fitted.send(out).await?;
    }
    Ok(group.rows.end)
}

fn columns<'a>(settings: &Settings, file: &'a InputFile, footer: &Footer) -> Result<FileColumns<'a>> {
    FileColumns::new(settings, file, footer.fields(), footer.uuid_columns().map(str::to_owned).collect())
}

fn damaged(file: &InputFile, why: impl std::fmt::Display) -> Error {
    Error::data(format!("{file} is not a whole, valid Parquet file: {why}"))
        .with_help("get a good copy of it, or wait until it has been written")
}

/// For a file that may well be valid.
fn unsupported(file: &InputFile, what: impl std::fmt::Display, help: &str) -> Error {
    Error::refused(format!("{file} cannot be read, since it {what}")).with_help(help)
}

/// The Parquet crate still panics on some damage.
fn guard<T>(file: &InputFile, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(damaged(file, "its content contradicts itself")))
}
