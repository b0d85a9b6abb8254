//! One output's table, as found before any row was read. The journal stores it as the destination's details.

use fanfold_database::{Dialect, TableName};
use serde::{Deserialize, Serialize};

use crate::sequences::Sequence;
use crate::types::ColumnType;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) dialect: Dialect,
    /// The database as its server identifies it, or a SQLite file's absolute path.
    pub(crate) database: String,
    /// The URL without its secrets.
    pub(crate) address: String,
    /// A hash of the user's name.
    pub(crate) user: u64,
    pub(crate) ledger: TableName,
    pub(crate) table: TableName,
    /// If not, the run may create it.
    pub(crate) existed: bool,
    /// One for each of the rows' columns but `deleted_if`, in their order.
    pub(crate) columns: Vec<Column>,
    /// Indexes into `columns`.
    pub(crate) key: Vec<usize>,
    pub(crate) partition_by: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) latest_by: Vec<usize>,
    /// The columns that the table lacked, and those whose type was narrower there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) added: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) widened: Vec<usize>,
    /// The table's columns that a reset takes away. Those that are also among `added` come back with another type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) dropped: Vec<String>,
    /// For a mirror of a table, the option that reloads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reset_option: Option<String>,
    /// The place of `deleted_if` among the rows' columns, and how it is staged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deleted_if: Option<(usize, Column)>,
    /// The tables in which the rows that the mode deletes would delete or change others.
    pub(crate) cascades_into: Vec<TableName>,
    /// The sequences whose columns the rows supply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) sequences: Vec<Sequence>,
    /// The columns outside the key that an upsert may not update. They are found when the table is loaded.
    #[serde(skip)]
    pub(crate) fixed: Vec<usize>,
    /// Whether an update also writes a key that may equal another of a different spelling, as `a` and `A`, or 1.0 and 1.00.
    #[serde(skip)]
    pub(crate) respells_key: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Column {
    /// As the table spells it.
    pub(crate) name: String,
    /// The type in SQL.
    pub(crate) declared: String,
    pub(crate) holds: ColumnType,
    pub(crate) nullable: bool,
}

impl Target {
    pub(crate) fn quoted_table(&self) -> String {
        self.table.quoted(self.dialect)
    }

    pub(crate) fn is_altered(&self) -> bool {
        !(self.added.is_empty() && self.widened.is_empty() && self.dropped.is_empty())
    }

    /// Whether PostgreSQL has to parse a column from text, which its binary COPY cannot do.
    pub(crate) fn has_casts(&self) -> bool {
        self.dialect == Dialect::Postgres && self.columns.iter().any(|column| column.holds == ColumnType::Parsed)
    }

    /// The index of the rows' column that goes into the table's column of this name.
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub(crate) fn pick(&self, indexes: &[usize]) -> Vec<Column> {
        indexes.iter().filter_map(|index| self.columns.get(*index)).cloned().collect()
    }

    pub(crate) fn key_columns(&self) -> Vec<Column> {
        self.pick(&self.key)
    }

    /// The columns of the staged rows. One that deletes its key has no other values, and then the flag.
    pub(crate) fn staged_columns(&self) -> Vec<Column> {
        let Some((_, flag)) = &self.deleted_if else { return self.columns.clone() };
        let staged =
            |(index, column): (usize, &Column)| Column { nullable: !self.identifies_version(index), ..column.clone() };
        self.columns.iter().enumerate().map(staged).chain([flag.clone()]).collect()
    }

    /// Whether a column is in `key` or `latest_by`.
    pub(crate) fn identifies_version(&self, column: usize) -> bool {
        self.key.contains(&column) || self.latest_by.contains(&column)
    }

    /// The columns that an upsert updates.
    pub(crate) fn value_columns(&self) -> Vec<Column> {
        let is_respelled = |index: usize| {
            self.respells_key
                && matches!(
                    self.columns[index].holds,
                    ColumnType::Text { .. } | ColumnType::Parsed | ColumnType::Float { .. }
                )
        };
        let is_updated =
            |index: &usize| (!self.key.contains(index) || is_respelled(*index)) && !self.fixed.contains(index);
        self.pick(&(0..self.columns.len()).filter(is_updated).collect::<Vec<_>>())
    }

    /// The statement that creates the missing table under `name`, perhaps with one more column.
    pub(crate) fn create_statement(&self, name: &TableName, added: Option<&str>) -> String {
        let define = |column: &Column| {
            // Without the word, an older MySQL makes a timestamp NOT NULL.
            let constraint = match (column.nullable, self.dialect) {
                (false, _) => " NOT NULL",
                (true, Dialect::MySql) => " NULL",
                (true, _) => "",
            };
            format!("{} {}{constraint}", self.dialect.quote(&column.name), column.declared)
        };
        let mut parts: Vec<String> = self.columns.iter().map(define).chain(added.map(str::to_owned)).collect();
        if !self.key.is_empty() {
            parts.push(format!("PRIMARY KEY ({})", names(self.dialect, &self.key_columns())));
        }
        format!("CREATE TABLE {} ({})", name.quoted(self.dialect), parts.join(", "))
    }
}

/// The columns' quoted names, with commas between.
pub(crate) fn names(dialect: Dialect, columns: &[Column]) -> String {
    each(dialect, columns, ", ", str::to_owned)
}

/// Makes a piece of SQL of each column's quoted name, and joins the pieces.
pub(crate) fn each(dialect: Dialect, columns: &[Column], between: &str, piece: impl Fn(&str) -> String) -> String {
    columns.iter().map(|column| piece(&dialect.quote(&column.name))).collect::<Vec<_>>().join(between)
}

/// A stable hash, for the names of locks and of unpublished tables.
pub(crate) fn hash(text: &str) -> u64 {
    twox_hash::XxHash3_64::oneshot(text.as_bytes())
}
