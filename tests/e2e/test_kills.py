"""SIGKILL at every step. `python -m lab.kills` has longer sweeps."""

import random
import time

import pytest

from lab.kills import (
    Setting,
    is_certain,
    replay_steps,
    run_steps,
    survive_kill,
    survive_killed_recovery,
    survive_killed_replay,
    survive_random_kill,
)
from lab.lake_trial import new_lake_trial
from lab.serving_trial import new_serving_trial

pytestmark = pytest.mark.slow

FIRST_RUN = Setting(journal_on_s3=False, has_earlier_run=False)
LATER_RUN = Setting(journal_on_s3=False, has_earlier_run=True)
ON_S3 = Setting(journal_on_s3=True, has_earlier_run=True)
SHARES = range(4)


@pytest.mark.parametrize("share", SHARES)
def test_kill_at_every_step_leaves_all_or_none(trial, share):
    steps = run_steps(trial, LATER_RUN)
    assert {"journal.begin#1", "journal.outcome#1", "journal.published#1", "journal.done#1"} <= set(steps)
    for step in sorted(steps)[share :: len(SHARES)]:
        print(step)
        survive_kill(trial, LATER_RUN, step)


@pytest.mark.parametrize("share", SHARES)
def test_replay_killed_at_every_step_leaves_each_row_in_the_quarantine_or_in_all_outputs(trial, share):
    steps = replay_steps(trial, journal_on_s3=False)
    assert {"journal.outcome#1", "file.deleted#1", "sql.committed#3"} <= set(steps)
    for step in steps[share :: len(SHARES)]:
        print(step)
        survive_killed_replay(trial, False, step)


@pytest.mark.parametrize("share", SHARES)
def test_kill_at_every_step_leaves_each_delta_table_wholly_as_before_or_as_after(share):
    with new_lake_trial() as trial:
        steps = run_steps(trial, LATER_RUN)
        assert {"delta.files_published#3", "delta.committed#3"} <= set(steps)
        for step in sorted(steps)[share :: len(SHARES)]:
            print(step)
            survive_kill(trial, LATER_RUN, step)


def test_first_run_killed_while_it_creates_delta_tables_leaves_each_whole_or_absent():
    with new_lake_trial() as trial:
        steps = [step for step in run_steps(trial, FIRST_RUN) if step.startswith("delta.")]
        assert {"delta.files_published#3", "delta.committed#3"} <= set(steps)
        for step in steps:
            print(step)
            survive_kill(trial, FIRST_RUN, step)


def test_kill_leaves_each_row_once_in_a_topic_and_in_cassandra():
    with new_serving_trial() as trial:
        steps = run_steps(trial, FIRST_RUN)
        assert {"kafka.marked#1", "kafka.committed#1", "cassandra.table_created#1", "cassandra.marked#1"} <= set(steps)
        for step in filter(is_certain, steps):
            if step.startswith(("kafka.", "cassandra.", "output.", "journal.outcome", "journal.published")):
                print(step)
                survive_kill(trial, FIRST_RUN, step)


def test_first_run_killed_while_it_creates_things_leaves_all_or_none(trial):
    steps = [step for step in run_steps(trial, FIRST_RUN) if step.startswith(("journal.", "sql.", "file.folder"))]
    assert "sql.table_created#3" in steps
    for step in steps:
        print(step)
        survive_kill(trial, FIRST_RUN, step)


def test_kill_at_every_record_of_a_journal_on_s3_leaves_all_or_none(trial):
    steps = [step for step in run_steps(trial, ON_S3) if step.startswith(("journal.", "task.accepted"))]
    assert "journal.outcome#1" in steps
    for step in steps:
        print(step)
        survive_kill(trial, ON_S3, step)


def test_first_run_killed_before_its_first_record_leaves_no_lease(trial):
    survive_kill(trial, Setting(journal_on_s3=True, has_earlier_run=False), "job.locked#1")


@pytest.mark.parametrize("step", ["output.prepared#6", "journal.outcome#1"], ids=["undoing", "publishing"])
def test_recovery_killed_at_every_step_ends_the_same_way(trial, step):
    recovery_steps = survive_kill(trial, LATER_RUN, step)
    assert "journal.done#1" in recovery_steps
    for recovery_step in recovery_steps:
        print(recovery_step)
        assert survive_killed_recovery(trial, LATER_RUN, step, recovery_step) or not is_certain(recovery_step)


def test_kills_at_random_moments_leave_all_or_none(trial):
    FIRST_RUN.arrange(trial)
    started = time.monotonic()
    trial.run()
    seconds, rng = time.monotonic() - started, random.Random(1)
    for _ in range(10):
        survive_random_kill(trial, FIRST_RUN, rng, seconds)
