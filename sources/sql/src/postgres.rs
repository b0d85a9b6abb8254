//! PostgreSQL. Rows come in its text format, which every type has, extensions' included.

use fanfold::{Error, Result};
use fanfold_database::{Dialect, Watchdog, database_error};
use futures::TryStreamExt;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgColumn, PgRow};
use sqlx::{AssertSqlSafe, Column as _, PgConnection, Row, raw_sql};

use crate::cell::Cell;
use crate::column::{Column, Kind, check_names};
use crate::selection::Selection;
use crate::session::Receiver;

/// Overrides whatever a role or a database has set that shapes the text of values. A SQL_ASCII database may hold
/// any bytes, and would fail the whole query on the first that is not UTF-8. With `row_security` off, a policy
/// that applies is an error, in any table that a view or a query reads.
pub(crate) const BEGIN: &str = "
    BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
    SET LOCAL IntervalStyle = 'iso_8601';
    SET LOCAL bytea_output = 'hex';
    SET LOCAL extra_float_digits = 3;
    SET LOCAL row_security = off;
    SELECT set_config('lock_timeout', '30s', true) WHERE current_setting('lock_timeout') = '0';
    SELECT set_config('client_encoding', 'SQL_ASCII', true) WHERE current_setting('server_encoding') = 'SQL_ASCII'";

const NUMERIC: u32 = 1700;
const NO_MODIFIER: i32 = -1;

/// A type as the catalog records it for a column or a domain.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Declared {
    pub(crate) oid: Oid,
    pub(crate) modifier: i32,
    pub(crate) dimensions: i32,
}

/// Finds the columns without running the query.
pub(crate) async fn describe(
    connection: &mut PgConnection,
    watchdog: &Watchdog,
    selection: &Selection,
) -> Result<Vec<Column>> {
    let failed = |cause| selection.failed(cause);
    let row = one_empty_row(connection, watchdog, selection).await?;
    check_names(row.columns().iter().map(PgColumn::name))?;
    let mut columns = Vec::new();
    for column in row.columns() {
        columns.push(watchdog.watch(describe_column(connection, selection, column)).await?.map_err(failed)?);
    }
    Ok(columns)
}

/// The driver describes columns only along with a row, or through a prepare that fails on types it does not know.
pub(crate) async fn one_empty_row(
    connection: &mut PgConnection,
    watchdog: &Watchdog,
    selection: &Selection,
) -> Result<PgRow> {
    let sql = format!(
        "SELECT no_rows.* FROM (SELECT) AS one LEFT JOIN (SELECT * FROM {} LIMIT 0) AS no_rows ON true",
        selection.subquery()
    );
    watchdog.watch(raw_sql(AssertSqlSafe(sql)).fetch_one(connection)).await?.map_err(|cause| selection.failed(cause))
}

pub(crate) async fn scan(
    connection: &mut PgConnection,
    watchdog: &Watchdog,
    selection: &Selection,
    sql: &str,
    out: &mut impl Receiver,
) -> Result<()> {
    let mut rows = raw_sql(AssertSqlSafe(sql)).fetch(connection);
    while let Some(row) = watchdog.watch(rows.try_next()).await?.map_err(|cause| selection.failed(cause))? {
        out.receive(&cells(&row).map_err(|cause| Error::data("cannot take a row apart").because(cause))?).await?;
    }
    Ok(())
}

/// Shows `visit` a result's one `bytea` column, which in the binary format is half the size.
pub(crate) async fn scan_bytes(
    connection: &mut PgConnection,
    watchdog: &Watchdog,
    sql: &str,
    mut visit: impl FnMut(&[u8]) -> Result<()> + Send,
) -> Result<()> {
    let failed = |cause| database_error("cannot read the log", cause);
    let mut rows = sqlx::query(AssertSqlSafe(sql)).persistent(false).fetch(connection);
    while let Some(row) = watchdog.watch(rows.try_next()).await?.map_err(failed)? {
        visit(row.try_get_unchecked(0).map_err(failed)?)?;
    }
    Ok(())
}

fn cells(row: &PgRow) -> sqlx::Result<Vec<Cell<'_>>> {
    (0..row.len()).map(|index| Ok(row.try_get_raw(index)?.as_bytes().map_or(Cell::Null, Cell::Literal))).collect()
}

