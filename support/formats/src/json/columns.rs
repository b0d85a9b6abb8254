//! Sorts records' values into a tree of columns. Leaves gather text, and convert it a batch at a time.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use fanfold::Result;
use fanfold::arrow::array::{ArrayRef, ListArray, StructArray};
use fanfold::arrow::buffer::OffsetBuffer;
use fanfold::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use fanfold::runtime::Rejection;
use fanfold::schema::{TextForm, text_form};

use super::tape::{Gap, Kind, Tape, Value};
use crate::limits::COLUMNS;
use crate::names::normalized;
use crate::values::{Fault, Mark, Spelling, build_column, show};

/// The most values in one record, counting the nulls that stand for absent keys.
pub(super) const RECORD_CELLS: usize = 2_000_000;

/// For each record of a batch, the first thing wrong with it.
type Faults = [Option<Box<Rejection>>];

/// Gives the record that a column's cell belongs to, or `None` for a cell under a null.
type RecordOf<'a> = &'a dyn Fn(usize) -> Option<usize>;

/// How the text in JSON strings is read.
#[derive(Clone, Copy, Default)]
pub struct Rules<'a> {
    /// The strings that mean null.
    pub null_values: &'a [String],
    /// How numbers and dates are spelled.
    pub spelling: Spelling<'a>,
    /// The other keys of some columns.
    pub aliases: &'a [(String, Vec<String>)],
    /// The columns whose types were inferred, where others were declared.
    pub inferred: &'a [String],
    /// As in XML: every value is a string, and a list of one item is that item.
    pub is_untyped: bool,
}

/// As [`build_column`], for a list or a struct whose cells are JSON.
pub(crate) fn nested_column(
    field: &Field,
    spelling: &Spelling<'_>,
    cells: &[Option<&str>],
    faults: &mut Vec<(usize, Fault)>,
) -> Result<ArrayRef> {
    let (rules, mut tape) = (Rules { spelling: *spelling, ..Rules::default() }, Tape::default());
    let (mut column, mut rejections) = (Column::new(field, field.name().clone()), Vec::new());
    for cell in cells {
        let mut result = RecordResult::default();
        let parsed = cell.filter(|text| !text.trim().is_empty()).map(|text| tape.parse(text)).transpose();
        let is_json = parsed.is_ok();
        column.push(parsed.ok().flatten(), &rules, &mut result);
        if !is_json || result.cells > RECORD_CELLS {
            result.reject(|| Rejection::new("invalid_value", ""));
        }
        rejections.push(result.fault);
    }
    let array = column.finish(&rules, &Some, &mut rejections)?;
    let bad = (0..cells.len()).filter(|&row| rejections[row].is_some());
    faults.extend(bad.map(|row| (row, if cells[row].is_none() { Fault::Missing } else { Fault::Invalid })));
    Ok(array)
}

/// What pushing one record came to.
#[derive(Default)]
pub(super) struct RecordResult {
    pub(super) cells: usize,
    pub(super) fault: Option<Box<Rejection>>,
}

impl RecordResult {
    pub(super) fn reject(&mut self, why: impl FnOnce() -> Rejection) {
        self.fault.get_or_insert_with(|| Box::new(why()));
    }
}

/// The columns of the records, or of a nested object.
pub(super) struct Members {
    path: Option<String>,
    columns: Vec<Column>,
    slots: HashMap<String, Slot>,
    /// The columns' names without case or spacing.
    loose_names: HashMap<String, usize>,
    /// The columns that have a partition's value where an object lacks their key.
    defaults: Vec<(usize, String)>,
    /// The keys that were seen, and that no column takes.
    pub(super) unread: Vec<String>,
    length: usize,
}

/// How a good record was written, for the next ones, which mostly have the same keys in the same order.
#[derive(Default)]
pub(super) struct Template {
    gaps: Vec<Gap>,
    /// Each value's column, if any.
    columns: Vec<Option<usize>>,
}

/// Where a key's values go.
#[derive(Clone, Copy)]
enum Slot {
    Exact(usize),
    /// To a declared column with a like name, unless the object also has the exact one.
    Loose(usize),
    Nowhere,
}

struct Column {
    key: String,
    /// Named by its whole path, such as `address.city`.
    field: Field,
    is_json: bool,
    is_inferred: bool,
    is_present: Vec<bool>,
    content: Content,
}

enum Content {
    Leaf { text: String, ends: Vec<usize> },
    List { field: FieldRef, lengths: Vec<usize>, items: Box<Column> },
    Struct { fields: Fields, members: Members },
}

