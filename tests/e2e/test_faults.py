"""Pauses, signals, outages and lost machines, through the real binary and real servers."""

import itertools
import re
import resource
import shutil

import pytest

from lab import servers
from lab.command import paused
from lab.kills import KILLED, Setting
from lab.proxy import Fault, s3_proxy
from lab.readers import sql
from lab.trial import JOB

LOCAL = Setting(journal_on_s3=False, has_earlier_run=True)
ON_S3 = Setting(journal_on_s3=True, has_earlier_run=True)
LAST_PREPARE = "output.prepared#6"


def paused_at(trial, step, **env):
    return paused(trial.fanfold, JOB, step, **env)


def check_settled(trial, batches):
    trial.check(batches)
    trial.check_nothing_left_over()


@pytest.mark.parametrize("name", ["term", "int"])
@pytest.mark.parametrize("step", ["journal.begin", "task.wrote#3", "output.prepared#4", LAST_PREPARE])
def test_signal_before_the_outcome_aborts_cleanly(trial, name, step):
    LOCAL.arrange(trial)
    assert trial.run(status=1, FANFOLD_FAIL_POINT=f"{name}@{step}").outcomes == ["aborted"]
    check_settled(trial, [0])


@pytest.mark.parametrize("name", ["term", "int"])
@pytest.mark.parametrize("step", ["journal.outcome", "output.published#2"])
def test_signal_after_the_outcome_finishes_publishing(trial, name, step):
    LOCAL.arrange(trial)
    assert trial.run(FANFOLD_FAIL_POINT=f"{name}@{step}").outcomes == ["committed"]
    check_settled(trial, [0, 1])


def test_second_process_exits_with_4_and_the_first_commits(trial):
    LOCAL.arrange(trial)
    with paused_at(trial, "task.accepted") as resume:
        assert "another process" in trial.run(status=4).stderr
        trial.recover(status=4)
        resume().expect(0)
    check_settled(trial, [0, 1])


@pytest.mark.parametrize("step", ["journal.begin", "task.wrote#3", "task.accepted#2", "output.prepared#3"])
def test_driver_paused_before_its_outcome_changes_nothing_after_a_takeover(trial, step):
    ON_S3.arrange(trial)
    with paused_at(trial, step) as resume:
        trial.use_batch(2)
        assert trial.run().outcomes == ["aborted", "committed"]
        assert resume().expect(1).outcomes == ["aborted"]
    trial.check([0, 2])
    trial.recover()
    check_settled(trial, [0, 2])


def test_paused_driver_holds_its_server_locks_for_a_few_leases_only(trial):
    ON_S3.arrange(trial)
    with paused_at(trial, LAST_PREPARE) as resume:
        # SQLite has no server to free a frozen process's lock, so the other run gets a file of its own.
        trial.use_batch(2)
        elsewhere = trial.folder / "elsewhere"
        assert trial.run(OUT=str(elsewhere)).outcomes == ["aborted", "committed"]
        assert resume().expect(1).outcomes == ["aborted"]
    found, expected = trial.contents(), trial.expected([0, 2])
    assert [found[name] for name in ("lake", "postgres", "mysql")] == [expected["lake"]] * 3
    assert found["sqlite"] == trial.expected([0])["sqlite"]


def test_driver_paused_while_publishing_changes_nothing_after_a_takeover(trial):
    ON_S3.arrange(trial)
    with paused_at(trial, "output.published#6") as resume:
        trial.use_batch(2)
        assert trial.run().outcomes == ["committed", "committed"]
        assert resume().expect(0).outcomes == ["committed"]
    trial.recover()
    check_settled(trial, [0, 1, 2])


