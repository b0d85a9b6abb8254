//! Stories whose faults are picked by hand. Each also ends with the check of every invariant.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::faults::Effect::{After, Before, Late};
use super::faults::Fault::{self, Crash, Partition, Refusal, Stall};
use super::faults::{Effect, Step, Trap};
use super::process::{LEASE, Process};
use super::staging::FOLDER;
use super::store::{JOB, keys_in, store_of};
use super::story::{self, Batch, Launch, Played, Setup, calm_down, let_leases_lapse, start};
use super::world::{Ending, Row, Shared};
use crate::ErrorKind::{Busy, Refused, Stopped, Unfinished};
use crate::Job;
use crate::Outcome::{Aborted, Committed, Skipped};
use crate::host::lock;
use crate::output::Mode;

const RECOVER: Launch = Launch { only_recovers: true, ..load(0) };
const COMMITTED: Option<Ending> = Some(Ok(Some(Committed)));

const fn load(key: u8) -> Launch {
    Launch { only_recovers: false, batch: Batch::Key(key), tasks: 2, is_forced: false, is_dry: false }
}

struct Script {
    world: Shared,
    setup: Setup,
}

fn script(steps: impl AsyncFnOnce(&Script)) {
    let Played { violation, trace } = story::tell(0, true, async |world| {
        lock(world).is_scripted = true;
        let outputs = vec![(FOLDER, Mode::Append), ("table", Mode::Append)];
        let script = Script { world: world.clone(), setup: Setup { outputs, kept_runs: 1 } };
        steps(&script).await;
        story::end(world, &script.setup, RECOVER).await;
    });
    assert_eq!(violation, None, "after\n{}", trace.join("\n"));
}

impl Script {
    /// Runs a process until it ends, crashes or stalls. Processes are numbered from 0.
    async fn run(&self, launch: Launch, traps: impl IntoIterator<Item = Trap>) -> Option<Ending> {
        let process = start(&self.world, &self.setup, launch, Vec::from_iter(traps), false);
        process.gave_way.cancelled().await;
        self.ending(process.id)
    }

    async fn run_later(&self, launch: Launch) -> Option<Ending> {
        let_leases_lapse().await;
        self.run(launch, []).await
    }

    /// Lets a stalled process run to its end.
    async fn resume(&self, process: usize) -> Option<Ending> {
        calm_down(&self.world).await;
        self.ending(process)
    }

    fn ending(&self, process: usize) -> Option<Ending> {
        lock(&self.world).results.get(&process).copied()
    }

    /// The rows of the folder, which must be those of the table too.
    fn rows(&self) -> Vec<Row> {
        let world = lock(&self.world);
        let mut rows = Vec::from_iter(world.folder.visible.values().copied());
        rows.sort();
        assert_eq!(rows, world.database.tables.get("table").cloned().unwrap_or_default());
        rows
    }

    fn keys(&self, folder: &str) -> Vec<String> {
        let folder = format!("{JOB}/{folder}/");
        keys_in(&lock(&self.world), &folder).map(|key| key[folder.len()..].to_owned()).collect()
    }
}

fn rows_of(processes: &[usize]) -> Vec<Row> {
    processes.iter().flat_map(|&process| [(process, 0), (process, 1)]).collect()
}

/// Tells a story once for each call of the process that it gives the trap to, until that process gets through.
fn at_every_call(fault: Fault, effect: Effect, steps: impl AsyncFn(&Script, Trap) -> bool) {
    let mut calls = 0;
    let mut sprang = true;
    while sprang {
        script(async |script| sprang = steps(script, Trap::after(calls, fault, effect)).await);
        calls += 1;
    }
    assert!(calls > 20, "only {calls} calls were tried");
}

