//! Infers a schema that holds every sampled record. What has no one shape stays JSON text.

use std::collections::HashMap;
use std::sync::Arc;

use fanfold::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use fanfold::{Error, Result};

use super::Rules;
use super::batch::open_record;
use super::records::Record;
use super::tape::{Kind, Tape, Value};
use crate::limits::{self, COLUMNS};
use crate::values::{Guess, Spelling};

/// A nested object with more different keys than this is a map from data to data, not a struct.
const STRUCT_FIELDS: usize = 256;

/// Readers of Arrow and Parquet refuse schemas that are much deeper.
const TYPED_DEPTH: usize = 12;

pub struct Survey<'a> {
    columns: Members,
    observer: Observer<'a>,
    tape: Tape,
    /// Why the first bad record was bad, in case there is no good one.
    first_rejection: Option<String>,
}

struct Observer<'a> {
    null_values: &'a [String],
    spelling: Spelling<'a>,
    is_untyped: bool,
    nested_fields: usize,
}

#[derive(Default)]
enum Shape {
    #[default]
    Nothing,
    Scalar(Kind, Guess),
    List(Box<Shape>),
    Struct(Members),
    Text,
}

/// Keys in the order that they were first seen.
#[derive(Default)]
struct Members {
    shapes: Vec<(String, Shape)>,
    indices: HashMap<String, usize>,
}

impl<'a> Survey<'a> {
    pub fn new(Rules { null_values, spelling, is_untyped, .. }: Rules<'a>) -> Self {
        let observer = Observer { null_values, spelling, is_untyped, nested_fields: 0 };
        Self { columns: Members::default(), observer, tape: Tape::default(), first_rejection: None }
    }

    pub fn observe(&mut self, location: &str, record: &Record<'_>) -> Result<()> {
        match open_record(&mut self.tape, location, record)? {
            Ok(object) => {
                for (position, (key, value)) in object.members().enumerate() {
                    self.observer.observe(self.columns.entry(&key, position), value, 0);
                    if self.columns.shapes.len() > COLUMNS {
                        return Err(limits::too_many_columns(location));
                    }
                }
            }
            Err(rejection) => {
                let shown = || rejection.at(location, record.line).to_string().trim_end().to_owned();
                self.first_rejection.get_or_insert_with(shown);
            }
        }
        Ok(())
    }

    /// The columns so far, of which there may be none.
    pub fn fields(&self) -> Fields {
        self.columns.fields()
    }

    pub fn schema(self) -> Result<SchemaRef> {
        if self.columns.shapes.is_empty() {
            let example = self.first_rejection.map(|first| format!("\n  {first}")).unwrap_or_default();
            return Err(Error::refused(format!("there is no JSON object with keys to infer a schema from{example}"))
                .with_help("check the files, or declare the `schema`")
                .with_setting("path"));
        }
        Ok(Arc::new(Schema::new(self.columns.fields())))
    }
}

impl Observer<'_> {
    fn observe(&mut self, shape: &mut Shape, value: Value<'_>, depth: usize) {
        let kind = value.kind();
        if matches!(shape, Shape::Text) || value.is_null(self.null_values) {
            return;
        }
        if matches!(shape, Shape::Nothing) {
            *shape = match kind {
                Kind::Array | Kind::Object if depth >= TYPED_DEPTH => Shape::Text,
                Kind::Array => Shape::List(Box::default()),
                Kind::Object => Shape::Struct(Members::default()),
                _ => Shape::Scalar(kind, Guess::Nothing),
            };
        }
        if self.is_untyped && kind == Kind::Array && matches!(shape, Shape::Scalar(..) | Shape::Struct(_)) {
            *shape = Shape::List(Box::new(std::mem::take(shape)));
        }
        match (&mut *shape, kind) {
            (Shape::Scalar(seen, guess), _) if *seen == kind => *guess = guess.merge(self.guess(value)),
            (Shape::List(item), Kind::Array) => value.items().for_each(|value| self.observe(item, value, depth + 1)),
            (Shape::List(item), _) if self.is_untyped => self.observe(item, value, depth + 1),
            (Shape::Struct(members), Kind::Object) => {
                if !self.observe_members(members, value, depth) {
                    *shape = Shape::Text;
                }
            }
            _ => *shape = Shape::Text,
        }
    }

    /// Tells whether the object can still be a struct.
    fn observe_members(&mut self, members: &mut Members, object: Value<'_>, depth: usize) -> bool {
        object.members().enumerate().all(|(position, (key, value))| {
            let before = members.shapes.len();
            self.observe(members.entry(&key, position), value, depth + 1);
            let after = members.shapes.len();
            self.nested_fields += after - before;
            after == before || (after <= STRUCT_FIELDS && self.nested_fields <= COLUMNS)
        })
    }

    /// A string is text however much it looks like a number. JSON has no dates, so there a string may be one.
    fn guess(&self, value: Value<'_>) -> Guess {
        let mut guess = Guess::Nothing;
        match value.kind() {
            _ if self.is_untyped => guess.observe(&value.text(), &self.spelling),
            Kind::Boolean => guess = Guess::Boolean,
            Kind::Number => guess.observe(&value.number(), &Spelling::default()),
            _ => {
                let text = value.text();
                let has_format = self.spelling.date_format.or(self.spelling.timestamp_format).is_some();
                if has_format || matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..]) {
                    guess.observe(&text, &self.spelling);
                }
                if !matches!(guess, Guess::Date | Guess::Timestamp | Guess::TimestampWithZone) {
                    guess = Guess::Text;
                }
            }
        }
        guess
    }
}

impl Shape {
    fn data_type(&self) -> DataType {
        match self {
            Self::Scalar(_, guess) => guess.data_type(),
            Self::List(item) => DataType::new_list(item.data_type(), true),
            // Parquet has no struct without fields.
            Self::Struct(members) if !members.shapes.is_empty() => DataType::Struct(members.fields()),
            _ => DataType::Utf8,
        }
    }
}

impl Members {
    /// Most records have their keys in one order, so `position` is tried first.
    fn entry(&mut self, key: &str, position: usize) -> &mut Shape {
        let in_place = self.shapes.get(position).filter(|(name, _)| name == key).map(|_| position);
        let index = in_place.or_else(|| self.indices.get(key).copied()).unwrap_or_else(|| {
            self.indices.insert(key.to_owned(), self.shapes.len());
            self.shapes.push((key.to_owned(), Shape::Nothing));
            self.shapes.len() - 1
        });
        &mut self.shapes[index].1
    }

    fn fields(&self) -> Fields {
        self.shapes.iter().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect()
    }
}
