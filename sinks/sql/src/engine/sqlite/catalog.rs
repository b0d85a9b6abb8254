//! Reads SQLite's schema.

use async_trait::async_trait;
use fanfold::arrow::datatypes::DataType;
use fanfold::output::Mode;
use fanfold::{Error, Result};
use fanfold_database::TableName;

use super::Sqlite;
use crate::constraints::Constraints;
use crate::engine::{Catalog, Located, Server, Table, TableColumn, unique_keys};
use crate::ledger;
use crate::session::{Row, Session};
use crate::target::{Column, Target};
use crate::types::{ColumnType, Kind, decimal_limits, plain};

/// Every foreign key, as the tables `child` and `parent` and the key `k`.
pub(super) const FOREIGN_KEYS: &str = "sqlite_schema child JOIN pragma_foreign_key_list(child.name) k \
     JOIN sqlite_schema parent ON child.type = 'table' AND parent.type = 'table' AND parent.name = k.\"table\" COLLATE NOCASE";

#[async_trait]
impl Catalog for Sqlite {
    async fn identify(&self, session: &mut Session) -> Result<Server> {
        super::identify(&session.url)
    }

    async fn resolve(&self, session: &mut Session, name: &TableName) -> Result<TableName> {
        Ok(find(session, name).await?.map_or_else(|| name.clone(), |row| table_name(&row)))
    }

    async fn describe(&self, session: &mut Session, name: &TableName) -> Result<Option<Table>> {
        let Some(found) = find(session, name).await? else { return Ok(None) };
        if found.text(1) != "table" {
            return Err(Error::refused(format!("`{name}` is not a table, but a view or an index")));
        }
        let table = [found.text(0)];
        let sql = "SELECT i.name, c.name, c.coll FROM pragma_index_list(?) i JOIN pragma_index_xinfo(i.name) c \
                   WHERE i.\"unique\" AND NOT i.partial AND c.key ORDER BY i.name, c.seqno";
        let mut unique_keys = unique_keys(&session.query(sql, &table).await?);
        // A primary key with no index of its own is the row id.
        let sql = "SELECT name, type, CAST(\"notnull\" AS text), CAST(dflt_value IS NOT NULL AS text), \
                   CAST(hidden > 1 AS text), \
                   CAST(pk > 0 AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk') AS text), \
                   (SELECT CAST(strict AS text) FROM pragma_table_list(?1)) FROM pragma_table_xinfo(?1) WHERE hidden <> 1";
        let columns = session.query(sql, &table).await?;
        let row_id = columns.iter().find(|row| row.is_true(5));
        unique_keys.extend(row_id.map(|row| vec![(row.text(0).to_owned(), String::new())]));
        let parents = format!("SELECT parent.name FROM {FOREIGN_KEYS} WHERE child.name = ?");
        let parents: Vec<_> = session.query(parents, &table).await?.iter().map(table_name).collect();
        let words: Vec<String> = found.text(2).split_whitespace().map(str::to_ascii_lowercase).collect();
        let sql = "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE ORDER BY 1";
        let triggers: Vec<_> = session.query(sql, &table).await?.iter().map(|row| row.text(0).to_owned()).collect();
        Ok(Some(Table {
            columns: columns.iter().map(column).collect(),
            unique_keys,
            // Foreign keys are checked after each statement, and a row may point at one that comes much later.
            needs_single_insert: parents.contains(name),
            parents,
            resolves_conflicts: words.windows(2).any(|pair| pair == ["on", "conflict"]),
            // SQLite's catalog does not say on which statement a trigger fires.
            insert_triggers: triggers.clone(),
            delete_triggers: triggers,
            ..Table::default()
        }))
    }

    async fn constraints(&self, session: &mut Session, name: &TableName, table: &Table) -> Result<Constraints> {
        super::constraints::read(session, name, table).await
    }

    async fn cascades_into(&self, session: &mut Session, name: &TableName) -> Result<Vec<TableName>> {
        let sql = format!(
            "SELECT child.name FROM {FOREIGN_KEYS} WHERE parent.name = ? AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')"
        );
        Ok(session.query(sql, &[&name.name]).await?.iter().map(table_name).collect())
    }

    async fn find_ledger(&self, _session: &mut Session, _table: &TableName) -> Result<TableName> {
        Ok(ledger::name_in(None))
    }

