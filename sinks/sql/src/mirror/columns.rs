//! A mirror's columns follow those of its source.

use fanfold::arrow::datatypes::Field;
use fanfold::output::{Mode, SourceTable};
use fanfold::{Error, Result};

use super::REMAKE;
use super::like::LikeTypes;
use crate::alter::{is_narrower, widened};
use crate::columns::{declare_column, find_column, match_column};
use crate::engine::{Server, Table, TableColumn};
use crate::output::SqlOutput;
use crate::settings::listed;
use crate::target::{Column, Target};
use crate::types::{ColumnType, JsonStorage};

pub(crate) struct MirrorColumns<'a> {
    source: SourceTable,
    adds_columns: bool,
    server: &'a Server,
    like: &'a LikeTypes,
}

impl<'a> MirrorColumns<'a> {
    pub(crate) fn of(output: &SqlOutput, server: &'a Server, like: &'a LikeTypes) -> Option<Self> {
        let source = || output.source.clone().unwrap_or_default();
        (output.mode == Mode::Mirror).then(|| Self {
            source: source(),
            adds_columns: output.adds_columns(),
            server,
            like,
        })
    }

    pub(crate) fn declare(&self, index: usize, field: &Field, target: &Target) -> Result<Column> {
        // The source may drop a NOT NULL at any time.
        let mut column = declare_column(index, &field.clone().with_nullable(true), target, self.server)?;
        if let Some((declared, holds)) = self.like.get(field.name()) {
            (column.declared, column.holds) = (declared.clone(), holds.clone());
        }
        Ok(column)
    }

    pub(crate) fn fit(&self, index: usize, field: &Field, table: &Table, target: &mut Target) -> Result<Column> {
        let (is_key, new) = (target.key.contains(&index), self.declare(index, field, target)?);
        let (name, like) = (field.name(), self.like.contains_key(field.name()).then_some(&new));
        let old = match find_column(table, name) {
            None if is_key => {
                return match_column(field, table, &target.table).map_err(|error| error.with_help(REMAKE));
            }
            None if !self.adds_columns => return match_column(field, table, &target.table),
            None => {
                target.added.push(index);
                return Ok(new);
            }
            Some(found) if found.is_generated => {
                let help = "make it a plain column in the copy, as PostgreSQL's `ALTER COLUMN … DROP EXPRESSION` does";
                return match_column(field, table, &target.table).map_err(|error| error.with_help(help));
            }
            Some(found) => &found.column,
        };
        let matched = match like {
            Some(like) if old.declared == like.declared => {
                return Ok(Column { holds: like.holds.clone(), ..old.clone() });
            }
            Some(like) if field.data_type().is_string() && respells(old) => Err(Error::refused(format!(
                "column `{name}` of table `{}` is {}, which would change the spelling of the source's {}",
                target.table, old.declared, like.declared
            ))),
            _ => match_column(field, table, &target.table),
        };
        if let Some(old) = matched.as_ref().ok().filter(|_| self.adds_columns) {
            let like = like.filter(|like| is_narrower(old, like)).map(|like| Column {
                name: old.name.clone(),
                nullable: old.nullable,
                ..like.clone()
            });
            if let Some(wider) = like.or_else(|| widened(old, field.data_type(), target.dialect, self.server)) {
                target.widened.push(index);
                return Ok(wider);
            }
        }
        if self.source.is_reset() && !is_key && !matched.as_ref().is_ok_and(|old| serves_as(old, &new, like.is_some()))
        {
            target.dropped.push(old.name.clone());
            target.added.push(index);
            return Ok(new);
        }
        let help = if is_key {
            REMAKE.to_owned()
        } else {
            format!("`{}` gives the column the source's type", self.source.reset_option())
        };
        matched.map_err(|error| error.with_help(help))
    }

    /// A column that the source has lost would go stale. One with a default is taken for the user's own.
    pub(crate) fn drop_others(&self, table: &Table, target: &mut Target) -> Result<()> {
        let is_other = |found: &&TableColumn| {
            !found.has_default
                && target.columns.iter().all(|column| !column.name.eq_ignore_ascii_case(&found.column.name))
        };
        let others = Vec::from_iter(table.columns.iter().filter(is_other).map(|found| found.column.name.clone()));
        if !others.is_empty() && !self.source.is_reset() {
            return Err(Error::refused(format!(
                "table `{}` has {}, which the rows that it mirrors lack",
                target.table,
                listed(&others)
            ))
            .with_help(format!(
                "`{}` drops such columns; to keep one, give it a default",
                self.source.reset_option()
            )));
        }
        target.dropped.extend(others);
        Ok(())
    }
}

/// Whether it stores text in a form of its own.
fn respells(column: &Column) -> bool {
    match column.holds {
        ColumnType::Json { storage } => storage != JsonStorage::Text,
        ColumnType::Uuid | ColumnType::Parsed | ColumnType::Interval | ColumnType::Decimal { .. } => true,
        _ => column.declared.starts_with("character("),
    }
}

/// Whether a reset leaves a column whose type is not ours, since the user may have chosen it.
fn serves_as(old: &Column, new: &Column, is_like: bool) -> bool {
    match (&old.holds, &new.holds) {
        (ColumnType::Text { .. }, ColumnType::Text { .. }) => true,
        (
            ColumnType::Enum { .. } | ColumnType::Json { .. } | ColumnType::Uuid | ColumnType::Parsed,
            ColumnType::Text { .. },
        ) => !is_like,
        (own, other) => own == other || is_narrower(new, old),
    }
}
