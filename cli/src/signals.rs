//! Ctrl-C and SIGTERM: the first stops the job cleanly, and the second ends the process. SIGHUP asks for a reload.

use std::io;

use fanfold::{Error, Result, StopHandle};

use crate::console::{Console, Tone};
use crate::failure::Exit;

pub(crate) fn stop_on_signal(job: StopHandle, console: &Console) -> Result<()> {
    on_signal(move || job.stop(), "stopping: a run that has committed is published, and any other is undone", console)
}

/// `doing` tells the user what `stop` does.
pub(crate) fn on_signal(stop: impl FnOnce() + Send + 'static, doing: &'static str, console: &Console) -> Result<()> {
    if let Some(capture) = console.capture.clone() {
        tokio::spawn(async move {
            capture.stop.cancelled().await;
            stop();
            (capture.say)(Tone::Warning, &format!("{doing}; a second interrupt leaves the rest to the next run"));
        });
        return Ok(());
    }
    let mut signals = Signals::listen().map_err(cannot_listen)?;
    tracing::debug!("listening for signals");
    let console = console.clone();
    tokio::spawn(async move {
        signals.next().await;
        stop();
        // A stalled stderr must not keep the second signal from being heard.
        let speaker = console.clone();
        std::thread::spawn(move || {
            speaker.say(Tone::Note, &format!("{doing}; a second signal ends the process at once"));
        });
        signals.next().await;
        let farewell = tokio::task::spawn_blocking(move || {
            console.hide_progress();
            console.say(Tone::Error, "ended by a second signal\n  help: `fanfold recover` finishes or undoes the run");
        });
        let _ = tokio::time::timeout(std::time::Duration::from_millis(200), farewell).await;
        std::process::exit(Exit::Unfinished as i32);
    });
    Ok(())
}

fn cannot_listen(cause: io::Error) -> Error {
    Error::io("cannot listen for signals", cause)
}

#[cfg(unix)]
pub(crate) struct Hangups(tokio::signal::unix::Signal);

#[cfg(unix)]
impl Hangups {
    pub(crate) fn listen() -> Result<Self> {
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).map(Self).map_err(cannot_listen)
    }

    pub(crate) async fn next(&mut self) {
        self.0.recv().await;
    }
}

#[cfg(windows)]
pub(crate) struct Hangups;

#[cfg(windows)]
impl Hangups {
    pub(crate) fn listen() -> Result<Self> {
        Ok(Self)
    }

    pub(crate) async fn next(&mut self) {
        std::future::pending().await
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn listen() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
