//! A source that reads JSON messages from a NATS JetStream stream.
