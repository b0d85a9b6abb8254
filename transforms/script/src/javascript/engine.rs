//! QuickJS on a thread of its own, where its stack is of a known size and a long row holds nothing else up.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanfold::arrow::array::ArrayRef;
use fanfold::runtime::{Rejection, Rows};
use fanfold::{Error, ErrorKind, Result};
use rquickjs::context::EvalOptions;
use rquickjs::function::{Opt, Rest};
use rquickjs::{Atom, Coerced, Context, Ctx, Exception, Function, Object, Runtime, Value};
use tokio::sync::mpsc;

use super::columns::{Columns, cell};
use super::emitted::{COLUMN, Emitted, EmittedRow};
use super::values::to_js;

/// What stack traces call the script.
const SCRIPT_NAME: &str = "script.js";
const THREAD_STACK_BYTES: usize = 16 << 20;
const SCRIPT_STACK_BYTES: usize = 4 << 20;
/// Emitted rows are passed on when they take this much.
const BATCH_BYTES: usize = 8 << 20;
/// A script that hangs on every row would otherwise take hours to reject them all.
const MOST_TIMEOUTS_IN_A_ROW: u32 = 5;

pub(super) struct Script {
    pub(super) text: String,
    pub(super) input: Columns,
    pub(super) output: Columns,
    pub(super) ports: Vec<String>,
    pub(super) time_limit: Duration,
    pub(super) memory_limit: usize,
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

/// `Ok(None)` marks the end, so that a thread that died is not taken for done.
type Message = Result<Option<Results>>;

/// Dropping it interrupts the script and ends its thread.
pub(super) struct Engine(mpsc::Receiver<Message>);

impl Engine {
    /// The engine ends when the sender is dropped.
    pub(super) fn start(script: Arc<Script>) -> Result<(mpsc::Sender<Rows>, Self)> {
        let (rows_sender, rows) = mpsc::channel(1);
        let (results, receiver) = mpsc::channel(1);
        let thread = std::thread::Builder::new().name("javascript".to_owned()).stack_size(THREAD_STACK_BYTES);
        thread
            .spawn(move || drop(results.blocking_send(serve(&script, rows, &results).map(|()| None))))
            .map_err(|cause| Error::io("cannot start the script's thread", cause))?;
        Ok((rows_sender, Self(receiver)))
    }

    /// Loads the script, and transforms no row.
    pub(super) async fn check(script: Arc<Script>) -> Result<()> {
        let (sender, mut engine) = Self::start(script)?;
        drop(sender);
        engine.next().await.map(drop)
    }

    pub(super) async fn next(&mut self) -> Message {
        self.0.recv().await.unwrap_or_else(|| Err(Error::new(ErrorKind::Panic, "the script's engine panicked")))
    }
}

fn serve(script: &Arc<Script>, mut input: mpsc::Receiver<Rows>, results: &mpsc::Sender<Message>) -> Result<()> {
    let unavailable = |cause| Error::transient("cannot start the JavaScript engine").because(cause);
    let runtime = Runtime::new().map_err(unavailable)?;
    let context = Context::full(&runtime).map_err(unavailable)?;
    runtime.set_memory_limit(script.memory_limit);
    runtime.set_max_stack_size(SCRIPT_STACK_BYTES);
    let row = Rc::new(CurrentRow { started: Cell::new(Instant::now()), unhandled: RefCell::default() });
    runtime.set_interrupt_handler(Some(Box::new({
        let (row, results, limit) = (row.clone(), results.clone(), script.time_limit);
        move || row.started.get().elapsed() > limit || results.is_closed()
    })));
    runtime.set_host_promise_rejection_tracker(Some(Box::new({
        let row = row.clone();
        move |_, _, reason, is_now_handled| {
            let reason = reason.get::<Coerced<String>>().map(|text| text.0).unwrap_or_default();
            let mut unhandled = row.unhandled.borrow_mut();
            if is_now_handled { drop(unhandled.pop()) } else { unhandled.push(reason) }
        }
    })));
    context.with(|ctx| {
        ctx.eval::<(), _>(include_str!("utc.js")).map_err(unavailable)?;
        let mut session = Session::load(ctx, script, row)?;
        while let Some(rows) = input.blocking_recv() {
            session.transform_batch(&rows, results)?;
        }
        Ok(())
    })
}

/// What the engine's hooks know of the row that is being transformed.
struct CurrentRow {
    started: Cell<Instant>,
    /// The reasons of the failed promises that nothing has caught.
    unhandled: RefCell<Vec<String>>,
}

struct Session<'js> {
    ctx: Ctx<'js>,
    script: Arc<Script>,
    transform: Function<'js>,
    emit: Function<'js>,
    keys: Vec<Atom<'js>>,
    emitted: Rc<RefCell<Emitted>>,
    row: Rc<CurrentRow>,
    timeouts_in_a_row: u32,
}

