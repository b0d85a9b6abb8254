//! Matches the rows' columns to a table's, and declares those that it lacks.

use std::collections::HashMap;
use std::mem::discriminant;

use fanfold::arrow::datatypes::{Field, Schema};
use fanfold::output::{Mode, SourceTable};
use fanfold::schema::{TextForm, text_form, type_name};
use fanfold::{Error, Result};
use fanfold_database::{Dialect, TableName};

use crate::alter::{is_narrower, widened};
use crate::engine;
use crate::engine::{Server, Table, TableColumn};
use crate::like::LikeTypes;
use crate::output::SqlOutput;
use crate::settings::listed;
use crate::target::{Column, Target};
use crate::types::{ColumnType, JsonStorage, Kind};

/// Chooses the columns for one output's rows.
pub(crate) struct ColumnChooser<'a> {
    pub(crate) output: &'a SqlOutput,
    pub(crate) server: &'a Server,
    pub(crate) like: LikeTypes,
}

impl ColumnChooser<'_> {
    /// Gives the target its columns, and notes which of them the table has yet to gain, widen or lose.
    pub(crate) fn choose(&self, schema: &Schema, table: Option<&Table>, target: &mut Target) -> Result<()> {
        let fields = schema.fields().iter().enumerate();
        target.columns = match table {
            Some(table) => all(fields.map(|(index, field)| self.fit(index, field, table, target)))?,
            None => {
                check_width(schema, target.dialect)?;
                all(fields.map(|(index, field)| self.declare(index, field, target)))?
            }
        };
        check_distinct(schema, target)?;
        for index in target.key.iter().chain(&target.latest_by) {
            target.columns[*index].nullable = false;
        }
        check_ordered(schema, target)?;
        table.filter(|_| self.is_mirror()).map_or(Ok(()), |table| self.drop_others(table, target))
    }

    fn is_mirror(&self) -> bool {
        self.output.mode == Mode::Mirror
    }

    fn is_reset(&self) -> bool {
        self.output.source.as_ref().is_some_and(SourceTable::is_reset)
    }

    fn reset_option(&self) -> String {
        self.output.source.clone().unwrap_or_default().reset_option()
    }

    fn declare(&self, index: usize, field: &Field, target: &Target) -> Result<Column> {
        let mut column = declare_column(index, field, target, self.server)?;
        if let Some((declared, holds)) = self.like.get(field.name()) {
            (column.declared, column.holds) = (declared.clone(), holds.clone());
        }
        // The source may drop a NOT NULL at any time.
        Ok(Column { nullable: column.nullable || self.is_mirror(), ..column })
    }

    fn fit(&self, index: usize, field: &Field, table: &Table, target: &mut Target) -> Result<Column> {
        let (found, like) = (find_column(table, field.name()), self.like.get(field.name()));
        let mut matched = match found.zip(like) {
            Some((found, (declared, holds))) if found.column.declared == *declared && !found.is_generated => {
                Ok(Column { holds: holds.clone(), ..found.column.clone() })
            }
            _ => match_column(field, table, &target.table),
        };
        let is_key = target.key.contains(&index);
        if self.output.adds_columns() && !is_key {
            let is_text = |column: &Column| matches!(column.holds, ColumnType::Text { .. });
            let new = || self.declare(index, &field.clone().with_nullable(true), target);
            // A column of text takes nearly anything, but would not show it as the source now does.
            let is_outdated = |old: &Column| match like {
                Some((_, holds)) => discriminant(holds) != discriminant(&old.holds),
                None => is_text(old) && !field.data_type().is_string() && new().is_ok_and(|new| !is_text(&new)),
            };
            let is_renewed = found
                .filter(|found| self.is_reset() && !found.is_generated && matched.as_ref().map_or(true, is_outdated));
            if found.is_none() || is_renewed.is_some() {
                let new = new();
                target.dropped.extend(is_renewed.map(|found| found.column.name.clone()));
                target.added.push(index);
                return new;
            }
        }
        // Other tables may hold copies of the columns that identify a version.
        if self.output.adds_columns()
            && (self.is_mirror() || !target.identifies_version(index))
            && let Ok(column) = &mut matched
        {
            let like = like.map(|(declared, holds)| Column {
                declared: declared.clone(),
                holds: holds.clone(),
                ..column.clone()
            });
            let wider = like.filter(|like| is_narrower(column, like));
            if let Some(wider) = wider.or_else(|| widened(column, field.data_type(), target.dialect, self.server)) {
                *column = wider;
                target.widened.push(index);
            }
        }
        matched.map_err(|error| match self.is_mirror() && found.is_some() {
            true if is_key => error.with_help("drop the copy's table, and the next run makes it anew"),
            true => error.with_help(format!("`{}` gives the column the source's type", self.reset_option())),
            false => error,
        })
    }

    /// A column that the source has lost would go stale in a mirror. One with a default is taken for the user's own.
    fn drop_others(&self, table: &Table, target: &mut Target) -> Result<()> {
        let is_other = |found: &&TableColumn| {
            !found.has_default
                && target.columns.iter().all(|column| !column.name.eq_ignore_ascii_case(&found.column.name))
        };
        let others = Vec::from_iter(table.columns.iter().filter(is_other).map(|found| found.column.name.clone()));
        if !others.is_empty() && !self.is_reset() {
            return Err(Error::refused(format!(
                "table `{}` has {}, which the rows that it mirrors lack",
                target.table,
                listed(&others)
            ))
            .with_help(format!("`{}` drops such columns; to keep one, give it a default", self.reset_option())));
        }
        target.dropped.extend(others);
        Ok(())
    }
}

fn match_column(field: &Field, table: &Table, name: &TableName) -> Result<Column> {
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

fn declare_column(index: usize, field: &Field, target: &Target, server: &Server) -> Result<Column> {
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
