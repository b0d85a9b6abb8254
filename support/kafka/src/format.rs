//! How a message's value is encoded.

use fanfold::config::Key;
use fanfold::{Error, Result};

use crate::SchemaRegistry;

/// The first byte of a value whose next four are the id of its schema in a registry.
pub const MAGIC: u8 = 0;

/// How a message's value is encoded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// One JSON object.
    #[default]
    Json,
    /// One Avro record, after the id of its schema in a registry.
    Avro,
}

impl Format {
    /// The registry that it needs, if any.
    #[doc(hidden)]
    pub fn registry(self, url: Option<&str>) -> Result<Option<SchemaRegistry>> {
        match (self, url) {
            (Self::Json, None) => Ok(None),
            (Self::Avro, Some(url)) => SchemaRegistry::new(url).map(Some),
            (Self::Json, Some(_)) => Err(Error::invalid("`registry` is for Avro")
                .with_help("set `format = \"avro\"`, or remove it")
                .with_setting("registry")),
            (Self::Avro, None) => Err(Error::invalid("Avro needs a schema registry")
                .with_help("set `registry` to its URL, such as \"http://localhost:8081\"")
                .with_setting("format")),
        }
    }
}

pub fn format_key() -> Key<Format> {
    let description = "How a message's value is encoded. Default: \"json\".";
    Key::word("format", &["json", "avro"], [Format::Json, Format::Avro], description)
}

pub fn registry_key() -> Key<String> {
    Key::url("registry", "For Avro: the schema registry, such as \"http://localhost:8081\".")
}
