//! Reads the catalog of MySQL and MariaDB, as any user may.

use async_trait::async_trait;
use fanfold::arrow::datatypes::DataType;
use fanfold::output::Mode;
use fanfold::{Error, Result};
use fanfold_database::{Connection, Dialect, TableName};
use sqlx::mysql::MySqlDatabaseError;
use sqlx::{AssertSqlSafe, Executor, SqlSafeStr};

use super::{MySql, sequences, types};
use crate::constraints::Constraints;
use crate::engine::{Catalog, INCOMING, Located, Server, Table, TableColumn, unique_keys};
use crate::ledger;
use crate::sequences::Sequence;
use crate::session::{Row, Session};
use crate::target::{Column, Target, each, names};
use crate::types::ColumnType;

const DIALECT: Dialect = Dialect::MySql;
pub(super) const THIS_TABLE: &str = "table_schema = ? AND table_name = ?";
/// The errors that say that the user may not use a database, a table or a column.
const DENIED: [u16; 3] = [1044, 1142, 1143];

#[async_trait]
impl Catalog for MySql {
    async fn identify(&self, session: &mut Session) -> Result<Server> {
        let sql = "SELECT database(), current_user(), concat(@@hostname, ':', @@port, ':', @@datadir), \
                   (SELECT min(collation_name) FROM information_schema.collations \
                    WHERE collation_name IN ('utf8mb4_0900_bin', 'utf8mb4_nopad_bin')), version()";
        let row = session.query_one(sql, &[]).await?;
        if row.text(0).is_empty() {
            let help = "write it as mysql://user:password@host:port/database";
            return Err(Error::invalid("the URL names no database").with_help(help).with_setting("url"));
        }
        let id = session.query_one("SHOW VARIABLES WHERE variable_name IN ('server_uuid', 'server_uid')", &[]).await?;
        let server = if id.text(1).is_empty() { row.text(2) } else { id.text(1) };
        Ok(Server {
            database: format!("mysql:{server}:{}", row.text(0)),
            instance: row.text(2).to_owned(),
            user: row.text(1).to_owned(),
            exact_collation: if row.text(3).is_empty() { "utf8mb4_bin" } else { row.text(3) }.to_owned(),
            decimal_places: if row.text(4).contains("MariaDB") { 38 } else { 30 },
        })
    }

    async fn resolve(&self, session: &mut Session, name: &TableName) -> Result<TableName> {
        let current = session.query_one("SELECT database()", &[]).await?;
        let schema = name.schema.as_deref().unwrap_or(current.text(0));
        if session
            .query("SELECT '' FROM information_schema.schemata WHERE schema_name = ?", &[schema])
            .await?
            .is_empty()
        {
            return Err(Error::refused(format!("the server has no database `{schema}` that this user may see")));
        }
        let sql = format!("SELECT {}, {}", folded("?"), folded("?"));
        Ok(table_name(&session.query_one(sql, &[schema, schema, &name.name, &name.name]).await?))
    }

    async fn describe(&self, session: &mut Session, name: &TableName) -> Result<Option<Table>> {
        let table = parts(name);
        let sql = format!(
            "SELECT t.engine, e.transactions FROM information_schema.tables t \
             LEFT JOIN information_schema.engines e ON e.engine = t.engine WHERE {THIS_TABLE}"
        );
        let Some(row) = session.query(sql, &table).await?.pop() else { return Ok(None) };
        match (row.text(0), row.text(1)) {
            (_, "YES") => {}
            ("", _) => return Err(Error::refused(format!("`{name}` is a view, not a table"))),
            (engine, _) => {
                return Err(Error::refused(format!(
                    "table `{name}` uses the engine {engine}, which has no transactions"
                ))
                .with_help(format!("ALTER TABLE {} ENGINE = InnoDB", name.quoted(DIALECT))));
            }
        }
        // MariaDB gives the word NULL for a nullable column with no default.
        let columns = format!(
            "SELECT column_name, column_type, is_nullable, \
             CAST(column_default IS NOT NULL AND (column_default, is_nullable) <> ('NULL', 'YES') AS char), extra \
             FROM information_schema.columns WHERE {THIS_TABLE} ORDER BY ordinal_position"
        );
        // An index on a column's first characters does not make the whole of it a key.
        let indexes = format!(
            "SELECT index_name, IF(sub_part IS NULL, column_name, ''), '' FROM information_schema.statistics \
             WHERE {THIS_TABLE} AND non_unique = 0 ORDER BY index_name, seq_in_index"
        );
        let parents = format!(
            "SELECT {}, {} FROM information_schema.key_column_usage WHERE {THIS_TABLE} \
             AND referenced_table_name IS NOT NULL",
            folded("referenced_table_schema"),
            folded("referenced_table_name")
        );
        Ok(Some(Table {
            columns: session.query(columns, &table).await?.iter().map(column).collect(),
            unique_keys: unique_keys(&session.query(indexes, &table).await?),
            parents: session.query(parents, &table).await?.iter().map(table_name).collect(),
            ..Table::default()
        }))
    }

    async fn constraints(&self, session: &mut Session, name: &TableName, _: &Table) -> Result<Constraints> {
        super::constraints::read(session, name).await
    }

    async fn cascades_into(&self, session: &mut Session, name: &TableName) -> Result<Vec<TableName>> {
        let [schema, table, parent_schema, parent] =
            ["constraint_schema", "table_name", "unique_constraint_schema", "referenced_table_name"].map(folded);
        let sql = format!(
            "SELECT {schema}, {table}, {parent_schema}, {parent} FROM information_schema.referential_constraints \
         WHERE referenced_table_name = ? AND delete_rule NOT IN ('RESTRICT', 'NO ACTION')"
        );
        // The catalog compares names without regard to case, where the server may not.
        let rows = session.query(sql, &[&name.name]).await?;
        Ok(rows.iter().filter(|row| [row.text(2), row.text(3)] == parts(name)).map(table_name).collect())
    }

