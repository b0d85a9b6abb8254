//! The source's settings as they were given, and their checks.

use chrono_tz::Tz;
use encoding_rs::Encoding;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::source::{DuplicateFiles, RemovedFiles};
use fanfold::{Error, Result};
use fanfold_formats::values::{Mark, Spelling, Style, is_date_format, is_timestamp_format};

use crate::{BadFiles, Format, NewColumns};

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub(crate) path: String,
    pub(crate) format: Option<Format>,
    pub(crate) schema: Option<SchemaRef>,
    pub(crate) null_values: Vec<String>,
    pub(crate) allow_empty: bool,
    pub(crate) duplicate_files: DuplicateFiles,
    pub(crate) delimiter: Option<String>,
    pub(crate) quote: Option<String>,
    pub(crate) escape: Option<String>,
    pub(crate) header: Option<bool>,
    pub(crate) skip_rows: Option<usize>,
    pub(crate) encoding: Option<String>,
    pub(crate) decimal_separator: Option<String>,
    pub(crate) date_format: Option<String>,
    pub(crate) timestamp_format: Option<String>,
    pub(crate) time_zone: Option<String>,
    pub(crate) currency: Option<String>,
    pub(crate) sheet: Option<String>,
    pub(crate) record: Option<String>,
    pub(crate) aliases: Vec<(String, Vec<String>)>,
    pub(crate) optional: Vec<String>,
    pub(crate) new_columns: Option<NewColumns>,
    pub(crate) bad_files: BadFiles,
    pub(crate) removed_files: RemovedFiles,
    pub(crate) min_split_size: Option<u64>,
    /// The columns of `schema` whose types were inferred.
    pub(crate) inferred: Vec<String>,
    /// The schema that was inferred from the committed files, which these must fit.
    pub(crate) remembered: Option<SchemaRef>,
    pub(crate) remembered_format: Option<Format>,
    /// Whether the source has had other files, so that a declared column may be in none of these.
    pub(crate) is_partial: bool,
}

impl Settings {
    /// Reports every setting that is wrong in itself.
    pub(crate) fn check(&self) -> Result<()> {
        let mistakes = [
            self.path.is_empty().then(|| Error::invalid("the path is empty").with_setting("path")),
            self.delimiter().err(),
            self.quote().err(),
            self.escape().err(),
            self.encoding().err(),
            self.decimal_mark().err(),
            self.date_format
                .as_deref()
                .filter(|format| !is_date_format(format))
                .map(|format| bad_format("date_format", format, "%d/%m/%Y")),
            self.timestamp_format
                .as_deref()
                .filter(|format| !is_timestamp_format(format))
                .map(|format| bad_format("timestamp_format", format, "%d/%m/%Y %H:%M:%S")),
            self.clash(),
            self.zone().err(),
            self.currency_mistake(),
            self.record
                .as_ref()
                .filter(|record| record.is_empty())
                .map(|_| Error::invalid("`record` is empty").with_help("remove it").with_setting("record")),
        ];
        Error::all(mistakes.into_iter().flatten().chain(self.column_mistakes()))
    }

    /// Refuses the settings that would have no effect on any of these formats.
    pub(crate) fn check_for(&self, formats: &[Format]) -> Result<()> {
        // A feed of workbooks or CSV may bring the other one tomorrow.
        const TABLES: &[Format] = &[Format::Csv, Format::Xlsx];
        let is_fixed = self.format.is_some();
        let keys = [
            ("delimiter", self.delimiter.is_some(), "CSV", TABLES),
            ("quote", self.quote.is_some(), "CSV", TABLES),
            ("escape", self.escape.is_some(), "CSV", TABLES),
            ("header", self.header.is_some(), "CSV", TABLES),
            ("skip_rows", self.skip_rows.is_some(), "CSV", TABLES),
            ("sheet", self.sheet.is_some() && is_fixed, "workbooks", &[Format::Xlsx]),
            ("record", self.record.is_some() && is_fixed, "XML and JSON", &[Format::Xml, Format::Json, Format::Jsonl]),
        ];
        let Some(format) = formats.first() else { return Ok(()) };
        let unused = keys
            .into_iter()
            .filter(|(_, is_given, _, own)| *is_given && !formats.iter().any(|format| own.contains(format)));
        Error::all(unused.map(|(key, _, kind, _)| {
            Error::invalid(format!("`{key}` is a setting for {kind}, and the format is {format}"))
                .with_help("remove it")
                .with_setting(key)
        }))
    }

    /// As [`Self::definition`], for the settings that only say which files and columns are read.
    pub(crate) fn column_rules(&self) -> String {
        let given = [
            (
                "aliases",
                (!self.aliases.is_empty()).then(|| {
                    Vec::from_iter(self.aliases.iter().map(|(name, aliases)| format!("{name}:{}", aliases.join("\0"))))
                        .join("\n")
                }),
            ),
            ("optional", (!self.optional.is_empty()).then(|| self.optional.join("\0"))),
            ("new_columns", (self.new_columns == Some(NewColumns::Add)).then(|| "add".to_owned())),
            ("sheet", self.sheet.clone()),
        ];
        given.into_iter().filter_map(|(key, value)| Some(format!("{key}={}\n", value?))).collect()
    }

