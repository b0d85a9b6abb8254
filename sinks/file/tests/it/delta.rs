//! The conformance kit on a Delta table, in each mode. The end-to-end tests read such tables with others' readers.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fanfold::arrow::array::AsArray;
use fanfold::arrow::datatypes::Int64Type;
use fanfold::output::{Mode, OutputFormat};
use fanfold::testing::{SinkFixture, check_sink};
use fanfold::{Result, async_trait};
use fanfold_sink_file::DeltaOutput;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::support::{Place, Row, s3_at};

in_both_places![append_conforms, replace_conforms, replace_partitions_conforms, upsert_conforms, mirror_conforms];
on_azure![append_conforms, upsert_conforms];

struct Fixture(Place, Mode);

impl Fixture {
    /// The live files with their partition's label, and every file that was ever added.
    async fn replay_log(&self) -> Result<(BTreeMap<String, Option<String>>, HashSet<String>)> {
        let (log, mut live, mut added) = (self.0.base.child("events/_delta_log"), BTreeMap::new(), HashSet::new());
        let key =
            |file: &Value| Some(format!("events/{}", percent_decode_str(file["path"].as_str()?).decode_utf8_lossy()));
        for entry in log.list().await?.iter().filter(|entry| entry.key.ends_with(".json")) {
            for action in
                serde_json::Deserializer::from_slice(&log.get(&entry.key).await?.unwrap()).into_iter::<Value>()
            {
                let action = action.unwrap();
                key(&action["remove"]).map(|removed| live.remove(&removed).unwrap());
                added.extend(key(&action["add"]));
                live.extend(
                    key(&action["add"])
                        .map(|key| (key, action["add"]["partitionValues"]["label"].as_str().map(str::to_owned))),
                );
            }
        }
        Ok((live, added))
    }
}

#[async_trait]
impl SinkFixture for Fixture {
    fn format(&self) -> Arc<dyn OutputFormat> {
        let output = DeltaOutput::new(self.0.base.child("events").location()).mode(self.1);
        let output = output
            .key(matches!(self.1, Mode::Upsert | Mode::Mirror).then_some("id"))
            .partition_by((self.1 == Mode::ReplacePartitions).then_some("label"));
        Arc::new(self.0.relay.iter().fold(output, |output, relay| output.s3(s3_at(&relay.endpoint))))
    }

    async fn rows(&self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (key, partition) in self.replay_log().await?.0 {
            for batch in ParquetRecordBatchReaderBuilder::try_new(self.0.base.get(&key).await?.unwrap())
                .unwrap()
                .build()
                .unwrap()
            {
                let batch = batch.unwrap();
                let label =
                    |row| partition.clone().unwrap_or_else(|| batch["label"].as_string::<i32>().value(row).into());
                rows.extend(
                    batch["id"]
                        .as_primitive::<Int64Type>()
                        .values()
                        .iter()
                        .enumerate()
                        .map(|(row, id)| (*id, label(row))),
                );
            }
        }
        Ok(rows)
    }

    async fn leftovers(&self) -> Result<Vec<String>> {
        let (parts, (_, added)) = (self.0.parts().await, self.replay_log().await?);
        Ok(self.0.leftovers().await.into_iter().chain(parts.into_iter().filter(|key| !added.contains(key))).collect())
    }
}

async fn conforms(like: Place, mode: Mode) {
    check_sink(async || Fixture(like.another().await, mode)).await.unwrap();
}

async fn append_conforms(place: Place) {
    conforms(place, Mode::Append).await;
}

async fn replace_conforms(place: Place) {
    conforms(place, Mode::Replace).await;
}

async fn replace_partitions_conforms(place: Place) {
    conforms(place, Mode::ReplacePartitions).await;
}

async fn mirror_conforms(place: Place) {
    conforms(place, Mode::Mirror).await;
}

async fn upsert_conforms(place: Place) {
    conforms(place, Mode::Upsert).await;
}
