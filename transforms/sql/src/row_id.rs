//! The `row_id` transform. Users store its ids, so the bytes that it hashes must never change.

use std::collections::HashMap;
use std::fmt::Write;
use std::str::FromStr;
use std::sync::Arc;

use fanfold::arrow::array::{Array, RecordBatch, StringBuilder};
use fanfold::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use fanfold::arrow::util::display::{ArrayFormatter, FormatOptions};
use fanfold::dag::{Blueprint, Edge, InputSchemas, Processor, Transform};
use fanfold::runtime::{Collector, Inputs, Origin, Rows};
use fanfold::{Error, Result, async_trait};
use twox_hash::XxHash3_128;

use crate::condition::passing_on;
use crate::dialect::unknown_column;
use crate::errors::all_or_mistakes;

const ID_LENGTH: usize = 32;

/// Adds a text column with an id that no retry or change of parallelism alters: an XXH3-128 hash as 32 hex digits.
///
/// ```
/// use fanfold::Vertex;
/// use fanfold_transform_sql::{IdFrom, RowId};
///
/// let numbered = Vertex::transform("numbered", RowId::new("row_id").from(IdFrom::Content)).input("raw");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct RowId {
    column: String,
    from: IdFrom,
}

/// What a [`RowId`] is made from.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IdFrom {
    /// The input that the row was read from, and its place there. Equal rows get different ids.
    #[default]
    Position,
    /// All of the row's values. Equal rows get the same id.
    Content,
    /// The values of these columns, in this order.
    Columns(Vec<String>),
}

impl FromStr for IdFrom {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "position" => Ok(Self::Position),
            "content" => Ok(Self::Content),
            _ => Err(Error::invalid(format!("an id cannot be made from `{text}`"))
                .with_help(format!("write \"position\", \"content\" or a list of columns, such as [\"{text}\"]"))
                .with_setting("from")),
        }
    }
}

impl RowId {
    /// Adds `column` after the input's columns.
    pub fn new(column: impl Into<String>) -> Self {
        Self { column: column.into(), from: IdFrom::default() }
    }

    /// What the id is made from. The default is [`IdFrom::Position`].
    pub fn from(mut self, from: IdFrom) -> Self {
        self.from = from;
        self
    }

    fn hashed_columns(&self, schema: &Schema) -> Result<Option<Vec<usize>>> {
        let names = || schema.fields().iter().map(|field| field.name().as_str());
        let find =
            |name: &String| schema.index_of(name).map_err(|_| unknown_column(name, names()).with_setting("from"));
        match &self.from {
            IdFrom::Position => Ok(None),
            IdFrom::Content => Ok(Some((0..schema.fields().len()).collect())),
            IdFrom::Columns(columns) if columns.is_empty() => {
                Err(Error::invalid("the list of columns is empty").with_help("name at least one").with_setting("from"))
            }
            IdFrom::Columns(columns) => all_or_mistakes(columns.iter().map(find)).map(Some),
        }
    }
}

#[async_trait]
impl Transform for RowId {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        let input = inputs.merged()?;
        let columns = self.hashed_columns(&input);
        let taken = (self.column.is_empty() || input.index_of(&self.column).is_ok()).then(|| {
            Error::invalid(format!("the new column cannot be named `{}`", self.column))
                .with_help("choose a name that the input does not have")
                .with_setting("column")
        });
        Error::all(taken.into_iter().chain(columns.as_ref().err().cloned()))?;
        let mut fields = input.fields().to_vec();
        fields.push(Arc::new(Field::new(&self.column, DataType::Utf8, false)));
        let schema = Arc::new(Schema::new(fields));
        let (columns, mut volatility) = (columns?, inputs.volatility());
        let call =
            columns.iter().flatten().find_map(|&index| volatility.columns.get(input.field(index).name()).cloned());
        volatility.columns.extend(call.map(|call| (self.column.clone(), call)));
        let blueprint = Blueprint::new(AddId { columns, schema: schema.clone() }).emits(schema).volatility(volatility);
        let from = match &self.from {
            IdFrom::Position => "position".to_owned(),
            IdFrom::Content => "content".to_owned(),
            IdFrom::Columns(columns) => format!("columns\0{}", columns.join("\0")),
        };
        let blueprint = blueprint.depends(passing_on(&input)).defined_by(format!("{}\0{from}", self.column));
        // Rows that share an origin are numbered within a task, so they must not be dealt out to several.
        let kept_together = inputs.iter().filter(|_| self.from == IdFrom::Position);
        Ok(kept_together.fold(blueprint, |so_far, (input, _)| so_far.edge(input, Edge::one_to_one())))
    }
}

