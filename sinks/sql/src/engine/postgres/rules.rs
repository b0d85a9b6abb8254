//! The policies, rules and triggers by which PostgreSQL changes what a statement does.

use fanfold::output::Mode;
use fanfold::{Error, Result};
use fanfold_database::Dialect;

use super::catalog::{family, find};
use crate::session::Session;
use crate::target::Target;

/// As the bits of `pg_trigger.tgtype`.
#[derive(Clone, Copy)]
pub(super) enum Event {
    Insert = 4,
    Delete = 8,
}

/// The triggers of a table and its descendants that run before each row, and so may skip it.
pub(super) async fn triggers(session: &mut Session, oid: u32, event: Event) -> Result<Vec<String>> {
    let (bits, family) = (3 | event as u8, family(oid));
    let sql = format!(
        "SELECT DISTINCT tgname::text FROM pg_trigger WHERE tgrelid IN ({family}) AND tgtype & {bits} = {bits} \
         AND tgenabled <> 'D' ORDER BY 1"
    );
    Ok(session.query(sql, &[]).await?.iter().map(|row| row.text(0).to_owned()).collect())
}

pub(super) async fn check(session: &mut Session, target: &Target, mode: Mode) -> Result<()> {
    let Some(oid) = find(session, &target.table).await? else { return Ok(()) };
    super::replicas::check_identity(session, target, oid, mode).await?;
    let table = &target.table;
    let sql = format!(
        "SELECT row_security_active({oid}::oid)::text, current_user::text, rulename::text, \
         CASE ev_type WHEN '2' THEN 'UPDATE' WHEN '3' THEN 'INSERT' WHEN '4' THEN 'DELETE' END \
         FROM (SELECT) always LEFT JOIN pg_rewrite ON ev_class = {oid} AND is_instead AND ev_enabled <> 'D'"
    );
    let rows = session.query(sql, &[]).await?;
    let secured = rows.first().filter(|row| row.is_true(0));
    if let Some(row) = secured.filter(|_| mode != Mode::Append) {
        check_sees_every_row(session, target, oid, mode, row.text(1)).await?;
    }
    // COPY passes rules by.
    let applies = |statement: &str| match statement {
        "INSERT" => mode == Mode::Upsert || secured.is_some() || target.has_casts(),
        "UPDATE" => mode == Mode::Upsert,
        "DELETE" => matches!(mode, Mode::Replace | Mode::ReplacePartitions),
        _ => false,
    };
    Error::all(rows.iter().filter(|row| applies(row.text(3))).map(|row| {
        let (rule, statement) = (row.text(2), row.text(3));
        Error::refused(format!("rule `{rule}` on table `{table}` would run instead of the load's {statement}"))
            .with_help("drop or disable the rule, or load the table that it writes to")
    }))
}

/// Under row-level security, a role is exempt where its policies let every row through.
async fn check_sees_every_row(session: &mut Session, target: &Target, oid: u32, mode: Mode, role: &str) -> Result<()> {
    let (command, verb) = if mode == Mode::Upsert { ('w', "update") } else { ('d', "replace") };
    let is_open = "pg_get_expr(polqual, polrelid) = 'true'";
    let sql = format!(
        "SELECT coalesce(bool_or(polpermissive AND {is_open}) AND bool_and(polpermissive OR {is_open}), false)::text \
         FROM unnest(ARRAY['r', '{command}']) command LEFT JOIN pg_policy ON polrelid = {oid} AND polqual IS NOT NULL \
         AND polcmd::text IN ('*', command) AND EXISTS (SELECT FROM unnest(polroles) granted \
         WHERE CASE WHEN granted = 0 THEN true ELSE pg_has_role(granted, 'USAGE') END) GROUP BY command"
    );
    if session.query(sql, &[]).await?.iter().all(|row| row.is_true(0)) {
        return Ok(());
    }
    Err(Error::refused(format!(
        "row-level security may hide rows of table `{}` from role `{role}`, so the run could not {verb} them",
        target.table
    ))
    .with_help(format!(
        "connect as a role with BYPASSRLS, or let this one reach every row, with no restrictive policy on it: \
         CREATE POLICY loading ON {} TO {} USING (true)",
        target.quoted_table(),
        Dialect::Postgres.quote(role)
    )))
}
