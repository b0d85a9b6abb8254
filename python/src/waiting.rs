//! Waits for the engine without the GIL, and stays ready for signals and log lines.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use fanfold_cli::embedded::{Call, Channel};
use fanfold_jobfile::Loader;
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;

const SIGNAL_CHECKS: Duration = Duration::from_millis(50);
/// As much as the command's main thread has.
const STACK_BYTES: usize = 8 << 20;

pyo3::create_exception!(_engine, Failure, PyException, "With the exit status and the message.");

enum Message<T> {
    Line(Channel, String),
    Ended(Option<Result<T, (u8, String)>>),
}

/// Calls `hear(channel, text)` on this thread. Whatever it or a signal's handler raises stops the job as Ctrl-C stops the
/// command, and is raised again once the job has ended.
pub(crate) fn wait_for<T: Send + 'static>(
    loader: &Loader,
    hear: &Bound<'_, PyAny>,
    work: impl FnOnce(&Call) -> Result<T, (u8, String)> + Send + 'static,
) -> PyResult<T> {
    let (sender, messages) = channel();
    let (py, lines, messages) = (hear.py(), sender.clone(), Mutex::new(messages));
    let call = Call::new(loader.clone(), move |channel, text| drop(lines.send(Message::Line(channel, text))));
    let running = call.clone();
    // The driver has a thread of its own, since the GIL may be held for longer than the lease.
    std::thread::Builder::new().name("fanfold".to_owned()).stack_size(STACK_BYTES).spawn(move || {
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&running)));
        drop(running);
        drop(sender.send(Message::Ended(result.ok())));
    })?;
    let mut raised = None;
    loop {
        let next = py.detach(|| messages.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(SIGNAL_CHECKS));
        let heard = match next {
            Ok(Message::Line(channel, text)) => hear.call1((format!("{channel:?}"), text)).map(drop),
            Err(RecvTimeoutError::Timeout) => Ok(()),
            Ok(Message::Ended(Some(result))) => return raised.map_or_else(|| result.map_err(Failure::new_err), Err),
            _ => return Err(PyRuntimeError::new_err("fanfold has a bug, and stopped")),
        };
        if let Err(error) = heard.and_then(|()| py.check_signals()) {
            call.interrupt();
            raised.get_or_insert(error);
        }
    }
}
