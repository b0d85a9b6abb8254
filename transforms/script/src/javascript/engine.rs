//! QuickJS on a thread of its own, where its stack is of a known size and a long row holds nothing else up.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fanfold::arrow::array::ArrayRef;
use fanfold::runtime::{Rejection, Rows};
use fanfold::{Error, Result};
use rquickjs::context::EvalOptions;
use rquickjs::function::{Opt, Rest};
use rquickjs::{Atom, Coerced, Context, Ctx, Exception, Function, Object, Runtime, Value};

use super::columns::{Columns, cell};
use super::emitted::{COLUMN, Emitted, EmittedRow};
use super::values::to_js;

/// What stack traces call the script.
const SCRIPT_NAME: &str = "script.js";
const THREAD_STACK_BYTES: usize = 16 << 20;
const SCRIPT_STACK_BYTES: usize = 4 << 20;
/// Emitted rows are passed on when they take this much.
const BATCH_BYTES: usize = 8 << 20;
/// How long past its time limit an engine may take to notice it.
const GRACE: Duration = Duration::from_secs(2);
/// Of the reasons of a row's failed promises, so many are kept, and so much of each.
const KEPT_REASONS: usize = 8;
const REASON_CHARS: usize = 1000;

pub(super) struct Script {
    pub(super) text: String,
    pub(super) input: Columns,
    pub(super) output: Columns,
    pub(super) ports: Vec<String>,
    pub(super) time_limit: Duration,
    pub(super) memory_limit: usize,
}

impl Script {
    pub(super) fn too_slow(&self) -> String {
        format!("the script ran for more than {:?}", self.time_limit)
    }
}

/// The rows of a batch from `start` on.
#[derive(Clone)]
pub(super) struct Work {
    pub(super) rows: Rows,
    pub(super) start: usize,
    /// Those on which an earlier engine got stuck.
    pub(super) given_up: Vec<usize>,
}

/// What became of some rows of one batch.
pub(super) struct Results {
    pub(super) input: Rows,
    /// The main port's rows, then those of each named port.
    pub(super) ports: Vec<Rows>,
    pub(super) rejections: Vec<(usize, Rejection)>,
    /// How many rows emitted nothing.
    pub(super) dropped: u64,
}

pub(super) enum Progress {
    Loaded,
    Done {
        results: Results,
        /// The first row that is still to do.
        end: usize,
        /// Why the last row was rejected, if it took too long.
        timeout: Option<String>,
        /// Whether that row left callbacks in the queue, so that the engine has ended.
        is_spent: bool,
    },
}

/// Dropping it interrupts the script and ends its thread, at the next instruction.
pub(super) struct Engine {
    work: mpsc::Sender<Work>,
    pub(super) progress: mpsc::Receiver<Result<Progress>>,
    clock: Arc<Clock>,
    thread: Option<JoinHandle<()>>,
}

impl Engine {
    pub(super) fn start(script: Arc<Script>) -> Result<Self> {
        let ((work, given), (report, progress)) = (mpsc::channel(), mpsc::sync_channel(1));
        let clock = Arc::new(Clock { limit: script.time_limit, row: Mutex::default(), is_dropped: false.into() });
        let thread = std::thread::Builder::new().name("javascript".to_owned()).stack_size(THREAD_STACK_BYTES);
        let own_clock = clock.clone();
        let thread = thread
            .spawn(move || {
                serve(&script, own_clock, &given, &report).unwrap_or_else(|error| drop(report.send(Err(error))))
            })
            .map_err(|cause| Error::io("cannot start the script's thread", cause))?;
        Ok(Self { work, progress, clock, thread: Some(thread) })
    }

    /// An engine that has ended says why through its progress.
    pub(super) fn give(&self, work: Work) {
        let _ = self.work.send(work);
    }

    pub(super) fn stuck_row(&self) -> Option<usize> {
        self.clock.row_past(self.clock.limit.saturating_add(GRACE))
    }

