//! Ctrl-C and SIGTERM: the first stops the job cleanly, and the second ends the process.

use std::io;

use fanfold::{Error, Result, StopHandle};

use crate::console::{Console, Tone};
use crate::failure::Exit;

pub(crate) fn stop_on_signal(job: StopHandle, console: &Console) -> Result<()> {
    let mut signals = Signals::listen().map_err(|cause| Error::io("cannot listen for signals", cause))?;
    tracing::debug!("listening for signals");
    let console = console.clone();
    tokio::spawn(async move {
        signals.next().await;
        job.stop();
        // A stalled stderr must not keep the second signal from being heard.
        let speaker = console.clone();
        std::thread::spawn(move || {
            let note = "stopping: a run that has committed is published, and any other is undone; \
                        a second signal ends the process at once";
            speaker.say(Tone::Note, note);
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
