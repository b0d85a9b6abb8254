"""Kill the real binary, and check that every output ends with all of the run's rows or none.

steps    kills a debug build at each step of a run; after each, kills one recovery after another, each a step later
pairs    kills a debug build at each step of a run and then at each step of its first recovery, which takes hours
lake     is as steps, for a job with Delta tables and Azure
serving  is as steps, for a job with Kafka and Cassandra
replay   kills a debug build at each step of a replay
random   kills any build at random moments of a run, and often of its recovery too
"""

import argparse
import itertools
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from lab.command import Ended, wait
from lab.lake_trial import new_lake_trial
from lab.serving_trial import new_serving_trial
from lab.trial import Trial, new_trial

KILLED = -signal.SIGKILL


@dataclass(frozen=True)
class Setting:
    journal_on_s3: bool
    # Without an earlier run, the killed one has to create the journal, the folders and the tables.
    has_earlier_run: bool
    rows_per_file: int = 40

    @property
    def before(self) -> list[int]:
        return [0] if self.has_earlier_run else []

    def arrange(self, trial: Trial) -> None:
        trial.reset(self.journal_on_s3, self.rows_per_file)
        for batch in self.before:
            trial.use_batch(batch)
            trial.run()
        trial.use_batch(1)


def steps_of(ended: Ended) -> list[str]:
    """Name each step that a process listed, as `STEP#N` for the Nth time that it passed STEP."""
    passed: Counter[str] = Counter()
    steps = []
    for line in ended.stderr.splitlines():
        if line.startswith("fail point: "):
            step = line.removeprefix("fail point: ")
            passed[step] += 1
            steps.append(f"{step}#{passed[step]}")
    return steps


def is_certain(step: str) -> bool:
    """Whether every run reaches a step that one run listed. Two threads may or may not both create a folder, and a
    step that was retried is listed twice."""
    return step.endswith("#1")


def run_steps(trial: Trial, setting: Setting) -> list[str]:
    setting.arrange(trial)
    return steps_of(trial.run(FANFOLD_FAIL_POINT="list"))


def kill_at(trial: Trial, setting: Setting, step: str) -> bool:
    """Kill a run at a step, and say whether it had committed."""
    setting.arrange(trial)
    ended = trial.run(status=None, FANFOLD_FAIL_POINT=f"kill@{step}")
    ended.expect(0 if ended.status == 0 and not is_certain(step) else KILLED)
    return has_committed(trial, setting)


def has_committed(trial: Trial, setting: Setting) -> bool:
    """Call this before any recovery, when the only outcome that a run can have is its own commit."""
    committed = trial.has_outcome(len(setting.before) + 1)
    if committed:
        trial.check_while_unfinished(setting.before)
    else:
        trial.check(setting.before)
    return committed


def recover_and_rerun(trial: Trial, setting: Setting, committed: bool, **env: str) -> Ended:
    recovery = trial.recover(status=0, **env)
    trial.check([*setting.before, 1] if committed else setting.before)
    trial.check_nothing_left_over()
    outcomes = trial.run().outcomes
    if outcomes != ["skipped" if committed else "committed"]:
        raise AssertionError(f"the rerun gave {outcomes}")
    trial.check([*setting.before, 1])
    trial.check_nothing_left_over()
    return recovery


def survive_kill(trial: Trial, setting: Setting, step: str) -> list[str]:
    """Kill a run at a step, check the recovery and a rerun, and return the recovery's steps."""
    committed = kill_at(trial, setting, step)
    return steps_of(recover_and_rerun(trial, setting, committed, FANFOLD_FAIL_POINT="list"))


def survive_killed_recovery(trial: Trial, setting: Setting, step: str, recovery_step: str) -> bool:
    """Kill a run and then its recovery. Say whether the recovery reached its step, which depends on how far the
    run's other threads had got."""
    committed = kill_at(trial, setting, step)
    recovery = trial.recover(status=None, FANFOLD_FAIL_POINT=f"kill@{recovery_step}")
    recovery.expect(KILLED if recovery.status else 0)
    recover_and_rerun(trial, setting, committed)
    return recovery.status == KILLED


def survive_killed_recoveries(trial: Trial, setting: Setting, step: str) -> int:
    """Kill a run, then its recovery at the first step, the next recovery at the second, and so on until one ends.
    Return how many were killed."""
    committed, killed = kill_at(trial, setting, step), 0
    while (recovery := trial.recover(status=None, FANFOLD_FAIL_POINT=f"kill@*#{killed + 1}")).status:
        recovery.expect(KILLED)
        killed += 1
    recover_and_rerun(trial, setting, committed)
    return killed


