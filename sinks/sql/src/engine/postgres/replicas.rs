//! Logical replication, under which PostgreSQL deletes and updates only rows that a subscriber could find.

use fanfold::output::Mode;
use fanfold::{Error, Result};
use fanfold_database::Dialect;

use super::catalog::{RELATIONS, family, find, table_name};
use crate::session::Session;
use crate::target::Target;

/// Refuses a published table whose rows the mode could not change.
pub(super) async fn check_identity(session: &mut Session, target: &Target, oid: u32, mode: Mode) -> Result<()> {
    let (is_published, verb) = match mode {
        Mode::Append => return Ok(()),
        Mode::Upsert => ("pubupdate", "update"),
        _ => ("pubdelete", "delete"),
    };
    let Some(publication) = publication(session, oid, is_published).await? else { return Ok(()) };
    let sql = format!(
        "SELECT n.nspname::text, c.relname::text FROM {RELATIONS} WHERE c.oid IN ({}) AND c.relkind = 'r' \
         AND c.relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate \
         AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) LIMIT 1",
        family(oid)
    );
    let Some(lacking) = session.query(sql, &[]).await?.first().map(table_name) else { return Ok(()) };
    Err(Error::refused(format!(
        "table `{}` is in publication `{publication}` and has no replica identity, so the run could not {verb} its rows",
        target.table
    ))
    .with_help(format!(
        "give it a primary key, or run ALTER TABLE {} REPLICA IDENTITY FULL",
        lacking.quoted(Dialect::Postgres)
    )))
}

/// Lets a new table without a key be replaced, if a publication has taken it in.
pub(super) async fn give_identity(session: &mut Session, target: &Target) -> Result<()> {
    if target.key.is_empty()
        && let Some(oid) = find(session, &target.table).await?
        && publication(session, oid, "(pubupdate OR pubdelete)").await?.is_some()
    {
        session.execute(format!("ALTER TABLE {} REPLICA IDENTITY FULL", target.quoted_table())).await?;
    }
    Ok(())
}

async fn publication(session: &mut Session, oid: u32, condition: &str) -> Result<Option<String>> {
    let sql = format!(
        "SELECT pubname::text FROM pg_publication, pg_get_publication_tables(pubname::text) published \
         WHERE {condition} AND published.relid IN ({}) LIMIT 1",
        family(oid)
    );
    Ok(session.query(sql, &[]).await?.first().map(|row| row.text(0).to_owned()))
}
