//! Matches the rows' columns to a table's, and declares those that it lacks.

use std::collections::HashMap;

use fanfold::arrow::datatypes::{Field, Schema};
use fanfold::schema::{TextForm, text_form, type_name};
use fanfold::{Error, Result};
use fanfold_database::{Dialect, TableName};

use crate::alter::widened;
use crate::engine;
use crate::engine::{Server, Table, TableColumn};
use crate::mirror::MirrorColumns;
use crate::mirror::like::LikeTypes;
use crate::output::SqlOutput;
use crate::settings::listed;
use crate::target::{Column, Target};
use crate::types::{ColumnType, JsonStorage, Kind};

/// Gives the target its columns, and notes which of them the table has yet to gain, widen or lose.
pub(crate) fn choose_columns(
    output: &SqlOutput,
    schema: &Schema,
    table: Option<&Table>,
    (server, like): (&Server, &LikeTypes),
    target: &mut Target,
) -> Result<()> {
    let (fields, mirror) = (schema.fields().iter().enumerate(), MirrorColumns::of(output, server, like));
    table.map_or_else(|| check_width(schema, target.dialect), |_| Ok(()))?;
    target.columns = all(fields.map(|(index, field)| match (table, &mirror) {
        (None, None) => declare_column(index, field, target, server),
        (None, Some(mirror)) => mirror.declare(index, field, target),
        (Some(table), None) if output.adds_columns() => evolve_column(index, field, table, target, server),
        (Some(table), None) => match_column(field, table, &target.table),
        (Some(table), Some(mirror)) => mirror.fit(index, field, table, target),
    }))?;
    check_distinct(schema, target)?;
    for index in target.key.iter().chain(&target.latest_by) {
        target.columns[*index].nullable = false;
    }
    check_ordered(schema, target)?;
    table.zip(mirror).map_or(Ok(()), |(table, mirror)| mirror.drop_others(table, target))
}

/// The column as it is to be.
fn evolve_column(index: usize, field: &Field, table: &Table, target: &mut Target, server: &Server) -> Result<Column> {
    if find_column(table, field.name()).is_none() && !target.key.contains(&index) {
        target.added.push(index);
        return declare_column(index, &field.clone().with_nullable(true), target, server);
    }
    let column = match_column(field, table, &target.table)?;
    // Other tables may hold copies of the columns that identify a version.
    let wider =
        widened(&column, field.data_type(), target.dialect, server).filter(|_| !target.identifies_version(index));
    target.widened.extend(wider.as_ref().map(|_| index));
    Ok(wider.unwrap_or(column))
}

pub(crate) fn match_column(field: &Field, table: &Table, name: &TableName) -> Result<Column> {
    let Some(found) = find_column(table, field.name()) else {
        let known = listed(table.columns.iter().map(|found| &found.column.name));
        return Err(Error::refused(format!("table `{name}` has no column `{}`", field.name())).with_help(format!(
            "set `new_columns = \"add\"`, add the column yourself, or leave it out of the rows; the table has {known}"
        )));
    };
    let mut column = found.column.clone();
    if found.is_generated {
        return Err(Error::refused(format!("column `{}` of table `{name}` is generated", column.name))
            .with_help("leave it out of the rows, in a `sql` transform"));
    }
    // PostgreSQL reads an interval's text exactly, where the column has no limits.
    if column.holds == ColumnType::Interval && Kind::of(field.data_type()) == Some(Kind::Text) {
        column.holds = ColumnType::Parsed;
    }
    if !column.holds.accepts(field.data_type()) {
        return Err(mismatch(field, &column, name));
    }
    Ok(column)
}

/// Refuses a `latest_by` that the database would not order as its values are.
fn check_ordered(schema: &Schema, target: &Target) -> Result<()> {
    Error::all(target.latest_by.iter().filter_map(|&index| {
        let Column { name, declared, holds, .. } = &target.columns[index];
        (schema.field(index).data_type().is_numeric() && matches!(holds, ColumnType::Text { .. })).then(|| {
            Error::refused(format!(
                "column `{name}` of table `{}` is {declared}, in which 10 comes before 9",
                target.table
            ))
            .with_help("give it a type of number")
            .with_setting("latest_by")
        })
    }))
}

