//! Reads a PostgreSQL table's constraints.

use fanfold::Result;
use fanfold_database::{Dialect, TableName};

use super::catalog::{RELATIONS, find};
use crate::constraints::{Check, Constraints, Conversion, ForeignKey, Storage, Unique, UniquePart};
use crate::engine::{Table, TableColumn};
use crate::session::{Row, Session};
use crate::types::ColumnType;

const DIALECT: Dialect = Dialect::Postgres;

pub(super) async fn read(session: &mut Session, name: &TableName, table: &Table) -> Result<Constraints> {
    let Some(oid) = find(session, name).await? else { return Ok(Constraints::default()) };
    // A foreign key to a partitioned table has a copy for each partition.
    let own = format!(
        "k.conrelid = {oid} AND NOT EXISTS (SELECT FROM pg_constraint o WHERE o.oid = k.conparentid AND o.conrelid = {oid})"
    );
    let restricting = format!("k.confrelid = {oid} AND k.conparentid = 0 AND k.confdeltype IN ('a', 'r')");
    Ok(Constraints {
        columns: columns(session, oid, table).await?,
        checks: checks(session, oid).await?,
        uniques: uniques(session, oid).await?,
        foreign_keys: foreign_keys(session, &own).await?,
        referenced_by: foreign_keys(session, &restricting).await?,
    })
}

async fn columns(session: &mut Session, oid: u32, table: &Table) -> Result<Vec<Storage>> {
    let sql = format!(
        "SELECT attname::text, (WITH RECURSIVE base (oid, modifier, depth) AS (SELECT atttypid, atttypmod, 0 UNION ALL \
         SELECT typbasetype, typtypmod, depth + 1 FROM pg_type JOIN base USING (oid) WHERE typtype = 'd') \
         SELECT format_type(oid, modifier) FROM base ORDER BY depth DESC LIMIT 1), \
         ' COLLATE ' || nullif(attcollation, 0)::regcollation::text, pg_get_expr(adbin, adrelid) \
         FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum \
         WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    );
    let storage = |row: &Row| {
        let TableColumn { column, is_generated, .. } = table.column(row.text(0))?;
        let (name, declared) = (DIALECT.quote(&column.name), &column.declared);
        let own = format!("{}{}", row.text(1), row.text(2));
        let is_parsed = column.holds == ColumnType::Parsed;
        let conversion = (is_parsed || declared != row.text(1)).then(|| Conversion {
            what: format!("type `{declared}` of column `{}`", column.name),
            test: format!("num_nulls({name}::{declared}) >= 0"),
            alteration: format!("ALTER {name} TYPE {own} USING {name}::{}", row.text(1)),
        });
        Some(Storage {
            name: column.name.clone(),
            loaded_as: if is_parsed { "text".to_owned() } else { own },
            conversion,
            default: Some(row.text(3).to_owned())
                .filter(|default| !default.is_empty() && !default.contains("nextval(")),
            is_generated: *is_generated,
        })
    };
    Ok(session.query(sql, &[]).await?.iter().filter_map(storage).collect())
}

async fn checks(session: &mut Session, oid: u32) -> Result<Vec<Check>> {
    let sql = format!(
        "SELECT 'check constraint `' || conname || '`', pg_get_expr(conbin, conrelid) FROM pg_constraint \
         WHERE conrelid = {oid} AND contype = 'c' AND pg_get_constraintdef(oid) NOT LIKE '% NOT ENFORCED' \
         UNION ALL SELECT 'foreign key `' || conname || '`, which is MATCH FULL,', (SELECT 'num_nulls(' || \
         string_agg(quote_ident(attname), ', ') || ') IN (0, ' || count(*) || ')' FROM pg_attribute \
         WHERE attrelid = conrelid AND attnum = ANY (conkey)) FROM pg_constraint WHERE conrelid = {oid} AND confmatchtype = 'f' \
         UNION ALL SELECT 'the partitioning', (SELECT coalesce(string_agg('(' || \
         coalesce(pg_get_partition_constraintdef(relid), 'true') || ')', ' OR '), 'false') FROM pg_partition_tree(oid) WHERE isleaf) \
         FROM pg_class WHERE oid = {oid} AND (relkind = 'p' OR relispartition) ORDER BY 1"
    );
    let check = |row: &Row| Check { what: row.text(0).to_owned(), expression: row.text(1).to_owned() };
    Ok(session.query(sql, &[]).await?.iter().map(check).collect())
}

async fn uniques(session: &mut Session, oid: u32) -> Result<Vec<Unique>> {
    let sql = format!(
        "SELECT c.relname::text, pg_get_indexdef(indexrelid, k + 1, false), attname::text, \
         CASE WHEN NOT collisdeterministic THEN ' COLLATE ' || l.oid::regcollation::text END, \
         (atttypid NOT IN ('text'::regtype, 'varchar'::regtype))::text, pg_get_expr(indpred, indrelid), \
         to_jsonb(i) ->> 'indnullsnotdistinct' FROM pg_index i JOIN pg_class c ON c.oid = indexrelid \
         CROSS JOIN generate_series(0, indnkeyatts - 1) k LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[k] \
         LEFT JOIN pg_collation l ON l.oid = indcollation[k] WHERE indrelid = {oid} AND indisunique AND indisready \
         ORDER BY NOT indisprimary, 1, k"
    );
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let part = |row: &Row| UniquePart {
        expression: format!("({}){}", row.text(1), row.text(3)),
        column: given(row.text(2)),
        is_exact: row.text(3).is_empty() && !row.is_true(4),
    };
    let unique = |rows: &[Row]| Unique {
        name: rows[0].text(0).to_owned(),
        parts: rows.iter().map(part).collect(),
        predicate: given(rows[0].text(5)),
        nulls_are_equal: rows[0].is_true(6),
    };
    Ok(session.query(sql, &[]).await?.chunk_by(|a, b| a.text(0) == b.text(0)).map(unique).collect())
}

async fn foreign_keys(session: &mut Session, condition: &str) -> Result<Vec<ForeignKey>> {
    let side = |table: &str, column: &str| {
        format!(
            "(SELECT n.nspname::text FROM {RELATIONS} WHERE c.oid = {table}), (SELECT relname::text FROM pg_class WHERE oid = {table}), \
             (SELECT attname::text FROM pg_attribute WHERE attrelid = {table} AND attnum = {column}[place])"
        )
    };
    let sql = format!(
        "SELECT k.oid::text, conname::text, {}, {} FROM pg_constraint k CROSS JOIN generate_subscripts(conkey, 1) place \
         WHERE contype = 'f' AND {condition} ORDER BY 2, 1, place",
        side("k.conrelid", "conkey"),
        side("k.confrelid", "confkey")
    );
    Ok(ForeignKey::all(&session.query(sql, &[]).await?))
}
