//! Notices a renamed column in the formats that take an absent one for null.

use std::collections::HashSet;

use fanfold::arrow::datatypes::{Field, Schema};
use fanfold::{Error, Result};
use fanfold_formats::values::show;

use crate::bad_files::is_about_content;
use crate::format::{Format, Reader, with_reader};
use crate::input::InputFile;
use crate::partitions;
use crate::settings::Settings;

/// Refuses a file that lacks one of the `empty` columns altogether, and has an undeclared one that may be it. One that
/// another of the source's files has beside the declared column is not.
pub(crate) async fn check_not_renamed(
    settings: &Settings,
    schema: &Schema,
    (file, format): (&InputFile, Format),
    empty: &[usize],
    others: &[(InputFile, Format)],
) -> Result<()> {
    let mut required =
        Vec::from_iter(empty.iter().copied().filter(|&column| !settings.is_optional(schema.field(column))));
    if required.is_empty() || !matches!(format, Format::Json | Format::Jsonl | Format::Xml | Format::Parquet) {
        return Ok(());
    }
    let own = FileColumns::of(settings, schema, file, format).await?;
    required.retain(|&column| !own.has[column]);
    let mut surveyed = Vec::new();
    for (other, format) in
        others.iter().filter(|(other, _)| !required.is_empty() && other.location() != file.location())
    {
        surveyed.push(FileColumns::of(settings, schema, other, *format).await?);
    }
    for column in required {
        let beside: HashSet<&String> =
            surveyed.iter().filter(|other| other.has[column]).flat_map(|other| &other.undeclared).collect();
        if let Some(new) = own.undeclared.iter().find(|name| !beside.contains(name)) {
            return Err(maybe_renamed(file, schema.field(column), new));
        }
    }
    Ok(())
}

pub(crate) fn maybe_renamed(file: &InputFile, lacked: &Field, new: &str) -> Error {
    Error::refused(format!("{file} lacks the column `{}`, and has the new column {}", lacked.name(), show(new)))
        .with_help("if it was renamed, set `aliases`; if files may lack it, name it in `optional`")
        .with_setting("schema")
}

struct FileColumns {
    /// For each column of the schema.
    has: Vec<bool>,
    undeclared: Vec<String>,
}

impl FileColumns {
    async fn of(settings: &Settings, schema: &Schema, file: &InputFile, format: Format) -> Result<Self> {
        let names: Vec<String> = match with_reader!(settings, format, R => R::survey(settings, file).await) {
            Ok(fields) => fields.iter().map(|field| field.name().clone()).collect(),
            // Reading the file says what is wrong with it.
            Err(error) if is_about_content(&error) => Vec::new(),
            Err(error) => return Err(error),
        };
        let (positions, folders) = (settings.positions(schema, &names), partitions::in_schema(settings, schema, file)?);
        let has = schema.fields().iter().zip(&positions);
        let has = has.map(|(field, at)| at.is_some() || folders.iter().any(|folder| folder.name == *field.name()));
        let undeclared = names
            .into_iter()
            .enumerate()
            .filter(|(at, name)| !positions.contains(&Some(*at)) && !settings.is_alias(name));
        Ok(Self { has: has.collect(), undeclared: undeclared.map(|(_, name)| name).collect() })
    }
}
