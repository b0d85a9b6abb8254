//! Finds an output's table, and refuses all that is known to fail before any row is read. It changes nothing.

use std::collections::HashMap;
use std::time::Duration;

use fanfold::arrow::datatypes::{DataType, Field, Schema};
use fanfold::output::{Destination, Mode, NewColumns};
use fanfold::schema::{TextForm, text_form, type_name};
use fanfold::{Error, Result};
use fanfold_database::{DatabaseUrl, Dialect, SqliteAccess, TableName};

use crate::engine::{self, Server, Table, TableColumn, sqlite};
use crate::session::Session;
use crate::settings::listed;
use crate::target::{Column, Target, hash};
use crate::types::{ColumnType, JsonStorage, Kind};
use crate::versions::DELETED;
use crate::{SqlOutput, alter, ledger, settings};

const TIME_LIMIT: Duration = Duration::from_secs(60);

pub(crate) async fn destination(output: &SqlOutput, schema: &Schema) -> Result<Destination> {
    settings::check(output, schema)?;
    let url = output.url()?;
    let name = TableName::parse(&output.table, url.dialect())?;
    let (server, target, parents) = match url.sqlite_path()? {
        None => inspect(output, schema, &url, &name).await?,
        Some(path) => {
            sqlite::check_writable(&path)?;
            let url = DatabaseUrl::sqlite(&path);
            if path.exists() {
                inspect(output, schema, &url, &name).await?
            } else {
                let server = sqlite::identify(&url)?;
                let found = Found { server: &server, ledger: ledger::name_in(None), name, table: None };
                let target = found.into_target(output, schema, &url)?;
                (server, target, Vec::new())
            }
        }
    };
    let identity = |table: &TableName| match url.dialect() {
        Dialect::Sqlite => format!("{}/{}", server.database, table.to_string().to_ascii_lowercase()),
        _ => format!("{}/{table}", server.database),
    };
    let destination = Destination::new(format!("{} table {}", target.address, target.table))
        .identified_by(identity(&target.table))
        .pointing_at(parents.iter().map(identity).collect())
        .in_group(format!("{} {}", server.database, server.instance))
        .holding_locks()
        .with_details(&target)?;
    let destination = url.sqlite_path()?.as_deref().into_iter().fold(destination, Destination::stored_in);
    // An append to PostgreSQL blocks no reader or writer of other rows, so holding its locks for longer costs little.
    let preloads = url.dialect() == Dialect::Postgres
        && output.mode == Mode::Append
        && target.added.is_empty()
        && target.widened.is_empty();
    Ok(if preloads { destination.preloading() } else { destination })
}

/// Also gives the tables that it points at.
async fn inspect(
    output: &SqlOutput,
    schema: &Schema,
    url: &DatabaseUrl,
    name: &TableName,
) -> Result<(Server, Target, Vec<TableName>)> {
    let catalog = engine::catalog(url.dialect());
    let mut session = Session::open(url, SqliteAccess::Write).await?;
    let inspecting = async {
        let server = catalog.identify(&mut session).await?;
        let name = catalog.resolve(&mut session, name).await.map_err(|error| error.with_setting("table"))?;
        let table = catalog.describe(&mut session, &name).await.map_err(|error| error.with_setting("table"))?;
        let ledger = catalog.find_ledger(&mut session, &name).await?;
        let parents = table.as_ref().map(|table| table.parents.clone()).unwrap_or_default();
        let mut target = Found { server: &server, ledger, name, table }.into_target(output, schema, url)?;
        if target.existed {
            catalog.check_rules(&mut session, &target, output.mode).await?;
            target.sequences = catalog.sequences(&mut session, &target).await?;
        }
        catalog.check_privileges(&mut session, &target, output.mode).await?;
        if target.existed && matches!(output.mode, Mode::Replace | Mode::ReplacePartitions) {
            target.cascades_into = catalog.cascades_into(&mut session, &target.table).await?;
        }
        Ok((server, target, parents))
    };
    let result = tokio::time::timeout(TIME_LIMIT, inspecting).await;
    session.close().await;
    result.unwrap_or_else(|_| Err(Error::transient(format!("{url} did not answer in {} s", TIME_LIMIT.as_secs()))))
}

struct Found<'a> {
    server: &'a Server,
    ledger: TableName,
    name: TableName,
    table: Option<Table>,
}

