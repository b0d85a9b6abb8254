//! How the rows' columns fit a table's, and what the table must gain for that.

use std::collections::{BTreeMap, HashSet};
use std::time::SystemTime;

use fanfold::arrow::array::{Array, ArrayRef, BooleanArray};
use fanfold::arrow::compute::cast;
use fanfold::arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use fanfold::arrow::util::display::array_value_to_string;
use fanfold::output::Mode;
use fanfold::schema::{column_type, wider_type};
use fanfold::{Error, Result};
use fanfold_delta::{Column, Columns, Metadata, Protocol, Table, arrow_field, column_of};
use serde_json::json;

use super::features::check_writable;
use super::mirror::Mirror;
use super::output::Settings;
use super::publish::milliseconds;
use crate::layout::plain;

const NO_ZONE: &str = "timestampNtz";
/// The features that each version of the protocol before the lists brought.
const OF_WRITER_VERSIONS: [&[&str]; 6] = [
    &[],
    &["appendOnly", "invariants"],
    &["checkConstraints"],
    &["changeDataFeed", "generatedColumns"],
    &["columnMapping"],
    &["identityColumns"],
];

/// A table as it is to be once it has the rows.
pub(super) struct Fit {
    pub(super) metadata: Metadata,
    pub(super) protocol: Protocol,
    /// The table's column for each of the rows'.
    stored: Vec<Column>,
    /// Whether a column gets a wider type, for which every file is written again.
    pub(super) widens: bool,
}

impl Fit {
    pub(super) fn new(settings: &Settings, rows: &Columns, mode: Mode, table: Option<&Table>) -> Result<Self> {
        table.map_or(Ok(()), |table| {
            check_writable(table, if settings.merges(mode) { Mode::Upsert } else { settings.acts_as(mode) })
        })?;
        let (mut metadata, protocol) =
            table.map_or_else(|| new_table(settings), |table| (table.metadata.clone(), table.protocol.clone()));
        let before = table.map(|table| table.metadata.columns()).transpose()?;
        let mut columns = Vec::from_iter(before.iter().flat_map(Columns::fields).cloned());
        let (mut stored, mut widens) = (Vec::new(), false);
        if let Some(mirror) = &settings.mirror {
            drop_misfits(&mut columns, rows, mirror)?;
        }
        for given in rows.fields() {
            let (name, identifies) = (
                given.name(),
                settings.mirror.is_none()
                    && (settings.key.contains(given.name()) || settings.latest_by.contains(given.name())),
            );
            let Some(column) = columns.iter_mut().find(|column| column.name().to_lowercase() == name.to_lowercase())
            else {
                if table.is_some() && (identifies || !settings.adds_columns) {
                    let known = Vec::from_iter(columns.iter().map(|column| format!("`{}`", column.name()))).join(", ");
                    return Err(Error::refused(format!("the Delta table has no column `{name}`")).with_help(format!(
                        "set `new_columns = \"add\"`, or leave it out of the rows; the table has {known}"
                    )));
                }
                columns.push(given.clone());
                stored.push(given.clone());
                continue;
            };
            let (theirs, ours) = (arrow_field(column)?, arrow_field(given)?);
            if !accepts(theirs.data_type(), ours.data_type()) {
                return Err(Error::refused(format!(
                    "column `{name}` of the Delta table is {}, which cannot hold the rows' {}",
                    column.data_type(),
                    column_type(&ours)
                ))
                .with_help("give the rows that type, in the source's `schema` or with a cast in a `sql` transform"));
            }
            let may_widen = settings.adds_columns && !identifies && !metadata.partition_columns.contains(column.name());
            let wider = wider_type(theirs.data_type(), ours.data_type())
                .filter(|wider| may_widen && wider != theirs.data_type());
            if let Some(wider) = wider.and_then(|wider| column_of(&Field::new("", wider, true))) {
                (column.data_type, widens) = (wider.data_type, true);
            }
            stored.push(column.clone());
        }
        let lacked = |column: &&Column| {
            !stored.contains(column) && (!column.is_nullable() || metadata.partition_columns.contains(column.name()))
        };
        if let Some(column) = columns.iter().find(lacked) {
            return Err(Error::refused(format!(
                "the rows lack column `{}`, which the Delta table needs",
                column.name()
            ))
            .with_help("add it to the rows, in a `sql` transform"));
        }
        let keeps_files = metadata.property("delta.appendOnly") == Some("true")
            || metadata.property("delta.enableChangeDataFeed") == Some("true");
        if widens && keeps_files {
            return Err(Error::refused(
                "a column is to be widened, but the Delta table is append-only or has a change data feed",
            )
            .with_help("cast the rows to the table's type"));
        }
        check_partitions(settings, &metadata, &columns)?;
        let columns = Columns::new_unchecked(columns);
        let is_unchanged = before.as_ref() == Some(&columns);
        if !is_unchanged {
            metadata.schema_string = spelled(&columns)?;
        }
        let protocol = if !is_unchanged && metadata.schema_string.contains("\"timestamp_ntz\"") {
            with_no_zone(protocol)
        } else {
            protocol
        };
        Ok(Self { metadata, protocol, stored, widens })
    }

