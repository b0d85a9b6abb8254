//! Reads PostgreSQL's catalog, as any role may.

use async_trait::async_trait;
use fanfold::arrow::datatypes::DataType;
use fanfold::output::Mode;
use fanfold::{Error, Result};
use fanfold_database::TableName;

use super::rules::Event;
use super::{Postgres, privileges, rules, sequences, types};
use crate::constraints::Constraints;
use crate::engine::{Catalog, Located, Server, Table, TableColumn, unique_keys};
use crate::ledger;
use crate::sequences::Sequence;
use crate::session::{Row, Session};
use crate::target::{Column, Target};
use crate::types::ColumnType;

pub(super) const RELATIONS: &str = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace";

#[async_trait]
impl Catalog for Postgres {
    async fn identify(&self, session: &mut Session) -> Result<Server> {
        let sql = "SELECT oid::text, datname::text, pg_postmaster_start_time()::text, current_user::text, \
                   has_function_privilege('pg_control_system()', 'execute')::text \
                   FROM pg_database WHERE datname = current_database()";
        let row = session.query_one(sql, &[]).await?;
        // Every role may call it, unless an administrator has revoked that.
        let cluster = match row.is_true(4) {
            true => {
                session.query_one("SELECT system_identifier::text FROM pg_control_system()", &[]).await?.text(0).into()
            }
            false => row.text(1).to_owned(),
        };
        Ok(Server {
            database: format!("postgres:{cluster}:{}", row.text(0)),
            instance: row.text(2).to_owned(),
            user: row.text(3).to_owned(),
            ..Server::default()
        })
    }

    async fn resolve(&self, session: &mut Session, name: &TableName) -> Result<TableName> {
        let row = match &name.schema {
            Some(schema) => {
                session.query_one("SELECT nspname::text FROM pg_namespace WHERE nspname = $1", &[schema]).await?
            }
            None => {
                let sql = format!("SELECT coalesce(({}), current_schema())::text", on_search_path());
                session.query_one(sql, &[&name.name]).await?
            }
        };
        match (row.text(0), &name.schema) {
            ("", Some(schema)) => Err(Error::refused(format!("{} has no schema `{schema}`", session.url))
                .with_help("create the schema; a name in `table` is taken literally, case included")),
            ("", None) => Err(Error::refused(format!("the search path has no schema in which to find table `{name}`"))
                .with_help("write the table as `schema.table`")),
            (schema, _) => Ok(TableName { schema: Some(schema.to_owned()), name: name.name.clone() }),
        }
    }

    async fn describe(&self, session: &mut Session, name: &TableName) -> Result<Option<Table>> {
        let Some(oid) = find(session, name).await? else { return Ok(None) };
        // Bits 1, 2 and 4 make a trigger that runs before each inserted row, and so may fill in a column.
        let sql = format!(
            "SELECT relkind::text, row_security_active(oid)::text, \
             EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {oid} AND tgtype & 7 = 7)::text FROM pg_class WHERE oid = {oid}"
        );
        let relation = session.query_one(sql, &[]).await?;
        if !matches!(relation.text(0), "r" | "p") {
            return Err(Error::refused(format!(
                "`{name}` is not an ordinary table, but a view, a foreign table or the like"
            )));
        }
        let sql = format!(
            "SELECT i.indexrelid::text, a.attname::text, '' FROM pg_index i JOIN pg_attribute a \
             ON a.attrelid = i.indrelid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1]) \
             WHERE i.indrelid = {oid} AND i.indisunique AND i.indisvalid AND i.indimmediate \
             AND i.indpred IS NULL AND i.indexprs IS NULL ORDER BY 1"
        );
        let unique_keys = unique_keys(&session.query(sql, &[]).await?);
        let parents = linked_tables("k.confrelid", &format!("k.conrelid IN ({})", family(oid)));
        let sql = format!(
            "SELECT n.nspname::text, c.relname::text FROM {RELATIONS} WHERE c.oid IN ({}) AND c.oid <> {oid}",
            family(oid)
        );
        let descendants: Vec<_> = session.query(sql, &[]).await?.iter().map(table_name).collect();
        Ok(Some(Table {
            is_inherited: relation.text(0) == "r" && !descendants.is_empty(),
            descendants,
            insert_triggers: rules::triggers(session, oid, Event::Insert).await?,
            delete_triggers: rules::triggers(session, oid, Event::Delete).await?,
            columns: columns(session, oid, relation.is_true(2)).await?,
            unique_keys,
            parents: session.query(parents, &[]).await?.iter().map(table_name).collect(),
            // COPY does not work under row-level security.
            needs_single_insert: relation.is_true(1),
            resolves_conflicts: false,
        }))
    }

    async fn constraints(&self, session: &mut Session, name: &TableName, table: &Table) -> Result<Constraints> {
        super::constraints::read(session, name, table).await
    }

    async fn cascades_into(&self, session: &mut Session, name: &TableName) -> Result<Vec<TableName>> {
        let Some(oid) = find(session, name).await? else { return Ok(Vec::new()) };
        let cascades = format!("k.confrelid IN ({}) AND k.confdeltype IN ('c', 'n', 'd')", family(oid));
        let sql = linked_tables("coalesce(pg_partition_root(k.conrelid)::oid, k.conrelid)", &cascades);
        Ok(session.query(sql, &[]).await?.iter().map(table_name).collect())
    }

