"""`run --follow`, as an operator meets it."""

import json
import os
import signal
import time

import pytest

from lab.following import drop_file, following
from lab.proxy import Fault, s3_proxy
from lab.readers import read_folder, sql

JOB = """
name = "stream"
epoch = "50ms"
{top}

[sources.raw]
type = "file"
path = "in"
format = "csv"
{source}

[outputs.lake]
type = "file"
inputs = ["{feed}"]
path = "{lake}"
format = "parquet"
{more}
"""
SCHEMA = 'schema = "id bigint not null"'
QUARANTINE = '[outputs.quarantine]\ntype = "file"\ninputs = ["raw.rejected"]\npath = "out/bad"\nformat = "jsonl"'


class Site:
    def __init__(self, folder):
        self.folder, self.job, self.files = folder, folder / "job.toml", 0
        (folder / "in").mkdir()

    def write_job(self, top="", source=SCHEMA, feed="raw", lake="out/lake", more=""):
        self.job.write_text(JOB.format(top=top, source=source, feed=feed, lake=lake, more=more))
        return self.job

    def deliver(self, ids):
        self.files += 1
        drop_file(self.folder / f"in/{self.files:04}.csv", "id\n" + "".join(f"{number}\n" for number in ids))

    def lake(self):
        return ids_of(read_folder(self.folder / "out/lake", "parquet"))


def ids_of(table):
    return sorted(row["id"] for row in table.to_pylist())


def table_output(url):
    return f'[outputs.table]\ntype = "sql"\ninputs = ["raw"]\nurl = "{url}"\ntable = "ids"'


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_empty_folder_is_waited_for_and_an_idle_job_commits_nothing(fanfold, site):
    with following(fanfold, site.write_job(source="")) as job:
        job.until_said("waiting for")
        site.deliver([1, 2])
        job.until_rows("lake", 2)
        site.deliver([3])
        job.until_rows("lake", 3)
        time.sleep(0.3)
        ended = job.finish()
    assert ended.outcomes == ["committed", "committed"]
    assert ended.stderr.count("waiting for") == 1
    assert site.lake() == [1, 2, 3]
    assert len(fanfold("status", site.job, "--json").runs) == 2


def test_plain_and_following_runs_load_nothing_twice(fanfold, site):
    site.deliver([1])
    fanfold("run", site.write_job())
    site.deliver([2])
    with following(fanfold, site.job) as job:
        job.until_rows("lake", 1)
        assert "another process" in fanfold("run", site.job, status=4).stderr
        job.finish()
    assert fanfold("run", site.job, "--json").outcomes == ["skipped"]
    assert site.lake() == [1, 2]


@pytest.mark.parametrize("step", ["journal.begin", "task.accepted", "journal.outcome"])
def test_sigterm_finishes_the_epoch(fanfold, site, step):
    site.deliver([1, 2])
    ended = fanfold("run", site.write_job(), "--follow", "--json", env={"FANFOLD_FAIL_POINT": f"term@{step}"})
    assert ended.outcomes == ["committed"]
    assert site.lake() == [1, 2]


def test_backlog_is_cut_into_bounded_epochs_that_do_not_wait(fanfold, site):
    for file in range(12):
        site.deliver(range(file * 10_000, (file + 1) * 10_000))
    site.write_job(top='memory = "2MiB"')
    site.job.write_text(site.job.read_text().replace("50ms", "1h"))
    with following(fanfold, site.job) as job:
        job.until_rows("lake", 120_000)
        runs = job.finish().runs
    assert max(run["counters"]["raw"]["files"] for run in runs) <= 5
    assert site.lake() == list(range(120_000))


def test_auto_parallelism_follows_the_backlog(fanfold, site):
    for file in range(8):
        site.deliver(range(file * 10_000, (file + 1) * 10_000))
    job_file = site.write_job(top='memory = "2MiB"\nparallelism = 3', source=f'{SCHEMA}\nparallelism = "auto"')
    with following(fanfold, job_file, "-v") as job:
        job.until_rows("lake", 80_000)
        site.deliver([80_000])
        job.until_rows("lake", 80_001)
        job.process.send_signal(signal.SIGSTOP)
        for number in range(80_001, 80_004):
            site.deliver([number])
        job.process.send_signal(signal.SIGCONT)
        job.until_rows("lake", 80_004)
        said = job.finish().stderr
    tasks = [int(line.split("planned ")[1].split()[0]) for line in said.splitlines() if "planned " in line]
    assert (tasks[0], tasks[-1]) == (3, 1)
    assert site.lake() == list(range(80_004))