    /// The table with just the rows' columns. Its properties are left out, since the journal keeps this.
    pub(super) fn of_rows(&self) -> Result<Metadata> {
        let bare = self
            .stored
            .iter()
            .map(|column| Column::new(column.name(), column.data_type().clone(), column.is_nullable()));
        let (schema_string, configuration) = (spelled(&Columns::new_unchecked(bare))?, BTreeMap::new());
        Ok(Metadata {
            id: String::new(),
            name: None,
            description: None,
            created_time: None,
            schema_string,
            configuration,
            ..self.metadata.clone()
        })
    }

    /// The table's names of some of the rows' columns.
    pub(super) fn names(&self, rows: &Columns, names: &[String]) -> Vec<String> {
        names.iter().filter_map(|name| Some(self.stored.get(rows.index_of(name)?)?.name().clone())).collect()
    }
}

/// A mirror has just the source's columns. A reset takes away the others, and those of another type.
fn drop_misfits(columns: &mut Vec<Column>, rows: &Columns, mirror: &Mirror) -> Result<()> {
    let fits = |column: &Column| {
        let given = rows.fields().find(|given| given.name().to_lowercase() == column.name().to_lowercase());
        let types = given.and_then(|given| arrow_field(column).ok().zip(arrow_field(given).ok()));
        types.is_some_and(|(theirs, ours)| {
            let are_numbers = theirs.data_type().is_numeric() && ours.data_type().is_numeric();
            theirs.data_type() == ours.data_type() || (are_numbers && !mirror.is_reset)
        })
    };
    match columns.extract_if(.., |column| !fits(column)).last() {
        Some(column) if !mirror.is_reset => Err(Error::refused(format!(
            "the Delta table has the column `{}` of type {}, which the rows that it mirrors lack",
            column.name(),
            column.data_type()
        ))
        .with_help(format!("`{}` gives the table the source's columns", mirror.reset_option))),
        _ => Ok(()),
    }
}

fn new_table(settings: &Settings) -> (Metadata, Protocol) {
    let retention = format!("interval {} seconds", settings.retain.as_secs());
    let is_long = settings.retain.as_secs() > 7 * 24 * 60 * 60;
    let metadata = Metadata {
        id: uuid::Uuid::new_v4().to_string(),
        name: None,
        description: None,
        format: json!({ "provider": "parquet", "options": {} }),
        schema_string: String::new(),
        partition_columns: settings.partition_by.clone(),
        created_time: Some(milliseconds(SystemTime::now())),
        configuration: BTreeMap::from_iter(
            is_long.then(|| ("delta.deletedFileRetentionDuration".to_owned(), Some(retention))),
        ),
    };
    (metadata, Protocol { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None })
}

fn with_no_zone(protocol: Protocol) -> Protocol {
    let implied = |version: i32| {
        OF_WRITER_VERSIONS
            .iter()
            .take(version as usize)
            .copied()
            .flatten()
            .map(|feature| (*feature).to_owned())
            .collect()
    };
    let mut writer: Vec<String> = protocol.writer_features.unwrap_or_else(|| implied(protocol.min_writer_version));
    let mut reader = protocol
        .reader_features
        .unwrap_or_else(|| writer.iter().filter(|feature| *feature == "columnMapping").cloned().collect());
    for features in
        [&mut reader, &mut writer].into_iter().filter(|features| features.iter().all(|feature| feature != NO_ZONE))
    {
        features.push(NO_ZONE.to_owned());
    }
    Protocol {
        min_reader_version: 3,
        min_writer_version: 7,
        reader_features: Some(reader),
        writer_features: Some(writer),
    }
}

fn check_partitions(settings: &Settings, metadata: &Metadata, columns: &[Column]) -> Result<()> {
    let (theirs, ours) = (&metadata.partition_columns, &settings.partition_by);
    let folded = |names: &[String]| names.iter().map(|name| name.to_lowercase()).collect::<HashSet<_>>();
    let refused = |message: String, help| Err(Error::refused(message).with_help(help).with_setting("partition_by"));
    if !ours.is_empty() && folded(ours) != folded(theirs) {
        let theirs = if theirs.is_empty() {
            "not partitioned".to_owned()
        } else {
            format!("partitioned by `{}`", theirs.join("`, `"))
        };
        return refused(
            format!("the Delta table is {theirs}"),
            "make `partition_by` the same, or write to another table",
        );
    }
    if theirs.len() == columns.len() {
        return refused("no column is left to store in the files".to_owned(), "leave a column out of `partition_by`");
    }
    for column in columns.iter().filter(|column| theirs.contains(column.name())) {
        let kind = arrow_field(column)?.data_type().clone();
        if kind.is_floating() || kind.is_binary() || kind.is_nested() {
            return refused(
                format!("column `{}`, of type {}, cannot name a partition", column.name(), column.data_type()),
                "partition by text, whole numbers, dates or booleans",
            );
        }
    }
    Ok(())
}