    async fn find_ledger(&self, session: &mut Session, table: &TableName) -> Result<TableName> {
        let sql = format!(
            "SELECT coalesce(({}), (SELECT n.nspname FROM {RELATIONS} WHERE c.relname = $1 AND n.nspname = $2), \
             (SELECT current_schema() WHERE has_schema_privilege(current_schema(), 'CREATE')), $2::name)::text",
            on_search_path()
        );
        let row = session.query_one(sql, &[ledger::NAME, schema_of(table)]).await?;
        Ok(ledger::name_in(Some(row.text(0))))
    }

    async fn locate(&self, session: &mut Session, target: &Target) -> Result<Located> {
        // Another schema's table of that name is read only if it is a plain ledger: a view or a policy would run its
        // owner's code as this role.
        let sql = format!(
            "SELECT n.nspname::text, c.relname::text, \
             (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))::text FROM {RELATIONS} \
             WHERE (n.nspname = $1 AND c.relname = $2) OR (c.relname = $4 AND (n.nspname = $3 \
             OR c.relkind = 'r' AND c.relpersistence <> 't' AND NOT c.relrowsecurity AND 6 = (\
             SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid \
             AND (attname IN ('journal_id', 'output', 'job', 'table_name', 'run_id') \
             AND atttypid IN ('text'::regtype, 'varchar'::regtype) OR attname = 'sequence' AND atttypid = 'bigint'::regtype))))"
        );
        let names = [schema_of(&target.table), &target.table.name, schema_of(&target.ledger), ledger::NAME];
        let mut found = Located::default();
        for row in session.query(sql, &names).await? {
            match table_name(&row) {
                name if name == target.table => found.has_table = true,
                name if name == target.ledger || row.is_true(2) => found.ledgers.push(name),
                _ => found.has_unreadable_ledger = true,
            }
        }
        Ok(found)
    }

    async fn sequences(&self, session: &mut Session, target: &Target) -> Result<Vec<Sequence>> {
        sequences::find_all(session, target).await
    }

    async fn check_rules(&self, session: &mut Session, target: &Target, mode: Mode) -> Result<()> {
        rules::check(session, target, mode).await
    }

    async fn check_privileges(&self, session: &mut Session, target: &Target, mode: Mode) -> Result<()> {
        privileges::check(session, target, mode).await
    }

    fn declare(&self, data_type: &DataType, _: Option<usize>, _: &Server) -> Option<(String, ColumnType)> {
        types::declare(data_type)
    }
}

/// Finds a table with its partitions and heirs, all of which a DELETE reaches.
pub(super) fn family(oid: u32) -> String {
    format!(
        "WITH RECURSIVE family (oid) AS (SELECT {oid}::oid UNION \
         SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid) SELECT oid FROM family"
    )
}

/// Finds the tables on one side of the foreign keys `k` that meet a condition.
fn linked_tables(side: &str, condition: &str) -> String {
    format!(
        "SELECT DISTINCT n.nspname::text, c.relname::text FROM {RELATIONS} \
         JOIN pg_constraint k ON c.oid = {side} WHERE k.contype = 'f' AND {condition} ORDER BY 1, 2"
    )
}

/// Finds the schema of the table `$1`.
fn on_search_path() -> String {
    format!("SELECT n.nspname FROM {RELATIONS} WHERE c.relname = $1 AND pg_table_is_visible(c.oid)")
}

/// Reads the catalog itself, which unlike the session's cache shows a table that was committed a moment ago.
pub(super) async fn find(session: &mut Session, name: &TableName) -> Result<Option<u32>> {
    let sql = format!("SELECT c.oid::text FROM {RELATIONS} WHERE n.nspname = $1 AND c.relname = $2");
    Ok(session.query_one(sql, &[schema_of(name), &name.name]).await?.number(0))
}

async fn columns(session: &mut Session, oid: u32, has_trigger: bool) -> Result<Vec<TableColumn>> {
    let sql = format!(
        "SELECT attname::text, format_type(atttypid, atttypmod), atttypid::text, atttypmod::text, \
         (attnotnull OR typnotnull)::text, (atthasdef OR attidentity <> '' OR typdefaultbin IS NOT NULL)::text, \
         (attgenerated <> '')::text, (attidentity = 'a')::text FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
         WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    );
    let mut columns = Vec::new();
    for row in session.query(sql, &[]).await? {
        let holds = types::resolve(session, row.number(2).unwrap_or_default(), row.number(3).unwrap_or(-1)).await?;
        let nullable = has_trigger || !row.is_true(4);
        let column = Column { name: row.text(0).to_owned(), declared: row.text(1).to_owned(), holds, nullable };
        columns.push(TableColumn {
            column,
            has_default: row.is_true(5),
            is_generated: row.is_true(6),
            is_fixed: row.is_true(7),
        });
    }
    Ok(columns)
}

pub(super) fn table_name(row: &Row) -> TableName {
    TableName { schema: Some(row.text(0).to_owned()), name: row.text(1).to_owned() }
}

pub(super) fn schema_of(table: &TableName) -> &str {
    table.schema.as_deref().unwrap_or_default()
}
