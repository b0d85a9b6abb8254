//! Finding where a file's table starts, whether it has a header, and how wide it is.

use fanfold::arrow::datatypes::{DataType, Schema};
use fanfold::{Error, Result};
use fanfold_formats::limits::{COLUMNS, too_many_columns};
use fanfold_formats::names::{misspelling, normalized};
use fanfold_formats::values::{Mark, Style, fits, looks_typed, show};

use super::names::{self, listed};
use super::sample::{Row, Sample, usual_width};
use crate::input::InputFile;
use crate::settings::Settings;

/// How many rows may stand above a header that is found without `skip_rows`.
const TITLE_ROWS: usize = 50;

/// How many rows below a possible header show what its columns hold.
const ROWS_BELOW: usize = 30;

pub(super) struct Table {
    /// The sample's row that is the header. Without one, the table starts at the first.
    pub(super) header: Option<usize>,
    pub(super) width: usize,
    /// One for each field before the trailing separators.
    pub(super) names: Vec<String>,
    /// The field of each declared column, or of each name.
    pub(super) positions: Vec<usize>,
    /// The optional columns that it lacks, which have no position.
    pub(super) absent: Vec<String>,
}

/// Finds the table in a sample that has rows.
pub(super) fn find_table(file: &InputFile, settings: &Settings, sample: &Sample<'_>) -> Result<Table> {
    if sample.rows[0].fields.max(usual_width(&sample.rows).0) > COLUMNS {
        return Err(too_many_columns(file.location()));
    }
    let finder = Finder { file, settings, sample };
    match &settings.schema {
        Some(schema) => finder.declared(schema),
        None => finder.inferred(),
    }
}

/// The first row that names every declared column but the optional ones.
pub(super) fn find_declared(settings: &Settings, sample: &Sample<'_>, schema: &Schema) -> Option<usize> {
    let required = schema.fields().iter().filter(|field| !settings.is_optional(field)).count();
    let is_header = |row: &Row| {
        let found = if row.fields >= required { matches(settings, sample, row, schema) } else { return false };
        missing(settings, schema, &found).is_empty() && (found.is_empty() || found.iter().any(Option::is_some))
    };
    sample.rows.iter().take(TITLE_ROWS + 1).position(is_header)
}

fn matches(settings: &Settings, sample: &Sample<'_>, row: &Row, schema: &Schema) -> Vec<Option<usize>> {
    settings.positions(schema, &names::distinct(sample.values(row)))
}

fn missing<'s>(settings: &Settings, schema: &'s Schema, found: &[Option<usize>]) -> Vec<&'s String> {
    let lacked = schema
        .fields()
        .iter()
        .zip(found)
        .filter(|(field, position)| position.is_none() && !settings.is_optional(field));
    lacked.map(|(field, _)| field.name()).collect()
}

struct Finder<'a> {
    file: &'a InputFile,
    settings: &'a Settings,
    sample: &'a Sample<'a>,
}

