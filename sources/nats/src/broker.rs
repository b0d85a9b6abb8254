//! The calls to JetStream about one stream, over a connection that is kept between epochs.

use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::{self, Context, ErrorCode};
use fanfold::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::address::Address;

pub(crate) const ANSWER_LIMIT: Duration = Duration::from_secs(5);

/// Long enough for a server that is stopping to close its port.
const SETTLING_TIME: Duration = Duration::from_millis(300);

/// How long the server keeps the consumer of a reader that has died, or that waits for a slow output.
const CONSUMER_LIFE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
pub(crate) struct StreamInfo {
    pub(crate) created: String,
    pub(crate) config: StreamConfig,
    pub(crate) state: StreamState,
}

#[derive(Deserialize)]
pub(crate) struct StreamConfig {
    pub(crate) retention: String,
    #[serde(default)]
    pub(crate) subjects: Vec<String>,
    /// Either of these brings in messages on subjects other than `subjects`.
    pub(crate) sources: Option<Value>,
    pub(crate) subject_transform: Option<Value>,
}

#[derive(Deserialize)]
pub(crate) struct StreamState {
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    first_seq: u64,
    #[serde(rename = "last_seq")]
    pub(crate) last: u64,
}

impl StreamState {
    /// The oldest sequence number that is kept, or the next one to be given out.
    pub(crate) fn first(&self) -> u64 {
        if self.messages == 0 { self.last + 1 } else { self.first_seq }
    }
}

#[derive(Deserialize)]
pub(crate) struct Consumer {
    pub(crate) name: String,
    pub(crate) config: ConsumerConfig,
}

#[derive(Deserialize)]
pub(crate) struct ConsumerConfig {
    /// The most messages that a pull may ask for, which the server fills in from its `max_request_batch`.
    pub(crate) max_batch: Option<NonZero<u64>>,
}

/// At most one connection. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct WarmClient(Arc<Mutex<Option<Client>>>);

impl WarmClient {
    fn get(&self) -> Option<Client> {
        let client = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        client.filter(|client| client.connection_state() == State::Connected)
    }

    fn set(&self, client: Option<Client>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = client;
    }
}

pub(crate) struct Broker<'a> {
    address: &'a Address,
    warm: &'a WarmClient,
    pub(crate) stream: &'a str,
    pub(crate) client: Client,
    pub(crate) context: Context,
}

impl<'a> Broker<'a> {
    pub(crate) async fn open(address: &'a Address, warm: &'a WarmClient, stream: &'a str) -> Result<Self> {
        let client = match warm.get() {
            Some(client) => client,
            None => address.connect().await?,
        };
        warm.set(Some(client.clone()));
        let mut context = jetstream::new(client.clone());
        context.set_timeout(ANSWER_LIMIT);
        Ok(Self { address, warm, stream, client, context })
    }

    /// A new connection, for a second opinion. A server that is stopping says that its streams are gone or empty.
    pub(crate) async fn reopen(&self) -> Result<Self> {
        self.warm.set(None);
        tokio::time::sleep(SETTLING_TIME).await;
        Self::open(self.address, self.warm, self.stream).await
    }

    /// `None` if there is no such stream.
    pub(crate) async fn info(&self) -> Result<Option<StreamInfo>> {
        self.call("STREAM.INFO", json!({})).await
    }

    /// When the message with this sequence number was stored, if it is still there.
    pub(crate) async fn time_of(&self, sequence: u64) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Found {
            message: Stored,
        }
        #[derive(Deserialize)]
        struct Stored {
            time: String,
        }
        let found: Option<Found> = self.call("STREAM.MSG.GET", json!({ "seq": sequence })).await?;
        Ok(found.map(|found| found.message.time))
    }

    /// Makes a consumer that takes no acknowledgements and removes itself.
    pub(crate) async fn create_consumer(&self, first: u64) -> Result<Consumer> {
        let config = json!({
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": first,
            "ack_policy": "none",
            "inactive_threshold": CONSUMER_LIFE.as_nanos() as u64,
            "mem_storage": true,
            "num_replicas": 1,
        });
        let created: Option<Consumer> =
            self.call("CONSUMER.CREATE", json!({ "stream_name": self.stream, "config": config })).await?;
        created.ok_or_else(|| self.outage("the stream is gone"))
    }

    /// A failure costs nothing, since the consumer expires.
    pub(crate) async fn delete_consumer(&self, name: &str) {
        let subject = format!("CONSUMER.DELETE.{}.{name}", self.stream);
        let _: Result<Value, _> = self.context.request(subject, &json!({})).await;
    }

    /// A transient error, after which the connection is not used again.
    pub(crate) fn outage(&self, cause: impl std::fmt::Display) -> Error {
        self.warm.set(None);
        self.failed(ErrorKind::Transient, cause)
            .with_help("check that the server is running with JetStream, and that the user may call its API")
    }

    fn failed(&self, kind: ErrorKind, cause: impl std::fmt::Display) -> Error {
        Error::new(kind, format!("cannot read stream {} at {}: {cause}", self.stream, self.address))
    }

    /// `None` if the stream or the message is not found.
    async fn call<T: DeserializeOwned>(&self, api: &str, request: Value) -> Result<Option<T>> {
        let response = self.context.request(format!("{api}.{}", self.stream), &request).await;
        match response.map_err(|cause| self.outage(cause))? {
            Response::Ok(answer) => Ok(Some(answer)),
            Response::Err { error } => match error.error_code() {
                ErrorCode::STREAM_NOT_FOUND | ErrorCode::NO_MESSAGE_FOUND => Ok(None),
                _ if error.code() >= 500 => Err(self.outage(error)),
                _ => Err(self.failed(ErrorKind::Refused, error)),
            },
        }
    }
}
