//! Divides one attempt's rows among the tasks that will read them.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::row::{RowConverter, SortField};
use twox_hash::XxHash3_64;

use super::spill::SpillFile;
use super::{Chunk, ExchangeId, Exchanges, Produced};
use crate::Result;
use crate::dag::Routing;
use crate::runtime::{Rows, Schedule};

pub(in crate::runtime) struct ExchangeWriter {
    exchanges: Arc<Exchanges>,
    dealer: Dealer,
    partitions: Vec<Vec<Chunk>>,
    spill: Option<SpillFile>,
}

enum Dealer {
    Fixed(usize),
    RoundRobin { next: usize },
    Hash { columns: Vec<usize>, converter: RowConverter },
}

impl ExchangeWriter {
    pub(in crate::runtime) fn new(
        exchanges: Arc<Exchanges>,
        schedule: &Schedule,
        id: ExchangeId,
        task: usize,
    ) -> Result<Self> {
        let link = &schedule.dag.nodes[id.consumer].inputs[id.input];
        let (producers, consumers) = (schedule.tasks_of(link.from.node), schedule.tasks_of(id.consumer));
        let dealer = match &link.edge.routing {
            _ if consumers == 1 => Dealer::Fixed(0),
            Routing::Broadcast => Dealer::Fixed(0),
            Routing::OneToOne => Dealer::Fixed(task * consumers.min(producers) / producers),
            Routing::ScatterGather { key, .. } if key.is_empty() => Dealer::RoundRobin { next: task },
            Routing::ScatterGather { key, .. } => {
                let schema = &schedule.dag.port(link.from).schema;
                let columns = key.iter().map(|name| schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
                let fields = columns.iter().map(|&column| SortField::new(schema.field(column).data_type().clone()));
                Dealer::Hash { converter: RowConverter::new(fields.collect())?, columns }
            }
        };
        Ok(Self { exchanges, dealer, partitions: (0..consumers).map(|_| Vec::new()).collect(), spill: None })
    }

    pub(in crate::runtime) fn write(&mut self, rows: &Rows) -> Result<()> {
        let consumers = self.partitions.len();
        match &mut self.dealer {
            &mut Dealer::Fixed(partition) => self.store(partition, rows),
            Dealer::RoundRobin { next } => {
                let partition = *next % consumers;
                *next += 1;
                self.store(partition, rows)
            }
            Dealer::Hash { columns, converter } => {
                let key: Vec<_> = columns.iter().map(|&column| rows.batch().column(column).clone()).collect();
                let mut indices = vec![Vec::new(); consumers];
                for (index, key) in converter.convert_columns(&key)?.iter().enumerate() {
                    indices[(XxHash3_64::oneshot(key.as_ref()) % consumers as u64) as usize].push(index as u32);
                }
                let mut shares = indices.into_iter().enumerate().filter(|(_, indices)| !indices.is_empty());
                shares.try_for_each(|(partition, indices)| {
                    self.store(partition, &rows.take(&UInt32Array::from(indices))?)
                })
            }
        }
    }

    pub(in crate::runtime) fn finish(&mut self) -> Result<Produced> {
        Ok(Produced(self.partitions.iter_mut().map(std::mem::take).collect()))
    }

    fn store(&mut self, partition: usize, rows: &Rows) -> Result<()> {
        let batch = if rows.has_origins() { rows.pack()? } else { rows.batch().clone() };
        let chunk = match self.exchanges.reserve(batch.get_array_memory_size()) {
            Some(memory) => Chunk::Held { batch, _memory: memory },
            None => {
                let file = match &self.spill {
                    Some(file) => file,
                    None => self.spill.insert(SpillFile::create(self.exchanges.spill_folder()?)?),
                };
                Chunk::Spilled(file.append(&batch)?)
            }
        };
        self.partitions[partition].push(chunk);
        Ok(())
    }
}
