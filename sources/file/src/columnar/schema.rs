//! The one schema of files that may differ: inferred from them all, or declared and checked against each.

use std::collections::HashMap;
use std::sync::Arc;

use fanfold::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use fanfold::schema::type_name;
use fanfold::{Error, Result};
use fanfold_formats::limits::{self, COLUMNS};
use fanfold_formats::names::normalized;

use super::types::{common, merge_fields, plain_fields};
use crate::columnar::fit::Conversion;
use crate::input::InputFile;
use crate::partitions::{self, Partition, PartitionTypes};
use crate::settings::Settings;
use crate::since::outgrown;

/// What one file has to offer.
pub(crate) struct FileColumns<'a> {
    /// Its location.
    pub(crate) file: &'a str,
    pub(crate) stored: Fields,
    /// The names of the stored columns that hold UUIDs.
    pub(crate) uuids: Vec<String>,
    /// Only those that the file does not store too.
    pub(crate) partitions: Vec<Partition>,
    places: HashMap<String, Place>,
    declared: Option<SchemaRef>,
}

/// Where a file has a column.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Stored(usize),
    Partition(usize),
}

impl<'a> FileColumns<'a> {
    pub(crate) fn new(settings: &Settings, file: &'a InputFile, fields: &Fields, uuids: Vec<String>) -> Result<Self> {
        Self::at(settings, file.location(), (fields, uuids), partitions::of_file(settings, file)?)
    }

    pub(crate) fn at(
        settings: &Settings,
        file: &'a str,
        (fields, uuids): (&Fields, Vec<String>),
        mut partitions: Vec<Partition>,
    ) -> Result<Self> {
        let stored = plain_fields(fields);
        let mut places = HashMap::new();
        for (index, field) in stored.iter().enumerate() {
            if places.insert(field.name().clone(), Place::Stored(index)).is_some() {
                return Err(Error::refused(format!("{file} has two columns named `{}`", field.name()))
                    .with_help("save it with distinct names"));
            }
        }
        let declared = settings.schema.clone();
        partitions.retain(|partition| !places.contains_key(&partition.name));
        places.extend(
            partitions.iter().enumerate().map(|(index, folder)| (folder.name.clone(), Place::Partition(index))),
        );
        let mut columns = Self { file, stored, uuids, partitions, places, declared };
        for (name, aliases) in &settings.aliases {
            if let Some(place) = [name].into_iter().chain(aliases).find_map(|name| columns.find(name)) {
                columns.places.insert(name.clone(), place);
            }
        }
        Ok(columns)
    }

    pub(crate) fn partition_names(&self) -> Vec<String> {
        self.partitions.iter().map(|partition| partition.name.clone()).collect()
    }

    /// Finds a column by its name. A declared one also matches the only name that differs just in case or spacing.
    pub(crate) fn find(&self, name: &str) -> Option<Place> {
        self.places.get(name).copied().or_else(|| {
            let (declared, wanted) = (self.declared.as_ref()?, normalized(name));
            let is_like = |other: &str| normalized(other) == wanted && declared.column_with_name(other).is_none();
            let mut like = self.places.iter().filter(|(other, _)| is_like(other)).map(|(_, place)| *place);
            like.next().filter(|_| like.next().is_none())
        })
    }
}

/// The union of the files' columns by name, then their partition columns.
pub(crate) fn infer(files: &[FileColumns<'_>]) -> Result<SchemaRef> {
    let mut merged = files.first().map(|first| first.stored.clone()).unwrap_or_default();
    let mut partitions = PartitionTypes::default();
    for columns in files {
        merged = merge_fields(&merged, &columns.stored).map_err(|(before, here)| {
            let (name, here, before) = (here.name(), type_name(here.data_type()), type_name(before.data_type()));
            Error::refused(format!("column `{name}` is {here} in {}, but {before} in earlier files", columns.file))
                .with_help("declare its type in `schema`")
                .with_setting("path")
        })?;
        partitions.observe(&columns.partitions);
        if merged.len() + partitions.len() > COLUMNS {
            return Err(limits::too_many_columns(columns.file));
        }
    }
    let fields = partitions.after(&merged);
    if fields.is_empty() {
        return Err(Error::refused("the files have no columns").with_setting("path"));
    }
    Ok(Arc::new(Schema::new(fields)))
}

/// Refuses each declared column that no file has, that one lacks although it is `not null`, or that cannot convert.
pub(crate) fn check_declared(settings: &Settings, schema: &Schema, files: &[FileColumns<'_>]) -> Result<()> {
    let mistakes = schema
        .fields()
        .iter()
        .filter_map(|field| check_column(field, files, settings.is_partial || settings.is_optional(field)).err());
    Error::all(mistakes.map(|mistake| mistake.with_setting("schema")))
}

/// Refuses a file from which inference would have learned another column or a wider type.
pub(crate) fn check_remembered(schema: &Schema, files: &[FileColumns<'_>]) -> Result<()> {
    for columns in files {
        let fits = |field: &&FieldRef| {
            let known = schema.field_with_name(field.name()).map(Field::data_type);
            known.is_ok_and(|known| common(known, field.data_type()).as_ref() == Some(known))
        };
        if let Some(field) = columns.stored.iter().find(|field| !fits(field)) {
            let how = format!("has the column `{}` of type {}", field.name(), type_name(field.data_type()));
            return Err(outgrown(columns.file, &how, schema));
        }
        if let Some(field) =
            schema.fields().iter().find(|field| !field.is_nullable() && columns.find(field.name()).is_none())
        {
            return Err(outgrown(columns.file, &format!("has no column `{}`", field.name()), schema));
        }
    }
    Ok(())
}

fn check_column(field: &Field, files: &[FileColumns<'_>], may_be_in_none: bool) -> Result<()> {
    let name = field.name();
    let is_optional =
        field.is_nullable() && (may_be_in_none || files.iter().any(|columns| columns.find(name).is_some()));
    for columns in files {
        let stored = match columns.find(name) {
            Some(Place::Stored(index)) => columns.stored[index].data_type(),
            Some(Place::Partition(_)) => &DataType::Utf8,
            None if is_optional => continue,
            None => {
                let names = columns.stored.iter().map(|field| field.name().clone()).chain(columns.partition_names());
                return Err(Error::refused(format!("{} has no column `{name}`", columns.file))
                    .with_help(format!("its columns are {}", names.take(50).collect::<Vec<_>>().join(", "))));
            }
        };
        if Conversion::between(stored, field.data_type()).is_none() {
            let (stored, wanted) = (type_name(stored), type_name(field.data_type()));
            return Err(Error::refused(format!(
                "column `{name}` of {} is {stored}, which cannot be read as {wanted}",
                columns.file
            ))
            .with_help("declare it with its own type or as text, and convert it in a `sql` transform"));
        }
    }
    Ok(())
}
