//! For runs that read only what is new: listing files without opening them, and then examining some.

use std::collections::HashMap;
use std::sync::Arc;

use fanfold::arrow::datatypes::{FieldRef, Schema};
use fanfold::source::{Discovery, RemovedFiles, Since, SourceInput};
use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::bad_files::is_about_content;
use crate::columns::Columns;
use crate::input::InputFile;
use crate::plan::{Details, decode_schema, encode_schema, is_passed_over};
use crate::settings::Settings;
use crate::writers::Watch;
use crate::{FileSource, Format, listing, partitions};

/// What the job's state keeps for the source. It is a stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Memory {
    format: Format,
    /// The inferred schema as Arrow IPC, in base64, and the settings under which it was inferred.
    inferred: Option<(String, String)>,
    /// The columns that files have added, in the same form, and the rules under which they were found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    added: Option<(String, String)>,
}

impl Memory {
    pub(crate) fn new(settings: &Settings, format: Format, columns: &Columns) -> Result<Self> {
        let (all, added) = (columns.schema.fields(), columns.added());
        let encode = |fields: &[FieldRef]| encode_schema(&Schema::new(fields.to_vec()));
        let own = settings.schema.is_none().then(|| encode(&all[..all.len() - added.len()])).transpose()?;
        let added = columns.added.map(|_| encode(added)).transpose()?;
        Ok(Self {
            format,
            inferred: own.map(|own| (own, settings.definition())),
            added: added.map(|added| (added, survey_rules(settings))),
        })
    }
}

/// Changes with whatever decides which of a file's columns are new.
fn survey_rules(settings: &Settings) -> String {
    let declared = settings.schema.as_deref().map(fanfold::schema::format);
    [settings.definition(), settings.column_rules(), declared.unwrap_or_default()].concat()
}

/// What a listing hands on in place of each file's layout.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listed {
    /// The length of the part of each location that comes before the file's name.
    prefix: usize,
    /// The name of a single file, whose location may be a link's target.
    only_name: Option<String>,
    has_committed_files: bool,
    /// Whether the columns hold those of the committed files, under today's settings.
    is_surveyed: bool,
}

impl Listed {
    fn open(&self, source: &FileSource, input: &SourceInput) -> Result<InputFile> {
        let name = self.only_name.as_deref().or(input.location().get(self.prefix..)).unwrap_or_default();
        Ok(source.storage.open(input.clone())?.named(name.to_owned()))
    }
}

impl FileSource {
    pub(crate) async fn list_since(self, since: Since) -> Result<Discovery> {
        let settings = &self.settings;
        settings.check()?;
        let files = listing::list(&settings.path, &self.storage).await?;
        let memory: Option<Memory> = since.memory()?;
        let inferred = memory.as_ref().and_then(|memory| memory.inferred.as_ref());
        let inferred =
            inferred.filter(|(_, then)| *then == settings.definition()).map(|(schema, _)| decode_schema(schema));
        let schema = settings.schema.clone().map(Ok).or(inferred).transpose()?;

        let added = memory.as_ref().and_then(|memory| memory.added.as_ref());
        let is_surveyed = added.is_some_and(|(_, rules)| *rules == survey_rules(settings));
        let added = added.map(|(added, _)| decode_schema(added)).transpose()?;
        let columns =
            schema.map(|own| Columns::new(settings, &own, added.as_ref().map_or(&[], |added| added.fields())));
        let is_empty = files.iter().all(|file| file.size() == 0);
        // The folder of a feed that is archived is often empty.
        let may_be_empty = settings.allow_empty
            || (settings.removed_files == RemovedFiles::Keep && memory.is_some() && files.is_empty());
        if is_empty && since.is_following() && !(may_be_empty && columns.is_some()) {
            let nothing = Discovery::new(columns.map_or_else(|| Arc::new(Schema::empty()), |columns| columns.schema))
                .with_inputs(Vec::new());
            return Ok(nothing.waiting_for(format!("a file at {}", settings.path)));
        }
        let (columns, format) = match columns.filter(|_| may_be_empty || !is_empty) {
            Some(columns) => {
                (columns, memory.as_ref().filter(|_| settings.schema.is_none()).map(|memory| memory.format))
            }
            None => {
                let (mut finished, unfinished) = self.set_unfinished_apart(&files).await?;
                // A file with no bytes may only just have been created.
                finished.retain(|file| file.size() > 0 || !since.is_following());
                match unfinished {
                    None => return self.examine(&finished).await,
                    Some(file) if finished.iter().all(|file| file.size() == 0) => return Ok(waiting_for_writer(file)),
                    // The others give the schema. All stay listed, lest the job take one for removed.
                    Some(_) => {
                        let found = self.examine(&finished).await?;
                        let Details { format, added, .. } = found.details()?;
                        (Columns { schema: found.schema().clone(), added }, Some(format))
                    }
                }
            }
        };
        let Some(first) = files.first() else { return Ok(Discovery::new(columns.schema).with_inputs(Vec::new())) };

        // A file may have a name such as `a.csv.part` until it is whole.
        let named = || files.iter().find_map(|file| Format::of_file(file).ok());
        let format = match settings.format.or(format).or_else(named) {
            Some(format) => format,
            None => match self.set_unfinished_apart(&files).await? {
                (finished, Some(file)) if finished.is_empty() => return Ok(waiting_for_writer(file)),
                // Examining them will say what is wrong with their names.
                _ => Format::Csv,
            },
        };
        let listed = Listed {
            prefix: first.location().len().saturating_sub(first.name().len()),
            only_name: (files.len() == 1).then(|| first.name().to_owned()),
            has_committed_files: memory.is_some(),
            is_surveyed,
        };
        self.listing(&columns, format, listed, files.iter().map(|file| file.input().clone()).collect())
    }

