//! What concerns only a source that reads a database's log of changes.

use std::path::PathBuf;

/// Who asks a source what is new, and what for.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Reader {
    /// The job's name.
    pub job: String,
    /// The source's name.
    pub source: String,
    /// The journal's random id, unless there is no journal yet.
    pub journal_id: Option<String>,
    /// What follows.
    pub purpose: Purpose,
    /// How many bytes of changes the source may hold in memory.
    pub memory: usize,
    /// A folder on this machine for the rest, unless that is the temporary one.
    pub spill_folder: Option<PathBuf>,
}

/// Why a source is asked what is new.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// Only its columns are needed.
    #[default]
    Describe,
    /// To learn whether a run could begin. One may be under way.
    Check,
    /// For a run that will be aborted.
    DryRun,
    /// For a run, which holds the job's lock. Only then may the source set itself up on its server.
    Run,
}

/// How far a source is behind its log.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Lag {
    /// What keeps its place on the server, such as "slot `orders`".
    pub holder: String,
    /// The bytes of log after that place.
    pub behind: u64,
    /// The bytes of log that the server keeps for it.
    pub retained: u64,
}

impl Lag {
    /// A lag with these fields.
    pub fn new(holder: impl Into<String>, behind: u64, retained: u64) -> Self {
        Self { holder: holder.into(), behind, retained }
    }
}