impl Members {
    pub(super) fn new(fields: &Fields, path: Option<&str>) -> Self {
        let column = |field: &FieldRef| {
            Column::new(field, path.map_or_else(|| field.name().clone(), |path| format!("{path}.{}", field.name())))
        };
        let names = || fields.iter().map(|field| field.name()).enumerate();
        Self {
            path: path.map(str::to_owned),
            columns: fields.iter().map(column).collect(),
            slots: names().map(|(index, name)| (name.clone(), Slot::Exact(index))).collect(),
            loose_names: names().map(|(index, name)| (normalized(name), index)).collect(),
            defaults: Vec::new(),
            unread: Vec::new(),
            length: 0,
        }
    }

    /// The columns of the records themselves.
    pub(super) fn of_records(fields: &Fields, rules: &Rules<'_>) -> Self {
        let mut members = Self::new(fields, None);
        for (index, column) in members.columns.iter_mut().enumerate() {
            column.is_inferred = rules.inferred.contains(&column.key);
            for alias in rules.aliases.iter().filter(|(name, _)| *name == column.key).flat_map(|(_, aliases)| aliases) {
                members.loose_names.entry(normalized(alias)).or_insert(index);
            }
        }
        members
    }

    pub(super) fn default_to(&mut self, defaults: Vec<(String, String)>) {
        let default = |(name, value)| Some((self.columns.iter().position(|column| column.key == name)?, value));
        self.defaults = defaults.into_iter().filter_map(default).collect();
    }

    /// Adds exactly one cell to every column, whatever is wrong with the object.
    pub(super) fn push(&mut self, object: Option<Value<'_>>, rules: &Rules<'_>, result: &mut RecordResult) {
        let (mut expected, mut loose, mut unknown) = (0, Vec::new(), None);
        for (key, value) in object.into_iter().flat_map(Value::members) {
            match self.slot(&key, expected) {
                Slot::Exact(index) => {
                    self.fill(index, value, rules, result);
                    expected = index + 1;
                }
                Slot::Loose(index) if !rules.spelling.is_inferred => loose.push((index, value)),
                _ => unknown = unknown.or(Some(key)),
            }
        }
        loose.retain(|(index, _)| self.columns[*index].is_present.len() == self.length);
        // An object with none of the declared keys is more likely another kind of record than a row of nulls.
        let is_foreign = expected == 0 && loose.is_empty() && self.path.is_none();
        if let Some(key) = unknown.filter(|_| rules.spelling.is_inferred || is_foreign) {
            result.reject(|| self.unknown_key(&key, rules));
        }
        for (index, value) in loose {
            self.fill(index, value, rules, result);
        }
        self.end_object(rules, result);
    }

    /// For a record that was pushed without a fault. `None` if it spells a key otherwise than its column.
    pub(super) fn template_of(&mut self, record: Value<'_>) -> Option<Template> {
        let columns = record.members().map(|(key, _)| match self.slot(&key, 0) {
            Slot::Exact(index) => Some(Some(index)),
            Slot::Loose(_) => None,
            Slot::Nowhere => Some(None),
        });
        Some(Template { columns: columns.collect::<Option<_>>()?, gaps: record.gaps() })
    }

    /// Does what `push` would if the record fits the template, and otherwise nothing.
    pub(super) fn push_by_template(
        &mut self,
        (record, tape): (&[u8], &mut Tape),
        template: &Template,
        rules: &Rules<'_>,
    ) -> Option<RecordResult> {
        let values = tape.parse_between(simdutf8::basic::from_utf8(record).ok()?, &template.gaps)?;
        let mut result = RecordResult::default();
        for (column, value) in template.columns.iter().zip(values) {
            column.iter().for_each(|index| self.fill(*index, value, rules, &mut result));
        }
        self.end_object(rules, &mut result);
        Some(result)
    }

    /// Fills the columns whose keys it lacks.
    #[inline]
    fn end_object(&mut self, rules: &Rules<'_>, result: &mut RecordResult) {
        for (index, value) in &self.defaults {
            if let Column { is_present, content: Content::Leaf { text, ends }, .. } = &mut self.columns[*index]
                && is_present.len() == self.length
            {
                text.push_str(value);
                ends.push(text.len());
                is_present.push(true);
                result.cells += 1;
            }
        }
        for column in self.columns.iter_mut().filter(|column| column.is_present.len() == self.length) {
            column.push(None, rules, result);
        }
        self.length += 1;
    }

