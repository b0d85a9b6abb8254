//! Working out each file's layout, and the schema where none is declared.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use fanfold::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use fanfold::{Error, Result};
use fanfold_formats::limits::{INFERENCE_BYTES, RECORD_BYTES, record_too_large};
use fanfold_formats::names::normalized;
use fanfold_formats::values::{Guess, Mark, Style, VersionDetector, Votes, check_types, settle};
use futures::{StreamExt, stream};
use memchr::{memchr_iter, memchr2_iter, memrchr};

use super::decode::Nulls;
use super::folders::{FolderColumns, stored_schema};
use super::header::{Table, find_table};
use super::lines::{decode_lossy, end_last_line, first_line};
use super::sample::{Row, Sample};
use super::scan::{Block, Scanner};
use super::{Layout, names, sniff, totals};
use crate::NewColumns;
use crate::format::Found;
use crate::input::{Head, InputFile, TextReader};
use crate::partitions::{self, Partition};
use crate::settings::Settings;
use crate::since::outgrown;
use crate::source::off_thread;

/// How many files are examined at once.
const AT_ONCE: usize = 8;

/// How many files' errors are reported together.
const ERRORS: usize = 5;

/// What one file shows.
struct Examined {
    layout: Layout,
    /// For an inferred schema, one of each for every column of the layout.
    names: Vec<String>,
    guesses: Vec<Guess>,
}

pub(super) async fn discover(settings: &Settings, files: &[InputFile]) -> Result<Found<Layout>> {
    settings.schema.as_deref().map_or(Ok(()), check_types)?;
    let shared = Arc::new(settings.clone());
    let total: u128 = files.iter().map(|file| u128::from(file.size())).sum();
    let mut results = stream::iter(files.to_vec())
        .map(|file| {
            let budget = (u128::from(INFERENCE_BYTES) * u128::from(file.size()) / total.max(1)) as u64;
            off_thread(examine(shared.clone(), file, budget))
        })
        .buffered(AT_ONCE);
    let (mut examined, mut errors) = (vec![], vec![]);
    while errors.len() < ERRORS
        && let Some(result) = results.next().await
    {
        match result {
            Ok(file) => examined.push(file),
            Err(error) => errors.push(error),
        }
    }
    Error::all(errors)?;
    match (&settings.schema, &settings.remembered) {
        (Some(schema), _) => {
            Ok(Found { schema: schema.clone(), layouts: examined.into_iter().map(|file| file.layout).collect() })
        }
        (None, Some(schema)) => {
            let layouts = files.iter().zip(examined).map(|(file, own)| fit_remembered(settings, schema, file, own));
            Ok(Found { schema: schema.clone(), layouts: layouts.collect::<Result<_>>()? })
        }
        (None, None) => unite(settings, files, examined),
    }
}

/// One file's layout where the source's schema is known, and those of its columns that the file stores.
pub(super) async fn examine_alone(
    settings: &Settings,
    schema: &SchemaRef,
    file: &InputFile,
) -> Result<(Layout, SchemaRef)> {
    let settings = Arc::new(Settings { remembered: Some(schema.clone()), ..settings.clone() });
    let Examined { layout, names, .. } = examine(settings.clone(), file.clone(), 0).await?;
    if settings.schema.is_some() {
        let stored = stored_schema(schema, &layout.partitions);
        return Ok((layout, stored));
    }
    let wanted: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let found = schema.fields().iter().zip(names::positions(&wanted, &names));
    let (fields, columns): (Vec<_>, _) =
        found.filter_map(|(field, position)| Some((field.clone(), layout.columns[position?]))).unzip();
    Ok((Layout { columns, ..layout }, Arc::new(Schema::new(fields))))
}

/// An inferred schema has the stored columns first, and then those that folders give.
fn fit_remembered(settings: &Settings, schema: &SchemaRef, file: &InputFile, own: Examined) -> Result<Layout> {
    let wanted: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let (stored, added) = wanted.split_at(own.names.len().min(wanted.len()));
    let positions: Vec<usize> = names::positions(stored, &own.names).into_iter().flatten().collect();
    let folders = partitions::in_schema(settings, schema, file)?;
    let in_folder = |name: &&str| folders.iter().find(|folder| folder.name == *name).cloned();
    let partitions: Option<Vec<Partition>> = added.iter().map(in_folder).collect();
    match partitions {
        _ if own.names.is_empty() => Ok(own.layout),
        Some(partitions) if positions.len() == own.names.len() => {
            FolderColumns::new(settings, schema, file, &partitions)?;
            let columns = positions.iter().map(|&position| own.layout.columns[position]).collect();
            Ok(Layout { columns, partitions, ..own.layout })
        }
        _ => Err(outgrown(file, &format!("has the columns {}", names::listed(&own.names)), schema)),
    }
}

