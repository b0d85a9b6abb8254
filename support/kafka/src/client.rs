//! What every kind of client needs: its errors, and a place to block.

use std::ops::Deref;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use fanfold::{Error, ErrorKind, Result};
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use crate::Cluster;

pub const ANSWER_LIMIT: Duration = Duration::from_secs(10);

/// Keeps the latest error of a client's connections, since a call that fails because of one only says that it timed out.
pub struct Context {
    brokers: String,
    latest: Mutex<Option<(Code, String)>>,
}

impl Context {
    pub fn create<T: FromClientConfigAndContext<Self> + Send + 'static>(
        cluster: &Cluster,
        config: &ClientConfig,
    ) -> Result<Background<T>> {
        cluster.check()?;
        let client = config.create_with_context(Self { brokers: cluster.to_string(), latest: Mutex::default() });
        client.map(|client| Background(vec![client])).map_err(|cause| {
            let why = match cause {
                KafkaError::ClientCreation(why) | KafkaError::ClientConfig(_, why, ..) => why,
                other => other.to_string(),
            };
            Error::invalid(format!("the client refuses its options: {why}")).with_setting("options")
        })
    }

    /// The error for a call that failed. `what` follows "cannot".
    pub fn failed(&self, what: &str, cause: &KafkaError) -> Error {
        let (code, said) = match cause {
            KafkaError::Transaction(error) => (error.code(), error.string()),
            other => {
                other.rdkafka_error_code().map_or((Code::Unknown, other.to_string()), |code| (code, in_words(code)))
            }
        };
        let (code, said) = match self.latest.lock().unwrap_or_else(PoisonError::into_inner).take() {
            Some((latest, why)) if !is_final(code, &said) => (latest, format!("{said}; {why}")),
            _ => (code, said),
        };
        let help = match code {
            Code::TopicAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed => {
                "grant the user the permissions that the manual's page on Kafka lists"
            }
            Code::Authentication | Code::SaslAuthenticationFailed => {
                "check sasl.mechanism, sasl.username and sasl.password in `options`"
            }
            Code::SSL => {
                "set ssl.ca.location in `options` to the brokers' authority, and use a host that their certificates name"
            }
            _ => {
                "check that the brokers are running, that `brokers` and their advertised listeners can be reached, and \
                  security.protocol in `options`"
            }
        };
        let kind = if is_final(code, &said) { ErrorKind::Refused } else { ErrorKind::Transient };
        Error::new(kind, format!("cannot {what} at {}: {said}", self.brokers)).with_help(help)
    }

    /// Whether the latest error is one that waiting does not fix.
    pub(crate) fn is_turned_away(&self) -> bool {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        latest.as_ref().is_some_and(|(code, why)| is_final(*code, why))
    }

    pub fn forget(&self) {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    fn note(&self, code: Code, why: &str) {
        // The first follows from errors that say more. No group is ever joined.
        if matches!(code, Code::AllBrokersDown | Code::GroupAuthorizationFailed | Code::PartitionEOF | Code::PurgeQueue)
        {
            return;
        }
        tracing::debug!("Kafka at {}: {why}", self.brokers);
        if !self.is_turned_away() {
            *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some((code, why.to_owned()));
        }
    }
}

impl ClientContext for Context {
    fn error(&self, error: KafkaError, reason: &str) {
        self.note(error.rdkafka_error_code().unwrap_or(Code::Unknown), reason);
    }
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Some(code) = result.as_ref().err().and_then(|(error, _)| error.rdkafka_error_code()) {
            self.note(code, &in_words(code));
        }
    }
}

/// A code shows as `Name (Words)`.
fn in_words(code: Code) -> String {
    let shown = code.to_string();
    shown.split_once(" (").and_then(|(_, words)| words.strip_suffix(')')).unwrap_or(&shown).to_owned()
}

fn is_final(code: Code, why: &str) -> bool {
    match code {
        // A broker that stops during a handshake gives these codes too.
        Code::Authentication | Code::SSL => {
            !["transport failure", "Disconnected", "Timed out", "reset by peer", "unexpected eof"]
                .iter()
                .any(|sign| why.contains(sign))
        }
        Code::BadCompression
        | Code::ClusterAuthorizationFailed
        | Code::InvalidConfig
        | Code::InvalidRecord
        | Code::InvalidReplicationFactor
        | Code::InvalidTransactionTimeout
        | Code::MessageSizeTooLarge
        | Code::PolicyViolation
        | Code::SaslAuthenticationFailed
        | Code::TopicAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed
        | Code::UnsupportedVersion => true,
        _ => false,
    }
}

/// A client that is closed on a thread of its own, since closing waits for the client's threads and connections.
pub struct Background<T: Send + 'static>(
    /// Has one item until it is dropped.
    Vec<T>,
);

impl<T: Send + 'static> Deref for Background<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0[0]
    }
}

impl<T: Send + 'static> Drop for Background<T> {
    fn drop(&mut self) {
        let client = std::mem::take(&mut self.0);
        let _ = std::thread::Builder::new().spawn(move || drop(client));
    }
}

/// librdkafka's calls block, which would hold up the thread that renews the job's lease.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let ended = tokio::task::spawn_blocking(call).await;
    ended.map_err(|cause| Error::new(ErrorKind::Panic, "a call to Kafka ended early").because(cause))?
}
