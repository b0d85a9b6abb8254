//! Which of a file's columns each column of the schema is, and what becomes of the others.

use std::collections::HashSet;
use std::sync::Arc;

use fanfold::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use fanfold::schema::wider_type;
use fanfold::{Error, Result};
use fanfold_formats::limits::{COLUMNS, too_many_columns};
use fanfold_formats::names::normalized;
use fanfold_formats::values::{Spelling, Style};

use crate::csv::names;
use crate::input::InputFile;
use crate::partitions;
use crate::renames::maybe_renamed;
use crate::settings::Settings;

/// What becomes of a file's column that the schema lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum NewColumns {
    /// It is not read, and the counters of the group `ignored_columns` name it.
    Ignore,
    /// Its type is inferred, and it follows the other columns. It is null for the files that lack it.
    Add,
    /// The run is refused.
    Fail,
}

/// A source's columns.
#[derive(Clone, PartialEq)]
pub(crate) struct Columns {
    pub(crate) schema: SchemaRef,
    /// How many of the last ones were added by later files, if the source [evolves](Settings::evolves).
    pub(crate) added: Option<usize>,
}

impl Columns {
    /// The declared or inferred columns, then those added before that are not among them.
    pub(crate) fn new(settings: &Settings, own: &SchemaRef, added: &[FieldRef]) -> Self {
        if !settings.evolves() {
            return Self { schema: own.clone(), added: None };
        }
        let aliases = settings.aliases.iter().flat_map(|(_, aliases)| aliases);
        let taken: HashSet<String> =
            own.fields().iter().map(|field| field.name()).chain(aliases).map(|name| normalized(name)).collect();
        let added = added.iter().filter(|field| !taken.contains(&normalized(field.name())));
        let fields: Fields = own.fields().iter().chain(added).cloned().collect();
        Self { added: Some(fields.len() - own.fields().len()), schema: Arc::new(Schema::new(fields)) }
    }

    pub(crate) fn added(&self) -> &[FieldRef] {
        let fields = self.schema.fields();
        &fields[fields.len().saturating_sub(self.added.unwrap_or(0))..]
    }

    /// Takes on the columns that were found in a file, and wider types for those that were inferred.
    pub(crate) fn widen(&mut self, settings: &Settings, file: &InputFile, found: &Fields) -> Result<()> {
        let names = Vec::from_iter(found.iter().map(|field| field.name().clone()));
        let positions = settings.positions(&self.schema, &names);
        // Something else than a delivery, such as a server's error in JSON.
        if positions.iter().all(Option::is_none) {
            return Ok(());
        }
        let mut fields = self.schema.fields().to_vec();
        let declared = settings.schema.as_ref().map_or(0, |schema| schema.fields().len());
        for (field, position) in fields.iter_mut().zip(&positions).skip(declared) {
            if let Some(wider) = position.and_then(|at| wider_type(field.data_type(), found[at].data_type())) {
                *field = Arc::new(Field::clone(field).with_data_type(wider));
            }
        }
        let is_new = |at: &usize| settings.new_columns == Some(NewColumns::Add) && !positions.contains(&Some(*at));
        let new = (0..found.len()).filter(is_new).map(|at| &found[at]);
        let new = Vec::from_iter(new.filter(|field| !settings.is_alias(field.name())));
        // Formats that take an absent column for null would otherwise load a renamed one as two.
        let folders = partitions::in_schema(settings, &self.schema, file)?;
        let may_be_absent =
            |field: &Field| settings.is_optional(field) || folders.iter().any(|folder| folder.name == *field.name());
        let lacked =
            fields.iter().zip(&positions).take(declared).find(|(field, at)| at.is_none() && !may_be_absent(field));
        if let Some(((lacked, _), first)) = lacked.zip(new.first()) {
            return Err(maybe_renamed(file, lacked, first.name()));
        }
        for field in new {
            let data_type = if field.data_type().is_null() { &DataType::Utf8 } else { field.data_type() };
            fields.push(Arc::new(Field::new(field.name(), data_type.clone(), true)));
            self.added = self.added.map(|added| added + 1);
        }
        if fields.len() > COLUMNS {
            return Err(too_many_columns(file.location()));
        }
        self.schema = Arc::new(Schema::new(fields));
        Ok(())
    }
}

impl Settings {
    /// Whether files may differ from a schema of which some part is inferred.
    pub(crate) fn evolves(&self) -> bool {
        self.new_columns == Some(NewColumns::Add)
            || (self.schema.is_none() && self.new_columns == Some(NewColumns::Ignore))
    }

