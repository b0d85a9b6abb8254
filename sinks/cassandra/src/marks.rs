//! The table that says which run of each job was last published to each table of the keyspace.

use fanfold::output::RunContext;
use fanfold::{Error, Result};
use scylla::statement::{Consistency, Statement};
use uuid::Uuid;

use crate::connection::{Connection, quoted};
use crate::target::Target;

pub(crate) const MARKS: &str = "_fanfold_commits";

pub(crate) struct Mark {
    pub(crate) job: String,
    pub(crate) journal: String,
    pub(crate) sequence: u64,
    pub(crate) run: String,
    /// A table that is dropped and made again gets another.
    pub(crate) table_id: Uuid,
    /// Above the write timestamp of each of the run's rows.
    pub(crate) timestamp: i64,
}

impl Connection {
    /// Gives the table's id. The statement needs the permission to create tables even where this one exists.
    pub(crate) async fn create_marks(&self, keyspace: &str) -> Result<Uuid> {
        let columns = "table_name text, job text, journal text, sequence bigint, run text, table_id uuid";
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {} ({columns}, PRIMARY KEY (table_name, job, journal))",
            marks_of(keyspace)
        );
        self.run(&format!("create tables in keyspace {keyspace}"), create, ()).await?;
        self.table_id(keyspace, MARKS)
            .await?
            .ok_or_else(|| Error::transient(format!("table `{MARKS}` is not on every node yet")))
    }

    /// Those of every job and journal.
    pub(crate) async fn marks(&self, target: &Target) -> Result<Vec<Mark>> {
        if self.table_id(&target.keyspace, MARKS).await?.is_none() {
            return Ok(Vec::new());
        }
        let columns = "job, journal, sequence, run, table_id, writetime(run)";
        let select =
            self.at_quorum(format!("SELECT {columns} FROM {} WHERE table_name = ?", marks_of(&target.keyspace)));
        let rows: Vec<(_, _, i64, _, _, _)> =
            self.rows(&format!("read table `{MARKS}`"), select, (&target.table,)).await?;
        let mark = |(job, journal, sequence, run, table_id, timestamp): (_, _, i64, _, _, _)| Mark {
            job,
            journal,
            sequence: sequence.cast_unsigned(),
            run,
            table_id,
            timestamp,
        };
        Ok(rows.into_iter().map(mark).collect())
    }

    /// Also refuses a consistency for which the keyspace has too few replicas running.
    pub(crate) async fn check_may_mark(&self, keyspace: &str, consistency: Consistency) -> Result<()> {
        let mut probe = Statement::new(format!("SELECT job FROM {} WHERE table_name = '-'", marks_of(keyspace)));
        probe.set_consistency(consistency);
        self.run(&format!("reach the replicas of keyspace {keyspace}"), probe, ()).await?;
        let nothing = format!("DELETE FROM {} WHERE table_name IN ()", marks_of(keyspace));
        self.run(&format!("write to table `{MARKS}`"), nothing, ()).await.map(drop)
    }

    /// A later run has a later timestamp, so a mark never goes back.
    pub(crate) async fn mark(&self, target: &Target, table_id: Uuid, run: &RunContext, timestamp: i64) -> Result<()> {
        let insert = self.at_quorum(format!(
            "INSERT INTO {} (table_name, job, journal, sequence, run, table_id) VALUES (?, ?, ?, ?, ?, ?) USING TIMESTAMP ?",
            marks_of(&target.keyspace)
        ));
        let values = (
            &target.table,
            run.job(),
            run.journal_id(),
            run.sequence().cast_signed(),
            run.run_id(),
            table_id,
            timestamp,
        );
        self.run(&format!("write to table `{MARKS}`"), insert, values).await.map(drop)
    }

    fn at_quorum(&self, text: String) -> Statement {
        let mut statement = Statement::new(text);
        statement.set_consistency(self.quorum());
        statement
    }
}

fn marks_of(keyspace: &str) -> String {
    format!("{}.{}", quoted(keyspace), quoted(MARKS))
}
