//! PostgreSQL's tables, all described by one query, since a following job asks in every epoch.

use std::collections::{BTreeMap, HashMap};

use fanfold::output::SourceTable;
use fanfold::{Error, Result};
use fanfold_database::{DeclaredType, DeclaredTypes, Dialect, Locale, TableName};
use serde::Deserialize;
use sqlx::postgres::types::Oid;

use crate::column::{Column, Kind};
use crate::origin::Origin;
use crate::postgres::Declared;
use crate::scan::{ListedTable, Scan};
use crate::selection::text_literal;
use crate::session::Session;
use crate::snapshot::rewritten;

#[derive(Deserialize)]
pub(crate) struct PostgresTable {
    pub(crate) oid: i64,
    pub(crate) name: TableName,
    /// As SQL names it.
    pub(crate) quoted: String,
    pub(crate) is_partitioned: bool,
    pub(crate) attributes: Vec<Attribute>,
    /// Its primary key, or else the index that is its replica identity.
    pub(crate) key: Vec<String>,
    pub(crate) has_primary_key: bool,
    pub(crate) is_key_deferrable: bool,
    /// The tables that hold its rows: itself, or its partitions.
    pub(crate) leaves: Vec<Leaf>,
    /// What decides the text of its enums and composite types, by oid.
    pub(crate) labels: BTreeMap<String, String>,
    /// How many columns it has ever had.
    pub(crate) last_number: i16,
    pub(crate) is_owned: bool,
    may_select: bool,
    has_row_security: bool,
    user: String,
    #[serde(skip)]
    pub(crate) columns: Vec<Column>,
}

#[derive(Deserialize)]
pub(crate) struct Attribute {
    pub(crate) number: i16,
    name: String,
    oid: i64,
    modifier: i32,
    dimensions: i32,
    /// Whether the rows from before it was added have a value in it.
    pub(crate) is_filled: bool,
    pub(crate) is_generated: bool,
    /// Of a domain, its base.
    declared: DeclaredType,
}

#[derive(Deserialize)]
pub(crate) struct Leaf {
    pub(crate) oid: i64,
    /// The transaction that made it a partition.
    pub(crate) attached_by: Option<String>,
    pub(crate) quoted: String,
    /// A rewrite or a TRUNCATE changes it.
    pub(crate) file: i64,
    pub(crate) is_logged: bool,
    pub(crate) identity: char,
    pub(crate) identity_columns: Vec<String>,
}

/// Gives each name's oid with its place.
fn wanted(names: &[TableName]) -> String {
    let names =
        Vec::from_iter(names.iter().map(|name| text_literal(&name.quoted(Dialect::Postgres), Dialect::Postgres)))
            .join(", ");
    format!(
        "RECURSIVE wanted AS (SELECT to_regclass(name)::oid AS root, place FROM unnest(ARRAY[{names}]::text[]) WITH ORDINALITY w (name, place)),
         family (root, member) AS (
             SELECT root, root FROM wanted UNION ALL
             SELECT root, inhrelid FROM family JOIN pg_catalog.pg_inherits ON inhparent = member
             JOIN pg_catalog.pg_class ON oid = member AND relkind = 'p'
         )"
    )
}

