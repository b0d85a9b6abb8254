//! `_fanfold_commits`: the last run that each journal's outputs have loaded.

use fanfold::output::JobContext;
use fanfold::{Error, ErrorKind, Result};
use fanfold_database::{DatabaseUrl, Dialect, SqliteAccess, TableName};

use crate::engine;
use crate::group::Member;
use crate::session::Session;
use crate::target::Target;

pub(crate) const NAME: &str = "_fanfold_commits";
/// Keeps the primary key within every MySQL's limit. Outputs that it makes alike share a row, and advance it together.
const NAME_CHARS: usize = 127;

/// What the database has seen of a run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    NotLoaded,
    Loaded,
    /// A later run of the journal has been loaded, through these outputs or any others.
    Superseded,
}

pub(crate) fn name_in(schema: Option<&str>) -> TableName {
    TableName { schema: schema.map(str::to_owned), name: NAME.to_owned() }
}

pub(crate) fn create_statement(ledger: &TableName, dialect: Dialect) -> String {
    let (key, options) = match dialect {
        Dialect::MySql => ("varchar(127)", " ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"),
        _ => ("text", ""),
    };
    format!(
        "CREATE TABLE IF NOT EXISTS {} (journal_id {key} NOT NULL, output {key} NOT NULL, job text NOT NULL, \
         table_name text NOT NULL, sequence bigint NOT NULL, run_id text NOT NULL, \
         PRIMARY KEY (journal_id, output)){options}",
        ledger.quoted(dialect)
    )
}

/// Locks the members' rows, waiting for any commit in flight, and advances them unless the run is already in.
pub(crate) async fn claim(session: &mut Session, job: &JobContext, members: &[Member]) -> Result<Progress> {
    let (dialect, run) = (session.dialect(), job.run());
    let ledger = members[0].target.ledger.quoted(dialect);
    let [first, second, third, fourth] = placeholders(dialect);
    let or_lock = match dialect {
        Dialect::MySql => "ON DUPLICATE KEY UPDATE sequence = sequence",
        _ => "ON CONFLICT (journal_id, output) DO UPDATE SET journal_id = excluded.journal_id",
    };
    let lock = format!(
        "INSERT INTO {ledger} (journal_id, output, job, table_name, sequence, run_id) \
         VALUES ({first}, {second}, {third}, '', 0, '') {or_lock}"
    );
    for member in members {
        session.query(&lock, &[run.journal_id(), &row_name(member), run.job()]).await?;
    }
    let progress = read(session, job, members).await?;
    if progress == Progress::NotLoaded {
        let advance = format!(
            "UPDATE {ledger} SET sequence = {}, run_id = {first}, table_name = {second} \
             WHERE journal_id = {third} AND output = {fourth}",
            run.sequence()
        );
        for member in members {
            let table = member.target.table.to_string();
            session.query(&advance, &[run.run_id(), &table, run.journal_id(), &row_name(member)]).await?;
        }
    }
    Ok(progress)
}

/// Reads without locking, so the caller must hold the journal's lock.
pub(crate) async fn read(session: &mut Session, job: &JobContext, members: &[Member]) -> Result<Progress> {
    let run = job.run();
    let rows = rows_of_journal(session, &members[0].target.ledger, run.journal_id()).await?;
    if rows.iter().any(|row| row.sequence > run.sequence()) {
        return Ok(Progress::Superseded);
    }
    let mut this_number = rows.iter().filter(|row| row.sequence == run.sequence());
    if this_number.clone().any(|row| row.run_id != run.run_id()) {
        return Err(journal_is_behind(session, job));
    }
    let is_loaded = this_number.any(|row| members.iter().any(|member| row_name(member) == row.output));
    Ok(if is_loaded { Progress::Loaded } else { Progress::NotLoaded })
}

pub(crate) struct LedgerRow {
    output: String,
    sequence: u64,
    run_id: String,
}

pub(crate) async fn rows_of_journal(
    session: &mut Session,
    ledger: &TableName,
    journal_id: &str,
) -> Result<Vec<LedgerRow>> {
    let dialect = session.dialect();
    let (sequence, [journal, ..]) = (as_text("sequence", dialect), placeholders(dialect));
    let sql = format!("SELECT output, {sequence}, run_id FROM {} WHERE journal_id = {journal}", ledger.quoted(dialect));
    let rows = session.query(sql, &[journal_id]).await?;
    let rows = rows.iter().map(|row| LedgerRow {
        output: row.text(0).to_owned(),
        sequence: row.number(1).unwrap_or_default(),
        run_id: row.text(2).to_owned(),
    });
    Ok(rows.collect())
}

/// Whether a job of this name has loaded the table under any journal, and the table is not empty.
pub(crate) async fn holds_rows_of(url: &DatabaseUrl, job: &str, target: &Target) -> Result<bool> {
    if !target.existed {
        return Ok(false);
    }
    let (dialect, mut session) = (target.dialect, Session::open(url, SqliteAccess::Write).await?);
    let asking = async {
        if engine::catalog(dialect).describe(&mut session, &target.ledger).await?.is_none() {
            return Ok(false);
        }
        let ([first, second, ..], ledger) = (placeholders(dialect), target.ledger.quoted(dialect));
        let loads = format!("SELECT '' FROM {ledger} WHERE job = {first} AND table_name = {second} LIMIT 1");
        if session.query(loads, &[job, &target.table.to_string()]).await?.is_empty() {
            return Ok(false);
        }
        match session.query(format!("SELECT '' FROM {} LIMIT 1", target.quoted_table()), &[]).await {
            // Appending needs no privilege to read.
            Err(error) if error.kind() != ErrorKind::Transient => Ok(true),
            rows => rows.map(|rows| !rows.is_empty()),
        }
    };
    let result = asking.await;
    session.close().await;
    result
}

pub(crate) fn journal_is_behind(session: &Session, job: &JobContext) -> Error {
    let (url, sequence) = (&session.url, job.run().sequence());
    Error::refused(format!("{url} has already loaded run {sequence} of this journal, or a later one")).with_help(
        format!(
            "another process has taken over the job, or the journal is a copy; to go on from an older copy, delete the \
         rows with journal_id '{}' from {NAME}",
            job.run().journal_id()
        ),
    )
}

pub(crate) fn as_text(expression: &str, dialect: Dialect) -> String {
    format!("CAST({expression} AS {})", if dialect == Dialect::MySql { "char" } else { "text" })
}

fn row_name(member: &Member) -> String {
    member.name.chars().take(NAME_CHARS).collect::<String>().trim_end().replace('\0', "?")
}

fn placeholders(dialect: Dialect) -> [&'static str; 4] {
    if dialect == Dialect::Postgres { ["$1", "$2", "$3", "$4"] } else { ["?"; 4] }
}
