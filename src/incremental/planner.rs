//! Plans a run that reads only what is new, or finds that there is nothing to do. It writes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::graph::{Graph, OutputId};
use super::news::{Committed, News, Parts};
use super::passes::narrow;
use super::work::Assessment;
use super::{check_rules, plain_definitions};
use crate::commit::journal::Journal;
use crate::commit::{Driver, ReadyRun};
use crate::dag::{Dag, Role, Work, resolve_found};
use crate::error::catch_panic;
use crate::job::{Agreement, PlainRecord, Rerun, judge_key};
use crate::output::{GroupMember, Replaced};
use crate::runtime::{Briefing, Pass, Reading, TasksDone};
use crate::source::Since;
use crate::state::{FingerprintCache, InputSet, Ledger, LedgerEntries, Part, Tables, memory_of, remember_sources};
use crate::{Error, Job, Result, RunOptions, keyed};

pub(crate) enum Planned {
    Ready(Box<ReadyRun>),
    /// With the reason.
    NothingNew(String),
    /// With what has to appear before the job can be planned.
    Waiting(String),
}

/// What one job's earlier plans found out, and later ones need not.
#[derive(Default)]
pub(crate) struct Known {
    /// The job as it resolves while nothing is committed.
    first_look: Option<Dag>,
    destinations: Option<(Vec<SchemaRef>, Vec<GroupMember>)>,
    prints: FingerprintCache,
    /// Whether the outputs have been compared with the journal.
    has_compared: bool,
    /// By node, for the lookups that list no files.
    digests: Option<BTreeMap<usize, u64>>,
}

impl Known {
    pub(crate) fn members(&self) -> &[GroupMember] {
        self.destinations.as_ref().map_or(&[], |(_, members)| members)
    }
}

