//! JSON whose rows are an array under a path of keys, in one document or in each of several.

use std::fmt;

use fanfold::{Error, Result};
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Parser, Row};
use crate::csv::names::listed;
use crate::input::blocking::{Place, Text, wait};
use crate::input::{Head, InputFile};
use crate::settings::Settings;

/// How many of an object's keys are kept for a message.
const KEYS: usize = 20;

pub(crate) struct JsonPath;

impl Parser for JsonPath {
    const NAME: &str = "JSON, with its rows under a path";

    fn parse(settings: &Settings, file: &InputFile, send: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let (text, place) = Text::new(file, wait(Head::read(file, settings.encoding()?))?);
        let path = settings.record.as_deref().unwrap_or_default();
        let (keys, mut json) = (Vec::from_iter(path.split('.')), serde_json::Deserializer::from_reader(text));
        while json.end().is_err() {
            Descent { keys: &keys, place: &place, send }.deserialize(&mut json).map_err(|cause| {
                match cause.is_data() {
                    true => Error::refused(format!("{file} has no array of rows at `{path}`: {cause}"))
                        .with_help("check the file, or set `record` to the keys that lead to its rows")
                        .with_setting("record"),
                    false => Error::data(format!("{file} is not whole, valid JSON: {cause}"))
                        .with_help("get a good copy of it"),
                }
            })?;
        }
        Ok(())
    }
}

/// Follows the remaining keys, and then sends the items.
struct Descent<'a, 's> {
    keys: &'a [&'a str],
    place: &'a Place,
    send: &'a mut (dyn FnMut(Row) -> Result<()> + 's),
}

impl<'de> DeserializeSeed<'de> for Descent<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        if self.keys.is_empty() { json.deserialize_seq(self) } else { json.deserialize_map(self) }
    }
}

impl<'de> Visitor<'de> for Descent<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.keys.first() {
            Some(key) => write!(f, "an object with the key `{key}`"),
            None => f.write_str("an array"),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let (mut others, mut is_found) = (Vec::new(), false);
        while let Some(key) = members.next_key::<String>()? {
            if key == self.keys[0] {
                is_found = true;
                members.next_value_seed(Descent { keys: &self.keys[1..], place: self.place, send: self.send })?;
            } else {
                self.place.lift_limit();
                members.next_value::<IgnoredAny>()?;
                others.extend((others.len() < KEYS).then_some(key));
            }
            self.place.start_record();
        }
        let missing = || de::Error::custom(format!("the key `{}` is not among {}", self.keys[0], listed(&others)));
        if is_found { Ok(()) } else { Err(missing()) }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            let json = String::from(Box::<str>::from(item));
            let line = self.place.line() - json.matches('\n').count() as i64;
            (self.send)(Row { json, line, fault: None }).map_err(de::Error::custom)?;
            self.place.start_record();
        }
        Ok(())
    }
}
