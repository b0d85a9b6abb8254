//! The calling thread while the engine runs. It alone ever runs Python: log lines, callables and signals' handlers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use fanfold::{Error, ErrorKind, Result};
use fanfold_cli::embedded::{Call, Channel};
use fanfold_jobfile::Loader;
use pyo3::exceptions::{PyException, PyRuntimeError, PySystemExit};
use pyo3::prelude::*;

use crate::callable::worker_module;

const SIGNAL_CHECKS: Duration = Duration::from_millis(50);
/// As much as the command's main thread has.
const STACK_BYTES: usize = 8 << 20;

static IS_EXITING: AtomicBool = AtomicBool::new(false);

pyo3::create_exception!(_engine, Failure, PyException, "With the exit status and the message.");

/// Has every call stop its job, and raise `SystemExit`.
#[pyfunction]
pub(crate) fn stop_all(py: Python<'_>) -> PyResult<()> {
    IS_EXITING.store(true, Ordering::Relaxed);
    worker_module(py, "fanfold_mapper")?.getattr("Mapper")?.setattr("is_exiting", true)
}

/// It is given a function with which to interrupt the call.
type Work = Box<dyn FnOnce(Python<'_>, &mut dyn FnMut(PyErr)) + Send>;

enum Message {
    Line(Channel, String),
    Work(Work),
    Ended,
}

/// What other threads have for the calling one.
pub(crate) struct Inbox {
    pub(crate) caller: Caller,
    messages: Mutex<Receiver<Message>>,
}

/// The calling thread, as other threads reach it.
#[derive(Clone)]
pub(crate) struct Caller(Sender<Message>);

impl Caller {
    /// An `Exception` becomes an error of this kind. Anything else that is raised, such as `KeyboardInterrupt`, stops the job.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        kind: ErrorKind,
        work: impl FnOnce(Python<'_>) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = tokio::sync::oneshot::channel();
        drop(self.0.send(Message::Work(Box::new(move |py, interrupt| match (!reply.is_closed()).then(|| work(py)) {
            Some(Err(raised)) if !raised.is_instance_of::<PyException>(py) => interrupt(raised),
            Some(done) => drop(reply.send(done.map_err(|error| Error::new(kind, error.value(py).to_string())))),
            None => {}
        }))));
        result.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Stopped, "the job was interrupted")))
    }
}

impl Inbox {
    pub(crate) fn new() -> Self {
        let (sender, messages) = channel();
        Self { caller: Caller(sender), messages: Mutex::new(messages) }
    }

    /// Calls `hear(channel, text)` for each line. Whatever it or a signal's handler raises stops the job as Ctrl-C stops the
    /// command, and is raised again once the job has ended.
    pub(crate) fn wait_for<T: Send + 'static>(
        &self,
        loader: &Loader,
        hear: &Bound<'_, PyAny>,
        work: impl FnOnce(&Call) -> Result<T, (u8, String)> + Send + 'static,
    ) -> PyResult<T> {
        let (py, Caller(lines), Caller(end)) = (hear.py(), self.caller.clone(), self.caller.clone());
        let call = Call::new(loader.clone(), move |channel, text| drop(lines.send(Message::Line(channel, text))));
        let running = call.clone();
        // The driver has a thread of its own, since a function may take longer than the lease.
        let driver =
            std::thread::Builder::new().name("fanfold".to_owned()).stack_size(STACK_BYTES).spawn(move || {
                let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&running)));
                drop(end.send(Message::Ended));
                result
            })?;
        let mut raised = None;
        loop {
            let is_interrupted = raised.is_some();
            let mut interrupt = |error| {
                call.interrupt();
                raised.get_or_insert(error);
            };
            match py.detach(|| self.messages.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(SIGNAL_CHECKS))
            {
                Ok(Message::Line(channel, text)) => {
                    hear.call1((format!("{channel:?}"), text)).map_or_else(&mut interrupt, drop);
                }
                Ok(Message::Work(work)) if !is_interrupted => work(py, &mut interrupt),
                Ok(Message::Ended) => break,
                _ => {}
            }
            py.check_signals().unwrap_or_else(interrupt);
            if raised.is_none() && IS_EXITING.load(Ordering::Relaxed) {
                call.interrupt();
                raised = Some(PySystemExit::new_err(()));
            }
        }
        let result = py.detach(|| driver.join()).and_then(|result| result);
        let result = result.map_err(|_| PyRuntimeError::new_err("fanfold has a bug, and stopped"))?;
        raised.map_or_else(|| result.map_err(Failure::new_err), Err)
    }
}
