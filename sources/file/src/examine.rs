//! From listed files to a discovery: the source's columns, and each file's format and layout or its fault.

use fanfold::arrow::datatypes::SchemaRef;
use fanfold::source::{Discovery, Prefix, SourceInput};
use fanfold::{Error, Result};

use crate::bad_files::is_about_content;
use crate::columns::Columns;
use crate::format::{Found, Reader, with_reader};
use crate::input::InputFile;
use crate::plan::{self, Details, Entry, Finding};
use crate::settings::Settings;
use crate::since::Memory;
use crate::{FileSource, Format, listing};

/// How many different descriptions of files a check shows.
const NOTES: usize = 10;

/// What was found about one file, and how a check says that.
type Described = (Finding, String);

impl FileSource {
    /// Examines all that the path matches.
    pub(crate) async fn examine(&self, files: &[InputFile]) -> Result<Discovery> {
        let settings = &self.settings;
        if files.is_empty() {
            return self.discover_nothing();
        }
        let discovery = if settings.evolves() {
            let mut columns = Columns::new(settings, &self.own_schema(files).await?, &[]);
            for file in files {
                self.widen_by(&mut columns, file).await?;
            }
            self.examine_with(&settings.reading(&columns), columns.added, files).await?
        } else {
            self.examine_with(settings, None, files).await?
        };
        // A failed export often leaves such a file, and an output that is replaced by it would lose its rows.
        if !settings.allow_empty && files.iter().all(|file| file.size() == 0) {
            let message = match files {
                [file] => format!("{file} has no bytes"),
                _ => format!("none of the {} files at {} has any bytes", files.len(), settings.path),
            };
            return Err(Error::refused(message)
                .with_help("check the export, or set `allow_empty = true` if that means no rows")
                .with_setting("allow_empty"));
        }
        Ok(discovery)
    }

    fn discover_nothing(&self) -> Result<Discovery> {
        let nothing = format!("no file matches {}", self.settings.path);
        match &self.settings.schema {
            _ if !self.settings.allow_empty => Err(Error::refused(nothing)
                .with_help("check the path, or set `allow_empty = true` if there may be no files")
                .with_setting("path")),
            Some(schema) => plan::nothing(schema, nothing),
            None => Err(Error::refused(format!("{nothing}, so there is no schema to infer"))
                .with_help("declare the `schema`")
                .with_setting("allow_empty")),
        }
    }

    /// The columns that every file must have. If none are declared and the files differ, they are the first one's.
    async fn own_schema(&self, files: &[InputFile]) -> Result<SchemaRef> {
        if let Some(declared) = &self.settings.schema {
            return Ok(declared.clone());
        }
        let mut found = find_all(&self.settings, files).await;
        for file in files.chunks(1) {
            if found.as_ref().is_err_and(is_about_content) {
                found = find_all(&self.settings, file).await.or(found);
            }
        }
        Ok(found?.0)
    }

    /// Takes on a file's further columns and wider types.
    pub(crate) async fn widen_by(&self, columns: &mut Columns, file: &InputFile) -> Result<()> {
        let settings = &self.settings.reading(columns);
        let found =
            async { with_reader!(settings, format_of(settings, file).await?, R => R::survey(settings, file).await) };
        match found.await.and_then(|found| columns.widen(&self.settings, file, &found)) {
            // Reading it will say what is wrong.
            Err(error) if settings.forgives(&error) => Ok(()),
            result => result,
        }
    }

    /// `settings` are the source's own, with whatever is known of its columns.
    pub(crate) async fn examine_with(
        &self,
        settings: &Settings,
        added: Option<usize>,
        files: &[InputFile],
    ) -> Result<Discovery> {
        let (schema, found) = find_all(settings, files).await?;
        let mut notes = summarize(files, found.iter().map(|(_, description)| description));
        let columns = Columns { schema: schema.clone(), added };
        if self.settings.schema.is_none() || !columns.added().is_empty() {
            notes.push(format!("inferred schema: {}", fanfold::schema::format(&schema)));
        }
        let first = found.iter().find_map(|(finding, _)| finding.format());
        let format = first.or(settings.remembered_format).unwrap_or(Format::Csv);
        let entries =
            files.iter().zip(found).map(|(file, (finding, _))| Entry { name: file.name().to_owned(), finding });
        let details = Details { format, added, files: entries.collect(), listed: None };
        let discovery = Discovery::new(schema).with_memory(&Memory::new(&self.settings, format, &columns)?)?;
        let inputs = files.iter().map(|file| file.input().clone()).collect();
        notes.into_iter().fold(discovery, Discovery::with_note).with_inputs(inputs).with_details(&details)
    }

    /// It leaves the listing's details alone, since decoding them for each of many files would take quadratic time.
    pub(crate) async fn examine_prefix(self, schema: SchemaRef, input: SourceInput, length: u64) -> Result<Prefix> {
        let name = listing::last_name(&self.settings.path, &input);
        let file = self.storage.open(input)?.named(name);
        let settings = &self.settings;
        let found = async {
            with_reader!(settings, format_of(settings, &file).await?, R => R::prefix(settings, &schema, &file, length).await)
        };
        match found.await {
            // What cannot be parsed is not known to be empty.
            Err(error) if length >= file.size() && is_about_content(&error) => Ok(Prefix::WholeRows),
            Err(error) if settings.forgives(&error) => Ok(Prefix::Partial),
            found => found,
        }
    }
}

