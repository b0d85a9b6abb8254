//! How the rows' columns meet a table's, and the statements that follow from that.

use fanfold::arrow::datatypes::{Field, Schema};
use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::CassandraOutput;
use crate::catalog::{Kind, Table, TableColumn};
use crate::connection::quoted;
use crate::types::{CqlType, normal};

/// The table as a run found it, or will create it. The journal stores this, so later versions must read it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) keyspace: String,
    pub(crate) table: String,
    /// Those that are written: the partition key, the clustering columns, then the others.
    pub(crate) columns: Vec<Column>,
    pub(crate) partition_columns: usize,
    pub(crate) key_columns: usize,
    pub(crate) deleted_if: Option<String>,
    pub(crate) mutation_bytes: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// Its name in the rows, which may differ in case.
    pub(crate) field: String,
    pub(crate) declared: String,
    pub(crate) holds: CqlType,
    pub(crate) max_bytes: Option<usize>,
}

impl Target {
    pub(crate) fn new(
        output: &CassandraOutput,
        schema: &Schema,
        keyspace: String,
        table: Option<Table>,
        mutation_bytes: usize,
    ) -> Result<Self> {
        let stored = schema.fields().iter().map(|field| &**field);
        let stored = Vec::from_iter(stored.filter(|field| Some(field.name()) != output.deleted_if.as_ref()));
        let table = table.map_or_else(|| new_table(output, &stored), Ok)?;
        let is_key = |column: &&TableColumn| column.kind <= Kind::Clustering;
        let key = Vec::from_iter(table.columns.iter().filter(is_key).map(|column| &column.name));
        if table.columns.iter().any(|column| column.holds == CqlType::Counter) {
            return Err(Error::refused(format!(
                "table `{}` has counters, which a repeated write would count twice",
                table.name
            ))
            .with_help("write the totals to a table with a bigint column")
            .with_setting("table"));
        }

        let (mut columns, mut mistakes) = (Vec::new(), Vec::new());
        for field in stored {
            match meet(field, &table) {
                Ok((place, _)) if columns.iter().any(|(taken, _)| *taken == place) => mistakes.push(
                    Error::refused(format!("two columns of the rows would go to `{}`", table.columns[place].name))
                        .with_help("rename one"),
                ),
                Ok(met) => columns.push(met),
                Err(mistake) => mistakes.push(mistake),
            }
        }
        Error::all(mistakes)?;
        columns.sort_by_key(|(place, _)| *place);
        let given =
            Vec::from_iter(columns.iter().filter(|(place, _)| *place < key.len()).map(|(_, column)| &column.field));
        let is_named = output.key.is_empty()
            || (output.key.len() == given.len() && given.iter().all(|name| output.key.contains(name)));
        if given.len() < key.len() || !is_named {
            let (why, help) = match given.len() < key.len() {
                true => ("the rows lack some of it", "add those columns to the rows"),
                false => ("`key` names another", "remove `key`, or write to a table with that key"),
            };
            let message = format!("the primary key of table `{}` is {}, and {why}", table.name, listed(&key));
            return Err(Error::refused(message).with_help(help).with_setting("key"));
        }
        Ok(Self {
            keyspace,
            columns: columns.into_iter().map(|(_, column)| column).collect(),
            partition_columns: table.columns.iter().filter(|column| column.kind == Kind::Partition).count(),
            key_columns: key.len(),
            table: table.name,
            deleted_if: output.deleted_if.clone(),
            mutation_bytes,
        })
    }

    /// Refuses a table that the staged rows no longer fit.
    pub(crate) fn check_still_fits(&self, table: &Table) -> Result<()> {
        let kind = |place| match place {
            _ if place < self.partition_columns => Kind::Partition,
            _ if place < self.key_columns => Kind::Clustering,
            _ => Kind::Regular,
        };
        let is_there = |(place, column): (usize, &Column)| {
            table
                .columns
                .iter()
                .any(|now| now.name == column.name && now.holds == column.holds && now.kind == kind(place))
        };
        let key_columns = table.columns.iter().filter(|column| column.kind <= Kind::Clustering).count();
        if key_columns == self.key_columns && self.columns.iter().enumerate().all(is_there) {
            return Ok(());
        }
        Err(Error::refused(format!("the columns of table `{}` have changed since the run began", self.table))
            .with_help(format!("the rows were staged for {}", self.definition())))
    }

    pub(crate) fn qualified(&self) -> String {
        format!("{}.{}", quoted(&self.keyspace), quoted(&self.table))
    }

    pub(crate) fn create(&self) -> String {
        format!("CREATE TABLE IF NOT EXISTS {} {}", self.qualified(), self.definition())
    }

    pub(crate) fn insert(&self) -> String {
        let (names, values) = (self.each(0..self.columns.len(), "", ", "), vec!["?"; self.columns.len()].join(", "));
        format!("INSERT INTO {} ({names}) VALUES ({values}) USING TIMESTAMP ?", self.qualified())
    }

