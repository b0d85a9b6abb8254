//! Finds an output's table, and refuses all that is known to fail before any row is read. It changes nothing.

use std::time::Duration;

use fanfold::arrow::datatypes::{DataType, Schema};
use fanfold::output::{Destination, Mode, SourceTable};
use fanfold::{Error, Result};
use fanfold_database::{DatabaseUrl, Dialect, SqliteAccess, TableName};

use crate::columns::choose_columns;
use crate::engine::{Server, Table, TableColumn, sqlite};
use crate::group::acts_as;
use crate::mirror::like::LikeTypes;
use crate::mirror::{REMAKE, check_can_mirror, find_harm, like};
use crate::session::Session;
use crate::settings::listed;
use crate::target::{Column, Target, hash};
use crate::versions::DELETED;
use crate::{SqlOutput, engine, ledger, settings};

const TIME_LIMIT: Duration = Duration::from_secs(60);

pub(crate) async fn destination(output: &SqlOutput, job: &str, schema: &Schema) -> Result<Destination> {
    settings::check(output, schema)?;
    let url = output.url()?;
    let name = TableName::parse(&output.table, url.dialect())?;
    let Inspected { server, target, parents, is_empty, is_altered } = match url.sqlite_path()? {
        None => inspect(output, job, schema, &url, &name).await?,
        Some(path) => {
            sqlite::check_writable(&path)?;
            let url = DatabaseUrl::sqlite(&path);
            if path.exists() {
                inspect(output, job, schema, &url, &name).await?
            } else {
                let server = sqlite::identify(&url)?;
                let found = Found {
                    server: &server,
                    ledger: ledger::name_in(None),
                    name,
                    table: None,
                    like: like::in_sqlite(output, schema),
                };
                let target = found.into_target(output, schema, &url)?;
                Inspected { server, target, parents: Vec::new(), is_empty: true, is_altered: false }
            }
        }
    };
    let identity = |table: &TableName| match url.dialect() {
        Dialect::Sqlite => format!("{}/{}", server.database, table.to_string().to_ascii_lowercase()),
        _ => format!("{}/{table}", server.database),
    };
    let location = format!("{} table {}", target.address, target.table);
    let destination = Destination::new(&location)
        .publishing_files_like(location)
        .identified_by(identity(&target.table))
        .pointing_at(parents.iter().map(identity).collect())
        .in_group(format!("{} {}", server.database, server.instance))
        .holding_locks()
        .found_empty(is_empty)
        .found_altered(is_altered)
        .with_details(&target)?;
    let destination = url.sqlite_path()?.as_deref().into_iter().fold(destination, Destination::stored_in);
    // An append to PostgreSQL blocks no reader or writer of other rows, so holding its locks for longer costs little.
    let preloads = url.dialect() == Dialect::Postgres && output.mode == Mode::Append && !target.is_altered();
    Ok(if preloads { destination.preloading() } else { destination })
}

struct Inspected {
    server: Server,
    target: Target,
    /// The tables that it points at.
    parents: Vec<TableName>,
    /// Both are for a mirror.
    is_empty: bool,
    is_altered: bool,
}

async fn inspect(
    output: &SqlOutput,
    job: &str,
    schema: &Schema,
    url: &DatabaseUrl,
    name: &TableName,
) -> Result<Inspected> {
    let catalog = engine::catalog(url.dialect());
    let kept = if output.is_per_table { output.warm.take_any(job).await } else { None };
    let mut session = match kept {
        Some(session) => session,
        None => Session::open(url, SqliteAccess::Write).await?,
    };
    let inspecting = async {
        let server = catalog.identify(&mut session).await?;
        let name = catalog.resolve(&mut session, name).await.map_err(|error| error.with_setting("table"))?;
        let table = catalog.describe(&mut session, &name).await.map_err(|error| error.with_setting("table"))?;
        let ledger = catalog.find_ledger(&mut session, &name).await?;
        let parents = table.as_ref().map(|table| table.parents.clone()).unwrap_or_default();
        let like = like::find(&mut session, output, schema, &server).await?;
        let mut target =
            Found { server: &server, ledger, name, table: table.as_ref(), like }.into_target(output, schema, url)?;
        if target.existed {
            for mode in acts_as(output.mode, &target) {
                catalog.check_rules(&mut session, &target, mode).await?;
            }
            target.sequences = catalog.sequences(&mut session, &target).await?;
        }
        for mode in acts_as(output.mode, &target) {
            catalog.check_privileges(&mut session, &target, mode).await?;
        }
        if target.existed && matches!(output.mode, Mode::Replace | Mode::ReplacePartitions) {
            target.cascades_into = catalog.cascades_into(&mut session, &target.table).await?;
        }
        if let Some(table) = table.as_ref().filter(|_| output.mode == Mode::Mirror) {
            check_can_mirror(&mut session, &target, table).await?;
        }
        let (is_empty, is_altered) =
            find_harm(&mut session, &target, &output.source.clone().unwrap_or_default()).await?;
        Ok(Inspected { server, target, parents, is_empty, is_altered })
    };
    let result = tokio::time::timeout(TIME_LIMIT, inspecting).await;
    match result {
        Ok(Ok(_)) if output.is_per_table => output.warm.lend(job, session).await,
        _ => session.close().await,
    }
    result.unwrap_or_else(|_| Err(Error::transient(format!("{url} did not answer in {} s", TIME_LIMIT.as_secs()))))
}

struct Found<'a> {
    server: &'a Server,
    ledger: TableName,
    name: TableName,
    table: Option<&'a Table>,
    like: LikeTypes,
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
            dropped: Vec::new(),
            respells_key: false,
            reset_option: output.source.as_ref().map(SourceTable::reset_option),
            deleted_if: flag.zip(flag_column),
            cascades_into: Vec::new(),
            sequences: Vec::new(),
            fixed: Vec::new(),
        };
        choose_columns(output, schema, self.table, (self.server, &self.like), &mut target)?;
        if let Some(table) = self.table {
            check_takes_rows(table, &target, output.mode)?;
        }
        Ok(target)
    }
}

fn check_takes_rows(table: &Table, target: &Target, mode: Mode) -> Result<()> {
    let name = &target.table;
    let is_given = |found: &TableColumn| {
        target.position(&found.column.name).is_some() || target.dropped.contains(&found.column.name)
    };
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
    if acts_as(mode, target).contains(&Mode::Upsert) && table.unique_key(&key).is_none() {
        let key = listed(key.iter().map(|column| &column.name));
        errors.push(
            Error::refused(format!("table `{name}` has no primary key or unique index on exactly {key}"))
                .with_help(match mode {
                    Mode::Mirror => REMAKE,
                    _ => "an upsert finds rows by such an index: create one, or set `key` to the columns of another",
                })
                .with_setting("key"),
        );
    }
    Error::all(errors)
}
