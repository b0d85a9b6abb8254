"""The tests on real Spark that take too long for every change: `scripts/test pytest tests/e2e/long_spark.py`."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections import Counter

import pytest

from lab.command import ROOT, wait
from lab.places import server
from lab.readers import aws_variables, read_folder
from lab.spark.attempts import Attempts
from lab.spark.cluster import QUICK_JVM, standalone, wait_until
from spark_jobs import Shuffle, follow_windows, on_spark
from test_flights import check_run


@pytest.fixture(scope="module")
def cluster():
    with standalone(QUICK_JVM | aws_variables(server("FANFOLD_TEST_S3"))) as cluster:
        yield cluster


@pytest.fixture
def shuffle(fanfold, tmp_path, bucket, postgres):
    shuffle = Shuffle(tmp_path, bucket, postgres)
    fanfold.env |= QUICK_JVM | shuffle.env
    return shuffle


@pytest.fixture
def attempts(fanfold, tmp_path):
    attempts = Attempts(tmp_path / "attempts", fanfold.binary)
    yield attempts
    attempts.resume()


def test_flights_give_every_figure_with_a_shipped_binary(fanfold, cluster, shared, tmp_path, bucket, postgres):
    out, lake = tmp_path / "out", f"{bucket.url}/flights"
    env = QUICK_JVM | {"OUT": str(out), "LAKE": lake, "DATABASE_URL": postgres}
    flags = [*on_spark(cluster.url), "--executor-binary", "ship"]
    ended = fanfold("run", shared / "flights/job.toml", "--json", *flags, env=env)
    check_run(ended, shared, out, lake, postgres, bucket.aws)
    assert bucket.pending_uploads() == [] and list(out.glob("journal/flights/staging/*")) == []


def test_the_benchmarks_shuffle_gives_the_local_rows(fanfold, cluster, tmp_path):
    sys.path.append(str(ROOT / "bench"))
    from generate import generate

    truth, results = generate(tmp_path, 100_000), []
    for name, flags in [("local", []), ("spark", on_spark(cluster.url))]:
        env = QUICK_JVM | {"INPUT": str(tmp_path / "orders.csv"), "OUT": str(tmp_path / name)}
        fanfold("run", ROOT / "bench/shuffle.toml", *flags, env=env)
        customers = Counter(
            tuple(row.values()) for row in read_folder(tmp_path / name / "customers", "parquet").to_pylist()
        )
        results.append((customers, sorted(read_folder(tmp_path / name / "quarantine", "jsonl")["line"].to_pylist())))
    assert results[0] == results[1] and len(results[1][0]) == truth["customers"]


def test_a_killed_executor_costs_no_row(fanfold, cluster, shuffle, attempts):
    attempts.plan({"1.1#1": "executor@task.committed"})
    ended = fanfold("run", shuffle.job, *on_spark(cluster.url), *attempts.flags)
    assert "ExecutorLostFailure" in ended.stderr
    # The finished stage is not run again, although the executor that wrote some of its rows is gone.
    assert [name for name in attempts.started() if not name.endswith("#1")] == ["1.1#2"]
    shuffle.check()
    assert shuffle.leftovers() == []


def test_a_speculative_duplicate_wins_and_the_late_original_leaves_nothing(fanfold, cluster, shuffle, attempts):
    attempts.plan({"0.1#1": "stop@task.closed"})
    eager = ["spark.speculation=true", "spark.speculation.quantile=0.5", "spark.speculation.efficiency.enabled=false"]
    fanfold("run", shuffle.job, *on_spark(cluster.url, *eager), *attempts.flags)
    assert attempts.paused() and "0.1#2" in attempts.started()
    attempts.resume()
    wait_until(attempts.have_ended, "the original attempt")
    shuffle.check()
    assert shuffle.leftovers() == []


def test_ctrl_c_cancels_the_spark_job(fanfold, cluster, shuffle, attempts):
    attempts.plan({"0.0#1": "stop@task.wrote", "0.1#1": "stop@task.wrote"})
    process = fanfold.start("run", shuffle.job, *on_spark(cluster.url), *attempts.flags)
    wait_until(lambda: len(attempts.paused()) == 2, "two tasks")
    process.send_signal(signal.SIGINT)
    assert "the run was stopped" in wait(process).expect(1).stderr
    assert "Executor is trying to kill task" in cluster.logs() and cluster.status()["activeapps"] == []
    attempts.resume()
    wait_until(attempts.have_ended, "the cancelled attempts")
    assert attempts.started() == ["0.0#1", "0.1#1"]
    assert (shuffle.written_orders(), shuffle.leftovers()) == ([], [])


@pytest.mark.parametrize("step, outcome", [("task.accepted#5", "aborted"), ("journal.outcome", "committed")])
def test_after_a_killed_driver_recovery_leaves_all_or_none(fanfold, cluster, shuffle, step, outcome):
    fanfold("run", shuffle.job, *on_spark(cluster.url), env={"FANFOLD_FAIL_POINT": f"kill@{step}"}, status=-9)
    wait_until(lambda: cluster.status()["activeapps"] == [], "the application to end")
    assert fanfold("recover", shuffle.job, "--json").outcomes == [outcome]
    if outcome == "committed":
        shuffle.check()
    else:
        assert shuffle.written_orders() == [] and not (shuffle.folder / "out").exists()
    assert shuffle.leftovers() == []


def test_bad_data_shows_no_jvm_trace(fanfold, cluster, shuffle):
    shuffle.job.write_text(
        shuffle.job.read_text().partition("[outputs.quarantine]")[0].replace('"input"', '"input/0.csv"')
    )
    local = fanfold("run", shuffle.job, status=1)
    assert fanfold("run", shuffle.job, *on_spark(cluster.url), status=1).stderr == local.stderr


def test_a_master_that_spark_cannot_parse_is_one_line(fanfold, shuffle):
    stderr = fanfold("run", shuffle.job, *on_spark("local[many]"), status=1).stderr
    assert "Could not parse Master URL" in stderr and "\tat " not in stderr


def test_one_application_follows_windows_through_every_epoch(fanfold, cluster, tmp_path):
    fanfold.env |= QUICK_JVM
    follow_windows(fanfold, tmp_path, *on_spark(cluster.url))
    assert [application["name"] for application in cluster.status()["completedapps"]].count("fanfold windows") == 1


def test_a_master_that_does_not_answer_is_named_as_the_cause(fanfold, shuffle):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        stderr = fanfold("run", shuffle.job, *on_spark(f"spark://127.0.0.1:{deaf.getsockname()[1]}"), status=1).stderr
    assert "All masters are unresponsive" in stderr and "nothing was published" in stderr


READ_WITH_SPARK = """
import json, sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
for vectorized in "true", "false":
    spark.conf.set("spark.sql.parquet.enableVectorizedReader", vectorized)
    rows = spark.read.parquet(sys.argv[1])
    for chosen in rows, rows.where("id >= 45000 and few = 'b' and growing > '5'"):
        print(json.dumps(sorted(chosen.collect())))