    pub(super) fn finish(
        &mut self,
        rules: &Rules<'_>,
        record_of: RecordOf,
        faults: &mut Faults,
    ) -> Result<Vec<ArrayRef>> {
        self.length = 0;
        self.columns.iter_mut().map(|column| column.finish(rules, record_of, faults)).collect()
    }

    fn slot(&mut self, key: &str, expected: usize) -> Slot {
        if self.columns.get(expected).is_some_and(|column| column.key == key) {
            return Slot::Exact(expected);
        }
        self.slots.get(key).copied().unwrap_or_else(|| {
            let slot = self.loose_names.get(&normalized(key)).map_or(Slot::Nowhere, |index| Slot::Loose(*index));
            if self.slots.len() < COLUMNS && key.len() < 256 {
                self.slots.insert(key.to_owned(), slot);
                self.unread.extend(matches!(slot, Slot::Nowhere).then(|| key.to_owned()));
            }
            slot
        })
    }

    #[inline(always)]
    fn fill(&mut self, index: usize, value: Value<'_>, rules: &Rules<'_>, result: &mut RecordResult) {
        let column = &mut self.columns[index];
        if column.is_present.len() == self.length {
            if column.push_plain(value, rules).is_none() {
                return column.push(Some(value), rules, result);
            }
            result.cells += 1;
        } else {
            let message = || format!("the object has the key {} twice", show(&column.key));
            result.reject(|| Rejection::new("duplicate_key", message()).column(column.field.name()));
        }
    }

    fn unknown_key(&self, key: &str, rules: &Rules<'_>) -> Rejection {
        if !rules.spelling.is_inferred {
            return Rejection::new("unknown_key", "the object has none of the keys in `schema`");
        }
        let path = self.path.as_ref().map_or_else(|| key.to_owned(), |path| format!("{path}.{key}"));
        let message =
            format!("the key {} is not in the records that the schema was inferred from; set `schema`", show(&path));
        Rejection::new("unknown_key", message).column(path)
    }
}

impl Column {
    fn new(field: &Field, path: String) -> Self {
        let content = match field.data_type() {
            DataType::List(item) => Content::List {
                field: item.clone(),
                lengths: Vec::new(),
                items: Box::new(Self::new(item, path.clone())),
            },
            DataType::Struct(fields) => {
                Content::Struct { fields: fields.clone(), members: Members::new(fields, Some(&path)) }
            }
            _ => Content::Leaf { text: String::new(), ends: Vec::new() },
        };
        let (key, is_json) = (field.name().clone(), text_form(field) == Some(TextForm::Json));
        Self { key, field: field.clone().with_name(path), is_json, is_inferred: false, is_present: Vec::new(), content }
    }

