//! The DAG of a replay: the vertices from those that rejected the rows on, with the lookups that they read.
//!
//! The names of the nodes that it adds have a dot, which no vertex's has.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

use super::quarantine::Entry;
use crate::collector::Collector;
use crate::dag::{Cause, Dag, Feed, Link, Node, Port, PortId, PortKind, Processor, Work, flows};
use crate::edge::{Edge, Routing};
use crate::input::{Inputs, Spool};
use crate::rows::{Quarantined, rejected_schema};
use crate::source::{Discovery, MemorySource, Replayed, ReplayedRecord, Source, Split};
use crate::spec::JobSpec;
use crate::{Error, Place, Result};

/// Gives the DAG, and the numbers of the outputs that take part. `kept` are the rows that the quarantines of these
/// numbers get back.
pub(super) fn rewire(
    job: &JobSpec,
    dag: &Dag,
    mut entries: BTreeMap<usize, Entry>,
    mut kept: BTreeMap<usize, Spool>,
) -> Result<(Dag, Vec<usize>)> {
    let mut new = Dag { nodes: Vec::new(), feeds: Vec::new(), unchecked: Vec::new() };
    // By old node: its new one, and the port by which its records that are no rows are rejected.
    let (mut places, mut misfits) = (HashMap::<usize, usize>::new(), HashMap::new());
    for (index, old) in dag.nodes.iter().enumerate() {
        let entry = entries.remove(&index);
        let is_reached = |link: &Link| places.contains_key(&link.from.node) && !dag.nodes[link.from.node].is_lookup;
        if !(old.is_lookup || entry.is_some() || old.inputs.iter().any(is_reached)) {
            continue;
        }
        let mut node = Node {
            max_rejected: None,
            parallelism: old.parallelism.filter(|_| old.is_lookup).or(Some(1)),
            ..old.clone()
        };
        for link in &mut node.inputs {
            let nothing = |new: &mut Dag| {
                add_source(
                    new,
                    "no.rows",
                    MemorySource::new(dag.port(link.from).schema.clone(), []),
                    &dag.port(link.from).schema,
                )
            };
            link.from =
                places.get(&link.from.node).map_or_else(|| nothing(&mut new), |&node| PortId { node, ..link.from });
        }
        match (&mut node.work, entry) {
            (Work::Read { source, discovery, .. }, Some(entry)) => {
                *source = Arc::new(Records { entry, schema: discovery.schema().clone(), source: Some(source.clone()) });
                *discovery = Discovery::new(discovery.schema().clone());
            }
            (Work::Process(_), Some(entry)) => {
                let main = old
                    .inputs
                    .iter()
                    .position(|link| link.edge.routing != Routing::Broadcast && !dag.nodes[link.from.node].is_lookup);
                let main = main.ok_or_else(|| refusal(format!("`{}` has no input that takes a row back", old.name)))?;
                let link = &mut node.inputs[main];
                let schema = new.port(link.from).schema.clone();
                let records = add_source(
                    &mut new,
                    &format!("{}.records", old.name),
                    Records { entry, schema: schema.clone(), source: None },
                    &schema,
                );
                misfits.insert(index, PortId { port: 1, ..records });
                link.from = add_union(&mut new, [link.from, records], schema);
            }
            (_, None) => {}
        }
        places.insert(index, new.nodes.len());
        new.nodes.push(node);
    }

    let mut taking_part = Vec::new();
    for (number, old) in dag.feeds.iter().enumerate() {
        let reached = old.from.iter().filter(|port| !dag.nodes[port.node].is_lookup);
        let mut from =
            Vec::from_iter(reached.filter_map(|port| Some(PortId { node: *places.get(&port.node)?, ..*port })));
        from.extend(
            old.from
                .iter()
                .filter(|port| dag.port(**port).kind == PortKind::Rejected)
                .filter_map(|port| misfits.get(&port.node)),
        );
        if from.is_empty() {
            continue;
        }
        let feed = Feed { from, ..old.clone() };
        if !dag.takes_only_rejects(old) {
            check_output(job, &new, &feed).map_err(|error| error.at(Place::Output(feed.output.clone())))?;
        }
        let back = kept.remove(&number).map(|rows| add_source(&mut new, "kept.rows", Stored(rows), &rejected_schema()));
        new.feeds.push(Feed { from: feed.from.into_iter().chain(back).collect(), ..feed });
        taking_part.push(number);
    }
    Ok((new, taking_part))
}