impl Found<'_> {
    fn into_target(self, output: &SqlOutput, schema: &Schema, url: &DatabaseUrl) -> Result<Target> {
        let (catalog, flag) =
            (engine::catalog(url.dialect()), output.deleted_if.as_ref().and_then(|name| schema.index_of(name).ok()));
        let flag_column = catalog.declare(&DataType::Boolean, None, self.server).map(|(declared, holds)| Column {
            name: DELETED.to_owned(),
            declared,
            holds,
            nullable: false,
        });
        let schema =
            &schema.project(&Vec::from_iter((0..schema.fields().len()).filter(|column| Some(*column) != flag)))?;
        let indexes = |names: &[String]| names.iter().filter_map(|name| schema.index_of(name).ok()).collect();
        let mut target = Target {
            dialect: url.dialect(),
            database: self.server.database.clone(),
            address: url.to_string(),
            user: hash(&self.server.user),
            ledger: self.ledger,
            table: self.name,
            existed: self.table.is_some(),
            columns: Vec::new(),
            key: indexes(&output.key),
            partition_by: indexes(&output.partition_by),
            latest_by: indexes(&output.latest_by),
            added: Vec::new(),
            widened: Vec::new(),
            deleted_if: flag.zip(flag_column),
            cascades_into: Vec::new(),
            sequences: Vec::new(),
            fixed: Vec::new(),
        };
        target.columns = match &self.table {
            Some(table) if output.new_columns == NewColumns::Add => {
                evolve_columns(schema, table, &mut target, self.server)?
            }
            Some(table) => all(schema.fields().iter().map(|field| match_column(field, table, &target.table)))?,
            None => declare_columns(schema, &target, self.server)?,
        };
        check_distinct(schema, &target)?;
        for index in target.key.iter().chain(&target.latest_by) {
            target.columns[*index].nullable = false;
        }
        check_ordered(schema, &target)?;
        if let Some(table) = &self.table {
            check_takes_rows(table, &target, output.mode)?;
        }
        Ok(target)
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

/// The columns as they are to be, noting in the target which of them the table has yet to gain or widen.
fn evolve_columns(schema: &Schema, table: &Table, target: &mut Target, server: &Server) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for (index, field) in schema.fields().iter().enumerate() {
        if find_column(table, field.name()).is_none() && !target.key.contains(&index) {
            columns.push(declare_column(index, &Field::clone(field).with_nullable(true), target, server));
            target.added.push(index);
            continue;
        }
        let mut column = match_column(field, table, &target.table);
        // Other tables may hold copies of these columns.
        if !target.identifies_version(index)
            && let Ok(column) = &mut column
            && let Some(wider) = alter::widened(column, field.data_type(), target.dialect, server)
        {
            *column = wider;
            target.widened.push(index);
        }
        columns.push(column);
    }
    all(columns.into_iter())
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

fn declare_columns(schema: &Schema, target: &Target, server: &Server) -> Result<Vec<Column>> {
    let limit = match target.dialect {
        Dialect::Sqlite => 2000,
        Dialect::Postgres => 1600,
        Dialect::MySql => 1017,
    };
    if schema.fields().len() > limit {
        let count = schema.fields().len();
        return Err(Error::refused(format!("the rows have {count} columns, over this database's limit of {limit}")));
    }
    all(schema.fields().iter().enumerate().map(|(index, field)| declare_column(index, field, target, server)))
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

fn check_takes_rows(table: &Table, target: &Target, mode: Mode) -> Result<()> {
    let name = &target.table;
    let is_given = |found: &TableColumn| target.columns.iter().any(|column| column.name == found.column.name);
    let lacking = table.columns.iter().filter(|found| !found.column.nullable && !found.has_default && !is_given(found));
    let mut errors: Vec<Error> = lacking
        .map(|TableColumn { column, .. }| {
            let column = &column.name;
            Error::refused(format!(
                "the rows lack column `{column}` of table `{name}`, which is NOT NULL with no default"
            ))
            .with_help("add it to the rows, or give it a default")
        })
        .collect();
    let key = target.key_columns();
    if mode == Mode::Upsert && table.unique_key(&key).is_none() {
        let key = listed(key.iter().map(|column| &column.name));
        errors.push(
            Error::refused(format!("table `{name}` has no primary key or unique index on exactly {key}"))
                .with_help("an upsert finds rows by such an index: create one, or set `key` to the columns of another")
                .with_setting("key"),
        );
    }
    Error::all(errors)
}

fn all<T>(results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut errors = Vec::new();
    let values = results.filter_map(|result| result.map_err(|error| errors.push(error)).ok()).collect();
    Error::all(errors).map(|()| values)
}
