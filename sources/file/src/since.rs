//! For runs that read only what is new: listing files without opening them, and then examining some.

use std::collections::HashMap;
use std::sync::Arc;

use fanfold::arrow::datatypes::Schema;
use fanfold::source::{Discovery, Since, SourceInput};
use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};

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
}

impl Memory {
    pub(crate) fn new(settings: &Settings, format: Format, schema: &Schema) -> Result<Self> {
        let schema = settings.schema.is_none().then(|| encode_schema(schema)).transpose()?;
        Ok(Self { format, inferred: schema.map(|schema| (schema, settings.definition())) })
    }
}

/// What a listing hands on in place of each file's layout.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listed {
    /// The length of the part of each location that comes before the file's name.
    prefix: usize,
    /// The name of a single file, whose location may be a link's target.
    only_name: Option<String>,
    has_committed_files: bool,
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

        let is_empty = files.iter().all(|file| file.size() == 0);
        if is_empty && since.is_following() && !(settings.allow_empty && schema.is_some()) {
            let nothing = Discovery::new(schema.unwrap_or_else(|| Arc::new(Schema::empty()))).with_inputs(Vec::new());
            return Ok(nothing.waiting_for(format!("a file at {}", settings.path)));
        }
        let (schema, format) = match schema.filter(|_| settings.allow_empty || !is_empty) {
            Some(schema) => (schema, memory.as_ref().filter(|_| settings.schema.is_none()).map(|memory| memory.format)),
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
                        (found.schema().clone(), Some(found.details::<Details>()?.format))
                    }
                }
            }
        };
        let Some(first) = files.first() else { return Ok(Discovery::new(schema).with_inputs(Vec::new())) };

        // A file may have a name such as `a.csv.part` until it is whole.
        let named = || files.iter().find_map(|file| Format::of_file(file).ok());
        let format = match settings.format.or(format).or_else(named) {
            Some(format) => format,
            None => match self.set_unfinished_apart(&files).await? {
                (finished, Some(file)) if finished.is_empty() => return Ok(waiting_for_writer(file)),
                (finished, _) => Format::of_files(&finished)?,
            },
        };
        let listed = Listed {
            prefix: first.location().len().saturating_sub(first.name().len()),
            only_name: (files.len() == 1).then(|| first.name().to_owned()),
            has_committed_files: memory.is_some(),
        };
        Discovery::new(schema.clone())
            .with_memory(&Memory::new(settings, format, &schema)?)?
            .with_details(&Details { format, files: Vec::new(), listed: Some(listed) })
            .map(|listing| listing.with_inputs(files.iter().map(|file| file.input().clone()).collect()))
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

    pub(crate) async fn examine_some(mut self, listing: Discovery, inputs: Vec<SourceInput>) -> Result<Discovery> {
        let mut details: Details = listing.details()?;
        let Some(listed) = &details.listed else {
            // Inferring the schema has examined them all.
            let mut all: HashMap<_, _> =
                listing.inputs().iter().map(SourceInput::location).zip(details.files).collect();
            details.files = inputs.iter().filter_map(|input| all.remove(input.location())).collect();
            return listing.clone().with_inputs(inputs).with_details(&details);
        };
        self.settings.is_partial = listed.has_committed_files || inputs.len() < listing.inputs().len();
        let open = |input: SourceInput| {
            let name =
                listed.only_name.as_deref().or(input.location().get(listed.prefix..)).unwrap_or_default().to_owned();
            Ok(self.storage.open(input)?.named(name))
        };
        let files =
            inputs.iter().filter(|input| !is_passed_over(input)).cloned().map(open).collect::<Result<Vec<_>>>()?;
        let format = self.settings.format.map_or_else(|| Format::of_files(&files), Ok)?;
        if let Some(file) = files.first().filter(|_| format != details.format) {
            return Err(Error::refused(format!(
                "{file} is {format}, but the source's other files are {}",
                details.format
            ))
            .with_help(format!("a source reads one format: use a glob such as `*.{}`", details.format))
            .with_setting("path"));
        }
        if self.settings.schema.is_none() {
            files.iter().try_for_each(|file| check_folders(&self.settings, listing.schema(), file))?;
            self.settings.remembered = Some(listing.schema().clone());
        }
        if files.len() == inputs.len() {
            return self.examine_as(format, &files).await;
        }
        let found = if files.is_empty() { listing } else { self.examine_as(format, &files).await? };
        let mut layouts = found.details::<Details>()?.files.into_iter();
        let layout = |input| if is_passed_over(input) { None } else { layouts.next() }.unwrap_or_default();
        let details = Details { format: details.format, files: inputs.iter().map(layout).collect(), listed: None };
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
pub(crate) fn outgrown(file: &InputFile, how: &str, remembered: &Schema) -> Error {
    let columns = fanfold::schema::format(remembered);
    Error::refused(format!("{file} {how}, but the schema inferred from the committed files is\n  {columns}"))
        .with_help("declare a `schema` that fits all the files, or leave this one out with a glob")
        .with_setting("path")
}
