//! Finds a declared column that is a misspelling of a key, and so would be all nulls.

use std::collections::{BTreeSet, HashSet};

use fanfold::arrow::datatypes::Schema;
use fanfold::{Error, Result};

use super::batch::open_record;
use super::records::Record;
use super::tape::Tape;
use crate::limits::COLUMNS;
use crate::names::{misspelling, normalized};
use crate::values::show;

pub struct KeyCheck<'a> {
    schema: &'a Schema,
    /// The declared names, normalized, that no record has had yet.
    unseen: HashSet<String>,
    keys: BTreeSet<String>,
    tape: Tape,
}

impl<'a> KeyCheck<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        let unseen = schema.fields().iter().map(|field| normalized(field.name())).collect();
        Self { schema, unseen, keys: BTreeSet::new(), tape: Tape::default() }
    }

    pub fn is_open(&self) -> bool {
        !self.unseen.is_empty()
    }

    /// Notes a column that needs no key.
    pub fn excuse(&mut self, name: &str) {
        self.unseen.remove(&normalized(name));
    }

    pub fn observe(&mut self, location: &str, record: &Record<'_>) -> Result<()> {
        let Ok(object) = open_record(&mut self.tape, location, record)? else { return Ok(()) };
        for (key, _) in object.members() {
            if !self.keys.contains(&*key) {
                self.unseen.remove(&normalized(&key));
                if self.keys.len() < COLUMNS && key.len() < 256 {
                    self.keys.insert(key.to_string());
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let names = || self.schema.fields().iter().map(|field| field.name());
        let declared: HashSet<String> = names().map(|name| normalized(name)).collect();
        let unread: Vec<&str> =
            self.keys.iter().map(String::as_str).filter(|key| !declared.contains(&normalized(key))).collect();
        Error::all(names().filter(|name| self.unseen.contains(&normalized(name))).filter_map(|name| {
            let key = show(misspelling(name, &unread)?);
            let error = Error::refused(format!("none of the first records has the key {}", show(name)));
            Some(
                error
                    .with_help(format!("did you mean {key}? If they are two columns, declare both"))
                    .with_setting("schema"),
            )
        }))
    }
}
