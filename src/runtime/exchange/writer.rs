//! Divides one attempt's rows among the tasks that will read them.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::datatypes::DataType;
use twox_hash::XxHash3_64;

use super::{Chunk, ExchangeId, Exchanges, Produced};
use crate::dag::{Dag, Link};
use crate::edge::{OrderPurpose, Partitioner, Routing};
use crate::input::{BlockStart, Blocks, Firsts, KeyEncoder, RunSorter, SortSpace, SpillFile};
use crate::keyed::Keyed;
use crate::rows::{Coalescer, Rows, common_type};
use crate::runtime::Schedule;
use crate::{Error, Result};

pub(in crate::runtime) struct ExchangeWriter {
    exchanges: Arc<Exchanges>,
    dealer: Distributor,
    partitions: Vec<(Coalescer, Vec<Chunk>)>,
    reducer: Reducer,
    runs: Vec<(Vec<Chunk>, Vec<BlockStart>)>,
    spill: Option<SpillFile>,
    /// The highest event time so far, if the consumer is keyed.
    pub(in crate::runtime) latest_event: Option<i64>,
}

/// What a producer does for the consumers before it stores its rows.
enum Reducer {
    None,
    Sorter(Box<RunSorter>),
    Firsts(Box<Firsts>),
}

enum Distributor {
    Fixed(usize),
    RoundRobin { next: usize },
    Hash(KeyEncoder),
    KeyGroups(Arc<Keyed>),
    Custom { columns: Vec<usize>, partitioner: Partitioner, consumer: String },
}

impl ExchangeWriter {
    pub(in crate::runtime) fn new(
        exchanges: Arc<Exchanges>,
        schedule: &Schedule,
        id: ExchangeId,
        task: usize,
        memory: usize,
    ) -> Result<Self> {
        let (dag, consumer) = (&schedule.dag, &schedule.dag.nodes[id.consumer]);
        let link = &consumer.inputs[id.input];
        let (producers, consumers) = (schedule.tasks_of(link.from.node), schedule.tasks_of(id.consumer));
        let dealer = match &link.edge.routing {
            Routing::ScatterGather { .. } if let Some(keyed) = &consumer.keyed => Distributor::KeyGroups(keyed.clone()),
            Routing::ScatterGather { key, partitioner: Some(partitioner) } => {
                let mut columns: Vec<_> = key_columns(dag, link)?.into_iter().map(|(index, _)| index).collect();
                if key.is_empty() {
                    columns.extend(0..dag.port(link.from).schema.fields().len());
                }
                Distributor::Custom { columns, partitioner: partitioner.clone(), consumer: consumer.name.clone() }
            }
            _ if consumers == 1 || link.edge.order.purpose == OrderPurpose::Ranges => Distributor::Fixed(0),
            Routing::Broadcast => Distributor::Fixed(0),
            Routing::OneToOne => Distributor::Fixed(task * consumers.min(producers) / producers),
            Routing::ScatterGather { key, .. } if key.is_empty() => Distributor::RoundRobin { next: task },
            Routing::ScatterGather { .. } => {
                Distributor::Hash(KeyEncoder::for_hashing(hashed_columns(dag, link, &consumer.inputs)?)?)
            }
        };
        let target = exchanges.chunk_size(if matches!(dealer, Distributor::Fixed(_)) { 1 } else { consumers });
        let partitions = (0..consumers).map(|_| (Coalescer::new(target), Vec::new())).collect();
        let (schema, order) = (&dag.port(link.from).schema, &link.edge.order);
        let reducer = match order.purpose {
            OrderPurpose::FirstOfGroup => Reducer::Firsts(Firsts::new(schema, order, memory)?.into()),
            _ if exchanges.merges(&link.edge) => {
                let space = SortSpace { memory: memory / 2, folder: exchanges.spill_folder.clone() };
                Reducer::Sorter(RunSorter::new(schema.clone(), &order.columns, space)?.into())
            }
            _ => Reducer::None,
        };
        Ok(Self { exchanges, dealer, partitions, reducer, runs: Vec::new(), spill: None, latest_event: None })
    }

    pub(in crate::runtime) fn write(&mut self, rows: &Rows) -> Result<()> {
        match &mut self.reducer {
            Reducer::None => self.deal(rows),
            Reducer::Sorter(sorter) => sorter.push(rows)?.map_or(Ok(()), |run| self.store_run(run)),
            Reducer::Firsts(firsts) => {
                firsts.push(rows.compact()?)?;
                firsts.is_full().then(|| firsts.take()).into_iter().flatten().try_for_each(|rows| self.deal(&rows?))
            }
        }
    }

    fn store_run(&mut self, blocks: Blocks) -> Result<()> {
        let (mut chunks, mut starts) = (Vec::new(), Vec::new());
        for block in blocks {
            let (block, Reducer::Sorter(sorter)) = (block?, &self.reducer) else { return Err(Error::stopped()) };
            starts.push(sorter.start_of(&block)?);
            chunks.push(self.keep(block)?);
        }
        self.runs.push((chunks, starts));
        Ok(())
    }

