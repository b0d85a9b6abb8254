//! All that can be known of a job before it reads a row.

use arrow::datatypes::SchemaRef;

use super::Job;
use crate::collector::MAIN_PORT;
use crate::dag::{CheckDepth, Dag, Work};
use crate::full::FullRunPlanner;
use crate::incremental::{check_increments, check_rules, full_run_definitions, preflight};
use crate::journal::{History, Journal};
use crate::options::RunKind;
use crate::output::GroupMember;
use crate::reconcile::{Committed, RunOrSkip, check_no_earlier_rows, compare_with_outputs};
use crate::state::{Ledger, check_nothing_discarded};
use crate::table::Tables;
use crate::{Error, ErrorKind, Graph, Place, Result, RunOptions};

/// What a check found out about a job that has no mistakes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Checked {
    /// The vertices, each after those that it reads, and then the outputs.
    pub parts: Vec<CheckedPart>,
    /// What an offline check had to leave out, because a schema is only known online.
    pub unchecked: Vec<Place>,
    /// What the user should know.
    pub warnings: Vec<String>,
    /// Why a run that is not forced would be refused, given what is already committed. It is not looked for
    /// offline, or while a run is unfinished.
    pub refusal: Option<Error>,
}

/// One vertex or output of a checked job.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CheckedPart {
    /// Which one it is.
    pub place: Place,
    /// The schema of an output, or of a vertex's main port.
    pub schema: Option<SchemaRef>,
    /// What a source detected, or where an output's rows go.
    pub notes: Vec<String>,
}

impl Job {
    /// Checks the DAG, the schemas, the connections and the journal. It changes nothing.
    pub async fn check(&self) -> Result<Checked> {
        let dag = if self.spec.is_incremental {
            check_increments(&self.spec).await?
        } else {
            self.spec.resolve(CheckDepth::Online).await?
        };
        let members = self.spec.find_members(&dag).await?;
        let mut checked = self.describe(&dag, &members);
        let past = match Journal::open(&self.spec.journal_store()?, &self.spec.host).await? {
            Some(journal) => Some((journal.history().await?, journal)),
            None => None,
        };
        if past.as_ref().is_some_and(|(history, _)| history.has_unfinished_run()) {
            let warning = "a run is under way or was interrupted; if so, the next one recovers it first";
            checked.warnings.push(warning.to_owned());
            return Ok(checked);
        }
        let preflighted = match past.filter(|(history, _)| history.latest_commit().is_some()) {
            Some((history, journal)) => self.compare_with_committed(&dag, &members, &journal, &history).await,
            None => {
                check_no_earlier_rows(&self.spec, &dag, &members, (&RunOptions::new(), self.spec.is_incremental)).await
            }
        };
        match preflighted {
            Err(refusal) if refusal.kind() == ErrorKind::Refused => checked.refusal = Some(refusal),
            // The job is running, and has committed meanwhile.
            Err(error) if error.kind() == ErrorKind::Busy => {}
            other => other?,
        }
        Ok(checked)
    }

    async fn compare_with_committed(
        &self,
        dag: &Dag,
        members: &[GroupMember],
        journal: &Journal,
        history: &History,
    ) -> Result<()> {
        let (tables, options) = (&Tables::latest_unlocked(journal).await?, &RunOptions::new());
        let mut ledger = Ledger::new(tables, journal, history)?;
        let (committed, run) = (Committed { journal, history, tables }, (options, self.spec.is_incremental));
        let reconciliation = &compare_with_outputs(&self.spec, (dag, members), committed, &mut ledger, run).await?;
        if self.spec.is_incremental {
            return preflight(dag, members, tables, &ledger).await;
        }
        let (definitions, ledger) = (&full_run_definitions(dag, tables).await?, &ledger);
        match (FullRunPlanner { job: &self.spec, dag, members, definitions, tables, ledger, reconciliation, options })
            .judge()
            .await?
        {
            RunOrSkip::Run(_) => check_nothing_discarded(tables, members),
            RunOrSkip::Skip(_) => Ok(()),
        }
    }

    /// Checks what it can without a connection, and so without secrets.
    pub async fn check_offline(&self) -> Result<Checked> {
        let dag = self.spec.resolve(CheckDepth::Offline).await?;
        if self.spec.is_incremental {
            check_rules(&dag, RunKind::Incremental, false)?;
        }
        Ok(self.describe(&dag, &[]))
    }

    /// Describes the DAG. It connects only to a remote source whose schema is not declared, and to no output.
    pub async fn graph(&self) -> Result<Graph> {
        Ok(Graph::new(&self.spec.name, &self.spec.resolve(CheckDepth::AsNeeded).await?))
    }

    fn describe(&self, dag: &Dag, members: &[GroupMember]) -> Checked {
        let vertices = dag.nodes.iter().filter(|node| !node.is_combiner).map(|node| CheckedPart {
            place: node.place(),
            schema: node.ports.iter().find(|port| port.name == MAIN_PORT).map(|port| port.schema.clone()),
            notes: match &node.work {
                Work::Read { discovery, .. } => discovery.notes().to_vec(),
                Work::Process(_) => Vec::new(),
            },
        });
        let outputs = dag.feeds.iter().enumerate().map(|(index, feed)| CheckedPart {
            place: Place::Output(feed.output.clone()),
            schema: Some(feed.schema.clone()),
            notes: members.get(index).map(|member| member.destination.location().to_owned()).into_iter().collect(),
        });
        Checked {
            parts: vertices.chain(outputs).collect(),
            unchecked: dag.unchecked.clone(),
            // Offline there are no members, and no source has said whether its inputs are remembered.
            warnings: [
                self.spec.warnings(dag, !members.is_empty() && !self.spec.is_incremental),
                dag.warnings_of_sources(),
            ]
            .concat(),
            refusal: None,
        }
    }
}