/// One schema for all the files, with the first one's names and order.
fn unite(settings: &Settings, files: &[InputFile], mut examined: Vec<Examined>) -> Result<Found<Layout>> {
    let Some(first) = examined.iter().position(|file| !file.names.is_empty()) else {
        return Err(Error::refused(format!("{} is empty, so there is no schema to infer", files[0]))
            .with_help("check the file, or declare the `schema` and set `allow_empty = true` if it may be empty")
            .with_setting("path"));
    };
    let owned = examined[first].names.clone();
    let wanted: Vec<&str> = owned.iter().map(String::as_str).collect();
    let mut guesses = vec![Guess::Nothing; wanted.len()];
    for (file, own) in files.iter().zip(&mut examined).filter(|(_, own)| !own.names.is_empty()) {
        let positions: Vec<usize> = names::positions(&wanted, &own.names).into_iter().flatten().collect();
        if positions.len() != wanted.len() || own.names.len() != wanted.len() {
            let (these, those) = (names::listed(&own.names), names::listed(&wanted));
            return Err(Error::refused(format!("{file} has the columns {these}, but {} has {those}", files[first]))
                .with_help("declare a `schema` of the columns that they share, set `new_columns`, or leave one out with a glob")
                .with_setting("path"));
        }
        guesses.iter_mut().zip(&positions).for_each(|(guess, &position)| *guess = guess.merge(own.guesses[position]));
        own.layout.columns = positions.iter().map(|&position| own.layout.columns[position]).collect();
    }
    let fields: Fields =
        wanted.iter().zip(guesses).map(|(name, guess)| Field::new(*name, guess.data_type(), true)).collect();
    let schema = partitions::add_inferred(settings, &fields, files)?;
    for (file, own) in files.iter().zip(&mut examined) {
        let found = partitions::in_schema(settings, &schema, file)?;
        let value = |name: &str| found.iter().find(|partition| partition.name == name)?.value.clone();
        let added = schema.fields().iter().skip(fields.len()).map(|field| field.name());
        own.layout.partitions = added.map(|name| Partition { name: name.clone(), value: value(name) }).collect();
    }
    Ok(Found { schema, layouts: examined.into_iter().map(|file| file.layout).collect() })
}

async fn examine(settings: Arc<Settings>, file: InputFile, budget: u64) -> Result<Examined> {
    let mut head = Head::read(&file, settings.encoding()?).await?;
    read_first_lines(&mut head, settings.skip_rows.unwrap_or(0)).await?;
    let (mut layout, names) = detect_with_partitions(&file, &settings, &head)?;
    let settings = without(&settings, &layout.partitions);
    if settings.new_columns == Some(NewColumns::Fail) {
        settings.check_unread(file.location(), &layout.unread)?;
    }
    // A small file is all in hand, and is not fetched again.
    let whole = head.rest.is_done().then(|| head.text.clone());

    let styles = settle_styles(&file, &settings, &layout, &names, head.text, &mut head.rest).await?;
    layout.columns.iter_mut().zip(styles).for_each(|(column, style)| column.1 = style);
    let guesses = match whole {
        _ if settings.schema.is_some() || settings.remembered.is_some() => vec![],
        Some(text) => guess_types(&file, &settings, &layout, text, &mut head.rest, u64::MAX).await?,
        None => {
            let mut reader = TextReader::open(&file, &layout.form, 0..file.size())?;
            guess_types(&file, &settings, &layout, vec![], &mut reader, budget).await?
        }
    };
    Ok(Examined { layout, names, guesses })
}

/// The columns that a file stores, declared or not, with the types that their values show.
pub(super) async fn survey(settings: &Settings, file: &InputFile) -> Result<Fields> {
    let mut head = Head::read(file, settings.encoding()?).await?;
    read_first_lines(&mut head, settings.skip_rows.unwrap_or(0)).await?;
    let (mut layout, mut names) = detect_with_partitions(file, settings, &head)?;
    if layout.unread.is_empty() && settings.inferred.is_empty() {
        return Ok(Fields::empty());
    }
    let settings = without(settings, &layout.partitions);
    let read: HashSet<usize> = layout.columns.iter().map(|(position, _)| *position).collect();
    layout
        .columns
        .extend((0..layout.used_width).filter(|field| !read.contains(field)).map(|field| (field, Style::default())));
    names.extend(layout.unread.clone());
    let styles = settle_styles(file, &settings, &layout, &names, head.text, &mut head.rest).await?;
    layout.columns.iter_mut().zip(styles).for_each(|(column, style)| column.1 = style);
    let mut reader = TextReader::open(file, &layout.form, 0..file.size())?;
    let guesses = guess_types(file, &settings, &layout, vec![], &mut reader, INFERENCE_BYTES).await?;
    Ok(names.into_iter().zip(guesses).map(|(name, guess)| Field::new(name, guess.data_type(), true)).collect())
}

