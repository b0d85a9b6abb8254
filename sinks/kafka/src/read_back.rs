//! Reads a topic's committed messages back, for `verify`.

use async_trait::async_trait;
use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::output::{ReadBack, json_texts};
use fanfold::{Error, Result};
use fanfold_kafka::{Isolation, Next, Reader, Scan, Schemas};
use rdkafka::Message;

use crate::KafkaOutput;
use crate::output::Target;

const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;

pub(crate) struct TopicReadBack {
    output: KafkaOutput,
    target: Target,
    schema: SchemaRef,
    schemas: Schemas,
}

impl TopicReadBack {
    pub(crate) fn new(output: &KafkaOutput, target: Target, schema: &SchemaRef) -> Self {
        Self { output: output.clone(), target, schema: schema.clone(), schemas: Schemas::default() }
    }

    async fn decode(&self, values: Vec<Vec<u8>>) -> Result<RecordBatch> {
        let foreign = || Error::data("it has a message that is no row of this job; something else has written to it");
        let objects = match self.output.format.registry(self.output.registry.as_deref())? {
            Some(registry) => {
                let decoded = self
                    .schemas
                    .to_json(&registry, &self.schema, &Vec::from_iter(values.iter().map(Vec::as_slice)))
                    .await?;
                decoded.into_iter().collect::<Result<_, _>>().map_err(|_| foreign())?
            }
            None => values,
        };
        let names = Vec::from_iter(self.schema.fields().iter().map(|field| field.name().as_str()));
        json_texts(&names, objects.iter().map(|object| str::from_utf8(object).unwrap_or_default()))
            .map_err(|_| foreign())
    }
}

#[async_trait]
impl ReadBack for TopicReadBack {
    async fn read(&mut self, each: &mut (dyn FnMut(RecordBatch) -> Result<()> + Send)) -> Result<()> {
        let (topic, reader) = (&self.target.topic, Reader::open(&self.output.cluster, Isolation::Committed)?);
        if self.target.limits.needs_keys {
            return Err(Error::refused("it is compacted, so it may lack any row whose key came again"));
        }
        let (name, partitions) = (topic.clone(), reader.existing_topic(topic)?.partitions);
        let ends = self.output.ask(move |clients| clients.settled_ends(&name, partitions)).await?;
        let (mut values, mut bytes) = (Vec::new(), 0);
        for (partition, end) in (0..).zip(ends) {
            let mut scan = Scan::start(&reader, topic, partition, 0..end)?;
            loop {
                match scan.poll()? {
                    Next::Message(message) => {
                        bytes += message.payload_len();
                        values.push(message.payload().unwrap_or_default().to_vec());
                    }
                    Next::Waiting => {}
                    Next::Lost(_) => return Err(Error::refused("its oldest messages have expired or were deleted")),
                    Next::End => break,
                }
                if values.len() >= BATCH_ROWS || bytes >= BATCH_BYTES {
                    each(self.decode(std::mem::take(&mut values)).await?)?;
                    bytes = 0;
                }
            }
        }
        each(self.decode(values).await?)
    }
}