#[test]
fn a_crash_after_any_call_and_a_rerun_leave_one_copy() {
    at_every_call(Crash, Before, async |script, trap| {
        let crashed = script.run(load(1), [trap]).await.is_none();
        let rerun = script.run_later(load(1)).await;
        assert_eq!(script.rows(), rows_of(if rerun == COMMITTED { &[1] } else { &[0] }));
        crashed
    });
}

#[test]
fn a_recovery_that_is_killed_after_any_call_is_ended_the_same_way_by_the_next() {
    for (outcome_lands, rows) in [(Before, rows_of(&[0])), (After, Vec::new())] {
        at_every_call(Crash, Before, async |script, trap| {
            script.run(load(1), [Trap::at(Step::Outcome, Crash, outcome_lands)]).await;
            let_leases_lapse().await;
            let crashed = script.run(RECOVER, [trap]).await.is_none();
            assert!(script.run_later(RECOVER).await.unwrap().is_ok());
            assert_eq!(script.rows(), rows);
            crashed
        });
    }
}

#[test]
fn a_driver_paused_at_any_call_changes_nothing_after_others_have_run_and_pruned() {
    at_every_call(Stall, After, async |script, trap| {
        let stalled = script.run(load(1), [trap]).await.is_none();
        for key in [1, 2] {
            assert!(script.run_later(load(key)).await.unwrap().is_ok());
        }
        let before = script.rows();
        assert_eq!(before.len(), 4);
        script.resume(0).await;
        assert_eq!(script.rows(), before);
        stalled
    });
}

#[test]
fn one_timeout_or_503_at_any_call_is_retried() {
    for effect in [Before, After] {
        for calls in 0..45 {
            script(async |script| {
                assert_eq!(script.run(load(1), [Trap::after(calls, Fault::Error, effect)]).await, COMMITTED);
                assert_eq!(script.rows(), rows_of(&[0]));
            });
        }
    }
}

#[test]
fn an_outcome_that_is_stored_although_the_call_fails_is_committed() {
    for fault in [Fault::Error, Refusal] {
        script(async |script| {
            assert_eq!(script.run(load(1), [Trap::at(Step::Outcome, fault, Before)]).await, COMMITTED);
            assert_eq!(script.rows(), rows_of(&[0]));
        });
    }
}

#[test]
fn an_unknown_outcome_undoes_nothing_and_recovery_follows_what_was_stored() {
    for (effect, outcome, rows) in [(Before, Committed, rows_of(&[0])), (After, Aborted, Vec::new())] {
        script(async |script| {
            assert_eq!(script.run(load(1), [Trap::at(Step::Outcome, Partition, effect)]).await, Some(Err(Unfinished)));
            assert_eq!((script.rows().len(), script.keys("staging").len()), (0, 2));
            assert_eq!(script.run_later(RECOVER).await, Some(Ok(Some(outcome))));
            assert_eq!(script.rows(), rows);
        });
    }
}

#[test]
fn a_commit_that_lands_after_its_driver_won_the_abort_counts_for_nothing() {
    script(async |script| {
        assert_eq!(script.run(load(1), [Trap::at(Step::Outcome, Refusal, Late)]).await, Some(Err(Refused)));
        calm_down(&script.world).await;
        assert_eq!(script.run(load(1), []).await, COMMITTED);
        assert_eq!(script.rows(), rows_of(&[1]));
    });
}

#[test]
fn a_full_disk_aborts_cleanly_and_leaves_nothing_to_recover() {
    script(async |script| {
        let traps = [Trap::at(Step::Stage, Refusal, After), Trap::at(Step::Outcome, Refusal, After)];
        assert_eq!(script.run(load(1), traps).await, Some(Err(Refused)));
        assert_eq!(script.keys("staging"), [""; 0]);
        assert_eq!(script.run(RECOVER, []).await, Some(Ok(None)));
    });
}

