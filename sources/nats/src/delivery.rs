//! A stream's messages in order, pulled in bounded batches through a short-lived consumer.

use std::time::Duration;

use async_nats::{Message, StatusCode, Subscriber, jetstream};
use fanfold::Result;
use futures::StreamExt;
use serde_json::json;

use crate::broker::{ANSWER_LIMIT, Broker, Consumer};

const PULL_MESSAGES: u64 = 8192;
const PULL_BYTES: usize = 8 << 20;

/// A pull that fills its bytes exactly ends without a word.
const QUIET_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Delivery<'a> {
    broker: &'a Broker<'a>,
    consumer: Consumer,
    inbox: String,
    subscriber: Subscriber,
    /// How many more messages the open pull may bring, and whether it has brought any.
    awaited: u64,
    has_flowed: bool,
    received: u64,
}

impl<'a> Delivery<'a> {
    pub(crate) async fn start(broker: &'a Broker<'a>, first: u64) -> Result<Self> {
        let inbox = broker.client.new_inbox();
        let subscriber = broker.client.subscribe(inbox.clone()).await.map_err(|cause| broker.outage(cause))?;
        let consumer = broker.create_consumer(first).await?;
        Ok(Self { broker, consumer, inbox, subscriber, awaited: 0, has_flowed: false, received: 0 })
    }

    /// The next message with its sequence number, or `None` at the stream's end. At most `wanted` are asked for.
    pub(crate) async fn next(&mut self, wanted: u64) -> Result<Option<(u64, Message)>> {
        loop {
            if self.awaited == 0 {
                let most = self.consumer.config.max_batch.map_or(PULL_MESSAGES, |most| most.get().min(PULL_MESSAGES));
                self.pull(wanted.min(most)).await?;
            }
            let limit = if self.has_flowed { QUIET_LIMIT } else { ANSWER_LIMIT };
            let message = match tokio::time::timeout(limit, self.subscriber.next()).await {
                Ok(Some(message)) => message,
                Err(_) if self.has_flowed => {
                    self.awaited = 0;
                    continue;
                }
                Ok(None) | Err(_) => return Err(self.broker.outage("the server stopped sending")),
            };
            match message.status {
                None | Some(StatusCode::OK) => return self.accept(message).map(Some),
                Some(StatusCode::NOT_FOUND) => return Ok(None),
                // The pull has reached the stream's end, or its limit of bytes.
                Some(StatusCode::TIMEOUT | StatusCode::REQUEST_TERMINATED) if self.has_flowed => self.awaited = 0,
                Some(status) => {
                    let description = message.description.unwrap_or_default();
                    return Err(self.broker.outage(format_args!("the server answered {status} {description}")));
                }
            }
        }
    }

    pub(crate) async fn close(self) {
        self.broker.delete_consumer(&self.consumer.name).await;
    }

    async fn pull(&mut self, messages: u64) -> Result<()> {
        let Broker { client, stream, .. } = self.broker;
        let bytes = PULL_BYTES.max(2 * client.max_payload());
        let request = json!({ "batch": messages, "max_bytes": bytes, "no_wait": true }).to_string();
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{}", self.consumer.name);
        (self.awaited, self.has_flowed) = (messages, false);
        let sent = client.publish_with_reply(subject, self.inbox.clone(), request.into()).await;
        sent.map_err(|cause| self.broker.outage(cause))
    }

    fn accept(&mut self, message: Message) -> Result<(u64, Message)> {
        let message = jetstream::Message { message, context: self.broker.context.clone() };
        let info = message.info().map_err(|cause| self.broker.outage(cause))?;
        self.received += 1;
        if info.consumer_sequence != self.received {
            return Err(self.broker.outage("messages were lost on the way"));
        }
        (self.awaited, self.has_flowed) = (self.awaited - 1, true);
        Ok((info.stream_sequence, message.message))
    }
}