async fn format_of(settings: &Settings, file: &InputFile) -> Result<Format> {
    file.check_not_archive().await?;
    settings.format.map_or_else(|| Format::of_file(file), Ok)
}

/// The schema, and what was found about each file.
async fn find_all(settings: &Settings, files: &[InputFile]) -> Result<(SchemaRef, Vec<Described>)> {
    let mut found: Vec<Described> = vec![Default::default(); files.len()];
    let mut groups: Vec<(Format, Vec<usize>)> = Vec::new();
    for (index, file) in files.iter().enumerate() {
        match format_of(settings, file).await {
            Ok(format) => match groups.iter_mut().find(|(known, _)| *known == format) {
                Some((_, group)) => group.push(index),
                None => groups.push((format, vec![index])),
            },
            Err(error) => found[index] = bad(settings.fault(file, error).await?),
        }
    }
    check_formats(settings, files, &groups)?;
    let partial = Settings { is_partial: true, ..settings.clone() };
    let together = if groups.len() > 1 { &partial } else { settings };
    let mut schema = settings.schema.clone().or(settings.remembered.clone());
    for (format, mut group) in groups {
        let pick = |group: &[usize]| Vec::from_iter(group.iter().map(|&index| files[index].clone()));
        let mut result = find_layouts(together, format, &pick(&group)).await;
        if result.as_ref().is_err_and(|error| settings.forgives(error)) {
            for index in std::mem::take(&mut group) {
                match find_layouts(&partial, format, &files[index..=index]).await {
                    Ok(_) => group.push(index),
                    Err(error) => found[index] = bad(settings.fault(&files[index], error).await?),
                }
            }
            if group.is_empty() && schema.is_some() {
                continue;
            } else if !group.is_empty() {
                result = find_layouts(together, format, &pick(&group)).await;
            }
        }
        let (own, layouts) = result?;
        schema = Some(own);
        group.into_iter().zip(layouts).for_each(|(index, layout)| found[index] = layout);
    }
    let none = || Error::refused(format!("no file at {} can be read, so there is no schema to infer", settings.path));
    Ok((schema.ok_or_else(|| none().with_help("declare the `schema`, or set `format`").with_setting("path"))?, found))
}

fn bad(fault: String) -> Described {
    (Finding::Bad(fault.clone()), format!("rejected: {fault}"))
}

/// Formats show different types for the same values, so only declared columns may come in several.
fn check_formats(settings: &Settings, files: &[InputFile], groups: &[(Format, Vec<usize>)]) -> Result<()> {
    if let Some((first, own)) = groups.first().filter(|_| settings.schema.is_none()) {
        let expected = settings.remembered_format.unwrap_or(*first);
        if let Some((format, others)) = groups.iter().find(|(format, _)| *format != expected) {
            let file = &files[others[0]];
            let message = match settings.remembered_format {
                Some(_) => format!("{file} is {format}, but the source's other files are {expected}"),
                None => format!("{} is {expected}, but {file} is {format}", files[own[0]]),
            };
            let help = format!("use a glob such as `*.{expected}`, or declare a `schema` to read several formats");
            return Err(Error::refused(message).with_help(help).with_setting("path"));
        }
    }
    if settings.is_partial {
        Ok(())
    } else {
        settings.check_for(&Vec::from_iter(groups.iter().map(|(format, _)| *format)))
    }
}

async fn find_layouts(settings: &Settings, format: Format, files: &[InputFile]) -> Result<(SchemaRef, Vec<Described>)> {
    with_reader!(settings, format, R => describe::<R>(format, R::discover(settings, files).await?))
}

fn describe<R: Reader>(format: Format, found: Found<R::Layout>) -> Result<(SchemaRef, Vec<Described>)> {
    let described = |layout| Ok((Finding::Readable(format, plan::encode(layout)?), R::describe(layout)));
    Ok((found.schema, found.layouts.iter().map(described).collect::<Result<_>>()?))
}

/// One note for each different description, naming its first file.
fn summarize<'a>(files: &[InputFile], descriptions: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut kinds: Vec<(&String, &str, usize)> = vec![];
    let mut left_out = 0;
    for (file, description) in files.iter().zip(descriptions) {
        match kinds.iter().position(|(known, ..)| *known == description) {
            Some(kind) => kinds[kind].2 += 1,
            None if kinds.len() < NOTES => kinds.push((description, file.name(), 0)),
            None => left_out += 1,
        }
    }
    let notes = kinds.into_iter().map(|(description, name, others)| match others {
        0 => format!("{name}: {description}"),
        _ => format!("{name} and {others} more: {description}"),
    });
    notes.chain((left_out > 0).then(|| format!("{left_out} more files differ in other ways"))).collect()
}
