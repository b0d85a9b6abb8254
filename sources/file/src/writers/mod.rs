//! Whether a local file is still being written.
//!
//! The system is asked whether it is [`open`] for writing. That misses writers on other machines and those that open
//! the file anew for each piece, so a recent file with a doubtful [`ending`] is also watched for a moment.

mod ending;
#[cfg(target_os = "linux")]
mod open;

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use fanfold::source::{Source, SourceInput};
use fanfold::store::ObjectInfo;
use fanfold::{Error, Result};
use tokio::time::{Instant, sleep};

use crate::input::InputFile;
use crate::source::off_thread;
use crate::{FileSource, listing};

/// How long a file that is watched must have stayed as it is.
const QUIET: Duration = Duration::from_secs(2);

/// How long a run that needs every file waits for their writers.
const PATIENCE: Duration = Duration::from_secs(5);

const POLL: Duration = Duration::from_millis(50);

/// Which of the recently modified files are watched.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Watch {
    /// Those that end in the middle of something. That is enough where later rows can still be taken.
    BrokenOff,
    /// Also those whose writers the system may not see.
    Unverified,
    All,
}

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux tells of writers"))]
enum State {
    /// It is no longer as it was listed.
    Changed,
    Open,
    Closed,
    /// No writer is seen, but not all can be.
    Unverified,
}

impl FileSource {
    /// Lists the files once all are whole. Leaving one out could replace good data with a part of a delivery.
    pub(crate) async fn list_when_finished(&self) -> Result<Vec<InputFile>> {
        let (deadline, mut watch) = (Instant::now() + PATIENCE, Watch::Unverified);
        loop {
            let (path, storage) = (self.settings.path.clone(), self.storage.clone());
            let files = off_thread(async move { listing::list(&path, &storage).await }).await?;
            let flags = self.find_unfinished(files.iter().map(InputFile::input), watch).await?;
            let Some(first) = flags.iter().position(|is_unfinished| *is_unfinished) else { return Ok(files) };
            if Instant::now() >= deadline {
                return Err(still_being_written(&files[first], flags.iter().filter(|flag| **flag).count() - 1));
            }
            // A writer is at work, and may only be between two pieces.
            watch = Watch::All;
        }
    }

    /// For each file, whether it is being written. This takes up to [`QUIET`], and a [`POLL`] if any is.
    pub(crate) async fn find_unfinished(
        &self,
        inputs: impl ExactSizeIterator<Item = &SourceInput>,
        watch: Watch,
    ) -> Result<Vec<bool>> {
        let mut flags = vec![false; inputs.len()];
        if self.is_remote() || flags.is_empty() {
            return Ok(flags);
        }
        let mut doubts = off_thread(self.clone().find_doubts(inputs.cloned().collect(), watch)).await?;
        while !doubts.is_empty() {
            // Even an open file gets a second look: a process that is being started briefly holds its parent's files.
            sleep(POLL).await;
            let (now, inputs) = (Instant::now(), Vec::from_iter(doubts.iter().map(|doubt| doubt.input.clone())));
            let found = off_thread(async move { Ok(look(&inputs)) }).await?;
            for (doubt, (state, _)) in doubts.iter().zip(found) {
                flags[doubt.index] = matches!(state, State::Changed | State::Open);
            }
            doubts.retain(|doubt| !flags[doubt.index] && now < doubt.until);
        }
        Ok(flags)
    }

    async fn find_doubts(self, inputs: Vec<SourceInput>, watch: Watch) -> Result<Vec<UnsettledFile>> {
        let (found, mut doubts) = (look(&inputs), Vec::new());
        let now = Instant::now();
        for (index, (input, (state, age))) in inputs.into_iter().zip(found).enumerate() {
            let is_watched = age < QUIET
                && (watch == Watch::All
                    || (watch == Watch::Unverified && state == State::Unverified)
                    || !ending::looks_whole(&self.settings, &self.storage.open(input.clone())?).await);
            if is_watched || matches!(state, State::Changed | State::Open) {
                doubts.push(UnsettledFile { index, input, until: if is_watched { now + (QUIET - age) } else { now } });
            }
        }
        Ok(doubts)
    }
}

/// A file that is taken for finished if it is closed, and stays as it is until then.
struct UnsettledFile {
    index: usize,
    input: SourceInput,
    until: Instant,
}

/// Each file's state, and the time since it was written.
fn look(inputs: &[SourceInput]) -> Vec<(State, Duration)> {
    let mut writers = open::Writers::default();
    let look_at = |input: &SourceInput| {
        // Opening it also makes a network file system ask its server for the size and times.
        match File::open(input.location()).and_then(|file| Ok((file.metadata()?, file))) {
            Ok((metadata, file)) if ObjectInfo::of_file(String::new(), &metadata).stamp == input.stamp() => {
                (writers.state(&file, &metadata), age(&metadata))
            }
            // Reading it will say what is wrong.
            Err(cause) if cause.kind() != ErrorKind::NotFound => (State::Closed, Duration::MAX),
            _ => (State::Changed, Duration::MAX),
        }
    };
    inputs.iter().map(look_at).collect()
}

fn age(file: &Metadata) -> Duration {
    let since = |time: SystemTime| time.elapsed().unwrap_or_default();
    let modified = file.modified().map_or(Duration::MAX, since);
    // A copy may keep a modification time from a clock that is ahead, but not its change time.
    #[cfg(unix)]
    let modified = {
        let seconds = std::os::unix::fs::MetadataExt::ctime(file).unsigned_abs().saturating_add(1);
        modified.max(SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds)).map_or(modified, since))
    };
    modified
}

/// It is transient, so that a job that follows its sources waits for its lookups.
fn still_being_written(file: &InputFile, others: usize) -> Error {
    let others = if others > 0 { format!(", like {others} more of the source's files") } else { String::new() };
    let seconds = PATIENCE.as_secs();
    Error::transient(format!("{file} is still being written after {seconds} s{others}, so no rows were read"))
        .with_help(
            "run the job once the writer has closed it, or have it written under a name that starts with `.` and \
             then renamed",
        )
        .with_setting("path")
}

#[cfg(not(target_os = "linux"))]
mod open {
    #[derive(Default)]
    pub(super) struct Writers {}

    impl Writers {
        pub(super) fn state(&mut self, _: &std::fs::File, _: &std::fs::Metadata) -> super::State {
            super::State::Unverified
        }
    }
}
