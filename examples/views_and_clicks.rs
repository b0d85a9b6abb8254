//! Joins clicks to views with keyed state, and emits a view that gets no click when its timer fires.
//!
//! `cargo run --example views_and_clicks`

use std::time::Duration;

use fanfold::function::{self, Emitter, KeyedRowFunction};
use fanfold::keyed::{Clock, KeyState, Keying, Timer, Value};
use fanfold::runtime::Collector;
use fanfold::source::{Discovery, Since, Source, Split};
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Error, Job, Output, Result, Vertex, async_trait};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) const MINUTE: i64 = 60_000_000;
/// How long after a view a click still belongs to it.
pub(crate) const PATIENCE: i64 = 10 * MINUTE;
/// How far out of order events may arrive.
pub(crate) const LATENESS: Duration = Duration::from_secs(120);

/// A view of a page, or with no page a click.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Event {
    pub(crate) view: i64,
    pub(crate) at: i64,
    pub(crate) page: Option<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Joined {
    pub(crate) view: i64,
    pub(crate) page: String,
    pub(crate) clicked_at: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct View {
    id: i64,
    page: String,
    at: i64,
    was_clicked: bool,
}

const VIEW: Value<View> = Value::new("view");
/// The times of clicks that overtook their view.
const EARLY_CLICKS: Value<Vec<i64>> = Value::new("early_clicks");

struct Join;

impl KeyedRowFunction for Join {
    type In = Event;
    type Out = Joined;

    async fn call(&mut self, event: Event, state: &mut KeyState<'_>, out: &mut Emitter<Joined>) -> Result<()> {
        let mut clicks = state.get(&EARLY_CLICKS)?.unwrap_or_default();
        let view = if let Some(page) = event.page {
            state.set_timer(Clock::Event, event.at + PATIENCE)?;
            Some(View { id: event.view, page, at: event.at, was_clicked: false })
        } else {
            clicks.push(event.at);
            state.get(&VIEW)?
        };
        let Some(mut view) = view else {
            // Once the watermark has passed a click, its view can no longer arrive.
            state.set_timer(Clock::Event, event.at)?;
            return state.set(&EARLY_CLICKS, &clicks);
        };
        for click in clicks {
            if (view.at..=view.at + PATIENCE).contains(&click) {
                view.was_clicked = true;
                out.emit(Joined { view: view.id, page: view.page.clone(), clicked_at: Some(click) }).await?;
            } else {
                out.count("stray_clicks", 1);
            }
        }
        state.remove(&EARLY_CLICKS);
        state.set(&VIEW, &view)
    }

    async fn on_timer(&mut self, timer: Timer, state: &mut KeyState<'_>, out: &mut Emitter<Joined>) -> Result<()> {
        if let Some(mut clicks) = state.get(&EARLY_CLICKS)? {
            out.count("stray_clicks", clicks.extract_if(.., |click| *click <= timer.time).count() as u64);
            if clicks.is_empty() { state.remove(&EARLY_CLICKS) } else { state.set(&EARLY_CLICKS, &clicks)? }
        }
        if let Some(view) = state.get(&VIEW)?.filter(|view| view.at + PATIENCE == timer.time) {
            state.remove(&VIEW);
            if !view.was_clicked {
                out.emit(Joined { view: view.id, page: view.page, clicked_at: None }).await?;
            }
        }
        Ok(())
    }
}

/// Stands in for a broker: a list that only grows, in which each run starts where the last commit ended.
pub(crate) struct Log<T>(pub(crate) Vec<T>);

#[async_trait]
impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Source for Log<T> {
    async fn discover(&self) -> Result<Discovery> {
        Discovery::new(function::schema_of::<T>()?).with_details(&0)?.with_memory(&self.0.len())
    }

    async fn discover_since(&self, since: &Since) -> Result<Discovery> {
        let start: usize = since.memory()?.unwrap_or(0);
        Ok(self.discover().await?.with_details(&start)?.resuming(start < self.0.len()))
    }

    async fn splits(&self, discovery: &Discovery, tasks: usize) -> Result<Vec<Split>> {
        let start: usize = discovery.details()?;
        let bound = |task: usize| start + (self.0.len() - start) * task / tasks;
        (0..tasks).map(|task| Split::new(&(bound(task)..bound(task + 1)), 1)).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        out.emit(function::to_batch(&self.0[split.decode::<std::ops::Range<usize>>()?])?).await
    }
}

/// The job, for a log that has these events so far. It still needs an output that reads `joined`.
pub(crate) fn job(events: &[Event]) -> Job {
    let join = function::keyed_rows(Keying::by(["view"]).event_time("at", LATENESS), || Join);
    Job::new("views_and_clicks")
        .incremental(true)
        .vertex(Vertex::source("events", Log(events.to_vec())))
        .vertex(Vertex::transform("joined", join).input("events"))
}

/// Gives the lines to print.
pub(crate) async fn run() -> Result<Vec<String>> {
    let view = |view, minute, page: &str| Event { view, at: minute * MINUTE, page: Some(page.to_owned()) };
    let click = |view, minute| Event { view, at: minute * MINUTE, page: None };
    let arrivals = [
        vec![view(1, 0, "/tea"), view(2, 1, "/jam"), click(3, 3)],
        vec![view(3, 2, "/scones"), click(1, 5)],
        vec![view(4, 20, "/tea")],
    ];

    let journal = tempfile::tempdir().map_err(|cause| Error::io("cannot make a folder for the journal", cause))?;
    let (mut log, mut lines, joined) = (Vec::new(), Vec::new(), MemoryOutput::new());
    for (run, events) in (1..).zip(arrivals) {
        log.extend(events);
        let earlier = joined.batches().len();
        let output = Output::new("joined", joined.clone()).input("joined");
        // The state follows its keys to however many tasks there are.
        job(&log).journal(Store::local(journal.path())?).parallelism(run).output(output).run().await?;

        let mut rows = Vec::new();
        for batch in &joined.batches()[earlier..] {
            rows.extend(function::from_batch::<Joined>(batch)?);
        }
        rows.sort();
        lines.extend(rows.into_iter().map(|Joined { view, page, clicked_at }| match clicked_at {
            Some(at) => format!("run {run}: view {view} of {page} was clicked in minute {}", at / MINUTE),
            None => format!("run {run}: view {view} of {page} got no click"),
        }));
    }
    Ok(lines)
}

#[tokio::main]
async fn main() -> Result<()> {
    println!("{}", run().await?.join("\n"));
    Ok(())
}
