//! All that can be known of a job before it reads a row.

use arrow::datatypes::SchemaRef;

use super::rerun::{Judge, Rerun, repeats_on_rerun};
use super::{Committed, Job};
use crate::commit::journal::{History, Journal};
use crate::dag::{Dag, MAIN_PORT, PortId, PortKind, Reach, Work, check_quarantines, resolve};
use crate::incremental::{check_rules, foresee, plain_definitions};
use crate::keyed::check_nothing_discarded;
use crate::names::quoted;
use crate::output::GroupMember;
use crate::runtime::Reading;
use crate::state::{Ledger, Tables};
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
        let dag =
            if self.is_incremental { self.check_increments().await? } else { self.resolve(Reach::Online).await? };
        let members = self.find_members(&dag).await?;
        let mut checked = self.describe(&dag, &members);
        let past = match Journal::open(&self.journal_store()?, &self.host).await? {
            Some(journal) => Some((journal.history().await?, journal)),
            None => None,
        };
        if past.as_ref().is_some_and(|(history, _)| history.has_unfinished_run()) {
            let warning = "a run is under way or was interrupted; if so, the next one recovers it first";
            checked.warnings.push(warning.to_owned());
            return Ok(checked);
        }
        let foreseen = match past.filter(|(history, _)| history.latest_commit().is_some()) {
            Some((history, journal)) => self.compare_with_committed(&dag, &members, &journal, &history).await,
            None => self.check_no_earlier_rows(&dag, &members, (&RunOptions::new(), self.is_incremental)).await,
        };
        match foreseen {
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
        let (committed, run) = (Committed { journal, history, tables }, (options, self.is_incremental));
        let agreement = &self.compare_with_outputs((dag, members), committed, &mut ledger, run).await?;
        if self.is_incremental {
            return foresee(dag, members, tables, &ledger).await;
        }
        let (definitions, ledger) = (&plain_definitions(dag, tables).await?, &ledger);
        match (Judge { job: self, dag, members, definitions, tables, ledger, agreement, options }).judge().await? {
            Rerun::Run(_) => check_nothing_discarded(tables, members),
            Rerun::Skip(_) => Ok(()),
        }
    }

    /// Checks what it can without a connection, and so without secrets.
    pub async fn check_offline(&self) -> Result<Checked> {
        let dag = self.resolve(Reach::Offline).await?;
        if self.is_incremental {
            check_rules(&dag, Reading::Incremental, false)?;
        }
        Ok(self.describe(&dag, &[]))
    }

    /// Describes the DAG. It connects only to a remote source whose schema is not declared, and to no output.
    pub async fn graph(&self) -> Result<Graph> {
        Ok(Graph::new(&self.name, &self.resolve(Reach::AsNeeded).await?, &self.outputs))
    }

    pub(super) async fn resolve(&self, reach: Reach) -> Result<Dag> {
        let dag = self.with_settings_checked(resolve(&self.vertices, &self.outputs, reach).await)?;
        if reach == Reach::Online && !self.is_incremental {
            check_quarantines(&dag)?;
        }
        Ok(dag)
    }

    pub(crate) fn with_settings_checked(&self, dag: Result<Dag>) -> Result<Dag> {
        Error::all(self.check_settings().err().into_iter().chain(dag.as_ref().err().cloned()))?;
        dag
    }

    pub(crate) fn warnings(&self, dag: &Dag, may_repeat: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        let repeating = if may_repeat && !self.repeats { repeats_on_rerun(dag, &self.outputs) } else { Vec::new() };
        if !repeating.is_empty() {
            let outputs = quoted(repeating);
            warnings.push(format!("running again appends the same rows to {outputs} again; give each batch a `--key`"));
        }
        for (node, vertex) in dag.nodes.iter().enumerate().filter(|_| dag.unchecked.is_empty()) {
            for (port, declared) in vertex.ports.iter().enumerate() {
                if declared.kind == PortKind::Plain && !dag.is_read(PortId { node, port }) {
                    let input = format!("{}.{}", vertex.name, declared.name);
                    warnings.push(format!("nothing reads `{}`, so its rows go nowhere", input.trim_end_matches('.')));
                }
            }
        }
        warnings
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
            warnings: self.warnings(dag, !members.is_empty() && !self.is_incremental),
            refusal: None,
        }
    }
}
