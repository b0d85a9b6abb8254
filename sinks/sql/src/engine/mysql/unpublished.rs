//! New tables in MySQL, which are loaded under another name and renamed after the COMMIT.
//!
//! Each is noted in the journal's store before it is created, so that cleaning up needs the server only when there
//! may be something to drop.

use fanfold::output::JobContext;
use fanfold::{Error, Result, fail_point};
use fanfold_database::{Dialect, TableName};

use super::catalog::exists;
use super::load::configure;
use crate::group::Member;
use crate::repeats::ROW_NUMBER;
use crate::session::Session;
use crate::settings::RESERVED_PREFIX;
use crate::target::{Target, hash};

const DIALECT: Dialect = Dialect::MySql;

pub(super) fn name(job: &JobContext, target: &Target) -> TableName {
    name_in_run(job, target, job.run().sequence())
}

fn name_in_run(job: &JobContext, target: &Target, sequence: u64) -> TableName {
    TableName { name: format!("{}{sequence}", stem(job, target)), schema: target.table.schema.clone() }
}

fn stem(job: &JobContext, target: &Target) -> String {
    format!(
        "{RESERVED_PREFIX}{:016x}_",
        hash(&format!("{} {} {}", job.run().journal_id(), target.database, target.table))
    )
}

pub(super) async fn create(session: &mut Session, job: &JobContext, target: &Target) -> Result<()> {
    let name = name(job, target);
    job.notes().put(&name.name, target.table.to_string()).await?;
    fail_point("sql.table_noted");
    if !exists(session, &name).await? {
        // The database's own collation is kept where it holds all of Unicode, so that the table joins with the others.
        let sql = "SELECT default_character_set_name FROM information_schema.schemata WHERE schema_name = ?";
        let inherited = session.query_one(sql, &[name.schema.as_deref().unwrap_or_default()]).await?;
        let charset = if inherited.text(0) == "utf8mb4" { "" } else { " CHARACTER SET utf8mb4" };
        let sql = "SHOW VARIABLES WHERE variable_name IN ('sql_require_primary_key', 'innodb_force_primary_key') \
                   AND value = 'ON'";
        let needs_key = target.key.is_empty() && !session.query(sql, &[]).await?.is_empty();
        let key = needs_key.then(|| format!("{ROW_NUMBER} bigint unsigned AUTO_INCREMENT INVISIBLE PRIMARY KEY"));
        session.execute(format!("{} ENGINE = InnoDB{charset}", target.create_statement(&name, key.as_deref()))).await?;
    }
    // While this process was paused, a recovery may have found no table and deleted the note.
    job.notes().put(&name.name, target.table.to_string()).await
}

/// Renames the committed new tables, all in one step.
pub(crate) async fn publish(session: &mut Session, job: &JobContext, members: &[Member]) -> Result<()> {
    let mut renames = Vec::new();
    let mut published = Vec::new();
    for target in members.iter().map(|member| &member.target).filter(|target| !target.existed) {
        let name = name(job, target);
        match (exists(session, &name).await?, exists(session, &target.table).await?) {
            (true, false) => {
                renames.push(format!("{} TO {}", name.quoted(DIALECT), target.quoted_table()));
                published.push(name);
            }
            (true, true) if has_rows(session, &name).await? => {
                return Err(Error::transient(format!("someone else has just created table `{}`", target.table)));
            }
            (false, false) => {
                return Err(Error::refused(format!("table `{}` has gone since it was loaded", target.table)));
            }
            (_, true) => {}
        }
    }
    if !renames.is_empty() {
        session.execute(format!("RENAME TABLE {}", renames.join(", "))).await?;
        fail_point("sql.renamed");
    }
    for name in published {
        // A note that stays only costs the cleanup a connection.
        let _ = job.notes().delete(&name.name).await;
    }
    Ok(())
}

/// Finds the members whose rows were committed to a new table whose name someone else has since taken. Their rows
/// are deleted from it, in the transaction that is to load them into the other.
pub(crate) async fn unload_stranded<'a>(
    session: &mut Session,
    job: &JobContext,
    members: &'a [Member],
) -> Result<Vec<&'a Member>> {
    let mut stranded = Vec::new();
    for member in members.iter().filter(|member| !member.target.existed) {
        let name = name(job, &member.target);
        if exists(session, &name).await?
            && exists(session, &member.target.table).await?
            && has_rows(session, &name).await?
        {
            stranded.push(member);
        }
    }
    for member in &stranded {
        session.execute(format!("DELETE FROM {}", name(job, &member.target).quoted(DIALECT))).await?;
    }
    Ok(stranded)
}

/// The numbers of the runs that may have left an unpublished table for this target.
pub(crate) async fn noted(job: &JobContext, target: &Target, of_earlier_runs: bool) -> Result<Vec<u64>> {
    let (stem, own) = (stem(job, target), job.run().sequence());
    let listed = job.notes().list().await?;
    let sequences = listed.iter().filter_map(|note| note.key.strip_prefix(&stem)?.parse().ok());
    Ok(sequences.filter(|sequence| *sequence == own || (of_earlier_runs && *sequence < own)).collect())
}

pub(crate) async fn drop_all(session: &mut Session, job: &JobContext, target: &Target, runs: Vec<u64>) -> Result<()> {
    session.on_failure(format!("cannot drop the unpublished copy of table `{}`", target.table));
    configure(session, job).await?;
    for name in runs.into_iter().map(|sequence| name_in_run(job, target, sequence)) {
        session.execute(format!("DROP TABLE IF EXISTS {}", name.quoted(DIALECT))).await?;
        fail_point("sql.dropped");
        job.notes().delete(&name.name).await?;
    }
    Ok(())
}

async fn has_rows(session: &mut Session, table: &TableName) -> Result<bool> {
    Ok(!session.query(format!("SELECT '' FROM {} LIMIT 1", table.quoted(DIALECT)), &[]).await?.is_empty())
}
