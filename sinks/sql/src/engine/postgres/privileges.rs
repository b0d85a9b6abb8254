//! The privileges that a role needs to load a table in PostgreSQL.

use fanfold::output::Mode;
use fanfold::{Error, Result};
use fanfold_database::{Dialect, TableName};

use super::catalog::{RELATIONS, find, schema_of, table_name};
use super::rules::{self, Event};
use crate::session::{Row, Session};
use crate::target::Target;

pub(super) async fn check(session: &mut Session, target: &Target, mode: Mode) -> Result<()> {
    let sql = "SELECT current_user::text, (current_setting('transaction_read_only') = 'on')::text, \
                   has_database_privilege(current_database(), 'TEMPORARY')::text, current_database()::text";
    let row = session.query_one(sql, &[]).await?;
    if row.is_true(1) {
        return Err(Error::refused(format!("{} is read-only", session.url)).with_help("connect to the primary server"));
    }
    let has_delete_trigger = match find(session, &target.table).await? {
        Some(oid) if mode == Mode::Replace => !rules::triggers(session, oid, Event::Delete).await?.is_empty(),
        _ => false,
    };
    let on_table: &[&str] = match mode {
        // Only reading shows whether the trigger has kept rows.
        Mode::Replace if has_delete_trigger => &["SELECT", "INSERT", "DELETE"],
        Mode::Replace => &["INSERT", "DELETE"],
        Mode::ReplacePartitions => &["SELECT", "INSERT", "DELETE"],
        Mode::Upsert => &["SELECT", "INSERT", "UPDATE"],
        _ => &["INSERT"],
    };
    let mut lacking = lacking_on(session, &target.table, on_table).await?;
    lacking.extend(lacking_on(session, &target.ledger, &["SELECT", "INSERT", "UPDATE"]).await?);
    lacking.extend(lacking_on_sequences(session, target).await?);
    lacking.extend(lacking_to_advance(session, target).await?);
    let needs_temporary = matches!(mode, Mode::Upsert | Mode::ReplacePartitions) || target.has_casts();
    if needs_temporary && !row.is_true(2) {
        lacking.push((format!("TEMPORARY ON DATABASE {}", quote(row.text(3))), "use a temporary table".to_owned()));
    }
    let role = row.text(0);
    Error::all(lacking.into_iter().map(|(privilege, purpose)| {
        Error::refused(format!("permission denied: role `{role}` lacks {privilege}, and needs it to {purpose}"))
            .with_help(format!("GRANT {privilege} TO {}", quote(role)))
    }))
}

/// The privileges that the role lacks to use or create a table, as GRANT spells them, and what each is for.
async fn lacking_on(session: &mut Session, table: &TableName, needed: &[&str]) -> Result<Vec<(String, String)>> {
    let schema = schema_of(table);
    let oid = find(session, table).await?;
    let (on_schema, verb): (&[&str], _) =
        if oid.is_some() { (&["USAGE"], "write") } else { (&["USAGE", "CREATE"], "create") };
    let mut lacking = Vec::new();
    for privilege in on_schema {
        if !session.query_one("SELECT has_schema_privilege($1, $2)::text", &[schema, privilege]).await?.is_true(0) {
            lacking.push(format!("{privilege} ON SCHEMA {}", quote(schema)));
        }
    }
    if let Some(oid) = oid {
        let sql =
            format!("SELECT p FROM unnest(string_to_array($1, ',')) p WHERE NOT has_table_privilege({oid}::oid, p)");
        let rows = session.query(sql, &[&needed.join(",")]).await?;
        lacking.extend(rows.iter().map(|row| format!("{} ON {}", row.text(0), table.quoted(Dialect::Postgres))));
    }
    Ok(lacking.into_iter().map(|privilege| (privilege, format!("{verb} table `{table}`"))).collect())
}

/// A `serial` column that the rows lack takes its default from a sequence, which has privileges of its own.
async fn lacking_on_sequences(session: &mut Session, target: &Target) -> Result<Vec<(String, String)>> {
    let Some(oid) = find(session, &target.table).await? else { return Ok(Vec::new()) };
    let sql = format!(
        "SELECT n.nspname::text, c.relname::text, a.attname::text FROM {RELATIONS} \
         JOIN pg_depend d ON d.refobjid = c.oid AND d.refclassid = 'pg_class'::regclass \
         JOIN pg_attrdef f ON f.oid = d.objid AND d.classid = 'pg_attrdef'::regclass \
         JOIN pg_attribute a ON a.attrelid = f.adrelid AND a.attnum = f.adnum WHERE f.adrelid = {oid} \
         AND CASE WHEN c.relkind = 'S' THEN NOT has_sequence_privilege(c.oid, 'USAGE, UPDATE') END"
    );
    let rows = session.query(sql, &[]).await?;
    let defaulted = rows.iter().filter(|row| target.columns.iter().all(|column| column.name != row.text(2)));
    let lack = |row: &Row| {
        let sequence = table_name(row).quoted(Dialect::Postgres);
        (format!("USAGE ON SEQUENCE {sequence}"), format!("fill in column `{}`", row.text(2)))
    };
    Ok(defaulted.map(lack).collect())
}

/// A sequence whose column the rows supply is read, and moved past their values.
async fn lacking_to_advance(session: &mut Session, target: &Target) -> Result<Vec<(String, String)>> {
    let mut lacking = Vec::new();
    for sequence in &target.sequences {
        let Some(oid) = find(session, &sequence.name).await? else { continue };
        let purpose = format!("move it past the rows' values of `{}`", target.columns[sequence.column].name);
        let (schema, name) = (schema_of(&sequence.name), sequence.name.quoted(Dialect::Postgres));
        let sql = format!(
            "SELECT has_schema_privilege($1, 'USAGE')::text, \
             (has_sequence_privilege({oid}::oid, 'SELECT') AND has_sequence_privilege({oid}::oid, 'UPDATE'))::text"
        );
        let row = session.query_one(sql, &[schema]).await?;
        if !row.is_true(0) {
            lacking.push((format!("USAGE ON SCHEMA {}", quote(schema)), format!("reach sequence `{}`", sequence.name)));
        }
        if !row.is_true(1) {
            lacking.push((format!("SELECT, UPDATE ON SEQUENCE {name}"), purpose));
        }
    }
    Ok(lacking)
}

fn quote(name: &str) -> String {
    Dialect::Postgres.quote(name)
}