    pub(super) fn leave_behind(&mut self) -> Option<JoinHandle<()>> {
        self.thread.take()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.clock.is_dropped.store(true, Relaxed);
    }
}

struct Clock {
    limit: Duration,
    /// The row that is being transformed, and since when.
    row: Mutex<Option<(usize, Instant)>>,
    is_dropped: AtomicBool,
}

impl Clock {
    fn set(&self, row: Option<usize>) {
        *self.row.lock().unwrap_or_else(PoisonError::into_inner) = row.map(|row| (row, Instant::now()));
    }

    fn row_past(&self, limit: Duration) -> Option<usize> {
        let row = *self.row.lock().unwrap_or_else(PoisonError::into_inner);
        row.filter(|(_, started)| started.elapsed() > limit).map(|(row, _)| row)
    }

    fn is_up(&self) -> bool {
        self.is_dropped.load(Relaxed) || self.row_past(self.limit).is_some()
    }
}

type Report = mpsc::SyncSender<Result<Progress>>;

fn serve(script: &Arc<Script>, clock: Arc<Clock>, work: &mpsc::Receiver<Work>, report: &Report) -> Result<()> {
    let unavailable = |cause| Error::transient("cannot start the JavaScript engine").because(cause);
    let runtime = Runtime::new().map_err(unavailable)?;
    let context = Context::full(&runtime).map_err(unavailable)?;
    runtime.set_memory_limit(script.memory_limit);
    runtime.set_max_stack_size(SCRIPT_STACK_BYTES);
    runtime.set_interrupt_handler(Some(Box::new({
        let clock = clock.clone();
        move || clock.is_up()
    })));
    let unhandled = Rc::<RefCell<Unhandled>>::default();
    runtime.set_host_promise_rejection_tracker(Some(Box::new({
        let unhandled = unhandled.clone();
        move |_, _, reason, is_now_handled| {
            let is_kept = !is_now_handled && unhandled.borrow().count < KEPT_REASONS;
            // This may run the script's own `toString`, so nothing is borrowed meanwhile.
            let reason = is_kept.then(|| reason.get::<Coerced<String>>().map(|text| text.0).unwrap_or_default());
            let Unhandled { count, reasons } = &mut *unhandled.borrow_mut();
            *count = if is_now_handled { count.saturating_sub(1) } else { *count + 1 };
            reasons.extend(reason.map(|reason| reason.chars().take(REASON_CHARS).collect()));
            reasons.truncate(*count);
        }
    })));
    context.with(|ctx| {
        ctx.eval::<(), _>(include_str!("utc.js")).map_err(unavailable)?;
        clock.set(Some(0));
        let session = Session::load(ctx, script, clock.clone(), unhandled)?;
        clock.set(None);
        let _ = report.send(Ok(Progress::Loaded));
        while let Ok(work) = work.recv()
            && session.transform(&work, report)?
        {}
        Ok(())
    })
}

/// The current row's failed promises that nothing has caught.
#[derive(Default)]
struct Unhandled {
    count: usize,
    reasons: Vec<String>,
}

struct Session<'js> {
    ctx: Ctx<'js>,
    script: Arc<Script>,
    transform: Function<'js>,
    emit: Function<'js>,
    keys: Vec<Atom<'js>>,
    emitted: Rc<RefCell<Emitted>>,
    clock: Arc<Clock>,
    unhandled: Rc<RefCell<Unhandled>>,
}

