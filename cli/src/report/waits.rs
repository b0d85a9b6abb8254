//! The outputs that the job is waiting for.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fanfold::Event;
use serde::Serialize;

/// When the log first tells of a wait, and how often after that.
const TOLD_AFTER: Duration = Duration::from_secs(5);
const TOLD_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Waits(BTreeMap<String, Wait>);

#[derive(Clone, Serialize)]
pub(crate) struct Wait {
    output: String,
    seconds: u64,
    loaded_percent: Option<u64>,
    #[serde(skip)]
    loaded: Option<(u64, u64)>,
    #[serde(skip)]
    next_told: Duration,
}

impl Waits {
    /// Says whether an output has got further.
    pub(crate) fn apply(&mut self, event: &Event<'_>) -> bool {
        match *event {
            Event::Awaiting { output, lasted, loaded, .. } => {
                let before = self.0.remove(output);
                let next_told = before.as_ref().map_or(TOLD_AFTER, |before| before.next_told);
                let loaded_percent = loaded.map(|(done, size)| (done as f64 * 100.0 / size.max(1) as f64) as u64);
                self.0.insert(
                    output.to_owned(),
                    Wait { output: output.to_owned(), seconds: lasted.as_secs(), loaded_percent, loaded, next_told },
                );
                loaded != before.and_then(|before| before.loaded)
            }
            // It may have failed, and be called again.
            Event::Answered { output, .. } => {
                self.0.remove(output);
                false
            }
            _ => false,
        }
    }

    pub(crate) fn all(&self) -> Vec<Wait> {
        self.0.values().cloned().collect()
    }

    /// As in "output `a` (40% loaded) and output `b`".
    pub(crate) fn in_words(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| Vec::from_iter(self.0.values().map(Wait::to_string)).join(" and "))
    }

    /// A line for each wait that the log should tell of now.
    pub(crate) fn due(&mut self) -> Vec<String> {
        let due = self.0.values_mut().filter(|wait| wait.seconds >= wait.next_told.as_secs());
        due.map(|wait| {
            wait.next_told = Duration::from_secs(wait.seconds) + TOLD_EVERY;
            format!("waiting for {wait}, for {}", humantime::format_duration(Duration::from_secs(wait.seconds)))
        })
        .collect()
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "output `{}`", self.output)?;
        self.loaded_percent.map_or(Ok(()), |percent| write!(f, " ({percent}% loaded)"))
    }
}