fn spelled(columns: &Columns) -> Result<String> {
    serde_json::to_string(columns).map_err(|cause| Error::invalid("cannot spell the schema").because(cause))
}

/// The rows' columns but `deleted_if`, in Delta's types.
pub(super) fn delta_columns(schema: &Schema, settings: &Settings) -> Result<Columns> {
    let (mut columns, mut mistakes, mut names) = (Vec::new(), Vec::new(), HashSet::new());
    for field in schema.fields().iter().filter(|field| Some(field.name()) != settings.deleted_if.as_ref()) {
        let (name, data_type) = (field.name(), field.data_type());
        if !names.insert(name.to_lowercase()) {
            mistakes.push(
                Error::invalid(format!("two columns are named `{name}`, since Delta ignores case"))
                    .with_help("rename one"),
            );
        }
        let given = if settings.mirror.is_some() { with_times_as_text(data_type) } else { plain(data_type) };
        match held_as(&given).and_then(|held| column_of(&Field::new(name, held, true))) {
            Some(column) => columns.push(column),
            None => mistakes.push(
                Error::invalid(format!(
                    "a Delta table cannot hold the column `{name}`, of type {}",
                    column_type(field)
                ))
                .with_help("cast it to text or leave it out, in a `sql` transform"),
            ),
        }
    }
    Error::all(mistakes).map(|()| Columns::new_unchecked(columns))
}

/// Delta has no type for a time, and a mirror no transform in which to cast one.
fn with_times_as_text(data_type: &DataType) -> DataType {
    match plain(data_type) {
        DataType::Time32(_) | DataType::Time64(_) => DataType::Utf8,
        DataType::List(item) => DataType::new_list(with_times_as_text(item.data_type()), true),
        other => other,
    }
}

fn held_as(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    let inner = |field: &FieldRef| Some(Field::new(field.name(), held_as(field.data_type())?, true));
    Some(match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Utf8 | Binary | Date32 => data_type.clone(),
        Null => Utf8,
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        FixedSizeBinary(_) => Binary,
        Decimal128(precision, scale @ 0..) | Decimal256(precision, scale @ 0..) => {
            Decimal128(*precision.min(&38), *scale)
        }
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        List(item) | FixedSizeList(item, _) => List(inner(item)?.into()),
        Struct(fields) if !fields.is_empty() => Struct(fields.iter().map(inner).collect::<Option<_>>()?),
        Map(entries, _) => {
            let Struct(pair) = held_as(entries.data_type())? else { return None };
            let key = Field::clone(pair.first()?).with_nullable(false);
            Map(Field::new(entries.name(), Struct(vec![key.into(), pair.get(1)?.clone()].into()), false).into(), false)
        }
        _ => return None,
    })
}

/// Whether such values belong in such a column. Each is still checked.
fn accepts(column: &DataType, given: &DataType) -> bool {
    match (column, given) {
        (DataType::List(column), DataType::List(given)) | (DataType::Map(column, _), DataType::Map(given, _)) => {
            accepts(column.data_type(), given.data_type())
        }
        (DataType::Struct(columns), DataType::Struct(given)) => {
            columns.len() == given.len()
                && columns.iter().zip(given).all(|(a, b)| a.name() == b.name() && accepts(a.data_type(), b.data_type()))
        }
        _ => column == given || (column.is_numeric() && given.is_numeric()),
    }
}

/// The values in a column's type, unless that would change one.
pub(super) fn conform(values: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    let (name, wanted) = (column.name(), column.data_type());
    let failed =
        |cause| Error::data(format!("cannot store the column `{name}` as {}", column_type(column))).because(cause);
    let given = crate::layout::cast(values, &Field::new(name, plain(values.data_type()), true))?;
    let stored = cast(&given, wanted).map_err(failed)?;
    if given.data_type() == wanted || given.data_type().is_null() {
        return Ok(stored);
    }
    let back = cast(&stored, given.data_type()).map_err(failed)?;
    let changed =
        (*back != *given).then(|| (0..given.len()).find(|&row| *back.slice(row, 1) != *given.slice(row, 1))).flatten();
    let Some(row) = changed else { return Ok(stored) };
    let value = array_value_to_string(&given, row).unwrap_or_default();
    Err(Error::data(format!(
        "column `{name}` of the Delta table is {}, and would change a value\nthe value is {value:.200}",
        column_type(column)
    ))
    .with_help("round or cast it in a `sql` transform, or reject such rows with a `validate` rule")
    .in_row(row))
}

/// Refuses a null, except in the rows that are `excused`.
pub(super) fn check_not_null(values: &ArrayRef, name: &str, excused: Option<&BooleanArray>) -> Result<()> {
    let is_wrong = |row: &usize| values.is_null(*row) && !excused.is_some_and(|excused| excused.value(*row));
    let Some(row) = (values.null_count() > 0).then(|| (0..values.len()).find(is_wrong)).flatten() else {
        return Ok(());
    };
    Err(Error::data(format!("column `{name}` of the Delta table cannot be null, but a row has a null"))
        .with_help("reject such rows with a `validate` rule, or declare the column `not null` in the source")
        .in_row(row))
}