    /// The given settings that decide how a file is read. The job's state keeps this text.
    pub(crate) fn definition(&self) -> String {
        let given = [
            ("null_values", (!self.null_values.is_empty()).then(|| self.null_values.join("\0"))),
            ("delimiter", self.delimiter.clone()),
            ("quote", self.quote.clone()),
            ("escape", self.escape.clone()),
            ("header", self.header.map(|header| header.to_string())),
            ("skip_rows", self.skip_rows.map(|lines| lines.to_string())),
            ("encoding", self.encoding.clone()),
            ("decimal_separator", self.decimal_separator.clone()),
            ("date_format", self.date_format.clone()),
            ("timestamp_format", self.timestamp_format.clone()),
            ("time_zone", self.time_zone.clone()),
            ("currency", self.currency.clone()),
            ("record", self.record.clone()),
        ];
        given.into_iter().filter_map(|(key, value)| Some(format!("{key}={}\n", value?))).collect()
    }

    pub(crate) fn delimiter(&self) -> Result<Option<u8>> {
        self.delimiter.as_deref().map(|text| one_byte("delimiter", text)).transpose()
    }

    /// `Some(None)` says that fields are never quoted.
    pub(crate) fn quote(&self) -> Result<Option<Option<u8>>> {
        self.quote.as_deref().map(|text| optional_byte("quote", text)).transpose()
    }

    /// `Some(None)` says that a quote is only ever escaped by doubling it.
    pub(crate) fn escape(&self) -> Result<Option<Option<u8>>> {
        self.escape.as_deref().map(|text| optional_byte("escape", text)).transpose()
    }

    pub(crate) fn encoding(&self) -> Result<Option<&'static Encoding>> {
        self.encoding.as_deref().map(crate::input::encoding_named).transpose()
    }

    pub(crate) fn decimal_mark(&self) -> Result<Option<Mark>> {
        match self.decimal_separator.as_deref() {
            None => Ok(None),
            Some(".") => Ok(Some(Mark::Point)),
            Some(",") => Ok(Some(Mark::Comma)),
            Some(other) => Err(Error::invalid(format!("{other:?} cannot be a decimal separator"))
                .with_help("give \".\" or \",\"")
                .with_setting("decimal_separator")),
        }
    }

    /// How to read a column's values, given what its file showed.
    pub(crate) fn spelling(&self, style: Style) -> Spelling<'_> {
        let given_mark = self.decimal_mark().ok().flatten();
        Spelling {
            style: Style { mark: given_mark.unwrap_or(style.mark), ..style },
            is_mark_given: given_mark.is_some(),
            is_inferred: self.schema.is_none(),
            date_format: self.date_format.as_deref(),
            timestamp_format: self.timestamp_format.as_deref(),
            zone: self.zone().ok().flatten(),
            currency: self.currency.as_deref(),
        }
    }

    fn zone(&self) -> Result<Option<Tz>> {
        let unknown = |name| {
            Error::invalid(format!("`{name}` is not a known time zone"))
                .with_help("name one such as \"Europe/Berlin\" or \"UTC\"")
                .with_setting("time_zone")
        };
        self.time_zone.as_deref().map(|name| name.parse().map_err(|_| unknown(name))).transpose()
    }

    fn currency_mistake(&self) -> Option<Error> {
        let is_sign = |sign: &str| {
            sign.contains(|character: char| !"., ".contains(character))
                && !sign.contains(|character: char| character.is_ascii_digit() || "+-()".contains(character))
        };
        let sign = self.currency.as_deref().filter(|sign| !is_sign(sign))?;
        Some(
            Error::invalid(format!("{sign:?} cannot be a currency"))
                .with_help("give a sign or a code, such as \"$\" or \"EUR\"")
                .with_setting("currency"),
        )
    }

    fn clash(&self) -> Option<Error> {
        let delimiter = self.delimiter().ok()??;
        let others = [("quote", self.quote()), ("escape", self.escape())];
        let (key, _) = others.into_iter().find(|(_, byte)| matches!(byte, Ok(Some(Some(b))) if *b == delimiter))?;
        Some(Error::invalid(format!("`{key}` is the same as `delimiter`")).with_help("change one").with_setting(key))
    }
}

fn bad_format(key: &str, format: &str, example: &str) -> Error {
    Error::invalid(format!("`{format}` cannot be the {key}"))
        .with_help(format!("use strftime notation with the parts of \"{example}\"; `%z` reads an offset"))
        .with_setting(key)
}

fn optional_byte(key: &str, text: &str) -> Result<Option<u8>> {
    (!text.is_empty()).then(|| one_byte(key, text)).transpose()
}

fn one_byte(key: &str, text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        &[byte] if !byte.is_ascii_alphanumeric() && !matches!(byte, b'\r' | b'\n') => Ok(byte),
        _ => Err(Error::invalid(format!("{text:?} cannot be the {key}"))
            .with_help("give one ASCII character that is not a letter, a digit or a line end")
            .with_setting(key)),
    }
}
