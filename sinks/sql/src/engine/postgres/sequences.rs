//! PostgreSQL's sequences: those of identity and serial columns, and any that a default draws on.

use fanfold::Result;
use fanfold_database::Dialect;

use super::catalog::{RELATIONS, find, table_name};
use crate::sequences::Sequence;
use crate::session::{Row, Session};
use crate::target::Target;

/// `setval` would take back any values beyond its own that others draw while it runs. Up to this many steps, where
/// they could, the values are drawn instead.
const MOST_DRAWS: i128 = 10_000;

pub(super) async fn find_all(session: &mut Session, target: &Target) -> Result<Vec<Sequence>> {
    let Some(oid) = find(session, &target.table).await? else { return Ok(Vec::new()) };
    // A partition gets its identity values from the table above it.
    let tables = format!("SELECT {oid}::oid UNION SELECT relid::oid FROM pg_partition_ancestors({oid}::oid)");
    let sql = format!(
        "WITH columns AS (SELECT attrelid, attnum, attname FROM pg_attribute WHERE attrelid IN ({tables})), \
         feeds (attname, sequence) AS (\
         SELECT attname, objid FROM columns JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = attrelid \
         AND refobjsubid = attnum AND classid = 'pg_class'::regclass AND deptype = 'i' \
         UNION SELECT attname, refobjid FROM columns JOIN pg_attrdef f ON adrelid = attrelid AND adnum = attnum \
         JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = f.oid AND refclassid = 'pg_class'::regclass \
         WHERE pg_get_expr(adbin, adrelid) LIKE 'nextval(%::regclass)') \
         SELECT n.nspname::text, c.relname::text, attname::text, seqincrement::text, seqmin::text, seqmax::text \
         FROM {RELATIONS} JOIN pg_sequence ON seqrelid = c.oid JOIN feeds ON sequence = c.oid ORDER BY 1, 2, 3"
    );
    let supplied = |row: &Row| {
        let (name, column) = (table_name(row), target.position(row.text(2))?);
        Some(Sequence { name, column, increment: row.number(3)?, min: row.number(4)?, max: row.number(5)? })
    };
    Ok(session.query(sql, &[]).await?.iter().filter_map(supplied).collect())
}

pub(super) async fn advance(session: &mut Session, sequence: &Sequence, furthest: i64) -> Result<()> {
    let name = sequence.name.quoted(Dialect::Postgres);
    let sql = format!(
        "SELECT last_value::text, is_called::text, (seqcache = 1)::text FROM {name}, pg_sequence WHERE seqrelid = $1::regclass"
    );
    let row = session.query_one(sql, &[&name]).await?;
    let unused = if row.is_true(1) { 0 } else { sequence.increment };
    let last = row.number::<i128>(0).unwrap_or_default() - i128::from(unused);
    let sql = match sequence.steps(last, furthest) {
        (..=0, _) => return Ok(()),
        // With a cache, this connection might draw from values that it set aside long ago.
        (steps @ ..=MOST_DRAWS, _) if row.is_true(2) => {
            format!("SELECT count(nextval($1::regclass))::text FROM generate_series(1, {steps})")
        }
        (_, value) => {
            let is_behind = if sequence.increment > 0 { "<=" } else { ">=" };
            format!("SELECT setval($1::regclass, {value})::text FROM {name} WHERE last_value {is_behind} {value}")
        }
    };
    session.query(sql, &[&name]).await.map(drop)
}