impl Job {
    /// A `limit` makes the run an epoch, which reads about so many new bytes of each source at most.
    pub(crate) async fn plan_increment(
        &self,
        driver: &mut Driver<'_>,
        options: &RunOptions,
        limit: Option<u64>,
        known: &mut Known,
    ) -> Result<Planned> {
        let reading = if limit.is_some() { Reading::Epoch } else { Reading::Incremental };
        let mut briefing = Briefing::new(reading, self.host.now());
        let former = driver.start_over(options.reset_state).await?;
        let tables = driver.tables().await?;
        let is_first = options.reset_state || driver.history.latest_commit().is_none();
        let dag = match known.first_look.take().filter(|_| is_first) {
            Some(dag) => dag,
            None => match self.resolve_since(&tables, limit).await? {
                Ok(dag) => dag,
                Err(awaited) => return Ok(Planned::Waiting(awaited)),
            },
        };
        self.find_destinations_once(&dag, known).await?;
        let (dag, members) = (Arc::new(dag), known.members().to_vec());
        let mut ledger = Ledger::new(&tables, &driver.journal, &driver.history)?;
        // A look that finds nothing new asks the outputs nothing, after the first.
        let is_look = reading == Reading::Epoch && known.has_compared && !options.force;
        let mut agreement = Agreement::default();
        if !is_look {
            agreement = self
                .compare_with_outputs((&dag, &members), driver.committed(&tables), &mut ledger, (options, true))
                .await?;
            known.has_compared = true;
        }
        if options.force && agreement.is_for_starting_over(&dag, &members) {
            return Box::pin(self.plan_increment(driver, &options.clone().reset_state(true), limit, known)).await;
        }
        let definitions = if options.key.is_some() { plain_definitions(&dag, &tables).await? } else { Vec::new() };
        let restores = agreement.restores();
        if let Some(key) = options.key.as_deref().filter(|_| !options.force && restores.is_empty())
            && let Rerun::Skip(reason) = judge_key(key, (&dag, &members), &definitions, &ledger).await?
        {
            return Ok(Planned::NothingNew(reason));
        }

        let graph = former.map_or_else(|| Graph::new(&tables), |former| Graph::starting_over(&former));
        let committed = Committed { dag: &dag, members: &members, ledger: &ledger, graph: &graph };
        let (mut news, mut backlog) = (BTreeMap::new(), BTreeMap::new());
        let mut has_news = keyed::has_due_timers(&tables, briefing.now);
        for (index, node) in dag.nodes.iter().enumerate() {
            let Work::Read { discovery, lookup: false, .. } = &node.work else { continue };
            has_news |= discovery.has_news == Some(true);
            let mut left = discovery.backlog;
            if discovery.lists_inputs() {
                let own = committed.compare(index, limit, &mut known.prints).await?;
                // A folder that has lost all its files is more likely unmounted than emptied.
                if let Some(awaited) = discovery.awaited.as_ref().filter(|_| !own.removed.is_empty()) {
                    return Ok(Planned::Waiting(awaited.clone()));
                }
                has_news |= !(own.new.is_empty() && own.changed.is_empty() && own.removed.is_empty());
                has_news |= reading == Reading::Epoch && own.has_renames();
                left = own.backlog;
                news.insert(index, own);
            }
            backlog.extend((left > 0).then(|| (node.name.clone(), left)));
        }
        let unfinished = unfinished_file(&dag, &news).map(|file| format!("the writer of {file} to finish it"));
        if let Some(awaited) = unfinished.clone().filter(|_| news.values().any(|news| news.is_blocked)) {
            return Ok(Planned::Waiting(awaited));
        }

        // An idle loop would otherwise read whole tables several times a second.
        let is_idle = reading == Reading::Epoch && !has_news;
        let digests = match known.digests.take().filter(|_| is_idle) {
            Some(digests) => digests,
            None => digest_lookups(&dag, driver, &briefing).await?,
        };
        let lookups = identify_lookups(&dag, known.digests.insert(digests), &mut known.prints).await?;
        let kept = |member: &GroupMember| Some(agreement.outputs.get(member.number)?.restore.as_ref()?.kept);
        let mut moved_with_rows = Vec::new();
        for member in &members {
            let is_unknown = options.force
                && !is_first
                && kept(member).is_none()
                && !ledger.names(&member.ledger_name())
                && graph.output(&OutputId::of(member))?.is_none();
            moved_with_rows.push(is_unknown && self.holds_earlier_rows(member).await?);
        }
        let latest = driver.history.latest_commit();
        let abandoned = members.iter().map(|member| latest.is_some_and(|run| run.has_abandoned(&member.name)));
        let assessment = Assessment {
            dag: &dag,
            members: &members,
            tables: &tables,
            graph: &graph,
            news: &news,
            lookups: &lookups,
            options,
            abandoned: abandoned.collect(),
            moved_with_rows,
            kept: members.iter().map(kept).collect(),
        };
        let work = assessment.work()?;
        let is_forced = options.reset_state || (options.force && reading != Reading::Epoch);
        if !(has_news || is_forced || work.is_needed) {
            let nothing = || Planned::NothingNew("nothing is new since the last commit".to_owned());
            return Ok(unfinished.map_or_else(nothing, Planned::Waiting));
        }
        if is_look {
            agreement = self
                .compare_with_outputs((&dag, &members), driver.committed(&tables), &mut ledger, (options, true))
                .await?;
        }
        if is_first && !options.force {
            self.check_no_earlier_rows(&dag, &members, (options, true)).await?;
        }
        let unfinished = unfinished
            .filter(|_| reading != Reading::Epoch)
            .map(|awaited| format!("not waiting for {awaited}; a later run reads it"));
        let warnings = agreement.warnings(&dag, &members).into_iter().chain(unfinished);
        warnings.chain(work.warnings.iter().cloned()).for_each(|warning| self.observer.warn(warning));

        let changes = remember_sources(&dag, &members, reading)?;
        let outputs = self.outputs_with_schemas(&dag);
        let mut increment = work.into_increment(dag, news, graph)?;
        increment.digests = known.digests.clone().unwrap_or_default();
        let first = increment.next_pass(&mut TasksDone::default()).await?;
        let (dag, pass) = first.ok_or_else(|| Error::invalid("the job has no outputs"))?;
        briefing.pass = Some(pass);
        let (replaced, increment) = (Replaced::new(), Some(increment));
        Ok(Planned::Ready(Box::new(ReadyRun {
            dag,
            outputs,
            members,
            briefing,
            changes,
            entries: LedgerEntries { definitions, restores: agreement.restores(), ..LedgerEntries::default() },
            agreement,
            replaced,
            plain: PlainRecord::default(),
            increment,
            backlog,
        })))
    }

    /// Checks a job that has no journal yet, so that one with a mistake makes none.
    pub(crate) async fn take_first_look(&self, known: &mut Known) -> Result<()> {
        let Ok(dag) = self.resolve_since(&Tables::default(), None).await? else { return Ok(()) };
        self.find_destinations_once(&dag, known).await?;
        known.first_look = Some(dag);
        Ok(())
    }

