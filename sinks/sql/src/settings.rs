//! The mistakes that show without a database.

use fanfold::arrow::datatypes::Schema;
use fanfold::output::{Mode, SourceTable};
use fanfold::{Error, Result};
use fanfold_database::{Dialect, TableName};

use crate::SqlOutput;
use crate::types::Kind;

/// Starts the names of the ledger, of temporary tables and of MySQL's unpublished ones.
pub(crate) const RESERVED_PREFIX: &str = "_fanfold_";

pub(crate) fn check(output: &SqlOutput, schema: &Schema) -> Result<()> {
    let mut errors = Vec::new();
    match output.url() {
        Ok(url) => {
            errors.extend(check_table(&output.table, url.dialect()).err());
            errors.extend(schema.fields().iter().filter_map(|field| name_error("column", field.name(), url.dialect())));
        }
        Err(error) => errors.push(error),
    }
    errors.extend(check_mode(output).err());
    errors.extend(column_list_errors("key", &output.key, schema));
    errors.extend(column_list_errors("partition_by", &output.partition_by, schema));
    errors.extend(column_list_errors("latest_by", &output.latest_by, schema));
    errors.extend(column_list_errors("deleted_if", output.deleted_if.as_slice(), schema));
    errors.extend(version_errors(output, schema));
    if schema.fields().is_empty() {
        errors.push(Error::invalid("the rows have no columns"));
    }
    for field in schema.fields().iter().filter(|field| Kind::of(field.data_type()).is_none()) {
        let message = format!("column `{}` has the type {}, which no table can hold", field.name(), field.data_type());
        errors.push(Error::invalid(message).with_help("cast the column or leave it out, in a `sql` transform"));
    }
    Error::all(errors)
}

fn check_mode(output: &SqlOutput) -> Result<()> {
    let (message, setting) = match output.mode {
        Mode::Upsert if output.key.is_empty() => ("mode `upsert` needs `key`, the columns that identify a row", "mode"),
        Mode::Mirror if output.key.is_empty() && output.source.is_none() => {
            ("mode `mirror` needs `key`, unless its input is a table that has a primary key", "mode")
        }
        Mode::Mirror if output.source.as_ref().is_some_and(|table| table.is_logged() && table.key() != output.key) => {
            ("a log names rows by their table's own key, so a mirror of it takes no other", "key")
        }
        Mode::ReplacePartitions if output.partition_by.is_empty() => {
            ("mode `replace_partitions` needs `partition_by`, the columns that make a partition", "mode")
        }
        Mode::Append | Mode::Replace | Mode::Upsert | Mode::Mirror if !output.partition_by.is_empty() => {
            ("`partition_by` has no effect on a table unless `mode` is `replace_partitions`", "partition_by")
        }
        mode if mode != Mode::Upsert && !output.latest_by.is_empty() => {
            ("`latest_by` needs `mode = \"upsert\"`", "latest_by")
        }
        mode if mode != Mode::Upsert
            && output.deleted_if.as_ref().is_some_and(|flag| mode != Mode::Mirror || flag != SourceTable::DELETED) =>
        {
            ("`deleted_if` needs `mode = \"upsert\"`", "deleted_if")
        }
        Mode::Append | Mode::Replace | Mode::Upsert | Mode::ReplacePartitions | Mode::Mirror => return Ok(()),
        _ => ("a `sql` output does not have this mode", "mode"),
    };
    Err(Error::invalid(message).with_setting(setting))
}

fn version_errors(output: &SqlOutput, schema: &Schema) -> Vec<Error> {
    let kind_of = |name: &str| Kind::of(schema.field_with_name(name).ok()?.data_type());
    let mut errors = Vec::new();
    for name in &output.latest_by {
        let why = match kind_of(name) {
            _ if output.key.contains(name) => "is part of `key`, and so the same in all of a key's versions",
            Some(Kind::Nested | Kind::Null | Kind::Binary) => "has a type that does not order versions",
            _ => continue,
        };
        let help = "name a column that grows with each version, such as a time or a number";
        errors.push(Error::invalid(format!("column `{name}` {why}")).with_help(help).with_setting("latest_by"));
    }
    if let Some(name) = &output.deleted_if {
        let why = match kind_of(name) {
            _ if output.key.contains(name) || output.latest_by.contains(name) => {
                "is not stored, so it cannot be in `key` or `latest_by`"
            }
            Some(Kind::Boolean) | None => return errors,
            Some(_) => "is not a boolean",
        };
        let help = "declare it `boolean`, or make one in a `sql` transform, as in `status = 'deleted' as is_deleted`";
        errors.push(Error::invalid(format!("column `{name}` {why}")).with_help(help).with_setting("deleted_if"));
    }
    errors
}

fn column_list_errors(setting: &str, names: &[String], schema: &Schema) -> Vec<Error> {
    let check = |(index, name): (usize, &String)| {
        if names[..index].contains(name) {
            return Some(Error::invalid(format!("`{setting}` names column `{name}` twice")));
        }
        let known = listed(schema.fields().iter().map(|field| field.name()));
        schema.index_of(name).is_err().then(|| {
            Error::invalid(format!("`{setting}` names column `{name}`, which the rows lack"))
                .with_help(format!("their columns are {known}"))
        })
    };
    names.iter().enumerate().filter_map(check).map(|error| error.with_setting(setting)).collect()
}

fn check_table(text: &str, dialect: Dialect) -> Result<()> {
    let table = TableName::parse(text, dialect)?;
    let lower = table.name.to_lowercase();
    let reserved = lower.starts_with(RESERVED_PREFIX) || (dialect == Dialect::Sqlite && lower.starts_with("sqlite_"));
    let errors = [
        reserved.then(|| Error::invalid(format!("the table name `{table}` is reserved"))),
        table.schema.as_ref().and_then(|schema| name_error("schema", schema, dialect)),
        name_error("table", &table.name, dialect),
    ];
    Error::all(errors.into_iter().flatten().map(|error| error.with_setting("table")))
}

/// PostgreSQL would cut a long name silently, so that two tables became one.
fn name_error(what: &str, name: &str, dialect: Dialect) -> Option<Error> {
    // MySQL names a table's file after it, spending up to five bytes on an unusual character.
    let file_name_bytes = || name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { 1 } else { 5 });
    let why = match dialect {
        _ if name.is_empty() || name.contains('\0') => "is empty or holds a NUL character",
        Dialect::Postgres if name.len() > 63 => "is over PostgreSQL's limit of 63 bytes",
        Dialect::MySql if name.chars().count() > 64 => "is over MySQL's limit of 64 characters",
        Dialect::MySql if what != "column" && file_name_bytes().sum::<usize>() > 250 => {
            "is over MySQL's limit on the length of a table's file name"
        }
        Dialect::MySql if name.ends_with(char::is_whitespace) || name.chars().any(|c| c > '\u{ffff}') => {
            "ends in a space or holds a character such as an emoji, which MySQL does not allow"
        }
        _ => return None,
    };
    Some(Error::invalid(format!("the {what} name `{name}` {why}")).with_help(format!("rename the {what}")))
}

/// Formats names as "`a`, `b`".
pub(crate) fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}