/// The column of exactly this name, or else the only one whose name differs in case alone.
pub(crate) fn find_column<'t>(table: &'t Table, name: &str) -> Option<&'t TableColumn> {
    table.column(name).or_else(|| {
        let mut alike = table.columns.iter().filter(|found| found.column.name.to_lowercase() == name.to_lowercase());
        alike.next().filter(|_| alike.next().is_none())
    })
}

fn mismatch(field: &Field, column: &Column, table: &TableName) -> Error {
    let why = match (&column.holds, Kind::of(field.data_type())) {
        (ColumnType::Timestamp { .. }, Some(Kind::Instant)) => "would drop the time zone of",
        (ColumnType::Timestamp { .. }, Some(Kind::Timestamp | Kind::Date)) => "would have to guess the time zone of",
        _ => "cannot hold",
    };
    let Column { name, declared, .. } = column;
    let given = type_name(field.data_type());
    Error::refused(format!("column `{name}` of table `{table}` is {declared}, which {why} the rows' {given}"))
        .with_help("give the rows that type, in the source's `schema` or with a cast in a `sql` transform")
}

fn check_width(schema: &Schema, dialect: Dialect) -> Result<()> {
    let limit = match dialect {
        Dialect::Sqlite => 2000,
        Dialect::Postgres => 1600,
        Dialect::MySql => 1017,
    };
    if schema.fields().len() > limit {
        let count = schema.fields().len();
        return Err(Error::refused(format!("the rows have {count} columns, over this database's limit of {limit}")));
    }
    Ok(())
}

pub(crate) fn declare_column(index: usize, field: &Field, target: &Target, server: &Server) -> Result<Column> {
    let name = field.name().clone();
    if target.dialect == Dialect::Postgres && ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"].contains(&&*name) {
        return Err(Error::refused(format!("PostgreSQL keeps the column name `{name}` for itself"))
            .with_help("rename the column"));
    }
    let is_compared = target.key.contains(&index) || target.partition_by.contains(&index);
    let compared_among = is_compared.then_some(target.key.len().max(1));
    let declared = match text_form(field).filter(|_| target.dialect == Dialect::Postgres) {
        Some(TextForm::Uuid) => Some(("uuid".to_owned(), ColumnType::Uuid)),
        Some(TextForm::Json) => Some(("jsonb".to_owned(), ColumnType::Json { storage: JsonStorage::Jsonb })),
        _ => engine::catalog(target.dialect).declare(field.data_type(), compared_among, server),
    };
    let Some((declared, holds)) = declared else {
        return Err(Error::refused(format!(
            "this database has no type for column `{name}`, {}",
            type_name(field.data_type())
        ))
        .with_help("cast the column or leave it out, in a `sql` transform"));
    };
    Ok(Column { name, declared, holds, nullable: field.is_nullable() })
}

fn check_distinct(schema: &Schema, target: &Target) -> Result<()> {
    let mut seen = HashMap::new();
    Error::all(schema.fields().iter().zip(&target.columns).filter_map(|(field, column)| {
        let name = match target.dialect {
            Dialect::Postgres => column.name.clone(),
            Dialect::Sqlite => column.name.to_ascii_lowercase(),
            Dialect::MySql => column.name.to_lowercase(),
        };
        let earlier = seen.insert(name, field.name())?;
        let message = format!("the rows' `{earlier}` and `{}` are one column to this database", field.name());
        Some(Error::refused(message).with_help("rename one of them, in a `sql` transform"))
    }))
}

fn all<T>(results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut errors = Vec::new();
    let values = results.filter_map(|result| result.map_err(|error| errors.push(error)).ok()).collect();
    Error::all(errors).map(|()| values)
}