impl<'js> Session<'js> {
    fn load(ctx: Ctx<'js>, script: &Arc<Script>, row: Rc<CurrentRow>) -> Result<Self> {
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
        Ok(Self { ctx, script: script.clone(), transform, emit, keys, emitted, row, timeouts_in_a_row: 0 })
    }

    fn transform_batch(&mut self, rows: &Rows, results: &mpsc::Sender<Message>) -> Result<()> {
        let columns = rows.batch().columns().iter().zip(&self.script.input.kinds);
        let columns = columns.map(|(column, kind)| kind.to_storage(column)).collect::<Result<Vec<_>>>()?;
        let (mut rejections, mut dropped) = (Vec::new(), 0);
        for row in 0..rows.len() {
            let outcome = self.transform_row(&columns, row);
            let timed_out = outcome.as_ref().is_err_and(|failure| failure.reason == Failure::TIMEOUT);
            self.timeouts_in_a_row = if timed_out { self.timeouts_in_a_row + 1 } else { 0 };
            let mut emitted = self.emitted.borrow_mut();
            match outcome {
                Ok(()) => dropped += u64::from(emitted.keep(row) == 0),
                Err(failure) if self.timeouts_in_a_row >= MOST_TIMEOUTS_IN_A_ROW => {
                    let message = format!("for {MOST_TIMEOUTS_IN_A_ROW} rows in a row: {}", failure.message);
                    return Err(Error::data(message).with_help("look for a loop that never ends"));
                }
                Err(failure) => {
                    emitted.discard();
                    rejections.push((row, failure.into_rejection()));
                }
            }
            // After a timeout the job may be about to fail, and should not wait for more of them.
            if row + 1 == rows.len() || emitted.kept_bytes >= BATCH_BYTES || timed_out || results.is_closed() {
                let ports = emitted.take(&self.script, rows)?;
                let (rejections, dropped) = (std::mem::take(&mut rejections), std::mem::take(&mut dropped));
                let sent = results.blocking_send(Ok(Some(Results { input: rows.clone(), ports, rejections, dropped })));
                sent.map_err(|_| Error::new(ErrorKind::Stopped, "the attempt was dropped"))?;
            }
        }
        Ok(())
    }

    fn transform_row(&self, columns: &[ArrayRef], row: usize) -> Result<(), Failure> {
        self.row.started.set(Instant::now());
        let call = || {
            let object = Object::new(self.ctx.clone())?;
            for ((key, column), kind) in self.keys.iter().zip(columns).zip(&self.script.input.kinds) {
                object.set(key.clone(), to_js(&self.ctx, cell(column, row), *kind)?)?;
            }
            let called = self.transform.call::<_, Value>((object, self.emit.clone()));
            called.and_then(|_| self.settle_promises())
        };
        call().map_err(|error| {
            let failure = Failure::caught(&self.ctx, error, &self.script);
            while self.ctx.drain_jobs().is_err() {}
            self.row.unhandled.borrow_mut().clear();
            failure
        })
    }

    /// A promise's callbacks run within their row, and what they throw rejects it.
    fn settle_promises(&self) -> rquickjs::Result<()> {
        let drained = self.ctx.drain_jobs();
        let unhandled = self.row.unhandled.borrow_mut().pop();
        match (drained, unhandled) {
            (Ok(()), None) => Ok(()),
            (Ok(()), Some(reason)) => Err(Exception::throw_message(&self.ctx, &format!("a promise failed: {reason}"))),
            (Err(_), _) if self.row.started.get().elapsed() > self.script.time_limit => {
                Err(Exception::throw_internal(&self.ctx, Failure::INTERRUPTED))
            }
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
            Some(Self::INTERRUPTED) => (Self::TIMEOUT, format!("the script ran for more than {:?}", script.time_limit)),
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