/// Makes sure of a few whole lines, however long they are.
async fn read_first_lines(head: &mut Head, skipped: usize) -> Result<()> {
    let line_ends = |text: &[u8]| memchr2_iter(b'\n', b'\r', text).count();
    let mut seen = line_ends(&head.text);
    while seen < skipped.saturating_add(4).saturating_mul(2) && head.text.len() <= RECORD_BYTES && !head.rest.is_done()
    {
        let before = head.text.len();
        head.rest.read(&mut head.text).await?;
        seen += line_ends(&head.text[before..]);
    }
    Ok(())
}

/// A declared column comes from a partition folder only if the file does not store it.
fn detect_with_partitions(file: &InputFile, settings: &Settings, head: &Head) -> Result<(Layout, Vec<String>)> {
    let all_stored = detect_layout(file, settings, head);
    let Some(schema) =
        settings.schema.as_ref().filter(|_| !all_stored.as_ref().is_ok_and(|(layout, _)| layout.absent.is_empty()))
    else {
        return all_stored;
    };
    let mut partitions = partitions::in_schema(settings, schema, file)?;
    if partitions.is_empty() {
        return all_stored;
    }
    let (fewest, _) = detect_layout(file, &without(settings, &partitions), head)?;
    partitions.retain(|partition| fewest.unread.iter().all(|name| normalized(name) != normalized(&partition.name)));
    let (mut layout, names) = detect_layout(file, &without(settings, &partitions), head)?;
    FolderColumns::new(settings, schema, file, &partitions)?;
    layout.partitions.extend(partitions);
    Ok((layout, names))
}

/// The settings for reading the columns that a file stores.
fn without(settings: &Settings, partitions: &[Partition]) -> Settings {
    Settings { schema: settings.schema.as_ref().map(|schema| stored_schema(schema, partitions)), ..settings.clone() }
}

/// The layout, with its styles still to be settled, and the name of each of its columns.
fn detect_layout(file: &InputFile, settings: &Settings, head: &Head) -> Result<(Layout, Vec<String>)> {
    let newline = sniff::detect_newline(&head.text);
    let mut bytes = Cow::from(&head.text);
    if head.rest.is_done() && bytes.last() != Some(&newline) {
        end_last_line(bytes.to_mut(), newline);
    }
    let bytes = &bytes[..memrchr(newline, &bytes).map_or(0, |last| last + 1)];
    let text = decode_lossy(bytes);
    let line_of = |offset: usize| memchr_iter(newline, &bytes[..offset]).count() as u64 + 1;

    let named = sniff::named_delimiter(&text[..first_line(bytes, newline).len()]);
    let skipped = settings.skip_rows.unwrap_or(0).max(usize::from(named.is_some()));
    let start = memchr_iter(newline, bytes).take(skipped).last().map_or(0, |last| last + 1);
    let sample = sniff::detect(file, settings, (&text, start), newline, named)?;
    let is_broken = |row: &Row| bytes[row.span.clone()] != text.as_bytes()[row.span.clone()];
    let table = match sample.rows.is_empty() {
        true if head.rest.is_done() => {
            Table { header: None, width: 0, names: vec![], positions: vec![], absent: vec![] }
        }
        true if head.text.len() - bytes.len() > RECORD_BYTES / 2 => {
            return Err(record_too_large(file.location(), line_of(bytes.len())));
        }
        true => {
            return Err(Error::data(format!(
                "{file} passes the limit of 1 MiB of blank or skipped lines at its start"
            ))
            .with_help("remove the lines above its table"));
        }
        false => find_table(file, settings, &sample)
            .map_err(|error| if is_broken(&sample.rows[0]) { head.form.mismatch(file) } else { error })?,
    };

    let header = table.header.map(|row| &sample.rows[row]);
    if settings.schema.is_none() && header.is_some_and(is_broken) {
        return Err(head.form.mismatch(file));
    }
    let data_start = header.map_or(start, |row| row.span.end);
    let read: HashSet<usize> = table.positions.iter().copied().collect();
    let unread = table.names.iter().enumerate().filter(|(field, _)| !read.contains(field));
    let layout = Layout {
        form: head.form.clone(),
        dialect: sample.dialect,
        skipped_lines: line_of(header.map_or(start, |row| row.span.start)) - 1,
        header: header.map(|row| sample.line(row).to_owned()),
        data_start,
        first_line: line_of(data_start),
        width: table.width,
        used_width: table.names.len(),
        is_quote_given: settings.quote.is_some(),
        is_all_quoted: settings.quote.is_none() && is_all_quoted(&sample, &table),
        columns: table.positions.iter().map(|&position| (position, Style::default())).collect(),
        partitions: table.absent.iter().map(|name| Partition { name: name.clone(), value: None }).collect(),
        absent: table.absent.clone(),
        unread: unread.map(|(_, name)| name.clone()).collect(),
    };
    Ok((layout, table.positions.iter().map(|&position| table.names[position].clone()).collect()))
}

