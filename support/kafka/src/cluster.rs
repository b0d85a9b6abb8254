//! The `brokers` and `options` settings.

use std::collections::BTreeMap;
use std::fmt;

use fanfold::config::Key;
use fanfold::{Error, Result};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

/// Each of these would lose or double messages, or contradict another key.
const RESERVED: [&str; 15] = [
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "isolation.level",
    "message.max.bytes",
    "metadata.broker.list",
    "request.required.acks",
    "transactional.id",
];

const DEFAULTS: [(&str, &str); 7] = [
    ("client.id", "fanfold"),
    ("enable.metrics.push", "false"),
    ("reconnect.backoff.max.ms", "1000"),
    // A new client waits half of this between its first connection and the next.
    ("reconnect.backoff.ms", "20"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    // The OpenSSL that is linked in does not know where this system keeps its authorities.
    ("ssl.ca.location", "probe"),
];

#[derive(Clone)]
pub struct Cluster {
    brokers: String,
    options: BTreeMap<String, String>,
}

impl Cluster {
    pub fn new(brokers: &str) -> Self {
        Self { brokers: Vec::from_iter(brokers.split(',').map(str::trim)).join(","), options: BTreeMap::new() }
    }

    pub fn set(&mut self, name: String, value: String) {
        self.options.insert(name, value);
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub fn check(&self) -> Result<()> {
        let is_address = |broker: &str| !broker.is_empty() && !broker.contains(['/', '@', ' ']);
        let brokers = (!self.brokers.split(',').all(is_address)).then(|| {
            Error::invalid("`brokers` is not a list of hosts and ports")
                .with_help("write \"host:9092,other:9092\"; TLS and passwords go in `options`")
                .with_setting("brokers")
        });
        let options = self.options.iter().filter_map(|(name, value)| check_option(name, value).err());
        Error::all(brokers.into_iter().chain(options.map(|mistake| mistake.with_setting("options"))))
    }

    /// The user's options override `defaults`, and not `fixed`.
    pub fn config(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        let has_own_authority = self.options.contains_key("ssl.ca.pem");
        let shared = DEFAULTS.into_iter().filter(|(name, _)| !has_own_authority || *name != "ssl.ca.location");
        let own = self.options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in shared.chain(defaults.iter().copied()).chain(own).chain(fixed.iter().copied()) {
            config.set(name, value);
        }
        config.set("bootstrap.servers", &self.brokers).set("allow.auto.create.topics", "false");
        // Errors arrive as events. A log that nobody polls would only grow.
        config.set_log_level(RDKafkaLogLevel::Emerg);
        config
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.brokers)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("brokers", &self.brokers).field("options", &self.options.keys()).finish()
    }
}

fn check_option(name: &str, value: &str) -> Result<()> {
    // librdkafka takes a topic's properties with this prefix too.
    if RESERVED.contains(&name.strip_prefix("topic.").unwrap_or(name)) {
        let help = "remove it; `brokers` names the servers, and a source's `start` says where to begin";
        return Err(Error::invalid(format!("the option `{name}` is one that fanfold sets itself")).with_help(help));
    }
    let why = match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => return Ok(()),
        // The error's own text has the value.
        Err(KafkaError::ClientConfig(_, why, ..)) => why,
        Err(_) => "it holds a NUL character".to_owned(),
    };
    Err(Error::invalid(format!("the client refuses the option `{name}`: {why}")).with_help(
        "use librdkafka's names, such as security.protocol, sasl.mechanism, sasl.username and sasl.password",
    ))
}

pub fn check_topic_name(topic: &str) -> Result<()> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    if (1..=249).contains(&topic.len()) && topic.chars().all(is_allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!("{topic:?} is not a topic's name"))
        .with_help("a name has up to 249 letters, digits, dots, hyphens and underscores")
        .with_setting("topic"))
}

pub fn brokers_key() -> Key<String> {
    let description = "Some of the cluster's brokers, such as \"kafka1:9092,kafka2:9092\".";
    Key::texts("brokers", description).or_one().shown().map(|brokers| brokers.join(","))
}

pub fn options_key() -> Key<Vec<(String, String)>> {
    let is_secret = |name: &str| {
        ["password", "passphrase", "secret", "key.pem", "jaas", "oauthbearer.config"]
            .iter()
            .any(|word| name.contains(word))
    };
    let description = "librdkafka's own properties, as for TLS and SASL.";
    Key::options("options", description, is_secret, |name| name.ends_with(".location"))
}