def test_fresh_machine_recovers_from_the_journals_url_and_then_loads_its_own_batch(trial, tmp_path):
    ON_S3.arrange(trial)
    killed_input = trial.fanfold.env["INPUT"]
    trial.run(status=KILLED, FANFOLD_FAIL_POINT="kill@journal.outcome")
    shutil.rmtree(killed_input)
    trial.use_batch(2)
    job = shutil.copy(JOB, tmp_path)

    old, new = trial.fanfold("run", job, "--json", env={"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}).runs

    assert (old["outcome"], new["outcome"]) == ("committed", "committed")
    assert old["run"] != new["run"]
    check_settled(trial, [0, 1, 2])


def test_output_that_cannot_publish_blocks_the_job_until_it_is_mended(trial):
    LOCAL.arrange(trial)
    trial.run(status=KILLED, FANFOLD_FAIL_POINT="kill@journal.outcome")
    sql(trial.databases["postgres"], "alter table sales add constraint closed check (id < 0) not valid")

    ended = trial.recover(status=3)
    assert ended.outcomes == ["unfinished"]
    assert "output `postgres`" in ended.stderr and "closed" in ended.stderr
    assert trial.contents() == trial.expected([0, 1]) | {"postgres": trial.expected([0])["postgres"]}
    trial.use_batch(2)
    trial.run(status=3)
    trial.run("--dry-run", status=3)
    assert "unfinished" in trial.fanfold("status", JOB, status=None).stdout

    sql(trial.databases["postgres"], "alter table sales drop constraint closed")
    assert trial.run().outcomes == ["committed", "committed"]
    check_settled(trial, [0, 1, 2])


def test_abandoned_output_lacks_that_run_and_the_job_goes_on(trial):
    LOCAL.arrange(trial)
    trial.run(status=KILLED, FANFOLD_FAIL_POINT="kill@journal.outcome")
    sql(trial.databases["postgres"], "alter table sales add constraint closed check (id < 0) not valid")

    assert "postgres" in trial.recover("--abandon", "postgres").stderr
    trial.check_nothing_left_over()
    sql(trial.databases["postgres"], "alter table sales drop constraint closed")
    assert "output `postgres`" in trial.run(status=1).stderr
    trial.use_batch(2)
    trial.run()
    assert trial.contents() == trial.expected([0, 1, 2]) | {"postgres": trial.expected([0, 2])["postgres"]}


def test_expired_upload_leaves_the_run_unfinished(trial):
    LOCAL.arrange(trial)
    trial.run(status=KILLED, FANFOLD_FAIL_POINT="kill@journal.outcome")
    key, client, name = trial.bucket.pending_uploads()[0], trial.bucket.client, trial.bucket.name
    (upload,) = client.list_multipart_uploads(Bucket=name, Prefix=key)["Uploads"]
    client.abort_multipart_upload(Bucket=name, Key=key, UploadId=upload["UploadId"])

    assert "output `lake`" in trial.recover(status=3).stderr
    trial.recover("--abandon", "lake")
    trial.check_nothing_left_over()


def test_recovery_refuses_a_database_that_is_not_the_recorded_one(trial, postgres):
    LOCAL.arrange(trial)
    trial.run(status=KILLED, FANFOLD_FAIL_POINT="kill@journal.outcome")
    assert "output `postgres`" in trial.recover(status=3, POSTGRES_URL=postgres).stderr
    assert sql(postgres, "select count(*) from pg_tables where schemaname = 'public'") == [(0,)]
    trial.recover(LAKE=f"{trial.bucket.url}/moved")
    check_settled(trial, [0, 1])


DAMAGE = {
    "cut short": lambda text: text[: len(text) // 2],
    "altered": lambda text: re.sub(r'"rows":(\d)', r'"rows":9\1', text),
    "newer version": lambda text: text.replace('{"version":2', '{"version":99', 1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_outcome_is_refused_and_no_data_is_touched(trial, damage):
    LOCAL.arrange(trial)
    trial.run(status=KILLED, FANFOLD_FAIL_POINT="kill@journal.outcome")
    (record,) = trial.folder.glob("journal/trial/records/*2.outcome.json")
    whole = record.read_text()
    record.write_text(DAMAGE[damage](whole))

    for ended in (trial.recover(status=1), trial.run(status=1)):
        assert damage in ended.stderr and record.name in ended.stderr
    trial.check([0])

    record.write_text(whole)
    trial.recover()
    check_settled(trial, [0, 1])


@pytest.mark.parametrize("step", ["task.accepted", LAST_PREPARE, "journal.outcome"])
def test_database_restart_is_survived(trial, step):
    with servers.postgres() as server:
        trial.databases["postgres"] = trial.fanfold.env["POSTGRES_URL"] = server.url
        LOCAL.arrange(trial)
        with paused_at(trial, step) as resume:
            server.stop()
            server.start()
            assert resume().expect(0).outcomes == ["committed"]
        check_settled(trial, [0, 1])


@pytest.mark.parametrize(("step", "status", "batches"), [("task.accepted", 1, [0]), ("journal.outcome", 3, [0, 1])])
def test_database_that_stays_down_aborts_the_run_or_leaves_it_recoverable(trial, step, status, batches):
    with servers.postgres() as server:
        trial.databases["postgres"] = trial.fanfold.env["POSTGRES_URL"] = server.url
        LOCAL.arrange(trial)
        with paused_at(trial, step, RETRY_FOR="300ms") as resume:
            server.stop()
            assert "output `postgres`" in resume().expect(status).stderr
        server.start()
        trial.recover()
        check_settled(trial, batches)


@pytest.fixture
def proxy(trial):
    with s3_proxy(trial.bucket.aws["AWS_ENDPOINT_URL"]) as proxy:
        trial.fanfold.env["AWS_ENDPOINT_URL"] = proxy.endpoint
        ON_S3.arrange(trial)
        yield proxy


@pytest.mark.parametrize("fault", [Fault.BUSY, Fault.DOWN, Fault.LOST_REPLY])
def test_s3_that_fails_every_seventh_request_is_survived(trial, proxy, fault):
    requests = itertools.count(1)
    proxy.fault = lambda method, path: fault if next(requests) % 7 == 0 else Fault.NONE
    ended = trial.run(status=None)
    assert proxy.injected > 5
    proxy.fault = lambda method, path: Fault.NONE
    trial.recover()
    assert (ended.status, ended.outcomes) in [(0, ["committed"]), (1, ["aborted"])], ended.stderr
    check_settled(trial, [0] if ended.status else [0, 1])


def test_outcome_that_is_stored_but_reported_as_failed_is_committed(trial, proxy):
    proxy.fault = lambda method, path: Fault.LOST_REPLY if method == "PUT" and "outcome" in path else Fault.NONE
    assert trial.run().outcomes == ["committed"]
    assert proxy.injected > 0
    check_settled(trial, [0, 1])


@pytest.mark.parametrize(("write", "batches"), [(Fault.LOST_REPLY, [0, 1]), (Fault.BUSY, [0])])
def test_unknown_outcome_undoes_nothing_and_recovery_settles_it(trial, proxy, write, batches):
    proxy.fault = lambda method, path: (
        Fault.NONE if "2.outcome" not in path else write if method == "PUT" else Fault.BUSY
    )
    assert trial.run(status=3, RETRY_FOR="100ms").outcomes == ["unfinished"]
    trial.check([0])
    proxy.fault = lambda method, path: Fault.NONE
    trial.recover()
    check_settled(trial, batches)


def test_disk_that_takes_no_more_aborts_cleanly(trial):
    Setting(journal_on_s3=False, has_earlier_run=True, rows_per_file=4000).arrange(trial)
    with paused_at(trial, "journal.begin") as resume:
        # Writes past the limit fail, as on a full disk.
        resource.prlimit(resume.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        assert resume().expect(1).outcomes == ["aborted"]
    check_settled(trial, [0])