def survive_random_kill(trial: Trial, setting: Setting, rng: random.Random, seconds: float) -> str:
    """Kill a run within `seconds`, and half of the time its recovery too. Say where the kill fell."""

    def kill(command: str, within: float) -> Ended:
        process = trial.fanfold.start(command, trial.job)
        time.sleep(rng.uniform(0, within))
        process.kill()
        ended = wait(process)
        return ended.expect(KILLED if ended.status else 0)

    setting.arrange(trial)
    was_killed = kill("run", seconds).status == KILLED
    committed = has_committed(trial, setting)
    if rng.random() < 0.5:
        kill("recover", seconds / 2)
    recover_and_rerun(trial, setting, committed)
    return "missed" if not was_killed else "after the outcome" if committed else "before the outcome"


def arrange_replay(trial: Trial, journal_on_s3: bool) -> None:
    trial.reset(journal_on_s3)
    # A replay refuses an output that is replaced.
    trial.fanfold.env["FOLDER_MODE"] = "append"
    trial.use_batch(0)
    trial.run()


def replay_steps(trial: Trial, journal_on_s3: bool) -> list[str]:
    arrange_replay(trial, journal_on_s3)
    return sorted(steps_of(trial.replay(FANFOLD_FAIL_POINT="list")))


def survive_killed_replay(trial: Trial, journal_on_s3: bool, step: str) -> None:
    """Check that each row is in the quarantine or in all outputs, once, after a recovery and after another replay."""
    arrange_replay(trial, journal_on_s3)
    ended = trial.replay(status=None, FANFOLD_FAIL_POINT=f"kill@{step}")
    ended.expect(0 if ended.status == 0 and not is_certain(step) else KILLED)
    committed = trial.has_outcome(2)
    if not committed:
        trial.check([0])
    trial.recover()
    trial.check([0], is_replayed=committed)
    trial.check_nothing_left_over()
    trial.replay()
    trial.check([0], is_replayed=True)
    trial.fanfold("verify", trial.job)


def sweep_replay(share: int, shares: int, journals: list[bool]) -> Counter[str]:
    tally: Counter[str] = Counter()
    with new_trial() as trial:
        for on_s3 in journals:
            for step in replay_steps(trial, on_s3)[share::shares]:
                survive_killed_replay(trial, on_s3, step)
                tally["steps of replays"] += 1
    return tally


def sweep_steps(share: int, shares: int, settings: list[Setting], mode: str) -> Counter[str]:
    tally, pairs = Counter[str](), mode == "pairs"
    with {"lake": new_lake_trial, "serving": new_serving_trial}.get(mode, new_trial)() as trial:
        for setting in settings:
            for step in sorted(run_steps(trial, setting))[share::shares]:
                print(f"{setting}: {step}", flush=True)
                recovery_steps = survive_kill(trial, setting, step)
                tally["steps of runs"] += 1
                if not pairs:
                    tally["recoveries killed"] += survive_killed_recoveries(trial, setting, step)
                for recovery_step in recovery_steps if pairs else []:
                    tally["recoveries killed"] += survive_killed_recovery(trial, setting, step, recovery_step)
    return tally


def sweep_moments(seed: int, kills: int, settings: list[Setting]) -> Counter[str]:
    rng, tally = random.Random(seed), Counter[str]()
    with new_trial() as trial:

        def timed() -> Iterator[tuple[Setting, float]]:
            for setting in settings:
                setting.arrange(trial)
                started = time.monotonic()
                trial.run()
                yield setting, time.monotonic() - started

        for setting, seconds in itertools.cycle(timed()):
            if tally.total() - tally["missed"] == kills:
                break
            try:
                tally[survive_random_kill(trial, setting, rng, seconds)] += 1
            except AssertionError as failure:
                print(f"{setting}: {failure}", flush=True)
                tally["FAILED"] += 1
            if tally.total() % 50 == 0:
                print(f"seed {seed}: {dict(tally)}", flush=True)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["steps", "pairs", "lake", "serving", "replay", "random"])
    parser.add_argument("--kills", type=int, default=1000, help="for random; kills that come too late do not count")
    parser.add_argument("--seed", type=int, default=0, help="for random")
    parser.add_argument("--journal", choices=["local", "s3"], help="default: both")
    parser.add_argument("--run", choices=["first", "later"], help="which run of the job to kill; default: both")
    parser.add_argument("--workers", type=int, default=3)
    args = parser.parse_args()

    journals = [args.journal == "s3"] if args.journal else [False, True]
    runs = [args.run == "later"] if args.run else [False, True]
    rows = 400 if args.mode == "random" else 40
    settings = [Setting(on_s3, later, rows) for on_s3 in journals for later in runs]
    with ProcessPoolExecutor(args.workers) as pool:
        work = [
            pool.submit(sweep_replay, share, args.workers, journals)
            if args.mode == "replay"
            else pool.submit(sweep_steps, share, args.workers, settings, args.mode)
            if args.mode != "random"
            else pool.submit(sweep_moments, args.seed + share, len(range(share, args.kills, args.workers)), settings)
            for share in range(args.workers)
        ]
        tally = sum((part.result() for part in work), Counter[str]())
    print(dict(tally))
    sys.exit(tally["FAILED"] > 0)


if __name__ == "__main__":
    main()