pub(crate) async fn describe_postgres(session: &mut Session<'_>, names: &[TableName]) -> Result<Vec<PostgresTable>> {
    let columns_of = |index: &str| {
        format!(
            "ARRAY(SELECT attname FROM unnest({index}.indkey::int2[]) WITH ORDINALITY k (number, place)
                   JOIN pg_catalog.pg_attribute ON attrelid = {index}.indrelid AND attnum = number
                   WHERE place <= {index}.indnkeyatts ORDER BY place)"
        )
    };
    let (wanted, key, identity) = (wanted(names), columns_of("pk"), columns_of("i"));
    let sql = format!(
        "WITH {wanted}, leaves AS (
             SELECT root, json_agg(json_build_object(
                 'oid', member::int8, 'attached_by', (SELECT xmin::text FROM pg_catalog.pg_inherits WHERE inhrelid = member AND relispartition),
                 'quoted', member::regclass::text, 'file', relfilenode::int8, 'is_logged', relpersistence = 'p' AND relkind = 'r',
                 'identity', relreplident, 'identity_columns', {identity}) ORDER BY member) AS list
             FROM family JOIN pg_catalog.pg_class ON oid = member AND relkind <> 'p'
             LEFT JOIN pg_catalog.pg_index i ON indrelid = member AND indisreplident GROUP BY root
         )
         SELECT coalesce(json_agg(json_build_object(
             'oid', c.oid::int8, 'name', json_build_object('schema', nspname, 'name', relname),
             'quoted', format('%I.%I', nspname, relname), 'is_partitioned', relkind = 'p', 'user', quote_ident(current_user),
             'is_owned', pg_has_role(relowner, 'USAGE'), 'may_select', has_table_privilege(c.oid, 'SELECT'),
             'last_number', relnatts, 'has_row_security', row_security_active(c.oid), 'leaves', coalesce(leaves.list, '[]'),
             'key', {key}, 'has_primary_key', pk.indisprimary IS TRUE, 'is_key_deferrable', pk.indimmediate IS FALSE,
             'labels', (
                 SELECT coalesce(json_object_agg(id, label), '{{}}') FROM pg_catalog.pg_attribute
                 JOIN pg_catalog.pg_type t ON t.oid = atttypid, LATERAL (
                     SELECT oid, enumlabel::text FROM pg_catalog.pg_enum WHERE enumtypid IN (t.oid, t.typelem, t.typbasetype) UNION ALL
                     SELECT oid, (SELECT string_agg(attnum::text, ',') FROM pg_catalog.pg_attribute WHERE attrelid = own.typrelid AND NOT attisdropped)
                     FROM pg_catalog.pg_type own WHERE oid IN (t.oid, t.typelem, t.typbasetype) AND typrelid <> 0
                 ) labels (id, label) WHERE attrelid = c.oid AND atttypid >= 16384),
             'attributes', (
                 SELECT coalesce(json_agg(json_build_object(
                     'number', attnum, 'name', attname, 'oid', atttypid::int8, 'modifier', atttypmod, 'dimensions', attndims,
                     'is_generated', attgenerated <> '',
                     'is_filled', atthasmissing OR attgenerated <> '' OR (relkind = 'p' AND atthasdef),
                     'declared', json_build_object(
                         'name', format_type(CASE typtype WHEN 'd' THEN typbasetype ELSE atttypid END, NULL),
                         'modifier', CASE typtype WHEN 'd' THEN typtypmod ELSE atttypmod END)) ORDER BY attnum), '[]')
                 FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type t ON t.oid = atttypid
                 WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
         ) ORDER BY place), '[]')
         FROM wanted JOIN pg_catalog.pg_class c ON c.oid = wanted.root JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
         LEFT JOIN leaves ON leaves.root = wanted.root
         LEFT JOIN LATERAL (
             SELECT * FROM pg_catalog.pg_index WHERE indrelid = c.oid AND (indisprimary OR indisreplident) ORDER BY indisprimary DESC LIMIT 1
         ) pk ON true"
    );
    // The estimate for many tables would have the server compile the query, which takes longer than running it.
    session.execute("SELECT set_config(name, 'off', true) FROM pg_catalog.pg_settings WHERE name = 'jit'").await?;
    let (mut tables, mut kinds) = (session.json::<Vec<PostgresTable>>(&sql).await?, HashMap::new());
    if tables.len() != names.len() {
        let gone = names.iter().find(|name| tables.iter().all(|table| table.name.name != name.name));
        return Err(rewritten(&gone.map(TableName::to_string).unwrap_or_default()));
    }
    for table in &mut tables {
        for Attribute { name, oid, modifier, dimensions, .. } in &table.attributes {
            let declared = Declared { oid: Oid(*oid as u32), modifier: *modifier, dimensions: *dimensions };
            let kind = match kinds.get(&declared) {
                Some(kind) => Kind::clone(kind),
                None => session.kind_of(declared).await?,
            };
            kinds.insert(declared, kind.clone());
            table.columns.push(Column { name: name.clone(), kind, nullable: true });
        }
    }
    Ok(tables)
}

/// For each table its pages, or its largest partition's; zero if the server cannot read just a range of them.
pub(crate) async fn pages_of(session: &mut Session<'_>, names: &[TableName]) -> Result<Vec<u64>> {
    let sql = format!(
        "WITH {} SELECT CASE WHEN bool_and(relkind = 'p' OR relkind IN ('r', 'm') AND NOT relhassubclass
                    AND relam = (SELECT oid FROM pg_catalog.pg_am WHERE amname = 'heap'))
                AND has_table_privilege(wanted.root, 'SELECT') AND current_setting('server_version_num')::int >= 140000
            THEN max(pg_relation_size(member)) / current_setting('block_size')::int END
         FROM wanted LEFT JOIN family USING (root) LEFT JOIN pg_catalog.pg_class ON oid = member GROUP BY place, wanted.root ORDER BY place",
        wanted(names)
    );
    Ok(session.texts(&sql, 0).await?.iter().map(|pages| pages.parse().unwrap_or(0)).collect())
}

impl PostgresTable {
    /// The table without those that inherit from it, which are listed themselves.
    pub(crate) fn relation(&self) -> String {
        format!("{}{}", if self.is_partitioned { "" } else { "ONLY " }, self.quoted)
    }

    pub(crate) fn scan(&self, origin: &Origin, locale: &Locale) -> Scan {
        let relation = Some(self.relation());
        Scan {
            table: Some(ListedTable { name: self.name.clone(), relation }),
            ..Scan::new(origin.clone(), self.columns.clone(), locale.clone())
        }
    }

    pub(crate) fn to_source_table(&self, key: Vec<String>) -> Result<SourceTable> {
        let columns =
            self.attributes.iter().map(|attribute| (attribute.name.clone(), attribute.declared.clone())).collect();
        SourceTable::new(key, &DeclaredTypes { dialect: Dialect::Postgres, columns })
    }

    /// Why its rows cannot all be read.
    pub(crate) fn denial(&self) -> Option<Error> {
        let Self { quoted, user, .. } = self;
        let (why, way) = if self.attributes.is_empty() {
            ("has no columns".to_owned(), "give it some".to_owned())
        } else if !self.may_select {
            (format!("may not be read by the role {user}"), format!("run `GRANT SELECT ON {quoted} TO {user};`"))
        } else if self.has_row_security {
            (
                format!("has row-level security, which could hide rows from the role {user}"),
                format!("run `ALTER ROLE {user} BYPASSRLS;`"),
            )
        } else {
            return None;
        };
        Some(
            Error::refused(format!("table {quoted} {why}"))
                .with_help(format!("{way}, or `exclude` the table"))
                .with_setting("tables"),
        )
    }
}