def test_sighup_takes_a_good_job_and_keeps_the_old_one_otherwise(fanfold, site):
    odd = '[transforms.odd]\ntype = "filter"\ninputs = ["raw"]\nwhere = "{}"'
    site.deliver([1, 2])
    with following(fanfold, site.write_job()) as job:
        job.until_rows("lake", 2)
        mistakes = {
            "unknown key": {"top": "epock = 1"},
            "missing": {"feed": "odd", "more": odd.format("missing = 1")},
            "journal cannot change": {"top": 'journal = "elsewhere"'},
            "added, moved": {"lake": "out/moved"},
            "replace": {"more": 'mode = "replace"'},
        }
        for tries, (words, change) in enumerate(mistakes.items(), start=1):
            site.write_job(**change)
            job.reload()
            job.until_said("was not reloaded", times=tries)
            assert words in job.stderr
        site.deliver([3, 4])
        job.until_rows("lake", 4)

        site.write_job(feed="odd", more=odd.format("id % 2 = 1"))
        job.reload()
        job.until_said("reloaded job")
        site.deliver([5, 6])
        job.until_rows("lake", 5)
        job.finish()
    assert site.lake() == [1, 2, 3, 4, 5]


def test_sighup_keeps_the_old_job_if_the_new_one_does_not_fit_the_state(fanfold, site):
    def write_job(size):
        counts = f"""
            [transforms.counts]
            type = "window"
            inputs = ["raw"]
            time = "at"
            size = "{size}"
            aggregates = {{ id = "sum(id)" }}
        """
        return site.write_job(source='schema = "id bigint, at timestamp"', feed="counts", more=counts)

    drop_file(site.folder / "in/1.csv", "id,at\n1,2025-01-01 00:00:10\n")
    with following(fanfold, write_job("1m")) as job:
        job.until(lambda: job.commits)
        write_job("1h")
        job.reload()
        job.until_said("was not reloaded")
        drop_file(site.folder / "in/2.csv", "id,at\n2,2025-01-01 00:00:50\n4,2025-01-01 00:01:10\n")
        job.until_rows("lake", 1)
        job.finish()
    assert site.lake() == [3]


def test_script_file_changes_only_with_a_reload_which_outlives_a_restart(fanfold, site):
    script = site.folder / "shift.js"
    script.write_text("function transform(row, emit) { emit(row) }")
    shift = '[transforms.shift]\ntype = "javascript"\ninputs = ["raw"]\nfile = "shift.js"'
    site.deliver([1])
    with following(fanfold, site.write_job(feed="shift", more=shift)) as job:
        job.until_rows("lake", 1)
        script.write_text("function transform(")
        job.reload()
        job.until_said("was not reloaded")
        site.deliver([2])
        job.until_rows("lake", 2)
        script.write_text("function transform(row, emit) { emit({id: Number(row.id) + 100}) }")
        job.reload()
        job.until(lambda: len(job.commits) == 3)
        job.finish()
    site.deliver([3])
    with following(fanfold, site.job) as job:
        job.until_rows("lake", 1)
        job.finish()
    assert site.lake() == [1, 2, 103]


def test_changed_lookup_applies_to_new_rows_with_a_warning(fanfold, site):
    shifted = """
        [sources.shift]
        type = "file"
        path = "shift.csv"
        schema = "amount bigint"
        lookup = true
        [transforms.shifted]
        type = "sql"
        inputs = ["raw", "shift"]
        query = "select id + amount as id from raw, shift"
    """
    drop_file(site.folder / "shift.csv", "amount\n10\n")
    site.deliver([1])
    with following(fanfold, site.write_job(feed="shifted", more=shifted)) as job:
        job.until_rows("lake", 1)
        drop_file(site.folder / "shift.csv", "amount\n20\n")
        job.until_said("those stay as they are")
        site.deliver([2])
        job.until_rows("lake", 2)
        job.finish()
    assert site.lake() == [11, 22]