    async fn locate(&self, session: &mut Session, target: &Target) -> Result<Located> {
        let exists =
            "CAST(EXISTS (SELECT 1 FROM sqlite_schema WHERE name = ? COLLATE NOCASE AND type = 'table') AS text)";
        let row = session.query_one(format!("SELECT {exists}, {exists}"), &[&target.table.name, ledger::NAME]).await?;
        Ok(Located::of(&row, target))
    }

    async fn check_privileges(&self, _session: &mut Session, _target: &Target, _mode: Mode) -> Result<()> {
        Ok(())
    }

    fn declare(&self, data_type: &DataType, _: Option<usize>, _: &Server) -> Option<(String, ColumnType)> {
        let declared = declare(data_type)?;
        let holds = affinity(&declared, false);
        Some((declared, holds))
    }
}

async fn find(session: &mut Session, name: &TableName) -> Result<Option<Row>> {
    let sql = "SELECT name, type, sql FROM sqlite_schema WHERE name = ? COLLATE NOCASE AND type <> 'trigger'";
    Ok(session.query(sql, &[&name.name]).await?.pop())
}

fn column(row: &Row) -> TableColumn {
    let (is_generated, is_row_id) = (row.is_true(4), row.is_true(5));
    let column = Column {
        name: row.text(0).to_owned(),
        declared: if row.text(1).is_empty() { "untyped" } else { row.text(1) }.to_owned(),
        holds: affinity(row.text(1), row.is_true(6)),
        // A null row id would silently become a number.
        nullable: !row.is_true(2) && !is_row_id,
    };
    TableColumn { column, has_default: row.is_true(3) || is_generated || is_row_id, is_generated, is_fixed: false }
}

/// SQLite ignores lengths and precisions, and converts values by these rules on the type's name.
fn affinity(declared: &str, is_strict: bool) -> ColumnType {
    let declared = declared.to_ascii_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match declared.as_str() {
        "ANY" if is_strict => ColumnType::Any,
        "BLOB" if is_strict => ColumnType::BINARY,
        "" => ColumnType::Any,
        _ if has(&["INT"]) => ColumnType::signed(64),
        _ if has(&["CHAR", "CLOB", "TEXT"]) => ColumnType::TEXT,
        _ if has(&["BLOB"]) => ColumnType::Any,
        _ if has(&["REAL", "FLOA", "DOUB"]) => ColumnType::Float { bytes: 8, scale: None, finite: false },
        _ => ColumnType::Numeric,
    }
}

fn declare(data_type: &DataType) -> Option<String> {
    use DataType as T;
    let decimal = |(precision, scale)| format!("DECIMAL({precision},{scale})");
    let declared = match (Kind::of(data_type)?, plain(data_type)) {
        (Kind::Decimal, _) => return decimal_limits(data_type).map(decimal),
        (_, T::Int8 | T::UInt8 | T::Int16) => "SMALLINT",
        (_, T::UInt16 | T::Int32) => "INT",
        (Kind::Integer, _) => "BIGINT",
        (_, T::Float64) => "DOUBLE",
        (Kind::Float, _) => "REAL",
        (Kind::Boolean, _) => "BOOLEAN",
        (Kind::Text | Kind::Null | Kind::Nested, _) => "TEXT",
        (Kind::Binary, _) => "BLOB",
        (Kind::Date, _) => "DATE",
        (Kind::Time, _) => "TIME",
        (Kind::Timestamp, _) => "TIMESTAMP",
        (Kind::Instant, _) => "TIMESTAMPTZ",
        (Kind::Interval, _) => return None,
    };
    Some(declared.to_owned())
}

fn table_name(row: &Row) -> TableName {
    TableName { schema: None, name: row.text(0).to_owned() }
}

/// A type as another file declared it. That may be any text, so only words and a size are taken over.
pub(crate) fn like_type(declared: &str) -> Option<(String, ColumnType)> {
    let (words, size) = declared.strip_suffix(')').and_then(|rest| rest.split_once('(')).unwrap_or((declared, ""));
    let is_plain = words.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == ' ')
        && size.chars().all(|digit| digit.is_ascii_digit() || ", ".contains(digit));
    (is_plain && !words.is_empty()).then(|| (declared.to_owned(), affinity(declared, false)))
}