/// A single column is left out, since there `""` is how any writer keeps an empty text from being a blank line.
fn is_all_quoted(sample: &Sample<'_>, table: &Table) -> bool {
    let rows = sample.rows.iter().skip(table.header.unwrap_or(0)).filter(|row| row.fields == table.width);
    table.names.len() > 1 && rows.flat_map(|row| &sample.cells(row)[..table.names.len()]).all(|cell| cell.is_quoted())
}

/// Reads the first block, and on from there for as long as the order of day and month or a separator is in doubt.
async fn settle_styles(
    file: &InputFile,
    settings: &Settings,
    layout: &Layout,
    names: &[String],
    text: Vec<u8>,
    reader: &mut TextReader,
) -> Result<Vec<Style>> {
    let declared = |column: usize| Some(settings.schema.as_ref()?.fields().get(column)?.data_type());
    let mut votes: Vec<_> = names.iter().enumerate().map(|(column, name)| Votes::new(name, declared(column))).collect();
    // Semicolons are how spreadsheets save CSV where the comma is the decimal separator.
    let mark = if layout.dialect.delimiter == b';' { Mark::Unknown } else { Mark::LikelyPoint };
    let usual = settings.spelling(Style { mark, order: None });
    let is_comma_separated = layout.dialect.delimiter == b',';
    let mut scanner = Scanner::new(file, layout, layout.data_start, layout.first_line).starting_with(text);
    while let Some(block) = scanner.next(reader).await? {
        for (column, votes) in
            votes.iter_mut().enumerate().filter(|(column, _)| declared(*column) != Some(&DataType::Utf8))
        {
            values(&block, settings, layout, column)
                .for_each(|(line, value)| votes.observe(usual.amount(value).0, line));
        }
        let (styles, doubts) = settle(file.location(), &votes, &usual, is_comma_separated);
        let is_open = |(votes, style): (&Votes, &Style)| votes.awaits_order(&settings.spelling(*style));
        if !block.text.is_empty() && doubts.is_empty() && !votes.iter().zip(&styles).any(is_open) {
            break;
        }
    }
    let (styles, doubts) = settle(file.location(), &votes, &usual, is_comma_separated);
    Error::all(doubts.into_iter().take(1))?;
    Ok(styles)
}

async fn guess_types(
    file: &InputFile,
    settings: &Settings,
    layout: &Layout,
    text: Vec<u8>,
    reader: &mut TextReader,
    budget: u64,
) -> Result<Vec<Guess>> {
    let mut guesses = vec![Guess::Nothing; layout.columns.len()];
    let mut scanner = Scanner::new(file, layout, layout.data_start, layout.first_line).starting_with(text);
    let mut twins = vec![VersionDetector::default(); guesses.len()];
    let mut scanned = 0;
    while scanned <= budget
        && guesses.iter().any(|guess| *guess != Guess::Text)
        && let Some(block) = scanner.next(reader).await?
    {
        // What may be a row of totals may not widen a type, so that it is rejected if it is unlike the others.
        let totals = totals::labelled_line(&block, layout).filter(|_| block.records.lines.len() > 1);
        for (column, guess) in guesses.iter_mut().enumerate().filter(|(_, guess)| **guess != Guess::Text) {
            let spelling = settings.spelling(layout.columns[column].1);
            for (_, value) in values(&block, settings, layout, column).filter(|(line, _)| Some(*line) != totals) {
                guess.observe(value, &spelling);
                if matches!(guess, Guess::Number(_)) && twins[column].has_twin(value) {
                    *guess = Guess::Text;
                }
            }
        }
        scanned += block.text.len() as u64;
    }
    Ok(guesses)
}

/// A column's values that are not null, with their lines.
fn values<'a>(
    block: &'a Block<'_>,
    settings: &'a Settings,
    layout: &Layout,
    column: usize,
) -> impl Iterator<Item = (u64, &'a str)> + use<'a> {
    let (text, records, nulls) = (block.text, block.records, Nulls::new(settings, true));
    let cells = records.cells.list.iter().skip(layout.columns[column].0).step_by(layout.width);
    cells
        .zip(&records.lines)
        .filter_map(move |(&cell, &line)| Some((line as u64, nulls.value(text, &records.cells, cell)?)))
}
