//! The source's keys in a job file.

use fanfold::config::{Key, Kind, Registry};
use fanfold::{Error, Result};
use fanfold_kafka::{brokers_key, format_key, options_key, registry_key};

use crate::{KafkaSource, Start, Tombstones};

/// Lets a job file have sources of the type `kafka`.
pub fn kinds() -> Registry {
    let topic = Key::text("topic", "The topic, all of whose partitions are read.").shown();
    let start = Key::word(
        "start",
        &["earliest", "latest"],
        [Start::Earliest, Start::Latest],
        "Where the first run starts. Default: \"earliest\".",
    );
    let tombstones = Key::word(
        "tombstones",
        &["reject", "skip"],
        [Tombstones::Reject, Tombstones::Skip],
        "What becomes of a message with no value, unless `metadata` has \"tombstone\". Default: \"reject\".",
    );
    let losses =
        Key::texts("accept_loss_to", "Go on although messages up to these are lost, as [\"PARTITION:OFFSET\"].");
    let losses =
        losses.or_one().and_then(|places| places.iter().map(|place| parse_place(place)).collect::<Result<Vec<_>>>());
    let kafka = Kind::new("kafka", (brokers_key(), topic, Key::schema()), |(brokers, topic, schema)| {
        KafkaSource::new(&brokers, topic, schema)
    })
    .key(format_key(), KafkaSource::format)
    .key(registry_key(), KafkaSource::registry)
    .key(start, KafkaSource::start)
    .key(tombstones, KafkaSource::tombstones)
    .key(losses, |source, places| {
        places.into_iter().fold(source, |source, (partition, offset)| source.accept_loss_to(partition, offset))
    })
    .key(options_key(), |source, options| {
        options.into_iter().fold(source, |source, (name, value)| source.option(name, value))
    });
    Registry::new().source(kafka)
}

fn parse_place(text: &str) -> Result<(i32, i64)> {
    let place =
        text.split_once(':').and_then(|(partition, offset)| Some((partition.parse().ok()?, offset.parse().ok()?)));
    place.ok_or_else(|| {
        Error::invalid(format!("{text:?} is not a partition and an offset")).with_help("write it as \"0:1200\"")
    })
}
