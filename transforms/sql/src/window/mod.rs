//! The `window` transform.
//!
//! Time is cut into panes, which no window's start or end divides. A row updates its key's one pane (`gather`), and a
//! window is made from its panes when its timer fires (`close`).

mod aggregates;
mod call;
mod close;
mod gather;
mod grid;
mod stored;
mod text;

use std::sync::Arc;
use std::time::Duration;

use fanfold::arrow::array::{Array, BooleanArray, Int64Array};
use fanfold::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use fanfold::dag::{Blueprint, InputSchemas, OriginsKept, Processor, Transform};
use fanfold::keyed::{Keying, TaskState};
use fanfold::runtime::{Collector, Inputs, Rejection, Rows};
use fanfold::schema::type_name;
use fanfold::{Error, Result, async_trait};

use self::aggregates::Aggregates;
use self::close::Closing;
use self::gather::Gathering;
use self::grid::Grid;
use crate::dialect::unknown_column;
use crate::errors::all_or_mistakes;

const LATE: &str = "late";
const BOUNDS: [&str; 2] = ["window_start", "window_end"];

/// Aggregates rows by key and by window of event time, and emits each window once, when it closes.
///
/// Its columns are the key, `window_start`, `window_end` and the aggregates. A row with a window that has closed goes
/// to the port `late`, and one with no time to `rejected`.
///
/// ```
/// use std::time::Duration;
///
/// let hourly = fanfold_transform_sql::Window::new("ordered_at", Duration::from_secs(3600))
///     .lateness(Duration::from_secs(300))
///     .key(["country"])
///     .aggregate("revenue", "sum(amount)");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Window {
    time: String,
    size: Duration,
    slide: Duration,
    lateness: Duration,
    key: Vec<String>,
    aggregates: Vec<(String, String)>,
}

impl Window {
    /// Tumbling windows of one size, over a column of timestamps or dates.
    pub fn new(time: impl Into<String>, size: Duration) -> Self {
        Self { time: time.into(), size, slide: size, lateness: Duration::ZERO, key: Vec::new(), aggregates: Vec::new() }
    }

    /// Starts a window this often, so that windows overlap.
    pub fn slide(self, slide: Duration) -> Self {
        Self { slide, ..self }
    }

    /// Keeps a window open until an event is this far past its end; by default, no time at all.
    pub fn lateness(self, lateness: Duration) -> Self {
        Self { lateness, ..self }
    }

    /// Gives each combination of these columns' values its own windows.
    pub fn key<S: Into<String>>(self, columns: impl IntoIterator<Item = S>) -> Self {
        Self { key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Adds a column that is a SQL aggregate, or an expression of aggregates.
    pub fn aggregate(mut self, name: impl Into<String>, sql: impl Into<String>) -> Self {
        self.aggregates.push((name.into(), sql.into()));
        self
    }

    fn bound_type(&self, input: &Schema) -> Result<DataType> {
        match find(input, &self.time, "time")?.data_type() {
            DataType::Timestamp(_, zone) => Ok(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())),
            DataType::Date32 | DataType::Date64 => Ok(DataType::Timestamp(TimeUnit::Microsecond, None)),
            other => Err(Error::invalid(format!("`{}` is {}, not a timestamp or a date", self.time, type_name(other)))
                .with_help("give it that type in the source's `schema`, or convert it in a `sql` transform")
                .with_setting("time")),
        }
    }

    fn key_fields(&self, input: &Schema) -> Result<Vec<Field>> {
        all_or_mistakes(self.key.iter().map(|name| {
            let field = find(input, name, "key")?;
            let plain = match field.data_type() {
                DataType::Dictionary(_, values) => values,
                plain => plain,
            };
            Ok(Field::new(name, plain.clone(), field.is_nullable()))
        }))
    }
}

fn find<'a>(input: &'a Schema, column: &str, setting: &str) -> Result<&'a Field> {
    let names = input.fields().iter().map(|field| field.name().as_str());
    input.field_with_name(column).map_err(|_| unknown_column(column, names).with_setting(setting))
}

