//! The source's keys in a job file.

use fanfold::config::{Key, Kind, Registry};

use crate::NatsSource;

/// Lets a job file have sources of the type `nats`.
pub fn kinds() -> Registry {
    let url = Key::url("url", "The server, such as \"nats://localhost:4222\".");
    let stream = Key::text("stream", "The JetStream stream, whose messages are JSON.");
    let start = Key::choice("start", &["earliest", "latest"], "Where the first run starts. Default: \"earliest\".");
    let accept_loss_to = Key::count("accept_loss_to", "Go on although messages up to this sequence number are lost.");
    let nats =
        Kind::new("nats", (url, stream, Key::schema()), |(url, stream, schema)| NatsSource::new(url, stream, schema))
            .key(Key::text("subject", "Read only the messages with this subject."), NatsSource::subject)
            .key(start.parse(str::parse), NatsSource::start)
            .key(accept_loss_to, NatsSource::accept_loss_to);
    Registry::new().source(nats)
}
