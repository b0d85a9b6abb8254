//! `_fanfold_commits`: the last run that each journal's outputs have loaded.

use fanfold::output::JobContext;
use fanfold::{Error, Result};
use fanfold_database::{Dialect, TableName};

use crate::group::Member;
use crate::session::{Row, Session};
use crate::settings::RESERVED_PREFIX;
use crate::target::{Target, hash};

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
    let (ledger, run) = (&members[0].target.ledger, job.run());
    for member in members {
        lock_row(session, ledger, run.journal_id(), &row_name(member)).await?;
    }
    let rows = rows_of_journal(session, ledger, run.journal_id()).await?;
    let progress = progress(session, job, members, &rows)?;
    if progress == Progress::NotLoaded {
        advance(session, job, ledger, &members.iter().collect::<Vec<_>>(), rows).await?;
    }
    Ok(progress)
}

/// Sets the members' rows to this run. `rows` are those of its journal.
pub(crate) async fn advance(
    session: &mut Session,
    job: &JobContext,
    ledger: &TableName,
    members: &[&Member],
    mut rows: Vec<LedgerRow>,
) -> Result<()> {
    let run = job.run();
    for member in members {
        let row = LedgerRow {
            journal_id: run.journal_id().to_owned(),
            output: row_name(member),
            job: run.job().to_owned(),
            table: member.target.table.to_string(),
            sequence: run.sequence(),
            run_id: run.run_id().to_owned(),
        };
        let old = rows.extract_if(.., |old| old.output == row.output).last();
        // An output that now leads elsewhere would take its old table's mark with it.
        if let Some(old) = old.filter(|old| !old.table.is_empty() && (&old.job, &old.table) != (&row.job, &row.table)) {
            let output = format!("{RESERVED_PREFIX}{:016x}", hash(&format!("{}\0{}", old.job, old.table)));
            let kept = LedgerRow { output, ..old };
            if rows.iter().all(|other| other.output != kept.output || other.sequence < kept.sequence) {
                lock_row(session, ledger, &kept.journal_id, &kept.output).await?;
                write_row(session, ledger, &kept).await?;
                rows.push(kept);
            }
        }
        write_row(session, ledger, &row).await?;
        rows.push(row);
    }
    Ok(())
}

/// Takes other journals' marks off a table that this run creates: their rows went with the table that was dropped.
pub(crate) async fn clear_marks(
    session: &mut Session,
    job: &JobContext,
    ledger: &TableName,
    target: &Target,
) -> Result<()> {
    let [table, ..] = placeholders(target.dialect);
    let sql = format!("{} WHERE lower(table_name) = lower({table})", select(ledger, target.dialect));
    // Row by row, since MySQL would lock every row that one UPDATE looked at.
    for row in session.query(sql, &[&target.table.to_string()]).await?.iter().map(LedgerRow::of) {
        if row.journal_id != job.run().journal_id() && row.is_for(target) {
            let [journal, output, table, ..] = placeholders(target.dialect);
            let sql = format!(
                "UPDATE {} SET table_name = '' WHERE journal_id = {journal} AND output = {output} AND table_name = {table}",
                ledger.quoted(target.dialect)
            );
            session.query(sql, &[&row.journal_id, &row.output, &row.table]).await?;
        }
    }
    Ok(())
}

/// Reads without locking, so the caller must hold the journal's lock.
pub(crate) async fn read(session: &mut Session, job: &JobContext, members: &[Member]) -> Result<Progress> {
    let rows = rows_of_journal(session, &members[0].target.ledger, job.run().journal_id()).await?;
    progress(session, job, members, &rows)
}

fn progress(session: &Session, job: &JobContext, members: &[Member], rows: &[LedgerRow]) -> Result<Progress> {
    let run = job.run();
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
    pub(crate) journal_id: String,
    output: String,
    pub(crate) job: String,
    table: String,
    pub(crate) sequence: u64,
    pub(crate) run_id: String,
}

impl LedgerRow {
    /// Reads a row of [`select`].
    pub(crate) fn of(row: &Row) -> Self {
        let [journal_id, output, job, table, run_id] = [0, 1, 2, 3, 4].map(|index| row.text(index).to_owned());
        Self { journal_id, output, job, table, run_id, sequence: row.number(5).unwrap_or_default() }
    }

    pub(crate) fn is_for(&self, target: &Target) -> bool {
        match target.dialect {
            Dialect::Sqlite => self.table.eq_ignore_ascii_case(&target.table.to_string()),
            _ => self.table == target.table.to_string(),
        }
    }
}

pub(crate) fn select(ledger: &TableName, dialect: Dialect) -> String {
    let columns = ["journal_id", "output", "job", "table_name", "run_id", "sequence"];
    format!("SELECT {} FROM {}", columns.map(|column| as_text(column, dialect)).join(", "), ledger.quoted(dialect))
}

pub(crate) async fn rows_of_journal(
    session: &mut Session,
    ledger: &TableName,
    journal_id: &str,
) -> Result<Vec<LedgerRow>> {
    let [journal, ..] = placeholders(session.dialect());
    let sql = format!("{} WHERE journal_id = {journal}", select(ledger, session.dialect()));
    Ok(session.query(sql, &[journal_id]).await?.iter().map(LedgerRow::of).collect())
}

/// Adds the row if it is missing, with no run in it.
async fn lock_row(session: &mut Session, ledger: &TableName, journal_id: &str, output: &str) -> Result<()> {
    let dialect = session.dialect();
    let [first, second, ..] = placeholders(dialect);
    let or_lock = match dialect {
        Dialect::MySql => "ON DUPLICATE KEY UPDATE sequence = sequence",
        _ => "ON CONFLICT (journal_id, output) DO UPDATE SET journal_id = excluded.journal_id",
    };
    let sql = format!(
        "INSERT INTO {} (journal_id, output, job, table_name, sequence, run_id) \
         VALUES ({first}, {second}, '', '', 0, '') {or_lock}",
        ledger.quoted(dialect)
    );
    session.query(sql, &[journal_id, output]).await.map(drop)
}

async fn write_row(session: &mut Session, ledger: &TableName, row: &LedgerRow) -> Result<()> {
    let [job, table, run, journal, output] = placeholders(session.dialect());
    let sql = format!(
        "UPDATE {} SET job = {job}, table_name = {table}, sequence = {}, run_id = {run} \
         WHERE journal_id = {journal} AND output = {output}",
        ledger.quoted(session.dialect()),
        row.sequence
    );
    session.query(sql, &[&row.job, &row.table, &row.run_id, &row.journal_id, &row.output]).await.map(drop)
}

pub(crate) fn journal_is_behind(session: &Session, job: &JobContext) -> Error {
    let (url, sequence) = (&session.url, job.run().sequence());
    Error::refused(format!("{url} has already loaded run {sequence} of this journal, or a later one")).with_help(
        format!(
            "another process has taken over the job, or the journal is a copy: run the job from one place, with its \
             latest journal, and leave {NAME} as it is, since it keeps rows from being loaded twice"
        ),
    )
}

pub(crate) fn as_text(expression: &str, dialect: Dialect) -> String {
    format!("CAST({expression} AS {})", if dialect == Dialect::MySql { "char" } else { "text" })
}

fn row_name(member: &Member) -> String {
    member.name.chars().take(NAME_CHARS).collect::<String>().trim_end().replace('\0', "?")
}

pub(crate) fn placeholders(dialect: Dialect) -> [&'static str; 5] {
    if dialect == Dialect::Postgres { ["$1", "$2", "$3", "$4", "$5"] } else { ["?"; 5] }
}