async fn describe_column(
    connection: &mut PgConnection,
    selection: &Selection,
    column: &PgColumn,
) -> sqlx::Result<Column> {
    let attribute: Option<(Oid, i32, i32, bool)> = sqlx::query_as(
        // A NOT NULL that is NOT VALID leaves the older nulls in place.
        "SELECT atttypid, atttypmod, attndims::int4, attnotnull AND NOT EXISTS (
             SELECT FROM pg_catalog.pg_constraint
             WHERE conrelid = attrelid AND contype = 'n' AND conkey = ARRAY[attnum] AND NOT convalidated
         ) FROM pg_catalog.pg_attribute WHERE attrelid = $1 AND attnum = $2",
    )
    .bind(column.relation_id())
    .bind(column.relation_attribute_no())
    .fetch_optional(&mut *connection)
    .await?;
    let (kind, not_null) = match (attribute, column.type_info().oid().unwrap_or(Oid(0))) {
        (Some((oid, modifier, dimensions, not_null)), _) => {
            (resolve(connection, Declared { oid, modifier, dimensions }).await?, not_null)
        }
        (None, Oid(NUMERIC)) => (probe_numeric(connection, selection, column.name()).await?, false),
        (None, oid) => (resolve(connection, Declared { oid, modifier: NO_MODIFIER, dimensions: 0 }).await?, false),
    };
    // An outer join in a query gives nulls in any column.
    Ok(Column { name: column.name().to_owned(), kind, nullable: !not_null || selection.table.is_none() })
}

/// Looks through domains and arrays to the type underneath.
pub(crate) async fn resolve(connection: &mut PgConnection, mut declared: Declared) -> sqlx::Result<Kind> {
    let mut depth = 0;
    let innermost = loop {
        if let Some(kind) = built_in(declared) {
            break kind;
        }
        let (base, modifier, dimensions, item, is_array): (Oid, i32, i32, Oid, bool) = sqlx::query_as(
            "SELECT typbasetype, typtypmod, typndims::int4, typelem,
                    typoutput = 'pg_catalog.array_out'::regproc AND typdelim = ','
             FROM pg_catalog.pg_type WHERE oid = $1",
        )
        .bind(declared.oid)
        .fetch_one(&mut *connection)
        .await?;
        if base != Oid(0) {
            declared = Declared { oid: base, modifier, dimensions };
        } else if is_array && depth == 0 {
            depth = declared.dimensions.max(1);
            declared.oid = item;
        } else {
            break Kind::Text;
        }
    };
    Ok((0..depth).fold(innermost, |item, _| Kind::List(Box::new(item))))
}

/// The numbers are fixed by PostgreSQL's pg_type.dat.
fn built_in(declared: Declared) -> Option<Kind> {
    Some(match declared.oid.0 {
        16 => Kind::Boolean,
        17 => Kind::Bytes,
        20 | 26 => Kind::BigInt,
        21 => Kind::SmallInt,
        23 => Kind::Int,
        25 | 1042 | 1043 => Kind::Text,
        700 => Kind::Real,
        701 => Kind::Double,
        1082 => Kind::Date,
        1083 => Kind::Time,
        1114 => Kind::Timestamp,
        1184 => Kind::TimestampTz,
        NUMERIC if declared.modifier == NO_MODIFIER => Kind::Text,
        NUMERIC => {
            // After a header of 4: the precision in the high half, and the scale in 11 signed bits.
            let packed = declared.modifier - 4;
            Kind::decimal(packed >> 16, ((packed & 0x7ff) ^ 0x400) - 0x400)
        }
        _ => return None,
    })
}

/// Finds the scale of an expression such as `sum(x)::numeric(12,2)`, which the driver does not pass on. The server
/// reads a zero with too many places into that type, and so cuts it to the scale if there is one.
async fn probe_numeric(connection: &mut PgConnection, selection: &Selection, name: &str) -> sqlx::Result<Kind> {
    let probe = format!(
        r#"SELECT to_json(json_populate_record(ROW((SELECT {} FROM {} LIMIT 0)), '{{"f1": "0.{}"}}')) ->> 'f1'"#,
        Dialect::Postgres.quote(name),
        selection.subquery(),
        "0".repeat(50),
    );
    raw_sql("SAVEPOINT probe").execute(&mut *connection).await?;
    match raw_sql(AssertSqlSafe(probe)).fetch_one(&mut *connection).await {
        Ok(row) => Ok(Kind::decimal_like(row.try_get(0)?)),
        // A domain may forbid zero.
        Err(sqlx::Error::Database(_)) => raw_sql("ROLLBACK TO probe").execute(connection).await.map(|_| Kind::Text),
        Err(other) => Err(other),
    }
}
