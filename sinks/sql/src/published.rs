//! What a table shows of a job's commits. Asking changes nothing.

use std::collections::BTreeMap;
use std::path::Path;

use fanfold::output::{CommitMark, Published};
use fanfold::{ErrorKind, Result};
use fanfold_database::{DatabaseUrl, Dialect, SqliteAccess};

use crate::ledger::{self, LedgerRow};
use crate::session::Session;
use crate::target::Target;
use crate::{SqlOutput, engine};

/// The job's latest mark on the table under each journal.
pub(crate) async fn published(output: &SqlOutput, job: &str, target: &Target) -> Result<Option<Published>> {
    if let Some(published) =
        output.warm.ask(job, target, |session| Box::pin(read(session, job.into(), target.clone()))).await
    {
        return Ok(published);
    }
    let Some(mut session) = open_if_exists(output, target).await? else {
        return Ok(Some(Published::new(Vec::new()).missing()));
    };
    let result = read(&mut session, job.into(), target.clone()).await;
    session.close().await;
    result
}

/// Whether a job of this name has loaded the table under any journal, and the table is not empty.
pub(crate) async fn holds_rows_of(output: &SqlOutput, job: &str, target: &Target) -> Result<bool> {
    let Some(mut session) = open_if_exists(output, target).await? else { return Ok(false) };
    let asking = async {
        let published = read(&mut session, job.into(), target.clone()).await?;
        if !published.is_some_and(|published| published.exists() && !published.marks().is_empty()) {
            return Ok(false);
        }
        match session.query(format!("SELECT '' FROM {} LIMIT 1", target.quoted_table()), &[]).await {
            // Appending needs no privilege to read.
            Err(error) if error.kind() != ErrorKind::Transient => Ok(true),
            // Row-level security may hide the rows that are there.
            Ok(rows) if rows.is_empty() && target.dialect == Dialect::Postgres => {
                let sql = "SELECT row_security_active($1::text)::text";
                Ok(session.query_one(sql, &[&target.quoted_table()]).await?.is_true(0))
            }
            rows => rows.map(|rows| !rows.is_empty()),
        }
    };
    let result = asking.await;
    session.close().await;
    result
}

/// Gives `None` for a SQLite file that does not exist.
pub(crate) async fn open_if_exists(output: &SqlOutput, target: &Target) -> Result<Option<Session>> {
    let url = match target.dialect {
        Dialect::Sqlite if !Path::new(&target.database).exists() => return Ok(None),
        Dialect::Sqlite => DatabaseUrl::sqlite(Path::new(&target.database)),
        _ => output.url()?,
    };
    Session::open(&url, SqliteAccess::Write).await.map(Some)
}

async fn read(session: &mut Session, job: String, target: Target) -> Result<Option<Published>> {
    let dialect = target.dialect;
    session.on_failure(format!("cannot read {} in {}", ledger::NAME, target.address));
    let found = engine::catalog(dialect).locate(session, &target).await?;
    let mut latest = BTreeMap::new();
    if !found.ledgers.is_empty() {
        // Only PostgreSQL has several, and its placeholders can be repeated.
        let [name, table, ..] = ledger::placeholders(dialect);
        let filter = format!("WHERE job = {name} AND lower(table_name) = lower({table}) AND sequence > 0");
        let select = |ledger| format!("{} {filter}", ledger::select(ledger, dialect));
        let sql = found.ledgers.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ");
        let mut rows: Vec<_> =
            session.query(sql, &[&job, &target.table.to_string()]).await?.iter().map(LedgerRow::of).collect();
        // An administrator's ledger may compare names without regard to case.
        rows.retain(|row| row.job == job && row.is_for(&target));
        rows.sort_by_key(|row| row.sequence);
        for LedgerRow { journal_id, sequence, run_id, .. } in rows {
            latest.insert(journal_id.clone(), CommitMark::new(journal_id, sequence, run_id));
        }
    }
    let published = Published::new(latest.into_values().collect());
    if !found.has_table {
        return Ok(Some(published.missing()));
    }
    // The marks may be in the ledger of another output, whose user loads the whole group.
    let may_be_hidden = found.has_unreadable_ledger && !found.ledgers.contains(&target.ledger);
    Ok((!may_be_hidden || !published.marks().is_empty()).then_some(published))
}