    /// Resolves the job as its next run would, and examines all its files as a plain check does.
    pub(crate) async fn check_increments(&self) -> Result<Dag> {
        let tables = match Journal::open(&self.journal_store()?, &self.host).await? {
            Some(journal) => Tables::latest_unlocked(&journal).await?,
            None => Tables::default(),
        };
        let dag = self.resolve_since(&tables, None).await?.map_err(Error::refused)?;
        let mut nodes = Vec::new();
        for node in &dag.nodes {
            let all = (0..node.listing().len()).map(|file| (file, Part::default()));
            let files = Some(all.collect()).filter(|all: &Parts| !all.is_empty() && !node.is_lookup);
            nodes.push(narrow(node, true, files.as_ref()).await.map_err(|error| error.at(node.place()))?);
        }
        Ok(dag.with_nodes(nodes))
    }

    /// Resolves the job from where its sources stand, or says what it has to wait for.
    async fn resolve_since(&self, tables: &Tables, limit: Option<u64>) -> Result<Result<Dag, String>> {
        let mut found = BTreeMap::new();
        for vertex in self.vertices.iter().filter(|vertex| !vertex.lookup) {
            let Role::Source(source) = &vertex.role else { continue };
            let since = Since { memory: memory_of(tables, &vertex.name)?, limit };
            let discovery = catch_panic(source.discover_since(&since)).await;
            if let Ok(discovery) = &discovery
                && let Some(awaited) = discovery.awaited.as_ref().filter(|_| discovery.schema().fields().is_empty())
            {
                return Ok(Err(awaited.clone()));
            }
            found.insert(vertex.name.clone(), discovery);
        }
        let dag = self.with_settings_checked(resolve_found(&self.vertices, &self.outputs, found).await)?;
        check_rules(&dag, if limit.is_some() { Reading::Epoch } else { Reading::Incremental }, true)?;
        keyed::check_fit(&dag, tables)?;
        dag.with_program_digests(tables).await.map(Ok)
    }

    async fn find_destinations_once(&self, dag: &Dag, known: &mut Known) -> Result<()> {
        let schemas: Vec<SchemaRef> = dag.feeds.iter().map(|feed| feed.schema.clone()).collect();
        if known.destinations.as_ref().is_none_or(|(then, _)| *then != schemas) {
            known.destinations = Some((schemas, self.find_members(dag).await?));
            self.warnings(dag, false).iter().for_each(|warning| self.observer.warn(warning));
        }
        Ok(())
    }
}

/// Reads the lookups that list no files, since nothing else tells whether they have changed.
async fn digest_lookups(dag: &Dag, driver: &Driver<'_>, briefing: &Briefing) -> Result<BTreeMap<usize, u64>> {
    let is_unlisted = |&node: &usize| match &dag.nodes[node].work {
        Work::Read { discovery, lookup, .. } => *lookup && !discovery.lists_inputs(),
        Work::Process(_) => false,
    };
    let lookups: Vec<usize> = (0..dag.nodes.len()).filter(is_unlisted).collect();
    if lookups.is_empty() {
        return Ok(BTreeMap::new());
    }
    let (pass, mut nodes) = (Pass::of_sources(dag, &lookups), Vec::new());
    for (node, &is_active) in dag.nodes.iter().zip(&pass.active) {
        nodes.push(narrow(node, is_active, None).await?);
    }
    let briefing = Briefing { pass: Some(pass), ..briefing.clone() };
    let digests = driver.read_without_outputs(dag.with_nodes(nodes), briefing).await?.traces.digests;
    Ok(lookups.into_iter().map(|node| (node, digests.get(&node).copied().unwrap_or(0))).collect())
}

/// By node, a text that changes with each lookup's content.
pub(super) async fn identify_lookups(
    dag: &Dag,
    digests: &BTreeMap<usize, u64>,
    prints: &mut FingerprintCache,
) -> Result<BTreeMap<usize, String>> {
    let mut identities = BTreeMap::new();
    for (index, node) in dag.nodes.iter().enumerate() {
        let Work::Read { source, discovery, lookup: true } = &node.work else { continue };
        let (files, mut content) = (Vec::from_iter(discovery.inputs()), InputSet::default());
        let found = prints.of(source.as_ref(), &files).await.map_err(|error| error.at(node.place()))?;
        let digest = digests.get(&index).map(|&digest| u128::from(digest));
        files.iter().zip(found).for_each(|(file, fingerprint)| content.add_file(file.location(), fingerprint));
        digest.into_iter().for_each(|digest| content.add(digest));
        identities.insert(index, content.spell());
    }
    Ok(identities)
}

/// The first file that is still being written.
fn unfinished_file<'a>(dag: &'a Dag, news: &BTreeMap<usize, News>) -> Option<&'a str> {
    news.iter().find_map(|(&source, news)| Some(dag.nodes[source].listing()[*news.unfinished.first()?].location()))
}
