//! Sends `tracing` events and panics to stderr.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::{self, Write};
use std::time::Instant;

use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::console::{Console, Tone};

/// The target of what a user's program or function has printed.
pub(crate) const STDERR: &str = "fanfold::stderr";

pub(crate) fn start(console: &Console, verbosity: u8) {
    // Other crates' debug logs may hold requests and credentials, so no number of `-v` shows them.
    let (own, others) = match verbosity {
        0 => (LevelFilter::WARN, LevelFilter::OFF),
        1 => (LevelFilter::INFO, LevelFilter::WARN),
        _ => (LevelFilter::DEBUG, LevelFilter::INFO),
    };
    let (console, started) = (console.clone(), Instant::now());
    subscribe(own, others, move |event, text| {
        // Only what ends the command is called an error.
        if *event.level() <= Level::WARN {
            console.say(Tone::Warning, text);
        } else {
            console.log(&format!("[{:7.3}s] {}", started.elapsed().as_secs_f64(), console.scrub(text)));
        }
    });
}

/// The text that `write` gets may hold secrets.
pub(crate) fn subscribe(
    own: LevelFilter,
    others: LevelFilter,
    write: impl Fn(&Metadata<'_>, &str) + Send + Sync + 'static,
) {
    let filter = Targets::new().with_target("fanfold", own).with_default(others);
    // PostgreSQL warns of the ROLLBACK that ends every connection, and a trigger's notice may quote a row.
    let filter = filter.with_target("sqlx::postgres::notice", LevelFilter::OFF);
    // What a `command` writes to its standard error is meant to be seen.
    let filter = filter.with_target(STDERR, LevelFilter::INFO);
    let lines = Lines(write);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(filter));

    // Whoever catches a panic reports it as an error, with its place in the job.
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Backtrace::capture();
        match backtrace.status() {
            BacktraceStatus::Captured => tracing::info!("{panic}\n{backtrace}"),
            _ => tracing::info!("{panic}"),
        }
    }));
}

struct Lines<W>(W);

impl<S: Subscriber, W: Fn(&Metadata<'_>, &str) + 'static> Layer<S> for Lines<W> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?} "),
                name => write!(text, "{name}={value:?} "),
            };
        });
        self.0(event.metadata(), text.trim_end());
    }
}
