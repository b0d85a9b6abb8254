"""`--listen` on a job that follows a folder."""

from contextlib import contextmanager

import pytest

from lab.following import drop_file, following
from lab.monitor import Monitor, browser_page
from lab.proxy import Fault, s3_proxy

JOB = """
name = "clicks"
journal = "journal"
epoch = "100ms"
retry_for = "200ms"

[sources.raw]
type = "file"
path = "incoming/*.csv"
schema = "id bigint"

[outputs.lake]
type = "file"
inputs = ["raw"]
path = "${LAKE:-out/lake}"
format = "jsonl"

[outputs.quarantine]
type = "file"
inputs = ["raw.rejected"]
path = "out/quarantine"
format = "jsonl"
"""

# Dashboards and alerts are written against these, so none may be renamed or removed.
KEYS = {
    "": "current edges exit_status following healthy job lag_seconds last_commit outcomes outputs phase problem "
    "retries runs time unfinished uptime_seconds version vertices waiting_for",
    "edges": "from port rows rows_per_second to to_role",
    "outputs": "deleted name rows type",
    "runs": "error outcome outputs recovered rejected run seconds sequence started",
    "vertices": "backlog lookup name reasons rejected role rows type",
}
METRICS = """
backlog healthy info lag_seconds last_commit_timestamp_seconds last_run_seconds output_deleted_rows_total
output_rows_total port_rows_total rejected_rows_total rows_total run_rows run_tasks run_tasks_done runs_total
task_retries_total unfinished uptime_seconds
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "incoming").mkdir()
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


@contextmanager
def monitored(fanfold, job, *flags, **env):
    with following(fanfold, job, "--listen", "0", *flags, **env) as process:
        process.until_said("the monitor is at")
        yield process, Monitor(process.stderr)


def has_committed(rows):
    return lambda status: status["outputs"][0]["rows"] == rows


def test_counts_add_up_over_epochs_and_a_reload_redraws_the_dag(fanfold, job):
    with monitored(fanfold, job, "--stuck-after", "1s") as (process, monitor):
        idle = monitor.status(until=lambda status: status["phase"] == "idle" and status["uptime_seconds"] > 1.5)
        assert (idle["healthy"], idle["runs"], [edge["rows"] for edge in idle["edges"]]) == (True, [], [0, 0])
        for number in [1, 2]:
            drop_file(job.parent / f"incoming/{number}.csv", f"id\n{number}\n2\n3\nprivate\n")
            status = monitor.status(until=has_committed(3 * number))

        assert [(edge["rows"], edge["rows_per_second"] > 0) for edge in status["edges"]] == [(6, True), (2, True)]
        process.until_rows("lake", 6)
        assert [run["run"] for run in status["runs"]] == [run["run"] for run in reversed(process.commits)]
        assert {key: " ".join(sorted(status[key][0] if key else status)) for key in KEYS} == KEYS
        metrics = monitor.metrics()
        assert {name for name, *_ in metrics} == {f"fanfold_{name}" for name in METRICS.split()}
        assert metrics["fanfold_runs_total", "committed"] == 2
        assert metrics["fanfold_output_rows_total", "lake"] == 6
        assert metrics["fanfold_rejected_rows_total", "raw", "invalid_value"] == 2

        added = '[transforms.odd]\ntype = "filter"\ninputs = ["raw"]\nwhere = "id % 2 = 1"\n'
        job.write_text(JOB + added)
        process.reload()
        status = monitor.status(until=lambda status: len(status["vertices"]) == 2)
        assert [edge["to"] for edge in status["edges"]] == ["odd", "lake", "quarantine"]
        process.finish()


def test_backlog_shows_the_files_that_an_epoch_leaves(fanfold, job):
    wait = "cat; while [ ! -e open ]; do sleep 0.05; done"
    gate = f'[transforms.gate]\ntype = "command"\ninputs = ["raw"]\nargv = ["sh", "-c", "{wait}"]\n'
    job.write_text('memory = "1MiB"' + JOB.replace('["raw"]', '["gate"]') + gate)
    # An epoch takes an eighth of the memory, which is one of these files.
    for number in range(3):
        drop_file(job.parent / f"incoming/{number}.csv", "id\n" + f"12345678{number}\n" * 13_200)
    with monitored(fanfold, job) as (_, monitor):
        try:
            behind = monitor.status(until=lambda status: status["current"])
            assert behind["vertices"][0]["backlog"] == monitor.metrics()["fanfold_backlog", "raw"] == 2
            assert behind["lag_seconds"] == behind["uptime_seconds"]
        finally:
            job.with_name("open").touch()
        caught_up = monitor.status(until=has_committed(3 * 13_200))
        assert (caught_up["vertices"][0]["backlog"], caught_up["outcomes"]["committed"]) == (0, 3)
        assert caught_up["lag_seconds"] < caught_up["uptime_seconds"]


@pytest.mark.parametrize(
    ("reason", "fails"),
    [
        ("outage", lambda method, path: method != "GET" and "uploadId" not in path),
        ("unfinished", lambda method, path: method == "POST" and "uploadId" in path),
    ],
)
def test_health_fails_and_lag_grows_while_an_output_is_down(fanfold, job, bucket, reason, fails):
    with s3_proxy(bucket.aws["AWS_ENDPOINT_URL"]) as proxy:
        env = {"AWS_ENDPOINT_URL": proxy.endpoint, "LAKE": f"{bucket.url}/clicks"}
        with monitored(fanfold, job, **env) as (process, monitor), browser_page() as page:
            page.goto(monitor.url)
            monitor.status(until=lambda status: status["phase"] == "idle")
            proxy.fault = lambda method, path: Fault.DOWN if fails(method, path) else Fault.NONE
            drop_file(job.parent / "incoming/1.csv", "id\n1\n2\n")

            stuck = monitor.status(until=lambda status: status["problem"] and status["lag_seconds"] > 1)
            assert (stuck["problem"]["reason"], stuck["unfinished"] is not None) == (reason, reason == "unfinished")
            reply = monitor.get("/healthz")
            assert reply.status == 503 and "at output `lake`" in reply.text
            page.get_by_text("Commits are stuck").wait_for()
            assert page.locator("#unfinished").is_visible() == (reason == "unfinished")
            assert proxy.endpoint not in monitor.everything()

            proxy.fault = lambda method, path: Fault.NONE
            fixed = monitor.status(until=has_committed(2))
            assert (fixed["problem"], fixed["unfinished"], fixed["edges"][0]["rows"]) == (None, None, 2)
            assert monitor.get("/healthz").status == 200
            monitor.status(until=lambda status: status["lag_seconds"] < stuck["lag_seconds"])
            page.locator("#problem").wait_for(state="hidden")