    /// The settings for reading these columns. Those of a source that evolves are matched as declared ones are.
    pub(crate) fn reading(&self, columns: &Columns) -> Self {
        let mut settings = self.clone();
        if columns.added.is_some() {
            let declared = self.schema.as_ref().map_or(0, |schema| schema.fields().len());
            settings.inferred =
                columns.schema.fields().iter().skip(declared).map(|field| field.name().clone()).collect();
            settings.optional.extend(columns.added().iter().map(|field| field.name().clone()));
            settings.schema = Some(columns.schema.clone());
        }
        settings
    }

    /// Where each column of the schema is among a file's names: under its own name, or else under its first alias.
    pub(crate) fn positions(&self, schema: &Schema, names: &[String]) -> Vec<Option<usize>> {
        let wanted = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str()));
        let mut found = names::positions(&wanted, names);
        for (column, aliases) in &self.aliases {
            let Some(index) = wanted.iter().position(|name| name == column).filter(|&index| found[index].is_none())
            else {
                continue;
            };
            let aliases = Vec::from_iter(aliases.iter().map(String::as_str));
            found[index] =
                names::positions(&aliases, names).into_iter().flatten().find(|at| !found.contains(&Some(*at)));
        }
        found
    }

    pub(crate) fn is_alias(&self, name: &str) -> bool {
        self.aliases.iter().flat_map(|(_, aliases)| aliases).any(|alias| normalized(alias) == normalized(name))
    }

    pub(crate) fn is_optional(&self, field: &Field) -> bool {
        self.optional.contains(field.name())
    }

    pub(crate) fn spelling_of(&self, field: &Field, style: Style) -> Spelling<'_> {
        let spelling = self.spelling(style);
        Spelling { is_inferred: spelling.is_inferred || self.inferred.contains(field.name()), ..spelling }
    }

    /// Refuses a file whose columns were not all read, unless that is allowed. An alias beside its column always is.
    pub(crate) fn check_unread(&self, file: &str, unread: &[String]) -> Result<()> {
        let new = Vec::from_iter(unread.iter().filter(|name| !self.is_alias(name)));
        let (noun, listed) = (if new.len() == 1 { "column" } else { "columns" }, names::listed(&new));
        match self.new_columns.filter(|_| !new.is_empty()) {
            Some(NewColumns::Fail) => Err(Error::refused(format!(
                "{file} has the {noun} {listed}, which the schema lacks"
            ))
            .with_help("add to `schema` and `optional`, or to `aliases`; or set `new_columns` to \"add\" or \"ignore\"")
            .with_setting("new_columns")),
            Some(NewColumns::Add) => Err(Error::refused(format!(
                "the new {noun} {listed} of {file} could not be added"
            ))
            .with_help(
                "for a renamed column set `aliases`; else declare it, and list in `optional` what files may lack",
            )
            .with_setting("schema")),
            _ => Ok(()),
        }
    }

    /// What is wrong with `aliases` and `optional`.
    pub(crate) fn column_mistakes(&self) -> Vec<Error> {
        let declared = |name: &str| self.schema.as_ref()?.field_with_name(name).ok();
        let named = self
            .aliases
            .iter()
            .map(|(name, _)| ("aliases", name))
            .chain(self.optional.iter().map(|name| ("optional", name)));
        let mut mistakes = Vec::new();
        for (key, name) in named {
            let (why, help) = match declared(name) {
                None => ("is not a column of `schema`", "declare it, and spell it alike in both places"),
                Some(field) if key == "optional" && !field.is_nullable() => {
                    ("is `not null`, so no file may lack it", "remove `not null`")
                }
                Some(_) => continue,
            };
            mistakes.push(Error::invalid(format!("`{name}` in `{key}` {why}")).with_help(help).with_setting(key));
        }
        for (column, aliases) in &self.aliases {
            let columns =
                self.schema.iter().flat_map(|schema| schema.fields()).map(|field| (field.name(), field.name()));
            let earlier = self.aliases.iter().take_while(|(other, _)| other != column);
            let taken =
                columns.chain(earlier.flat_map(|(other, aliases)| aliases.iter().map(move |alias| (other, alias))));
            let is_clash = |(other, name): &(&String, &String)| {
                *other != column && aliases.iter().any(|alias| normalized(alias) == normalized(name))
            };
            mistakes.extend(taken.filter(is_clash).map(|(other, name)| {
                Error::invalid(format!("`{name}` would name both `{other}` and `{column}`"))
                    .with_help("remove that alias")
                    .with_setting("aliases")
            }));
        }
        mistakes
    }
}
