//! A seeded simulation of the real driver, committer, journal, lease, pruning and ledger.
//!
//! Processes share one thread and a paused clock, and reach a [world](world::World) in memory through calls that fail,
//! stall and crash them. The seed decides everything, so a failure replays exactly. docs/journal.md has the commands.

mod faults;
mod files;
mod invariants;
mod process;
mod scenario;
mod scripted;
mod source;
mod staging;
mod store;
mod story;
mod tables;
mod world;

use std::cell::Cell;
use std::num::NonZero;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use self::scenario::play;
use self::story::Played;

macro_rules! safeguards {
    ($($name:ident),* $(,)?) => {
        /// Each is taken out where `without!` names it.
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub(crate) enum Safeguard { $($name),* }

        const SAFEGUARDS: &[Safeguard] = &[$(Safeguard::$name),*];
    };
}

safeguards![
    RecoveryBeforeRun,
    BeginIsWrittenOnce,
    FloorCheckAfterBegin,
    FreshAttemptIds,
    OneReceiptPerTask,
    OutcomeIsWrittenOnce,
    ReadBackWhenTaken,
    ReadBackAfterError,
    NoUndoWhileUnknown,
    FloorCheckAfterOutcome,
    AbortBeforeUndo,
    FenceOfTheSink,
    PublishedBeforeCleanup,
    SweepOfSinks,
    SweepOfScratch,
    FloorBeforeDelete,
    KeepingTheLatestCommit,
    NoPruningWhileUnfinished,
    SparingLaterState,
    RecheckOfMissingState,
];

thread_local! {
    static REMOVED: Cell<Option<Safeguard>> = const { Cell::new(None) };
}

impl Safeguard {
    pub(crate) fn is_removed(self) -> bool {
        REMOVED.get() == Some(self)
    }
}

/// Plays the seeds on all cores, and gives the lowest that breaks an invariant.
fn first_failure(seeds: Range<u64>, removed: Option<Safeguard>) -> Option<u64> {
    let (next, end) = (AtomicU64::new(seeds.start), AtomicU64::new(seeds.end));
    let work = || {
        REMOVED.set(removed);
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= end.load(Ordering::Relaxed) {
                break;
            }
            if play(seed, false).violation.is_some() {
                end.fetch_min(seed, Ordering::Relaxed);
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    Some(end.into_inner()).filter(|&seed| seed < seeds.end)
}

/// `FANFOLD_SEEDS` is a range such as `0..100000`, or one seed.
fn chosen_seeds() -> Range<u64> {
    let text = std::env::var("FANFOLD_SEEDS").unwrap_or_else(|_| "0..500".to_owned());
    let number = |text: &str| text.parse::<u64>().expect("FANFOLD_SEEDS is a range such as 0..100000, or one seed");
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn every_seed_keeps_the_invariants() {
    let seeds = chosen_seeds();
    assert!(!seeds.is_empty(), "FANFOLD_SEEDS names no seeds");
    if let Some(seed) = first_failure(seeds, None) {
        let Played { violation, trace } = play(seed, true);
        panic!("{}\nseed {seed}: {}; replay it with FANFOLD_SEEDS={seed}", trace.join("\n"), violation.unwrap());
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        let trace = play(seed, true).trace;
        assert!(trace.len() > 20);
        assert_eq!(trace, std::thread::spawn(move || play(seed, true).trace).join().unwrap());
    }
}

#[test]
fn removing_any_safeguard_fails_some_seed() {
    let mut needless = Vec::new();
    for &safeguard in SAFEGUARDS {
        let Some(seed) = first_failure(0..1500, Some(safeguard)) else {
            needless.push(safeguard);
            continue;
        };
        assert_eq!(play(seed, false).violation, None, "seed {seed} fails with every safeguard in place");
        REMOVED.set(Some(safeguard));
        println!("without {safeguard:?}, seed {seed}: {}", play(seed, false).violation.unwrap());
        REMOVED.set(None);
    }
    assert_eq!(needless, []);
}
