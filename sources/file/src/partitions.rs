//! Hive partitions: columns whose values are in the names of a file's folders, as in `country=DE/`.

use std::sync::Arc;

use fanfold::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use fanfold::{Error, Result};
use fanfold_formats::values::{Guess, Spelling};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::csv::names;
use crate::input::InputFile;
use crate::settings::Settings;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Partition {
    pub(crate) name: String,
    pub(crate) value: Option<String>,
}

/// A file's partitions. Of two with one name, the inner counts.
pub(crate) fn of_file(settings: &Settings, file: &InputFile) -> Result<Vec<Partition>> {
    // A schema may ask for a folder above the source's path, but none of those is taken for a column unasked.
    let path = if settings.schema.is_some() { file.location() } else { file.name() };
    let decode = |text| {
        percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| {
            Error::refused(format!("a partition folder of {file} has escapes that are not UTF-8"))
                .with_help("rename it")
        })
    };
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let mut partitions: Vec<Partition> = Vec::new();
    for (name, value) in folders.filter_map(|folder| folder.split_once('=')).filter(|(name, _)| !name.is_empty()) {
        let name = decode(name)?;
        partitions.retain(|outer| outer.name != name);
        partitions.push(Partition { name, value: (value != NULL).then(|| decode(value)).transpose()? });
    }
    Ok(partitions)
}

/// Those of a file's partitions that are columns of the schema, under its names, with `null_values` as null.
pub(crate) fn in_schema(settings: &Settings, schema: &Schema, file: &InputFile) -> Result<Vec<Partition>> {
    let partitions = of_file(settings, file)?;
    let folders: Vec<String> = partitions.iter().map(|partition| partition.name.clone()).collect();
    let wanted: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let found = wanted.iter().zip(names::positions(&wanted, &folders)).filter_map(|(name, position)| {
        let value = partitions[position?].value.clone().filter(|value| !settings.null_values.contains(value));
        Some(Partition { name: (*name).to_owned(), value })
    });
    Ok(found.collect())
}

/// An inferred schema, followed by the partition columns that it lacks.
pub(crate) fn add_inferred(settings: &Settings, stored: &Fields, files: &[InputFile]) -> Result<SchemaRef> {
    let mut types = PartitionTypes::default();
    for file in files {
        types.observe(&of_file(settings, file)?);
    }
    Ok(Arc::new(Schema::new(types.after(stored))))
}

/// Infers the partition columns of many files.
#[derive(Default)]
pub(crate) struct PartitionTypes(Vec<(String, Guess)>);

impl PartitionTypes {
    pub(crate) fn observe(&mut self, partitions: &[Partition]) {
        for Partition { name, value } in partitions {
            let guess = value.as_deref().map_or(Guess::Nothing, guess_partition);
            match self.0.iter_mut().find(|(known, _)| known == name) {
                Some((_, known)) => *known = known.merge(guess),
                None => self.0.push((name.clone(), guess)),
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The stored columns, then the partition columns that are not among them.
    pub(crate) fn after(self, stored: &Fields) -> Fields {
        let added = self.0.into_iter().filter(|(name, _)| stored.find(name).is_none());
        let added = added.map(|(name, guess)| Arc::new(Field::new(name, guess.data_type(), true)));
        stored.iter().cloned().chain(added).collect()
    }
}

/// Only spellings that a writer gives a typed value count, so `1.10` stays apart from `1.1`, and `1,000` from `1000`.
fn guess_partition(value: &str) -> Guess {
    let mut guess = Guess::Nothing;
    guess.observe(value, &Spelling::default());
    let is_iso = matches!(value.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..]);
    let is_plain = match guess {
        Guess::Number(_) => value.parse::<i64>().is_ok_and(|number| number.to_string() == value),
        Guess::Boolean => matches!(value, "true" | "false"),
        Guess::Date | Guess::Timestamp | Guess::TimestampWithZone => is_iso,
        _ => false,
    };
    if is_plain { guess } else { Guess::Text }
}