/// Refuses an output that would not then hold what it would if the rows had been good from the start.
fn check_output(job: &JobSpec, dag: &Dag, feed: &Feed) -> Result<()> {
    if feed.mode.deletes() {
        return Err(refusal(
            "it is made anew from the input, so it cannot take single rows, and the next run would drop them"
                .to_owned(),
        ));
    }
    let upstream = dag.upstream_of(feed);
    let read = dag
        .nodes
        .iter()
        .zip(&upstream)
        .filter(|(_, is_upstream)| **is_upstream)
        .flat_map(|(node, _)| &node.inputs)
        .map(|link| link.from);
    if let Some(port) = read
        .chain(feed.from.iter().copied())
        .find(|port| dag.port(*port).kind == PortKind::Rejected && !dag.nodes[port.node].is_lookup)
    {
        let vertex = dag.nodes[port.node].name.split('.').next().unwrap_or_default();
        return Err(refusal(format!(
            "it is made from the rows that `{vertex}` rejects, and a replay cannot take those out of it"
        )));
    }
    let flows = flows(dag);
    for flow in feed.from.iter().map(|port| &flows[port.node]) {
        if let Some(Cause { vertex, reason }) = &flow.needs_everything {
            return Err(refusal(format!("`{vertex}` needs the other rows too, since {reason}")));
        }
        if let Some(vertex) = flow.stateful.as_ref().filter(|_| !job.is_incremental) {
            return Err(refusal(format!(
                "`{vertex}` needs the state of the other rows, which only a job with `incremental = true` keeps"
            )));
        }
    }
    Ok(())
}

fn refusal(why: String) -> Error {
    Error::invalid(format!("a replay cannot be right: {why}"))
        .with_help("fix the input or the job, and run it again; or deliver the corrected rows as a new file")
}

pub(super) fn add_source(dag: &mut Dag, name: &str, source: impl Source, schema: &SchemaRef) -> PortId {
    let work = Work::Read { source: Arc::new(source), discovery: Discovery::new(schema.clone()), lookup: false };
    add(dag, name, work, vec![Port::main(schema.clone()), Port::rejected()], Vec::new())
}

fn add_union(dag: &mut Dag, ports: [PortId; 2], schema: SchemaRef) -> PortId {
    let link = |from: PortId| Link { name: from.node.to_string(), from, edge: Edge::one_to_one() };
    add(dag, "all.rows", Work::Process(Arc::new(Union)), vec![Port::main(schema)], ports.map(link).into())
}

fn add(dag: &mut Dag, name: &str, work: Work, ports: Vec<Port>, inputs: Vec<Link>) -> PortId {
    dag.nodes.push(Node::plain(name, work, ports, inputs));
    PortId { node: dag.nodes.len() - 1, port: 0 }
}

struct Union;

#[async_trait]
impl Processor for Union {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        let mut input = inputs.merged()?;
        while let Some(rows) = input.next_rows().await? {
            out.emit(rows).await?;
        }
        Ok(())
    }
}

struct Stored(Spool);

#[async_trait]
impl Source for Stored {
    async fn discover(&self) -> Result<Discovery> {
        Ok(Discovery::new(self.0.schema().clone()))
    }

    async fn read(&self, _: &Split, out: &Collector) -> Result<()> {
        for rows in self.0.iter() {
            out.emit(rows?).await?;
        }
        Ok(())
    }
}

/// Gives the records to the source that rejected them, or else reads them as a transform's input.
struct Records {
    entry: Entry,
    schema: SchemaRef,
    source: Option<Arc<dyn Source>>,
}

#[async_trait]
impl Source for Records {
    async fn discover(&self) -> Result<Discovery> {
        Ok(Discovery::new(self.schema.clone()))
    }

    fn file_name(&self, location: &str) -> String {
        self.source.as_ref().map_or_else(|| location.to_owned(), |source| source.file_name(location))
    }

    async fn read(&self, _: &Split, out: &Collector) -> Result<()> {
        for (rows, (layout, details)) in self.entry.rows.iter().zip(&self.entry.batches) {
            let record = |(Quarantined { why, .. }, &(position, is_edited))| ReplayedRecord {
                line: why.line().unwrap_or(0),
                rejection: why,
                position,
                is_edited,
            };
            let records = Quarantined::all(rows?.batch())?.into_iter().zip(details).map(record).collect();
            let replayed = Replayed { schema: self.schema.clone(), layout: layout.clone(), records };
            match &self.source {
                Some(source) => source.replay(replayed, out).await?,
                None => replayed.send_as_json(out).await?,
            }
        }
        Ok(())
    }
}