    async fn find_ledger(&self, session: &mut Session, _table: &TableName) -> Result<TableName> {
        self.resolve(session, &ledger::name_in(None)).await
    }

    async fn locate(&self, session: &mut Session, target: &Target) -> Result<Located> {
        let exists = format!("CAST(EXISTS (SELECT 1 FROM information_schema.tables WHERE {THIS_TABLE}) AS char)");
        let names = [parts(&target.table), parts(&target.ledger)].concat();
        Ok(Located::of(&session.query_one(format!("SELECT {exists}, {exists}"), &names).await?, target))
    }

    async fn sequences(&self, session: &mut Session, target: &Target) -> Result<Vec<Sequence>> {
        sequences::find_all(session, target).await
    }

    /// No catalog tells a user all their privileges, so the server is asked to prepare statements that never run.
    async fn check_privileges(&self, session: &mut Session, target: &Target, mode: Mode) -> Result<()> {
        let (table, ledger) = (target.quoted_table(), target.ledger.quoted(DIALECT));
        let (list, nulls) = (names(DIALECT, &target.columns), each(DIALECT, &target.columns, ", ", |_| "NULL".into()));
        let mut statements = vec![format!("INSERT INTO {table} ({list}) VALUES ({nulls})")];
        if matches!(mode, Mode::Replace | Mode::ReplacePartitions) {
            statements.push(format!("DELETE FROM {table}"));
        }
        if matches!(mode, Mode::Upsert | Mode::ReplacePartitions) {
            statements.push(format!("SELECT {list} FROM {table}"));
            statements.push(format!("CREATE TEMPORARY TABLE {INCOMING} (probe int)"));
        }
        if mode == Mode::Upsert && target.key.len() < target.columns.len() {
            let changes = each(DIALECT, &target.value_columns(), ", ", |name| format!("{name} = NULL"));
            statements.push(format!("UPDATE {table} SET {changes}"));
        }
        for sequence in &target.sequences {
            statements.push(format!("SELECT SETVAL({}, 0)", sequence.name.quoted(DIALECT)));
        }
        statements.push(format!("INSERT INTO {ledger} (sequence) VALUES (0)"));
        statements.push(format!("UPDATE {ledger} SET sequence = 0 WHERE sequence = 0"));
        // Describing refuses an engine that would keep the ledger's row while the load is rolled back.
        if self.describe(session, &target.ledger).await?.is_none() {
            statements.push(format!("CREATE TABLE {ledger} (probe int)"));
        }
        session.on_failure(format!("permission denied to write table `{}`", target.table));
        let mut errors = Vec::new();
        for statement in statements {
            errors.extend(denial(session, statement, false).await?);
        }
        if !target.existed {
            // The first table never exists, so this renames nothing; but privileges are checked before that shows.
            let absent = TableName { name: "_fanfold_absent".to_owned(), ..target.table.clone() }.quoted(DIALECT);
            errors
                .extend(denial(session, format!("RENAME TABLE {absent} TO {table}, {table} TO {absent}"), true).await?);
        }
        Error::all(errors)
    }

    fn declare(&self, data_type: &DataType, among: Option<usize>, server: &Server) -> Option<(String, ColumnType)> {
        let declared = types::declare(data_type, among, server)?;
        let holds = types::parse(&declared);
        Some((declared, holds))
    }
}

async fn denial(session: &mut Session, statement: String, run: bool) -> Result<Option<Error>> {
    let Connection::MySql(connection) = &mut session.connection else { return Ok(None) };
    let statement = AssertSqlSafe(statement).into_sql_str();
    let failure = match run {
        true => session.waits.on(connection.execute(statement)).await?.err(),
        false => session.waits.on(connection.prepare(statement)).await?.err(),
    };
    let is_denial = |cause: &sqlx::Error| {
        let from_server = cause.as_database_error().and_then(|cause| cause.try_downcast_ref::<MySqlDatabaseError>());
        from_server.is_some_and(|cause| DENIED.contains(&cause.number()))
    };
    Ok(failure.filter(is_denial).map(|cause| session.error(cause).with_help("grant that privilege")))
}

pub(super) async fn exists(session: &mut Session, table: &TableName) -> Result<bool> {
    let sql = format!("SELECT '' FROM information_schema.tables WHERE {THIS_TABLE}");
    Ok(!session.query(sql, &parts(table)).await?.is_empty())
}

fn column(row: &Row) -> TableColumn {
    let (declared, extra) = (row.text(1).to_owned(), row.text(4).to_ascii_lowercase());
    let is_generated = ["virtual", "stored", "persistent"].iter().any(|kind| extra.contains(kind));
    let holds = types::parse(&declared);
    TableColumn {
        column: Column { name: row.text(0).to_owned(), declared, holds, nullable: row.text(2) == "YES" },
        has_default: row.is_true(3) || is_generated || extra.contains("auto_increment"),
        is_generated,
        is_fixed: false,
    }
}

/// A table's or database's name, in lower case if the server ignores its case.
pub(super) fn folded(name: &str) -> String {
    format!("IF(@@lower_case_table_names = 0, {name}, lower({name}))")
}

pub(super) fn parts(table: &TableName) -> [&str; 2] {
    [table.schema.as_deref().unwrap_or_default(), &table.name]
}

fn table_name(row: &Row) -> TableName {
    TableName { schema: Some(row.text(0).to_owned()), name: row.text(1).to_owned() }
}