impl<'js> Session<'js> {
    fn load(ctx: Ctx<'js>, script: &Arc<Script>, clock: Arc<Clock>, unhandled: Rc<RefCell<Unhandled>>) -> Result<Self> {
        let mistake = |error| Error::invalid(Failure::caught(&ctx, error, script).message);
        add_console(&ctx).map_err(mistake)?;
        let mut options = EvalOptions::default();
        (options.strict, options.filename) = (false, Some(SCRIPT_NAME.to_owned()));
        ctx.eval_with_options::<Value, _>(script.text.as_str(), options).map_err(mistake)?;

        let find = "typeof transform === 'function' && transform.constructor === Function ? transform : undefined";
        let transform: Option<Function> = ctx.eval(find).map_err(mistake)?;
        let transform = transform.ok_or_else(|| {
            Error::invalid("the script defines no plain function `transform`")
                .with_help("write `function transform(row, emit) { emit(row); }`, not async and not a generator")
        })?;
        let emitted = Rc::<RefCell<Emitted>>::default();
        let emit = emit_function(&ctx, script.clone(), emitted.clone()).map_err(mistake)?;
        let keys = script.input.schema.fields().iter().map(|field| Atom::from_str(ctx.clone(), field.name()));
        let keys = keys.collect::<rquickjs::Result<_>>().map_err(mistake)?;
        Ok(Self { ctx, script: script.clone(), transform, emit, keys, emitted, clock, unhandled })
    }

    /// Says whether the engine can go on.
    fn transform(&self, Work { rows, start, given_up }: &Work, report: &Report) -> Result<bool> {
        let columns = rows.batch().columns().iter().zip(&self.script.input.kinds);
        let columns = columns.map(|(column, kind)| kind.to_storage(column)).collect::<Result<Vec<_>>>()?;
        let (mut rejections, mut dropped) = (Vec::new(), 0);
        for row in *start..rows.len() {
            self.clock.set(Some(row));
            let outcome = match given_up.contains(&row) {
                true => Err(Failure { reason: Failure::TIMEOUT, message: self.script.too_slow(), column: None }),
                false => self.transform_row(&columns, row),
            };
            let is_spent = self.clock.is_dropped.load(Relaxed) || (outcome.is_err() && !self.clear_promises());
            let timeout = outcome.as_ref().err().filter(|failure| failure.reason == Failure::TIMEOUT);
            let timeout = timeout.map(|failure| failure.message.clone());
            let mut emitted = self.emitted.borrow_mut();
            match outcome {
                Ok(()) => dropped += u64::from(emitted.keep(row) == 0),
                Err(failure) => {
                    emitted.discard();
                    rejections.push((row, failure.into_rejection()));
                }
            }
            // After a timeout the job may be about to fail, and should not wait for more of them.
            if row + 1 == rows.len() || emitted.kept_bytes >= BATCH_BYTES || timeout.is_some() || is_spent {
                self.clock.set(None);
                let ports = emitted.take(&self.script, rows)?;
                let (rejections, dropped) = (std::mem::take(&mut rejections), std::mem::take(&mut dropped));
                let results = Results { input: rows.clone(), ports, rejections, dropped };
                if report.send(Ok(Progress::Done { results, end: row + 1, timeout, is_spent })).is_err() || is_spent {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn transform_row(&self, columns: &[ArrayRef], row: usize) -> Result<(), Failure> {
        let call = || {
            let object = Object::new(self.ctx.clone())?;
            for ((key, column), kind) in self.keys.iter().zip(columns).zip(&self.script.input.kinds) {
                object.set(key.clone(), to_js(&self.ctx, cell(column, row), *kind)?)?;
            }
            let called = self.transform.call::<_, Value>((object, self.emit.clone()));
            called.and_then(|_| self.settle_promises())
        };
        call().map_err(|error| Failure::caught(&self.ctx, error, &self.script))
    }

    /// Runs what a failed row has queued, and says whether that was done in its time.
    fn clear_promises(&self) -> bool {
        while self.ctx.drain_jobs().is_err() {
            if self.clock.is_up() {
                return false;
            }
        }
        self.unhandled.take();
        true
    }

    /// A promise's callbacks run within their row, and what they throw rejects it.
    fn settle_promises(&self) -> rquickjs::Result<()> {
        let drained = self.ctx.drain_jobs();
        let unhandled = self.unhandled.take().reasons.pop();
        match (drained, unhandled) {
            (Ok(()), None) => Ok(()),
            (Ok(()), Some(reason)) => Err(Exception::throw_message(&self.ctx, &format!("a promise failed: {reason}"))),
            (Err(_), _) if self.clock.is_up() => Err(Exception::throw_internal(&self.ctx, Failure::INTERRUPTED)),
            (Err(_), _) => Err(Exception::throw_message(&self.ctx, "a queued callback failed")),
        }
    }
}

fn emit_function<'js>(
    ctx: &Ctx<'js>,
    script: Arc<Script>,
    emitted: Rc<RefCell<Emitted>>,
) -> rquickjs::Result<Function<'js>> {
    Function::new(
        ctx.clone(),
        move |ctx: Ctx<'js>, row: Opt<Value<'js>>, port: Opt<Value<'js>>, list: Opt<Value<'js>>| {
            if emitted.borrow().pending_bytes > script.memory_limit {
                return Err(Exception::throw_internal(&ctx, Failure::OUT_OF_MEMORY));
            }
            // `rows.forEach(emit)` passes an index and the list, and the index is no port.
            let row =
                EmittedRow::new(&ctx, &script, row.0, port.0.filter(|_| !list.0.is_some_and(|list| list.is_array())))?;
            emitted.borrow_mut().push(row);
            Ok(())
        },
    )
}

fn add_console<'js>(ctx: &Ctx<'js>) -> rquickjs::Result<()> {
    let log = Function::new(ctx.clone(), |parts: Rest<Coerced<String>>| {
        tracing::info!("{}", parts.iter().map(|part| part.as_str()).collect::<Vec<_>>().join(" ").escape_debug());
    })?;
    let console = Object::new(ctx.clone())?;
    ["log", "info", "warn", "error"].into_iter().try_for_each(|name| console.set(name, log.clone()))?;
    ctx.globals().set("console", console)
}

struct Failure {
    reason: &'static str,
    message: String,
    column: Option<String>,
}

impl Failure {
    const TIMEOUT: &str = "script_timeout";
    /// QuickJS's own words.
    const OUT_OF_MEMORY: &str = "out of memory";
    const INTERRUPTED: &str = "interrupted";