struct AddId {
    /// `None` hashes the position.
    columns: Option<Vec<usize>>,
    schema: SchemaRef,
}

#[async_trait]
impl Processor for AddId {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        let mut input = inputs.merged()?;
        let mut repeats = Repeats::default();
        while let Some(rows) = input.next_rows().await? {
            let mut ids = Ids::new(rows.len());
            match &self.columns {
                Some(columns) => hash_values(&rows.batch().project(columns)?, &mut ids)?,
                None => hash_positions(&rows, &mut repeats, &mut ids)?,
            }
            let mut columns = rows.batch().columns().to_vec();
            columns.push(Arc::new(ids.done.finish()));
            out.emit(rows.with_batch(RecordBatch::try_new(self.schema.clone(), columns)?)?).await?;
        }
        Ok(())
    }
}

fn hash_values(batch: &RecordBatch, ids: &mut Ids) -> Result<()> {
    let options = FormatOptions::new().with_display_error(false).with_null("NULL");
    let columns = batch
        .columns()
        .iter()
        .map(|column| ArrayFormatter::try_new(column, &options).map(|formatter| (formatter, column.logical_nulls())));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        for (formatter, nulls) in &columns {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                ids.add_null();
            } else {
                text.clear();
                formatter.value(row).write(&mut text)?;
                ids.add(&text);
            }
        }
        ids.end_row();
    }
    Ok(())
}

fn hash_positions(rows: &Rows, repeats: &mut Repeats, ids: &mut Ids) -> Result<()> {
    let mut text = String::new();
    for row in 0..rows.len() {
        let origin = rows.origin(row).filter(|origin| origin.position >= 0).ok_or_else(|| {
            Error::invalid("these rows have no position, as after a join, a group-by or a `command`")
                .with_help("add the id before that step, or make it from \"content\" or a list of columns")
                .with_setting("from")
        })?;
        ids.add(origin.source);
        for number in [origin.position, repeats.count(origin)] {
            text.clear();
            let _ = write!(text, "{number}");
            ids.add(&text);
        }
        ids.end_row();
    }
    Ok(())
}

struct Ids {
    row: String,
    done: StringBuilder,
}

impl Ids {
    fn new(rows: usize) -> Self {
        Self { row: String::new(), done: StringBuilder::with_capacity(rows, rows * ID_LENGTH) }
    }

    fn add(&mut self, value: &str) {
        let _ = write!(self.row, "{}:{value},", value.len());
    }

    fn add_null(&mut self) {
        self.row.push_str("-,");
    }

    fn end_row(&mut self) {
        let _ = write!(self.done, "{:0ID_LENGTH$x}", XxHash3_128::oneshot(self.row.as_bytes()));
        self.done.append_value("");
        self.row.clear();
    }
}

/// Counts the earlier rows with the same origin, in about a bit for each.
#[derive(Default)]
struct Repeats {
    /// By source, then by how many came before and by block of 128 positions.
    seen: HashMap<String, HashMap<(i64, i64), u128>>,
    /// The last row's source, position and count. Its siblings usually follow it.
    last: (String, i64, i64),
}

impl Repeats {
    fn count(&mut self, origin: Origin<'_>) -> i64 {
        if self.last.0 != origin.source || self.seen.is_empty() {
            self.last = (origin.source.to_owned(), origin.position, 0);
            self.seen.entry(origin.source.to_owned()).or_default();
        }
        let Some(seen) = self.seen.get_mut(origin.source) else { return 0 };
        let mut count = if self.last.1 == origin.position { self.last.2 } else { 0 };
        let bit = 1 << (origin.position & 127);
        loop {
            let block = seen.entry((count, origin.position >> 7)).or_default();
            if *block & bit == 0 {
                *block |= bit;
                (self.last.1, self.last.2) = (origin.position, count);
                return count;
            }
            count += 1;
        }
    }
}