impl Finder<'_> {
    fn declared(&self, schema: &Schema) -> Result<Table> {
        let rows = &self.sample.rows;
        if self.settings.header == Some(false) {
            return self.by_position(schema);
        }
        let header = find_declared(self.settings, self.sample, schema)
            .filter(|&row| row == 0 || self.settings.skip_rows.is_none());
        let Some(header) = header else {
            let is_headerless = self.settings.header.is_none() && self.is_data(&rows[0], schema);
            let has_a_name = matches(self.settings, self.sample, &rows[0], schema).iter().any(Option::is_some);
            return match is_headerless {
                true if has_a_name || self.is_unlike_those_below(0) => Err(self.header_or_row(0)),
                true => self.by_position(schema),
                false => Err(self.missing_columns(schema)),
            };
        };
        let is_like_data =
            |row: &&Row| row.fields == rows[header].fields && row.fields > 1 && self.is_data(row, schema);
        if let Some(row) = rows[..header].iter().find(is_like_data) {
            let line = show(self.sample.line(row));
            return Err(self.unclear("skip_rows", format!("has {line} above its header, which could be a row")));
        }

        let found = matches(self.settings, self.sample, &rows[header], schema);
        let absent = schema.fields().iter().zip(&found).filter(|(_, position)| position.is_none());
        let absent = absent.map(|(field, _)| field.name().clone()).collect();
        let positions: Vec<usize> = found.into_iter().flatten().collect();
        let written: Vec<&str> = self.sample.values(&rows[header]).collect();
        let is_read_instead = |unread: &usize| {
            !written[*unread].is_empty() && positions.iter().any(|&read| written[read] == written[*unread])
        };
        if let Some(twin) = (0..written.len()).filter(|field| !positions.contains(field)).find(is_read_instead) {
            let name = written[twin];
            return Err(Error::refused(format!("{} has two columns named {}", self.file, show(name)))
                .with_help(format!("rename one, or declare the second too, as {}", show(&format!("{name}_2"))))
                .with_setting("schema"));
        }
        let table = self.below_header(header, positions.iter().max().map_or(0, |last| last + 1))?;
        Ok(Table { positions, absent, ..table })
    }

    /// Whether a row holds values of the declared columns, in their order, rather than names.
    fn is_data(&self, row: &Row, schema: &Schema) -> bool {
        let columns = schema.fields().len();
        if row.fields < columns || self.sample.used_fields(row) > columns {
            return false;
        }
        let spelling = self.settings.spelling(Style { mark: Mark::Unknown, order: None });
        let (mut values, mut names) = (0, 0);
        for (index, (field, value)) in schema.fields().iter().zip(self.sample.values(row)).enumerate() {
            let is_null = value.is_empty() || self.settings.null_values.iter().any(|null| null == value);
            let is_value = match field.data_type() {
                _ if is_null => continue,
                _ if normalized(value) == normalized(field.name()) => false,
                DataType::Utf8 if looks_typed(value) || *field.name() == names::numbered(index) => true,
                DataType::Utf8 => continue,
                _ => fits(field, &spelling, value),
            };
            *if is_value { &mut values } else { &mut names } += 1;
        }
        values > names
    }

    fn by_position(&self, schema: &Schema) -> Result<Table> {
        let (rows, columns) = (&self.sample.rows, schema.fields().len());
        let (usual, count) = usual_width(rows);
        let exact = rows.iter().filter(|row| row.fields == columns).count();
        let has_trailing = usual > columns && self.mostly(rows, |row| self.sample.used_fields(row) <= columns);
        let width = if has_trailing && exact * 9 < count { usual } else { columns };
        if exact == 0 && count > 0 && !has_trailing {
            let message = format!("{} has {usual} fields in a row, and the schema has {columns} columns", self.file);
            return Err(Error::refused(message)
                .with_help("without a header, the schema lists every column in order; or set `delimiter`")
                .with_setting("schema"));
        }
        let names = schema.fields().iter().map(|field| field.name().clone()).collect();
        Ok(Table { header: None, width, names, positions: (0..columns).collect(), absent: vec![] })
    }

    fn missing_columns(&self, schema: &Schema) -> Error {
        let searched = if self.settings.skip_rows.is_some() { 1 } else { TITLE_ROWS + 1 };
        let rows =
            self.sample.rows.iter().take(searched).map(|row| (row, matches(self.settings, self.sample, row, schema)));
        let nearest = rows.min_by_key(|(_, found)| found.iter().filter(|position| position.is_none()).count());
        let Some((row, found)) = nearest else { return self.unclear("header", "has no header".to_owned()) };
        let has_none = found.iter().all(Option::is_none);
        let missing = if has_none {
            schema.fields().iter().map(|field| field.name()).collect()
        } else {
            missing(self.settings, schema, &found)
        };
        let written: Vec<&str> = self.sample.values(row).collect();
        let has = if written.is_empty() { show(self.sample.line(row)) } else { listed(&written) };
        let help = match has_none {
            true => "name the columns as the file does; if it has no header, set `header = false`; or set `delimiter`",
            false => {
                "name the columns as the file does; case, spaces and punctuation need not match. For a renamed \
                      column set `aliases`, and for one that files may lack, `optional`"
            }
        };
        let unread = written.iter().enumerate().filter(|(field, _)| !found.contains(&Some(*field)));
        let unread: Vec<&str> = unread.map(|(_, name)| *name).collect();
        let guess = missing
            .iter()
            .find_map(|name| Some(format!("did you mean {} for {}? ", show(misspelling(name, &unread)?), show(name))));
        let noun = if missing.len() == 1 { "column" } else { "columns" };
        Error::refused(format!("{} lacks the {noun} {}: its header has {has}", self.file, listed(&missing)))
            .with_help(guess.unwrap_or_default() + help)
            .with_setting("schema")
    }

    fn inferred(&self) -> Result<Table> {
        let rows = &self.sample.rows;
        let width = usual_width(rows).0;
        if self.settings.header == Some(false) {
            return Ok(unnamed(width.max(1)));
        }
        let first = if self.settings.skip_rows.is_some() {
            0
        } else {
            self.after_wide_titles(self.after_titles(width)?, width)?
        };
        if rows[first].fields == 0 {
            let line = show(self.sample.line(&rows[first]));
            return Err(self.unclear("skip_rows", format!("starts with {line}, whose quotes are malformed")));
        }
        let line = || show(self.sample.line(&rows[first]));
        match self.settings.header.or_else(|| self.is_header(first)) {
            Some(true) => self.below_header(first, 0),
            Some(false) if first == 0 => Ok(unnamed(width)),
            Some(false) => Err(self.unclear("skip_rows", format!("has no header, and shorter rows above {}", line()))),
            None => Err(self.header_or_row(first)),
        }
    }

    fn header_or_row(&self, index: usize) -> Error {
        let line = show(self.sample.line(&self.sample.rows[index]));
        self.unclear("header", format!("starts with {line}, which could be a header or a row"))
    }

    /// The first row that is not a title, a comment or a row of group names.
    fn after_titles(&self, width: usize) -> Result<usize> {
        let (sample, rows) = (self.sample, &self.sample.rows);
        let widest = self.widest(width);
        let is_comment = |row: &Row| row.fields != width && sample.line(row).starts_with('#');
        let is_full = |row: &Row| {
            let has_unnamed_index = sample.filled(row) + 1 == widest && sample.values(row).next() == Some("");
            row.fields == 0 || (row.fields >= widest && (sample.filled(row) * 2 > widest || has_unnamed_index))
        };
        let first = rows.iter().take(TITLE_ROWS + 1).position(|row| !is_comment(row) && is_full(row)).unwrap_or(0);
        let is_plain_title = |(row, next): (&Row, &Row)| {
            let is_set_apart =
                row.span.end < next.span.start || row.fields > 1 || sample.line(row).contains([' ', '`']);
            is_comment(row) || (sample.filled(row) == 1 && is_set_apart)
        };
        if self.names_typed_columns(first) {
            return Ok(first);
        }
        // A line as wide as the table and right above it may be a header that leaves columns unnamed.
        let nearest = first.checked_sub(1).filter(|&above| {
            rows[above].fields == width && rows[above].span.end == rows[first].span.start && !is_comment(&rows[above])
        });
        if let Some(above) = nearest.filter(|&above| sample.filled(&rows[above]) == 1) {
            let (upper, lower) = (sample.line(&rows[above]), sample.line(&rows[first]));
            if above == 0 && widest == 2 && !upper.trim().contains(' ') {
                return Ok(0);
            }
            let (upper, lower) = (show(upper), show(lower));
            return Err(self.unclear("skip_rows", format!("has {upper} above {lower}, and either could be its header")));
        }
        if rows[..first].iter().zip(&rows[1..]).all(is_plain_title) {
            return Ok(first);
        }
        // A header with fewer names than the rows have fields stays the header, and those rows are rejected.
        if rows[0].fields > 1 && !sample.values(&rows[0]).any(looks_typed) && self.is_header(first) != Some(true) {
            return Ok(0);
        }
        if rows[0].fields == width && self.is_header(0) == Some(false) {
            return Ok(0);
        }
        let line = show(sample.line(&rows[0]));
        Err(self.unclear("skip_rows", format!("starts with {line}, which could be a title or the header")))
    }

    /// A title that fills several cells looks like a header, until the next full row looks more like one.
    fn after_wide_titles(&self, first: usize, width: usize) -> Result<usize> {
        let (sample, rows, widest) = (self.sample, &self.sample.rows, self.widest(width));
        let is_full = |row: &Row| sample.filled(row) >= widest;
        let next = (first + 1..rows.len().min(TITLE_ROWS + 1)).find(|&index| is_full(&rows[index]));
        let Some(next) = next.filter(|&next| widest > 1 && sample.line(&rows[next]) != sample.line(&rows[first]))
        else {
            return Ok(first);
        };
        let has_gaps = !is_full(&rows[first]);
        let is_set_apart = rows[next - 1].span.end < rows[next].span.start;
        let is_label = |row: &Row| sample.filled(row) == 1 || sample.line(row).contains(':');
        let are_labels = has_gaps && is_set_apart && rows[first..next].iter().all(is_label);
        let is_header = !self.above_typed_columns(next).is_empty() && self.is_header(next) == Some(true);
        if is_header && are_labels {
            return Ok(next);
        }
        let is_unclear = match is_header {
            true => has_gaps || (is_set_apart && next == first + 1),
            false => are_labels && !sample.values(&rows[next]).any(looks_typed),
        };
        if is_unclear {
            let (upper, lower) = (show(sample.line(&rows[first])), show(sample.line(&rows[next])));
            return Err(self.unclear("skip_rows", format!("has {upper} above {lower}, and either could be its header")));
        }
        Ok(first)
    }

    /// The most fields that a row of this width uses.
    fn widest(&self, width: usize) -> usize {
        let rows = self.sample.rows.iter().filter(|row| row.fields == width);
        rows.map(|row| self.sample.used_fields(row)).max().unwrap_or(0)
    }

    /// For each column whose values below this row are mostly numbers, dates and the like, the row's own value.
    fn above_typed_columns(&self, index: usize) -> Vec<(usize, &str)> {
        let row = &self.sample.rows[index];
        let is_typed = |column: &usize| {
            let (typed, all) =
                self.below(index, *column).fold((0, 0), |(t, a), v| (t + usize::from(looks_typed(v)), a + 1));
            typed * 2 > all
        };
        self.sample.values(row).enumerate().filter(|(column, value)| !value.is_empty() && is_typed(column)).collect()
    }

    fn below(&self, index: usize, column: usize) -> impl Iterator<Item = &str> {
        let cells = self.sample.rows[index + 1..]
            .iter()
            .take(ROWS_BELOW)
            .filter_map(move |row| self.sample.cells(row).get(column));
        let is_value = |value: &&str| !value.is_empty() && !self.settings.null_values.iter().any(|null| null == value);
        cells.map(|&cell| self.sample.value(cell).trim()).filter(is_value)
    }

    fn names_typed_columns(&self, index: usize) -> bool {
        let above = self.above_typed_columns(index);
        !above.is_empty() && !above.iter().any(|(_, value)| looks_typed(value))
    }

    /// `None` if the row could be either. Text above text is taken as a header, as it nearly always is.
    fn is_header(&self, index: usize) -> Option<bool> {
        let row = &self.sample.rows[index];
        let is_year =
            |value: &str| value.len() == 4 && value.parse().is_ok_and(|year: u16| (1900..2100).contains(&year));
        let above = self.above_typed_columns(index);
        if above.is_empty() {
            let typed = self.sample.values(row).filter(|value| looks_typed(value)).count();
            return Some(typed == 0 || index + 1 < self.sample.rows.len());
        }
        let is_value = |&&(column, value): &&(usize, &str)| {
            let is_null = self.settings.null_values.iter().any(|null| null == value);
            is_null || (looks_typed(value) && (!is_year(value) || self.below(index, column).any(is_year)))
        };
        match above.iter().filter(is_value).count() {
            0 if above.len() == 1 && is_year(above[0].1) => None,
            0 => Some(true),
            values if values > above.len() * 2 / 3 && !self.is_unlike_those_below(index) => Some(false),
            _ => None,
        }
    }

    /// Whether a row's numbers or dates could be labels: most are of another kind than all the values below them, or
    /// they count the columns.
    fn is_unlike_those_below(&self, index: usize) -> bool {
        let above = self.above_typed_columns(index);
        let differs = |(column, value): &&(usize, &str)| {
            // One whole number among fractions is nothing unusual.
            let is_telling = looks_typed(value) && (above.len() > 1 || Look::of(value) == Look::Other);
            is_telling && self.below(index, *column).all(|below| Look::of(below) != Look::of(value))
        };
        let counts_from = |row: &Row| {
            let values: Vec<&str> = self.sample.values(row).collect();
            let numbers = above.iter().map(|(column, _)| values.get(*column)?.parse::<i64>().ok());
            let numbers = numbers.collect::<Option<Vec<_>>>()?;
            numbers.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1])).then(|| numbers.first().copied())?
        };
        let rows = &self.sample.rows;
        let is_numbering = matches!((counts_from(&rows[index]), above.len()), (Some(0), 2..) | (Some(1), 3..))
            && rows.get(index + 1).and_then(counts_from).is_none();
        is_numbering || above.iter().filter(differs).count() * 2 > above.len()
    }

    /// A table with at least `least` named fields. A separator may trail the header, the rows or both.
    fn below_header(&self, header: usize, least: usize) -> Result<Table> {
        let (row, rows) = (&self.sample.rows[header], &self.sample.rows[header + 1..]);
        if row.fields > COLUMNS {
            return Err(too_many_columns(self.file.location()));
        }
        let named = self.sample.used_fields(row).max(least).max(1);
        let (usual, count) = usual_width(rows);
        let is_rule = count * 10 >= rows.iter().filter(|row| row.fields > 0).count() * 9;
        let has_only_empty_extras = self.mostly(rows, |below| self.sample.used_fields(below) <= row.fields);
        let width = if usual >= named && is_rule && has_only_empty_extras { usual } else { row.fields };
        let holds_values = |field: &usize| !self.mostly(rows, |below| self.sample.used_fields(below) <= *field);
        let used = (named..width).rfind(holds_values).map_or(named, |last| last + 1);
        let names = names::distinct(self.sample.values(row).take(used));
        Ok(Table { header: Some(header), width, positions: (0..names.len()).collect(), names, absent: vec![] })
    }

    fn mostly(&self, rows: &[Row], test: impl Fn(&Row) -> bool) -> bool {
        rows.iter().filter(|row| test(row)).count() * 4 >= rows.len() * 3
    }

    fn unclear(&self, key: &str, what: String) -> Error {
        let help = match key {
            "header" => "set `header` to true or false",
            _ => "set `skip_rows` to the number of lines above the table, and `header` or `delimiter` if need be",
        };
        Error::refused(format!("{} {what}", self.file)).with_help(help).with_setting(key)
    }
}

/// The kind of a typed value, as far as its characters show.
#[derive(PartialEq)]
enum Look {
    Whole,
    Fraction,
    Other,
}

impl Look {
    fn of(value: &str) -> Self {
        let digits = value.trim_start_matches(['-', '+']);
        match digits.bytes().filter(|byte| !byte.is_ascii_digit()).collect::<Vec<_>>()[..] {
            [] => Self::Whole,
            [b'.' | b','] | [b',', .., b'.'] | [b'.' | b' ', .., b','] => Self::Fraction,
            _ => Self::Other,
        }
    }
}

fn unnamed(width: usize) -> Table {
    Table {
        header: None,
        width,
        names: (0..width).map(names::numbered).collect(),
        positions: (0..width).collect(),
        absent: vec![],
    }
}