    fn deal(&mut self, rows: &Rows) -> Result<()> {
        let consumers = self.partitions.len();
        match &mut self.dealer {
            &mut Distributor::Fixed(partition) => self.add(partition, rows),
            Distributor::RoundRobin { next } => {
                let partition = *next % consumers;
                *next += 1;
                self.add(partition, rows)
            }
            Distributor::Hash(encoder) => {
                let keys = encoder.encode(rows.batch())?;
                // Scaling the hash costs less than a division.
                let task = |hash: u64| ((u128::from(hash) * consumers as u128) >> 64) as usize;
                self.scatter(rows, keys.iter().map(|key| task(XxHash3_64::oneshot(key.data()))))
            }
            Distributor::KeyGroups(keyed) => {
                self.latest_event = self.latest_event.max(keyed.latest_event(rows.batch())?);
                if consumers == 1 {
                    return self.add(0, rows);
                }
                let tasks = keyed.tasks(rows.batch(), consumers)?;
                self.scatter(rows, tasks.into_iter())
            }
            Distributor::Custom { columns, partitioner, consumer } => {
                let tasks = partitioner.0(&rows.batch().project(columns)?, consumers)?;
                let wrong = |what| Err(Error::invalid(format!("the partitioner of its edge to `{consumer}` {what}")));
                if tasks.len() != rows.len() {
                    return wrong(format!("gave {} tasks for {} rows", tasks.len(), rows.len()));
                }
                if let Some(task) = tasks.iter().find(|&&task| task >= consumers) {
                    return wrong(format!("chose task {task}, but the tasks are 0 to {}", consumers - 1));
                }
                self.scatter(rows, tasks.into_iter())
            }
        }
    }

    pub(in crate::runtime) fn finish(&mut self) -> Result<Produced> {
        match &mut self.reducer {
            Reducer::None => {}
            Reducer::Sorter(sorter) => sorter.end_run().and_then(|run| self.store_run(run))?,
            Reducer::Firsts(firsts) => firsts.take().try_for_each(|rows| self.deal(&rows?))?,
        }
        self.reducer = Reducer::None;
        for partition in 0..self.partitions.len() {
            let rest = self.partitions[partition].0.finish();
            self.store(partition, rest)?;
        }
        let partitions = self.partitions.drain(..).map(|(_, chunks)| chunks).collect();
        Ok(Produced { partitions, runs: std::mem::take(&mut self.runs) })
    }

    fn scatter(&mut self, rows: &Rows, tasks: impl Iterator<Item = usize>) -> Result<()> {
        let mut shares = vec![Vec::new(); self.partitions.len()];
        for (row, task) in tasks.enumerate() {
            shares[task].push(row as u32);
        }
        for (partition, share) in shares.into_iter().enumerate() {
            if share.len() == rows.len() {
                self.add(partition, rows)?;
            } else if !share.is_empty() {
                self.add(partition, &rows.take(&UInt32Array::from(share))?)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, partition: usize, rows: &Rows) -> Result<()> {
        // A collector can outlive its attempt, in a thread that a processor started.
        let complete = self.partitions.get_mut(partition).ok_or_else(Error::stopped)?.0.push(rows)?;
        self.store(partition, complete)
    }

    fn store(&mut self, partition: usize, batches: Vec<Rows>) -> Result<()> {
        for rows in batches {
            let chunk = self.keep(rows)?;
            self.partitions[partition].1.push(chunk);
        }
        Ok(())
    }

    fn keep(&mut self, rows: Rows) -> Result<Chunk> {
        let is_of_run = matches!(self.reducer, Reducer::Sorter(_));
        Ok(match (self.exchanges.reserve(rows.footprint(), is_of_run), &self.spill) {
            (Some(memory), _) => Chunk::Held { rows, _memory: memory },
            (None, Some(file)) => Chunk::Spilled(file.append(&rows)?),
            (None, None) => Chunk::Spilled(self.spill.insert(self.exchanges.spill_folder.file()?).append(&rows)?),
        })
    }
}

fn key_columns(dag: &Dag, link: &Link) -> Result<Vec<(usize, DataType)>> {
    let schema = &dag.port(link.from).schema;
    let column =
        |name: &String| Ok(schema.index_of(name).map(|index| (index, schema.field(index).data_type().clone()))?);
    link.edge.key().iter().map(column).collect()
}

/// Equal keys of several inputs must meet in one task, so each is hashed in the widest type that any gives it.
fn hashed_columns(dag: &Dag, link: &Link, siblings: &[Link]) -> Result<Vec<(usize, DataType)>> {
    let mut columns = key_columns(dag, link)?;
    for sibling in siblings.iter().filter(|sibling| sibling.edge.key().len() == link.edge.key().len()) {
        for ((_, own), (_, other)) in columns.iter_mut().zip(key_columns(dag, sibling)?) {
            *own = common_type(own, &other).unwrap_or_else(|| own.clone());
        }
    }
    Ok(columns)
}
