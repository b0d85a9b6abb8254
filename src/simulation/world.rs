//! All that outlives a process: the journal's store, the destinations, and the truth about what happened.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use fastrand::Rng;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::files::Folder;
use super::invariants::Truth;
use super::tables::Database;
use crate::{ErrorKind, Outcome};

/// A row names the process that read it, and its task.
pub(super) type Row = (usize, usize);

/// A recovery that found nothing to do has no outcome.
pub(super) type Ending = Result<Option<Outcome>, ErrorKind>;

pub(super) type Shared = Arc<Mutex<World>>;
type Later = Box<dyn FnOnce(&mut World) + Send>;

pub(super) struct World {
    pub(super) rng: Rng,
    pub(super) started: Instant,
    pub(super) objects: BTreeMap<String, Bytes>,
    pub(super) folder: Folder,
    pub(super) database: Database,
    pub(super) truth: Truth,
    /// Set for the end of the story, when nothing more goes wrong.
    pub(super) calm: bool,
    /// Set where a test picks the faults. What is put off then waits until it is hastened.
    pub(super) is_scripted: bool,
    /// How each process ended, unless it crashed.
    pub(super) results: BTreeMap<usize, Ending>,
    /// The driver processes that are stalled.
    pub(super) stalled: BTreeSet<usize>,
    pub(super) tasks: Vec<JoinHandle<()>>,
    pub(super) trace: Option<Vec<String>>,
    calls: u32,
    /// By the number of calls after which each happens, so that it falls amid the steps of other processes.
    later: Vec<(u32, Later)>,
}

impl World {
    pub(super) fn new(seed: u64, is_traced: bool) -> Shared {
        Arc::new(Mutex::new(Self {
            rng: Rng::with_seed(seed),
            started: Instant::now(),
            objects: BTreeMap::new(),
            folder: Folder::default(),
            database: Database::default(),
            truth: Truth::default(),
            calm: false,
            is_scripted: false,
            results: BTreeMap::new(),
            stalled: BTreeSet::new(),
            tasks: Vec::new(),
            trace: is_traced.then(Vec::new),
            calls: 0,
            later: Vec::new(),
        }))
    }

    pub(super) fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    pub(super) fn draws_a_duplicate_attempt(&mut self) -> bool {
        self.one_in(12) && !self.calm && !self.is_scripted
    }

    pub(super) fn note(&mut self, event: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:8.3} {event}", self.started.elapsed().as_secs_f64()));
        }
    }

    /// Puts something off by a few calls, about one run, or several runs.
    pub(super) fn put_off(&mut self, event: impl FnOnce(&mut World) + Send + 'static) {
        let span = [8, 40, 120, 300, 300][self.rng.usize(..5)];
        let due = if self.is_scripted { u32::MAX } else { self.calls + self.rng.u32(1..span) };
        self.later.push((due, Box::new(event)));
    }

    pub(super) fn count_call(&mut self) {
        self.calls += 1;
        while let Some(index) = self.later.iter().position(|(due, _)| *due <= self.calls) {
            self.later.remove(index).1(self);
        }
    }

    /// Lets the next thing that was put off happen now. Gives false if there is none.
    pub(super) fn hasten(&mut self) -> bool {
        let next = (0..self.later.len()).min_by_key(|&index| self.later[index].0);
        next.map(|index| self.later.remove(index).1(self)).is_some()
    }
}
