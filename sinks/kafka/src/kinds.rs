//! The output's keys in a job file.

use fanfold::config::{Key, Kind, Registry};
use fanfold_kafka::{brokers_key, format_key, options_key, registry_key};

use crate::KafkaOutput;

/// Lets a job file have outputs of the type `kafka`.
pub fn kinds() -> Registry {
    let topic = Key::text("topic", "The topic, which must exist. For `source.*`, with {table} in it.").shown();
    let key = Key::texts("key", "The columns that make a message's key, and so choose its partition.").or_one();
    let kafka = Kind::new("kafka", (brokers_key(), topic), |(brokers, topic)| KafkaOutput::new(&brokers, topic))
        .key(key, KafkaOutput::key)
        .key(format_key(), KafkaOutput::format)
        .key(registry_key(), KafkaOutput::registry)
        .key(Key::word("mode", &["append"], [()], "A topic is only appended to."), |output, ()| output)
        // Tasks only stage the rows.
        .key(options_key().driver_only(), |output, options| {
            options.into_iter().fold(output, |output, (name, value)| output.option(name, value))
        });
    Registry::new().output(kafka)
}