    /// The column's own rules, where they are not those of the record.
    fn own<'a>(&self, rules: &Rules<'a>) -> Option<Rules<'a>> {
        if self.is_inferred {
            Some(Rules { spelling: Spelling { is_inferred: true, ..rules.spelling }, ..*rules })
        } else {
            None
        }
    }

    /// Does what `push` would, if the value is taken just as it is written.
    #[inline(always)]
    fn push_plain(&mut self, value: Value<'_>, rules: &Rules<'_>) -> Option<()> {
        let (Content::Leaf { text, ends }, Some(plain)) = (&mut self.content, value.plain_text()) else { return None };
        let is_declared = !self.is_inferred && !rules.spelling.is_inferred;
        let is_taken = match value.kind() {
            Kind::Number => {
                !matches!(rules.spelling.style.mark, Mark::Comma)
                    && (is_declared || self.field.data_type().is_numeric())
            }
            _ => rules.null_values.is_empty() && (is_declared || matches!(self.field.data_type(), DataType::Utf8)),
        };
        (is_taken && !self.is_json).then(|| {
            text.push_str(plain);
            ends.push(text.len());
            self.is_present.push(true);
        })
    }

    fn push(&mut self, value: Option<Value<'_>>, rules: &Rules<'_>, result: &mut RecordResult) {
        let own = self.own(rules);
        let rules = own.as_ref().unwrap_or(rules);
        let mut value = value.filter(|value| !value.is_null(rules.null_values));
        if let Some(misfit) = value.take_if(|value| !self.takes(*value, rules)) {
            result.reject(|| self.misfit(misfit, rules));
        }
        result.cells += 1;
        self.is_present.push(value.is_some());
        match &mut self.content {
            Content::Leaf { text, ends } => {
                match value {
                    Some(number) if number.kind() == Kind::Number && self.field.data_type().is_numeric() => {
                        // `decimal_separator` is for numbers in strings, and a column is read in one way.
                        match rules.spelling.style.mark {
                            Mark::Comma => text.push_str(&number.number().replace('.', ",")),
                            _ => text.push_str(&number.number()),
                        }
                    }
                    Some(any) if self.is_json => text.push_str(any.written()),
                    Some(other) => text.push_str(&other.text()),
                    None => {}
                }
                ends.push(text.len());
            }
            Content::List { lengths, items, .. } => {
                let before = items.is_present.len();
                let only = value.take_if(|value| value.kind() != Kind::Array);
                for item in value.into_iter().flat_map(Value::items).chain(only) {
                    if result.cells > RECORD_CELLS {
                        break;
                    }
                    items.push(Some(item), rules, result);
                }
                lengths.push(items.is_present.len() - before);
            }
            Content::Struct { members, .. } => members.push(value, rules, result),
        }
    }

    /// A declared column converts any value from its text. An inferred one takes the kind that it was inferred from.
    fn takes(&self, value: Value<'_>, rules: &Rules<'_>) -> bool {
        match self.field.data_type() {
            DataType::Utf8 => true,
            DataType::List(_) => value.kind() == Kind::Array || rules.is_untyped,
            DataType::Struct(_) => value.kind() == Kind::Object,
            _ if !rules.spelling.is_inferred || rules.is_untyped => true,
            DataType::Boolean => value.kind() == Kind::Boolean,
            numeric if numeric.is_numeric() => value.kind() == Kind::Number,
            _ => value.kind() == Kind::String && !value.text().trim().is_empty(),
        }
    }

    fn misfit(&self, value: Value<'_>, rules: &Rules<'_>) -> Rejection {
        let kind = fanfold::schema::type_name(self.field.data_type());
        let advice = if rules.spelling.is_inferred { "; the type was inferred, so set `schema`" } else { "" };
        let message = format!("{} is {}, and the column is {kind}{advice}", show(&value.text()), value.kind().noun());
        Rejection::new("invalid_value", message).column(self.field.name())
    }

    fn finish(&mut self, rules: &Rules<'_>, record_of: RecordOf, faults: &mut Faults) -> Result<ArrayRef> {
        let (is_present, own) = (take(&mut self.is_present), self.own(rules));
        let rules = own.as_ref().unwrap_or(rules);
        let mut reject = |cell: usize, fault: Fault, text: &str| {
            if let Some(record) = record_of(cell) {
                faults[record].get_or_insert_with(|| Box::new(fault.rejection(&self.field, text, &rules.spelling)));
            }
        };
        // Like a leaf, a list or struct that must not be null gets a placeholder, since Arrow checks that.
        let mut nulls = || {
            if self.field.is_nullable() {
                return Some(is_present.as_slice().into());
            }
            (0..is_present.len()).filter(|&cell| !is_present[cell]).for_each(|cell| reject(cell, Fault::Missing, ""));
            None
        };
        match &mut self.content {
            Content::Leaf { text, ends } => {
                let text_of = |cell: usize| &text[cell.checked_sub(1).map_or(0, |before| ends[before])..ends[cell]];
                let mut rest = text.as_str();
                let cells = Vec::from_iter(ends.iter().zip(&is_present).map(|(end, is_present)| {
                    let cell;
                    (cell, rest) = rest.split_at(end + rest.len() - text.len());
                    is_present.then_some(cell)
                }));
                let mut misfits = Vec::new();
                let array = build_column(&self.field, &rules.spelling, cells.iter().copied(), &mut misfits)?;
                misfits.into_iter().for_each(|(cell, fault)| reject(cell, fault, text_of(cell)));
                text.clear();
                ends.clear();
                Ok(array)
            }
            Content::List { field, lengths, items } => {
                let (nulls, offsets) = (nulls(), OffsetBuffer::<i32>::from_lengths(lengths.drain(..)));
                let record_of = |item| record_of(offsets.partition_point(|&start| start as usize <= item) - 1);
                let values = items.finish(rules, &record_of, faults)?;
                Ok(Arc::new(ListArray::try_new(field.clone(), offsets, values, nulls)?))
            }
            Content::Struct { fields, members } => {
                let nulls = nulls();
                let children = members.finish(rules, &|cell| record_of(cell).filter(|_| is_present[cell]), faults)?;
                Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, is_present.len())?))
            }
        }
    }
}