    fn listing(
        &self,
        columns: &Columns,
        format: Format,
        listed: Listed,
        inputs: Vec<SourceInput>,
    ) -> Result<Discovery> {
        Discovery::new(columns.schema.clone())
            .with_memory(&Memory::new(&self.settings, format, columns)?)?
            .with_inputs(inputs)
            .with_details(&Details { format, added: columns.added, files: Vec::new(), listed: Some(listed) })
    }

    pub(crate) async fn widen_listing(
        self,
        listing: Discovery,
        arrived: Vec<SourceInput>,
    ) -> Result<Option<Discovery>> {
        if listing.inputs().is_empty() {
            return Ok(None);
        }
        let Details { format, added, listed: Some(listed), .. } = listing.details()? else { return Ok(None) };
        let known = Columns { schema: listing.schema().clone(), added };
        let mut columns = known.clone();
        // A committed file is read again when its partition is rebuilt. One that is being written will arrive later.
        for input in listing.inputs().iter().filter(|_| !listed.is_surveyed && listed.has_committed_files) {
            self.widen_by(&mut columns, &listed.open(&self, input)?)
                .await
                .or_else(|error| if is_about_content(&error) { Ok(()) } else { Err(error) })?;
        }
        for input in &arrived {
            self.widen_by(&mut columns, &listed.open(&self, input)?).await?;
        }
        let listed = Listed { is_surveyed: true, ..listed };
        (columns != known).then(|| self.listing(&columns, format, listed, listing.inputs().to_vec())).transpose()
    }

    /// The files that are whole, and the first of those that are being written.
    async fn set_unfinished_apart<'a>(
        &self,
        files: &'a [InputFile],
    ) -> Result<(Vec<InputFile>, Option<&'a InputFile>)> {
        let flags = self.find_unfinished(files.iter().map(InputFile::input), Watch::BrokenOff).await?;
        let with_flag =
            |wanted| files.iter().zip(&flags).filter(move |(_, flag)| **flag == wanted).map(|(file, _)| file);
        Ok((with_flag(false).cloned().collect(), with_flag(true).next()))
    }

    pub(crate) async fn examine_some(self, listing: Discovery, inputs: Vec<SourceInput>) -> Result<Discovery> {
        let mut details: Details = listing.details()?;
        let Some(listed) = &details.listed else {
            // Inferring the schema has examined them all.
            let mut all: HashMap<_, _> =
                listing.inputs().iter().map(SourceInput::location).zip(details.files).collect();
            details.files = inputs.iter().filter_map(|input| all.remove(input.location())).collect();
            return listing.clone().with_inputs(inputs).with_details(&details);
        };
        let mut settings = self.settings.reading(&Columns { schema: listing.schema().clone(), added: details.added });
        settings.is_partial = listed.has_committed_files || inputs.len() < listing.inputs().len();
        let files = inputs.iter().filter(|input| !is_passed_over(input)).map(|input| listed.open(&self, input));
        let files = files.collect::<Result<Vec<_>>>()?;
        if settings.schema.is_none() {
            files.iter().try_for_each(|file| check_folders(&settings, listing.schema(), file))?;
            settings.remembered = Some(listing.schema().clone());
            settings.remembered_format = Some(details.format);
        }
        let found = self.examine_with(&settings, details.added, &files).await?;
        let mut entries = found.details::<Details>()?.files.into_iter();
        let entry = |input| if is_passed_over(input) { None } else { entries.next() }.unwrap_or_default();
        let details = Details { files: inputs.iter().map(entry).collect(), listed: None, ..details };
        found.with_inputs(inputs).with_details(&details)
    }
}

/// Without columns, so that the job is not planned.
fn waiting_for_writer(file: &InputFile) -> Discovery {
    let nothing = Discovery::new(Arc::new(Schema::empty())).with_inputs(Vec::new());
    nothing.waiting_for(format!("{file}, which is still being written"))
}

fn check_folders(settings: &Settings, remembered: &Schema, file: &InputFile) -> Result<()> {
    match partitions::of_file(settings, file)?.iter().find(|folder| remembered.index_of(&folder.name).is_err()) {
        Some(folder) => {
            Err(outgrown(file, &format!("lies in a folder for the new column `{}`", folder.name), remembered))
        }
        None => Ok(()),
    }
}

/// The error for a file that the schema of the committed files does not cover.
pub(crate) fn outgrown(file: impl std::fmt::Display, how: &str, remembered: &Schema) -> Error {
    let columns = fanfold::schema::format(remembered);
    Error::refused(format!("{file} {how}, but the schema inferred from the committed files is\n  {columns}"))
        .with_help("declare a `schema` that fits all the files, set `new_columns = \"add\"`, or leave this one out with a glob")
        .with_setting("path")
}
