//! SQLite, where a column's type is a hint and any cell may hold any value.

use fanfold::Result;
use fanfold_database::Dialect;
use futures::TryStreamExt;
use sqlx::sqlite::{SqliteColumn, SqliteRow};
use sqlx::{
    AssertSqlSafe, Column as _, Executor, Row, SqlSafeStr, SqliteConnection, Statement, TypeInfo, ValueRef, raw_sql,
};

use crate::cell::Cell;
use crate::column::{Column, Kind, check_names, declared_size};
use crate::selection::Selection;
use crate::session::Receiver;

/// Finds the columns. The query runs only if one has no telling declared type and is not `known`.
pub(crate) async fn describe(
    connection: &mut SqliteConnection,
    selection: &Selection,
    known: &[Column],
) -> Result<Vec<Column>> {
    let failed = |cause| selection.failed(cause);
    let names = names(connection, selection).await?;
    describe_columns(connection, selection, names, known).await.map_err(failed)
}

pub(crate) async fn scan(
    connection: &mut SqliteConnection,
    selection: &Selection,
    sql: &str,
    out: &mut impl Receiver,
) -> Result<()> {
    let failed = |cause| selection.failed(cause);
    let mut results = connection.fetch_many(sqlx::query(AssertSqlSafe(sql)));
    let mut has_ended = false;
    while let Some(result) = results.try_next().await.map_err(failed)? {
        has_ended = result.is_left();
        if let Some(row) = result.right() {
            let cells = (0..row.len()).map(|index| cell(&row, index)).collect::<sqlx::Result<Vec<_>>>();
            out.receive(&cells.map_err(failed)?).await?;
        }
    }
    // If the driver's thread dies, its stream just stops.
    if has_ended { Ok(()) } else { Err(failed(sqlx::Error::WorkerCrashed)) }
}

async fn names(connection: &mut SqliteConnection, selection: &Selection) -> Result<Vec<String>> {
    let statement = connection.prepare(AssertSqlSafe(selection.sql.as_str()).into_sql_str()).await;
    let statement = statement.map_err(|cause| selection.failed(cause))?;
    check_names(statement.columns().iter().map(SqliteColumn::name))?;
    Ok(statement.columns().iter().map(|column| column.name().to_owned()).collect())
}

async fn describe_columns(
    connection: &mut SqliteConnection,
    selection: &Selection,
    names: Vec<String>,
    known: &[Column],
) -> sqlx::Result<Vec<Column>> {
    // The driver keeps no declared type such as DECIMAL(12,2). A temporary view, which is not in the file, does.
    let view = format!(
        "DROP VIEW IF EXISTS temp.fanfold_result; CREATE TEMP VIEW fanfold_result AS SELECT * FROM {}",
        selection.subquery()
    );
    raw_sql(AssertSqlSafe(view)).execute(&mut *connection).await?;
    let declared: Vec<(String, String)> =
        sqlx::query_as("SELECT name, upper(type) FROM pragma_table_info('fanfold_result', 'temp') ORDER BY cid")
            .fetch_all(&mut *connection)
            .await?;
    let required: Vec<String> = sqlx::query_scalar("SELECT name FROM pragma_table_xinfo(?) WHERE `notnull`")
        .bind(selection.table.as_ref().map(|table| &table.name))
        .fetch_all(&mut *connection)
        .await?;

    let settled_kind = |name: &str, declaration: &str| {
        declared_kind(declaration).or_else(|| Some(known.iter().find(|column| column.name == name)?.kind.clone()))
    };
    let untyped =
        names.iter().zip(&declared).filter(|(name, (_, declaration))| settled_kind(name, declaration).is_none());
    let mut held =
        storage_classes(connection, untyped.map(|(_, (name, _))| name.as_str()).collect()).await?.into_iter();
    let column = |(name, (_, declaration)): (String, &(String, String))| {
        let kind = settled_kind(&name, declaration)
            .unwrap_or_else(|| held_kind(&held.next().unwrap_or_default(), declaration));
        Column { kind, nullable: !required.contains(&name), name }
    };
    Ok(names.into_iter().zip(&declared).map(column).collect())
}

/// For each column, the `typeof` names of its values, found in one pass.
async fn storage_classes(connection: &mut SqliteConnection, names: Vec<&str>) -> sqlx::Result<Vec<String>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let classes = |name: &&str| format!("ifnull(group_concat(DISTINCT typeof({})), '')", Dialect::Sqlite.quote(name));
    let list = names.iter().map(classes).collect::<Vec<_>>().join(", ");
    let row = raw_sql(AssertSqlSafe(format!("SELECT {list} FROM temp.fanfold_result"))).fetch_one(connection).await?;
    (0..names.len()).map(|index| row.try_get(index)).collect()
}

/// `None` leaves it to the values. That includes BLOB, which a view also reports for a column with no type.
fn declared_kind(declaration: &str) -> Option<Kind> {
    let has = |words: &[&str]| words.iter().any(|word| declaration.contains(word));
    Some(match declaration.split(['(', ' ']).next().unwrap_or_default() {
        "BOOL" | "BOOLEAN" => Kind::Boolean,
        "DATE" => Kind::Date,
        "TIMESTAMPTZ" => Kind::TimestampTz,
        "TIMESTAMP" if has(&["WITH TIME ZONE"]) => Kind::TimestampTz,
        "TIMESTAMP" | "DATETIME" => Kind::Timestamp,
        "TIME" if !has(&["WITH TIME ZONE"]) => Kind::Time,
        "INTERVAL" | "POINT" => return None,
        _ if has(&["DECIMAL", "NUMERIC"]) => {
            declared_size(declaration).map(|(all, places)| Kind::decimal(all, places))?
        }
        _ if has(&["INT"]) => Kind::BigInt,
        _ if has(&["CHAR", "CLOB", "TEXT"]) => Kind::Text,
        _ if has(&["REAL", "FLOA", "DOUB"]) => Kind::Double,
        _ => return None,
    })
}

fn held_kind(classes: &str, declaration: &str) -> Kind {
    [("blob", Kind::Bytes), ("text", Kind::Text), ("real", Kind::Double), ("integer", Kind::BigInt)]
        .into_iter()
        .find_map(|(class, kind)| classes.contains(class).then_some(kind))
        .unwrap_or(if declaration.contains("BLOB") { Kind::Bytes } else { Kind::Text })
}

fn cell(row: &SqliteRow, index: usize) -> sqlx::Result<Cell<'_>> {
    let value = row.try_get_raw(index)?;
    if value.is_null() {
        return Ok(Cell::Null);
    }
    Ok(match value.type_info().name() {
        "INTEGER" => Cell::Integer(row.try_get_unchecked::<i64, _>(index)?.into()),
        "REAL" => Cell::Float(row.try_get_unchecked(index)?),
        "TEXT" => Cell::Text(row.try_get_unchecked(index)?),
        _ => Cell::Bytes(row.try_get_unchecked(index)?),
    })
}