#[test]
fn a_driver_that_was_taken_over_reports_the_outcome_that_stands() {
    for (effect, ending, rows) in [(After, Some(Err(Refused)), Vec::new()), (Before, COMMITTED, rows_of(&[0]))] {
        script(async |script| {
            script.run(load(1), [Trap::at(Step::Outcome, Stall, effect)]).await;
            script.run_later(RECOVER).await;
            assert_eq!((script.resume(0).await, script.rows()), (ending, rows));
        });
    }
}

#[test]
fn a_driver_whose_run_was_pruned_reports_that_its_outcome_is_unknown() {
    script(async |script| {
        script.run(load(1), [Trap::at(Step::Outcome, Stall, After)]).await;
        script.run_later(load(1)).await;
        assert_eq!(script.resume(0).await, Some(Err(Unfinished)));
        assert_eq!(script.rows(), rows_of(&[1]));
    });
}

#[test]
fn a_late_floor_that_keeps_a_superseded_commit_leaves_the_journal_readable() {
    script(async |script| {
        let dry = Launch { is_dry: true, ..load(9) };
        script.run(load(1), []).await;
        script.run(dry, []).await;
        // Three processes fail to mark run 3 as done, and the last pauses before it begins run 5.
        let fails_to_mark = || Trap::at(Step::Mark, Refusal, After);
        script.run(dry, [fails_to_mark()]).await;
        script.run(dry, [fails_to_mark()]).await;
        script.run(load(2), [fails_to_mark(), Trap::at(Step::Begin, Stall, After)]).await;
        // A recovery ends run 3, and its floor, which keeps run 1, is held up until run 5 has pruned that.
        let_leases_lapse().await;
        script.run(RECOVER, [Trap::at(Step::Floor, Crash, Late)]).await;
        lock(&script.world).hasten();
        sleep(LEASE).await;
        assert_eq!(script.resume(4).await, COMMITTED);
        let records = script.keys("records").join(" ");
        assert!(records.contains("4.floor") && !records.contains("1.begin"), "{records}");
        assert_eq!(script.run_later(load(1)).await, Some(Ok(Some(Skipped))));
    });
}

#[test]
fn a_live_driver_keeps_its_lease_for_longer_than_its_length() {
    script(async |script| {
        // It waits for a lock in the database that another client holds.
        lock(&script.world).database.lock_for(LEASE * 5);
        start(&script.world, &script.setup, load(1), Vec::new(), false);
        sleep(LEASE * 3).await;
        let asked = Instant::now();
        assert_eq!(script.run(load(2), []).await, Some(Err(Busy)));
        assert!(asked.elapsed() < LEASE / 2);
        assert_eq!(script.resume(0).await, COMMITTED);
        assert_eq!(script.keys("lease"), [""; 0]);
    });
}

#[test]
fn a_dead_drivers_lease_is_taken_after_one_length_and_at_once_if_it_is_old() {
    for (age, wait) in [(Duration::ZERO, LEASE), (LEASE * 2, Duration::ZERO)] {
        script(async |script| {
            script.run(load(1), [Trap::at(Step::Stage, Crash, Before)]).await;
            sleep(age).await;
            let asked = Instant::now();
            assert_eq!(script.run(load(1), []).await, COMMITTED);
            assert_eq!(asked.elapsed().as_secs(), wait.as_secs());
        });
    }
}

#[test]
fn status_sees_a_lease_until_it_lapses_and_a_stop_ends_only_the_wait_for_it() {
    script(async |script| {
        script.run(load(1), [Trap::at(Step::Stage, Crash, Before)]).await;
        let process = Process::driver(&script.world, 0, Vec::new(), false);
        let mut job = Job::new(JOB).journal(store_of(&process)).on_event(|_| {});
        job.spec.host = process.host();
        job.stop_handle().stop();
        assert!(job.status().await.unwrap().running);
        assert_eq!(job.recover().await.unwrap_err().kind(), Stopped);
        let_leases_lapse().await;
        assert!(!job.status().await.unwrap().running);
        assert_eq!(job.recover().await.unwrap().unwrap().outcome, Aborted);
    });
}