"""


def test_spark_reads_and_filters_text_in_every_kind_of_page(fanfold, tmp_path):
    # `growing` fills its dictionary part of the way through a row group.
    columns = {
        "id bigint": lambda row: row,
        "few text": lambda row: [None, "b", "é"][row % 3],
        "distinct_values text": lambda row: f"{row:é>{row % 50}}",
        "growing text not null": lambda row: "same" if row < 5000 else f"{row:x<40}",
        "absent text": lambda row: None,
    }
    rows = [[value(row) for value in columns.values()] for row in range(60_000)]
    names = [column.split()[0] for column in columns]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows))
    (tmp_path / "job.toml").write_text(f"""
        name = "text"
        parallelism = 1
        sources.raw = {{ type = "file", path = "in.jsonl", schema = "{", ".join(columns)}" }}
        outputs.lake = {{ type = "file", inputs = ["raw"], path = "out", format = "parquet" }}
    """)
    fanfold("run", tmp_path / "job.toml")
    env = os.environ | QUICK_JVM | {"SPARK_LOCAL_IP": "127.0.0.1"}
    command = [sys.executable, "-c", READ_WITH_SPARK, tmp_path / "out"]
    read = subprocess.run(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, check=True)
    filtered = [row for row in rows[45_000:] if row[1] == "b" and row[3] > "5"]
    assert [json.loads(line) for line in read.stdout.splitlines()] == [rows, filtered] * 2