#[async_trait]
impl Transform for Window {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        let input = inputs.merged()?;
        let (bound, key) = (self.bound_type(&input), self.key_fields(&input));
        let (grid, aggregates) =
            (Grid::new(self.size, self.slide), Aggregates::compile(&self.aggregates, &input, inputs));
        let mistakes = [bound.as_ref().err(), grid.as_ref().err(), key.as_ref().err(), aggregates.as_ref().err()];
        Error::all(mistakes.into_iter().flatten().cloned())?;
        let (bound, mut fields, grid, aggregates) = (bound?, key?, grid?, aggregates?);

        fields.extend(BOUNDS.map(|name| Field::new(name, bound.clone(), false)));
        fields.extend(aggregates.shape.schema().fields().iter().map(|field| field.as_ref().clone()));
        let schema = Arc::new(Schema::new(fields));
        let keying = Keying::by(&self.key)
            .event_time(&self.time, self.lateness)
            .definition(format!("{grid}; {}", aggregates.definition));
        let mut volatility = inputs.volatility();
        if let Some(call) = volatility.columns.get(&self.time).cloned() {
            volatility.columns.extend(BOUNDS.map(|name| (name.to_owned(), call.clone())));
        }
        volatility.columns.extend(aggregates.volatile.clone());
        let windows = Windows { time: self.time.clone(), grid, aggregates, bound, schema: schema.clone() };
        let blueprint = Blueprint::new(windows).keyed(keying).keeps_origins(OriginsKept::None).volatility(volatility);
        Ok(blueprint.emits(schema).guarded_port(LATE, input).rejects())
    }
}

struct Windows {
    time: String,
    grid: Grid,
    aggregates: Aggregates,
    /// The type of `window_start` and `window_end`.
    bound: DataType,
    schema: SchemaRef,
}

#[async_trait]
impl Processor for Windows {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        let mut state = out.keyed_state()?;
        let mut input = inputs.merged()?;
        let mut gathering = Gathering::new(self)?;
        while let Some(rows) = input.next_rows().await? {
            let rows = self.in_time(rows, &state, &out).await?;
            gathering.add(&rows, &state)?;
            if gathering.is_full() {
                std::mem::replace(&mut gathering, Gathering::new(self)?).store(&mut state)?;
            }
        }
        gathering.store(&mut state)?;

        loop {
            let mut closing = Closing::new(self);
            while !closing.is_full()
                && let Some((key, timer)) = state.next_timer()?
            {
                closing.add(key, timer.time + 1, &mut state)?;
            }
            match closing.finish(&state)? {
                Some(batch) => out.emit(batch).await?,
                None => return Ok(()),
            }
        }
    }
}

impl Windows {
    /// Sends away the rows with no time, and those whose earliest window has closed. So a row counts in all of its
    /// windows or in none.
    async fn in_time(&self, rows: Rows, state: &TaskState, out: &Collector) -> Result<Rows> {
        let times: Int64Array = state.event_times(rows.batch())?;
        let open_from = state.watermark().map_or(i64::MIN, |watermark| self.grid.first_open_time(watermark));
        let is_late = BooleanArray::from_unary(&times, |time| time < open_from);
        if times.null_count() == 0 && is_late.true_count() == 0 {
            return Ok(rows);
        }
        let why =
            Rejection::new("no_event_time", "the time is null, or outside the years 1 to 9999").column(&self.time);
        let timeless = (0..rows.len()).filter(|&row| times.is_null(row));
        out.reject_rows(&rows, timeless.map(|row| (row, why.clone())).collect()).await?;
        out.emit_to(LATE, rows.filter(&is_late)?).await?;
        rows.filter(&BooleanArray::from_unary(&times, |time| time >= open_from))
    }
}