    fn caught(ctx: &Ctx<'_>, error: rquickjs::Error, script: &Script) -> Self {
        let thrown = ctx.catch();
        let text = |value: &Value| value.get::<Coerced<String>>().ok().map(|text| text.0);
        let property = |name: &str| thrown.as_object()?.get::<_, String>(name).ok();
        let described = match error {
            rquickjs::Error::Exception if thrown.is_object() && !thrown.is_error() => {
                ctx.json_stringify(thrown.clone()).ok().flatten().and_then(|json| json.to_string().ok())
            }
            // With no memory left for an error, QuickJS throws null.
            rquickjs::Error::Exception if thrown.is_null() => Some(format!("InternalError: {}", Self::OUT_OF_MEMORY)),
            rquickjs::Error::Exception => text(&thrown),
            other => Some(other.to_string()),
        };
        let described = described.unwrap_or_else(|| "the script threw a value that has no text".to_owned());
        let (reason, cause) = match described.strip_prefix("InternalError: ") {
            Some(Self::INTERRUPTED) => (Self::TIMEOUT, script.too_slow()),
            Some(Self::OUT_OF_MEMORY) => {
                ("script_memory", format!("the script needed more than {} MiB", script.memory_limit >> 20))
            }
            _ => ("script_error", described),
        };
        let line = property("stack").and_then(|stack| script_line(&stack));
        let message = line.map_or_else(|| cause.clone(), |line| format!("{cause} (script line {line})"));
        let failure = Self { reason, message, column: property(COLUMN) };
        // Describing it may have thrown too.
        ctx.catch();
        failure
    }

    fn into_rejection(self) -> Rejection {
        self.column.into_iter().fold(Rejection::new(self.reason, self.message), Rejection::column)
    }
}

/// The innermost line of the script in a stack trace, whose frames end in `script.js:LINE:COLUMN`.
fn script_line(stack: &str) -> Option<u32> {
    let (_, position) = stack.split_once(&format!("{SCRIPT_NAME}:"))?;
    position.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}
