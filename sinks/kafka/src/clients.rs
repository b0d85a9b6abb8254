//! The clients that an output keeps between calls and epochs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fanfold::{Error, Result};
use fanfold_kafka::{ANSWER_LIMIT, Background, Context, Isolation, Reader, blocking};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::KafkaOutput;
use crate::marks::{MARKS, Marks};
use crate::output::Limits;
use crate::transactions::Transactions;

type Admin = Arc<Background<AdminClient<Context>>>;

/// The outputs for a source's tables share one.
#[derive(Default)]
pub(crate) struct Warm {
    clients: Mutex<Option<Clients>>,
    admin: Mutex<Option<Admin>>,
    /// By transactional id, the producers that are in no transaction.
    pub(crate) producers: Mutex<HashMap<String, Transactions>>,
}

pub(crate) struct Clients {
    pub(crate) reader: Reader,
    pub(crate) uncommitted: Reader,
    pub(crate) marks: Marks,
}

pub(crate) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl KafkaOutput {
    /// Makes blocking calls. After an error the clients are not used again.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Clients) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (warm, cluster) = (self.warm.clone(), self.cluster.clone());
        blocking(move || {
            let mut kept = lock(&warm.clients);
            let mut clients = match kept.take() {
                Some(clients) => clients,
                None => Clients {
                    reader: Reader::open(&cluster, Isolation::Committed)?,
                    uncommitted: Reader::open(&cluster, Isolation::Uncommitted)?,
                    marks: Marks::default(),
                },
            };
            call(&mut clients).inspect(|_| *kept = Some(clients))
        })
        .await
    }

    pub(crate) async fn limits(&self, topic: &str) -> Result<Limits> {
        let [bytes, policy] = self.settings(topic, ["max.message.bytes", "cleanup.policy"]).await?;
        let batch_bytes =
            bytes.parse().map_err(|_| Error::refused(format!("topic {topic} has a max.message.bytes of {bytes}")))?;
        Ok(Limits { batch_bytes, needs_keys: policy.contains("compact") })
    }

    async fn settings<const N: usize>(&self, topic: &str, names: [&str; N]) -> Result<[String; N]> {
        let admin = self.admin()?;
        let failed = |cause| self.admin_failed(&admin, &format!("read the settings of topic {topic}"), &cause);
        let found = admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options()).await.map_err(failed)?;
        let found = found.into_iter().next().transpose().map_err(|code| failed(KafkaError::AdminOp(code)))?;
        let values = names.map(|name| found.as_ref()?.get(name)?.value.clone());
        if values.contains(&None) {
            return Err(Error::refused(format!("the brokers do not tell the settings of topic {topic}"))
                .with_help("grant the user DescribeConfigs on that topic"));
        }
        Ok(values.map(Option::unwrap_or_default))
    }

    /// Creates the topic of marks if it is missing, and refuses one that would not keep them.
    pub(crate) async fn ensure_marks(&self) -> Result<()> {
        let Some(topic) = self.ask(|clients| clients.reader.topic(MARKS)).await? else {
            self.create_marks().await?;
            return self.ask(Clients::await_marks).await;
        };
        if !topic.may_read || !topic.may_write {
            let refusal = Error::refused(format!("the user may not read and write topic {MARKS}"));
            return Err(refusal.with_help("grant it Read and Write on that topic"));
        }
        if self.settings(MARKS, ["cleanup.policy"]).await? != ["compact"] {
            return Err(Error::refused(format!(
                "topic {MARKS} would let its marks expire, and messages could then be sent twice"
            ))
            .with_help("set its cleanup.policy to compact"));
        }
        Ok(())
    }

    async fn create_marks(&self) -> Result<()> {
        // The newest segment is never compacted, and each run reads all of the topic.
        let topic = NewTopic::new(MARKS, 1, TopicReplication::Fixed(-1))
            .set("cleanup.policy", "compact")
            .set("segment.ms", "600000");
        let admin = self.admin()?;
        let created = admin.create_topics([&topic], &options()).await.and_then(|mut results| match results.pop() {
            Some(Err((_, code))) if code != Code::TopicAlreadyExists => Err(KafkaError::AdminOp(code)),
            _ => Ok(()),
        });
        created.map_err(|cause| {
            self.admin_failed(&admin, &format!("create topic {MARKS}"), &cause)
                .with_help("grant the user Create on it, or create it with one partition and cleanup.policy=compact")
        })
    }

    fn admin(&self) -> Result<Admin> {
        let mut kept = lock(&self.warm.admin);
        let admin = match kept.take() {
            Some(admin) => admin,
            None => Arc::new(Context::create(&self.cluster, &self.cluster.config(&[], &[]))?),
        };
        Ok(kept.insert(admin).clone())
    }

    fn admin_failed(&self, admin: &Admin, what: &str, cause: &KafkaError) -> Error {
        lock(&self.warm.admin).take();
        admin.inner().context().failed(what, cause)
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(ANSWER_LIMIT)).operation_timeout(Some(ANSWER_LIMIT))
}
