//! Reads a table's rows back as text, which every type has.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use fanfold::arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use fanfold::arrow::datatypes::{DataType, FieldRef, Schema};
use fanfold::output::{Mode, ReadBack, StoredAs};
use fanfold::{Result, async_trait};
use fanfold_database::Dialect;

use crate::engine::Limits;
use crate::ledger::as_text;
use crate::mirror::like;
use crate::published::open_if_exists;
use crate::target::{Column, Target};
use crate::types::{ColumnType, Kind, plain};
use crate::{SqlOutput, engine};

const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;
/// A lock is waited for twice as long.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct SqlReadBack {
    output: SqlOutput,
    target: Target,
    /// The rows' columns, one for each of the target's.
    fields: Vec<FieldRef>,
}

impl SqlReadBack {
    pub(crate) fn new(output: &SqlOutput, target: Target, schema: &Schema) -> Self {
        let stored = schema.fields().iter().filter(|field| Some(field.name()) != output.deleted_if.as_ref());
        Self { output: output.clone(), target, fields: stored.cloned().collect() }
    }
}

#[async_trait]
impl ReadBack for SqlReadBack {
    fn stored_as(&self, name: &str) -> StoredAs {
        let Some((_, column)) = self.fields.iter().zip(&self.target.columns).find(|(field, _)| field.name() == name)
        else {
            return StoredAs::Unknown("it is not stored".to_owned());
        };
        let respelled =
            || StoredAs::Unknown(format!("it is {}, which the server spells in its own way", column.declared));
        match &column.holds {
            ColumnType::Parsed if column.declared.starts_with("numeric") => StoredAs::Number,
            ColumnType::Parsed if ["json", "jsonb"].contains(&&*column.declared) => StoredAs::Json,
            ColumnType::Parsed | ColumnType::Interval => respelled(),
            ColumnType::Array { element, .. }
                if matches!(**element, ColumnType::Json { .. } | ColumnType::Interval) =>
            {
                respelled()
            }
            ColumnType::Json { .. } => StoredAs::Json,
            ColumnType::Uuid => StoredAs::Uuid,
            ColumnType::Decimal { .. } | ColumnType::Numeric => StoredAs::Number,
            _ => StoredAs::Itself,
        }
    }

    fn key(&self) -> (Vec<String>, bool) {
        (
            self.output.key.iter().filter(|_| self.output.mode == Mode::Upsert).cloned().collect(),
            self.output.deleted_if.is_some(),
        )
    }

    async fn read(&mut self, each: &mut (dyn FnMut(RecordBatch) -> Result<()> + Send)) -> Result<()> {
        let target = &self.target;
        let Some(mut session) = open_if_exists(&self.output, target).await?.filter(|_| target.existed) else {
            return Ok(());
        };
        let has_source_types = like::declared(&self.output, target.dialect).is_some();
        let select = |(index, (field, column)): (usize, (&FieldRef, &Column))| match target.added.contains(&index) {
            true => as_text("NULL", target.dialect),
            // A cast would drop the padding, which a source of that type gave too.
            false
                if has_source_types && column.declared.starts_with("character(") && !column.declared.ends_with(']') =>
            {
                format!("textin(bpcharout({}))", target.dialect.quote(&column.name))
            }
            false => text_of(target.dialect, column, field.data_type()),
        };
        let list = Vec::from_iter(self.fields.iter().zip(&target.columns).enumerate().map(select)).join(", ");
        let (mut columns, mut rows, mut bytes) =
            (Vec::from_iter(self.fields.iter().map(|_| StringBuilder::new())), 0, 0);
        let mut send = |columns: &mut [StringBuilder]| {
            let arrays = columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef);
            each(RecordBatch::try_from_iter(self.fields.iter().map(|field| field.name()).zip(arrays))?)
        };
        let reading = async {
            session.on_failure(format!("cannot read table `{}`", target.table));
            engine::loader(target.dialect).begin_reading(&mut session, &Limits::of_lease(PATIENCE)).await?;
            if target.dialect == Dialect::Postgres {
                session.execute("SET LOCAL TimeZone = 'UTC'; SET LOCAL bytea_output = 'hex'").await?;
            }
            let take = |cells: &[Option<&str>]| {
                for ((cell, texts), (field, column)) in
                    cells.iter().zip(&mut columns).zip(self.fields.iter().zip(&target.columns))
                {
                    bytes += cell.map_or(0, str::len);
                    texts.append_option(cell.map(|cell| spelled(cell, target.dialect, column, field.data_type())));
                }
                rows += 1;
                if rows < BATCH_ROWS && bytes < BATCH_BYTES {
                    return Ok(());
                }
                (rows, bytes) = (0, 0);
                send(&mut columns)
            };
            session.for_each(format!("SELECT {list} FROM {}", target.quoted_table()), take).await
        };
        let result = reading.await;
        session.close().await;
        result.and_then(|()| send(&mut columns))
    }
}

/// The expression that gives a column as text with no digit lost. SQLite's starts with the first letter of its type.
fn text_of(dialect: Dialect, column: &Column, given: &DataType) -> String {
    let name = dialect.quote(&column.name);
    let value = match (dialect, &column.holds) {
        (Dialect::Sqlite, _) => format!(
            "CASE typeof({name}) WHEN 'blob' THEN 'b' || lower(hex({name})) WHEN 'real' THEN 'r' || quote({name}) ELSE 't' || {name} END"
        ),
        (_, ColumnType::Uuid) if Kind::of(given) == Some(Kind::Binary) => {
            format!("replace({}, '-', '')", as_text(&name, dialect))
        }
        (Dialect::Postgres, ColumnType::Array { .. }) => format!("to_json({name})"),
        (Dialect::Postgres, ColumnType::Float { bytes: 4, .. }) => format!("{name}::float8"),
        (Dialect::MySql, ColumnType::Binary { .. }) => format!("lower(hex({name}))"),
        (Dialect::MySql, ColumnType::Integer { .. }) => format!("{name} + 0"),
        (Dialect::MySql, ColumnType::Float { .. }) => format!("{name} + 0e0"),
        _ => name,
    };
    as_text(&value, dialect)
}

/// A decimal was stored as the float whose shortest digits it is, and any other number as the one that equals it.
fn spelled<'a>(cell: &'a str, dialect: Dialect, column: &Column, given: &DataType) -> Cow<'a, str> {
    let (is_float, text) = match cell.split_at_checked(1).filter(|_| dialect == Dialect::Sqlite) {
        Some((letter, text)) => (letter == "r", text),
        None => (matches!(column.holds, ColumnType::Float { .. }), cell),
    };
    let Some(float) = is_float.then(|| text.parse::<f64>().ok()).flatten() else { return text.into() };
    match (&column.holds, plain(given)) {
        (_, integer) if integer.is_integer() && float.fract() == 0.0 => format!("{float:.0}").into(),
        (ColumnType::Float { bytes: 4, .. }, given) if !given.is_floating() => (float as f32).to_string().into(),
        _ => float.to_string().into(),
    }
}