def test_file_that_grows_while_it_is_read_is_read_again(fanfold, site):
    site.deliver([1])
    with following(fanfold, site.write_job(), FANFOLD_FAIL_POINT="stop@journal.begin") as job:
        os.waitid(os.P_PID, job.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        with open(site.folder / "in/0001.csv", "a") as file:
            file.write("2\n")
        job.process.send_signal(signal.SIGCONT)
        job.until_rows("lake", 2)
        assert job.finish().outcomes == ["aborted", "committed"]
    assert site.lake() == [1, 2]


def test_percentage_of_rejected_rows_is_judged_over_a_thousand_rows(fanfold, site):
    with following(fanfold, site.write_job(source=f'{SCHEMA}\nmax_rejected = "5%"', more=QUARANTINE)) as job:
        # The first thousand rows are at the limit, and the second are over it although their last epoch is not.
        for epochs, ids in enumerate([["bad"] * 50, range(950), ["worse"] * 50], start=1):
            site.deliver(ids)
            job.until(lambda epochs=epochs: len(job.commits) == epochs)
        site.deliver(["bad", *range(950, 1899)])
        ended = job.wait().expect(1)
    assert "rejected 51 of 1000 rows" in ended.stderr
    assert ended.outcomes == ["committed"] * 3 + ["aborted"]
    assert site.lake() == list(range(950))


def is_publishing(method, path):
    return method == "POST" and "uploadId" in path


@pytest.mark.parametrize("is_hit", [lambda method, path: True, is_publishing], ids=["all", "publishing"])
def test_outage_longer_than_retry_for_is_outlasted(fanfold, site, bucket, is_hit):
    site.deliver([1])
    job_file = site.write_job(top='retry_for = "10ms"\nmax_attempts = 1', lake=f"{bucket.url}/lake")
    with s3_proxy(bucket.aws["AWS_ENDPOINT_URL"]) as proxy:
        with following(fanfold, job_file, "-v", AWS_ENDPOINT_URL=proxy.endpoint) as job:
            job.until_rows("lake", 1)
            proxy.fault = lambda method, path: Fault.BUSY if is_hit(method, path) else Fault.NONE
            site.deliver([2])
            job.until_said("trying again: ")
            proxy.fault = lambda method, path: Fault.NONE
            job.until_said("the outage is over")
            assert job.finish().stderr.count("for as long as it takes") == 1
            assert job.rows("lake") == 2
    assert ids_of(bucket.read("lake", "parquet")) == [1, 2]
    assert bucket.pending_uploads() == []


def test_sigterm_while_an_epoch_cannot_be_published_exits_with_3(fanfold, site, bucket):
    site.deliver([1])
    job_file = site.write_job(top='retry_for = "10ms"', lake=f"{bucket.url}/lake")
    with s3_proxy(bucket.aws["AWS_ENDPOINT_URL"]) as proxy:
        proxy.fault = lambda method, path: Fault.BUSY if is_publishing(method, path) else Fault.NONE
        with following(fanfold, job_file, AWS_ENDPOINT_URL=proxy.endpoint) as job:
            job.until_said("trying again")
            job.finish(status=3)
        proxy.fault = lambda method, path: Fault.NONE
        fanfold("recover", job_file, env={"AWS_ENDPOINT_URL": proxy.endpoint})
    assert ids_of(bucket.read("lake", "parquet")) == [1]


def test_later_epochs_list_no_output_and_leave_the_journal_small(fanfold, site, bucket):
    listings = []

    def note_listings(method, path):
        listings.extend([path] if "list-type" in path else [])
        return Fault.NONE

    with s3_proxy(bucket.aws["AWS_ENDPOINT_URL"]) as proxy:
        with following(fanfold, site.write_job(lake=f"{bucket.url}/lake"), AWS_ENDPOINT_URL=proxy.endpoint) as job:
            for number in range(30):
                proxy.fault = note_listings if number > 2 else proxy.fault
                site.deliver([number])
                job.until_rows("lake", number + 1)
            said = job.finish().stderr
    assert listings == []
    assert len(said.splitlines()) < 10
    assert len(list(site.folder.glob(".fanfold/stream/records/*.begin.json"))) <= 20
    assert ids_of(bucket.read("lake", "parquet")) == list(range(30))


def test_connection_stays_open_and_survives_its_loss_and_a_changed_table(fanfold, site, postgres):
    others = "from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"
    others += " and backend_type = 'client backend'"
    with following(fanfold, site.write_job(more=table_output(postgres))) as job:

        def connections_after_an_epoch():
            site.deliver([site.files])
            job.until_rows("table", site.files)
            return set(sql(postgres, f"select pid {others}"))

        connections = [connections_after_an_epoch() for _ in range(4)]
        assert connections[3] and connections[3] <= connections[2]
        sql(postgres, f"select pg_terminate_backend(pid) {others}")
        connections_after_an_epoch()
        sql(postgres, "alter table ids alter id type numeric")
        connections_after_an_epoch()
        job.finish()
    assert sql(postgres, "select id from ids order by id") == [(number,) for number in range(6)]


def test_every_database_takes_epochs(fanfold, site, database):
    with following(fanfold, site.write_job(more=table_output(database))) as job:
        for number in range(4):
            site.deliver([number])
            job.until_rows("table", number + 1)
        job.finish()
    assert sql(database, "select id from ids order by id") == [(number,) for number in range(4)]


def test_paused_job_whose_lease_was_taken_ends_with_4(fanfold, site, bucket):
    site.deliver([1])
    job_file = site.write_job(top=f'journal = "{bucket.url}/journal"\nlease = "500ms"')
    with following(fanfold, job_file) as first:
        first.until_rows("lake", 1)
        first.process.send_signal(signal.SIGSTOP)
        site.deliver([2])
        with following(fanfold, job_file) as second:
            second.until_rows("lake", 1)
            first.process.send_signal(signal.SIGCONT)
            first.wait().expect(4)
            second.finish()
    assert site.lake() == [1, 2]


@pytest.mark.parametrize("flags", [["--key", "a"], ["--dry-run"]])
def test_key_and_dry_run_are_refused(fanfold, site, flags):
    assert "--follow" in fanfold("run", site.write_job(), "--follow", *flags, status=2).stderr


def test_wrong_job_ends_at_once_with_its_line_of_json(fanfold, site):
    ended = fanfold("run", site.write_job(feed="nothing"), "--follow", "--json", status=2)
    assert json.loads(ended.stdout)["outcome"] == "aborted"
    assert not (site.folder / ".fanfold").exists()