    /// The timestamp is its first value.
    pub(crate) fn delete(&self) -> String {
        format!(
            "DELETE FROM {} USING TIMESTAMP ? WHERE {}",
            self.qualified(),
            self.each(0..self.key_columns, " = ?", " AND ")
        )
    }

    /// It needs the permission to write, and has no effect.
    pub(crate) fn delete_nothing(&self) -> String {
        format!("DELETE FROM {} WHERE {}", self.qualified(), self.each(0..self.partition_columns, " IN ()", " AND "))
    }

    pub(crate) fn find(&self) -> String {
        format!(
            "SELECT {} FROM {} WHERE {}",
            self.each(0..1, "", ""),
            self.qualified(),
            self.each(0..self.key_columns, " = ?", " AND ")
        )
    }

    pub(crate) fn select_all(&self) -> String {
        format!("SELECT {} FROM {}", self.each(0..self.columns.len(), "", ", "), self.qualified())
    }

    pub(crate) fn key(&self) -> Vec<String> {
        self.columns[..self.key_columns].iter().map(|column| column.field.clone()).collect()
    }

    fn definition(&self) -> String {
        let columns = String::from_iter(
            self.columns.iter().map(|column| format!("{} {}, ", quoted(&column.name), column.declared)),
        );
        let clustering = self.columns[self.partition_columns..self.key_columns].iter();
        let clustering = String::from_iter(clustering.map(|column| format!(", {}", quoted(&column.name))));
        format!("({columns}PRIMARY KEY (({}){clustering}))", self.each(0..self.partition_columns, "", ", "))
    }

    fn each(&self, places: std::ops::Range<usize>, suffix: &str, separator: &str) -> String {
        Vec::from_iter(self.columns[places].iter().map(|column| quoted(&column.name) + suffix)).join(separator)
    }
}

/// The place of the table's column that takes a field.
fn meet(field: &Field, table: &Table) -> Result<(usize, Column)> {
    let (name, given) = (field.name(), normal(field.data_type()));
    let place = [name.clone(), name.to_lowercase()]
        .iter()
        .find_map(|name| table.columns.iter().position(|column| column.name == *name));
    let place = place.ok_or_else(|| {
        let declared = CqlType::for_field(field).unwrap_or(CqlType::Text);
        Error::refused(format!("table `{}` has no column `{name}`", table.name)).with_help(format!(
            "leave it out of the rows, or run ALTER TABLE {} ADD {} {declared}",
            quoted(&table.name),
            quoted(name)
        ))
    })?;
    let TableColumn { name: own, kind, declared, holds, max_bytes } = &table.columns[place];
    if *kind == Kind::Static {
        return Err(Error::refused(format!(
            "column `{own}` is static, so the rows of a partition would overwrite each other's"
        ))
        .with_help("leave it out of the rows"));
    }
    let is_json = *holds == CqlType::Text && given.is_nested();
    if !is_json && !holds.accepts(&given) {
        let given = fanfold::schema::column_type(field);
        return Err(Error::refused(format!(
            "column `{name}` is {given}, which the {declared} of table `{}` cannot hold exactly",
            table.name
        ))
        .with_help("cast it in a `sql` transform"));
    }
    let max_bytes = if *kind == Kind::Regular { *max_bytes } else { Some(max_bytes.unwrap_or(u16::MAX.into())) };
    Ok((
        place,
        Column { name: own.clone(), field: name.clone(), declared: declared.clone(), holds: holds.clone(), max_bytes },
    ))
}

fn new_table(output: &CassandraOutput, fields: &[&Field]) -> Result<Table> {
    let key = if output.key.is_empty() { &output.source_key } else { &output.key };
    if key.is_empty() {
        return Err(Error::refused(format!("table `{}` does not exist, and creating it needs `key`", output.table))
            .with_help("set `key` to the columns that identify a row; the first becomes the partition key")
            .with_setting("table"));
    }
    let mut columns = Vec::new();
    for field in fields {
        let place = key.iter().position(|name| name == field.name());
        let can_be_key = |holds: &CqlType| place.is_none() || !holds.to_string().contains("duration");
        let holds = CqlType::for_field(field).filter(can_be_key).ok_or_else(|| {
            let (given, what) = (fanfold::schema::column_type(field), if place.is_some() { "key" } else { "table" });
            Error::refused(format!("column `{}` is {given}, which no {what} of Cassandra's can hold", field.name()))
                .with_help("cast it or leave it out, in a `sql` transform")
        })?;
        let kind = place.map_or(Kind::Regular, |place| if place == 0 { Kind::Partition } else { Kind::Clustering });
        columns.push((
            place.unwrap_or(usize::MAX),
            TableColumn { name: field.name().clone(), kind, declared: holds.to_string(), holds, max_bytes: None },
        ));
    }
    columns.sort_by_key(|(place, _)| *place);
    Ok(Table {
        name: output.table.clone(),
        id: Default::default(),
        columns: columns.into_iter().map(|(_, column)| column).collect(),
    })
}

pub(crate) fn listed(names: &[impl AsRef<str>]) -> String {
    Vec::from_iter(names.iter().map(|name| format!("`{}`", name.as_ref()))).join(", ")
}
