"""Incremental and following jobs on the stand-in for Spark, whose tasks are processes that share no memory."""

import urllib.request
from collections import Counter

from lab.following import drop_file, following
from lab.places import server
from lab.readers import read_folder, sql
from lab.servers import free_port
from lab.spark.attempts import Attempts
from lab.streams import Stream
from spark_jobs import WINDOWS, StandIn, follow_windows, on_spark

SPARK = on_spark("local[3]")
DAYS = """
name = "days"
incremental = true
sources.raw = { type = "file", path = "input" }
transforms.totals = { type = "sql", inputs = ["raw"], query = "select day, sum(amount) as total from raw group by day" }

[outputs.totals]
type = "file"
inputs = ["totals"]
path = "out"
format = "parquet"
partition_by = ["day"]
mode = "replace_partitions"
"""


def test_an_incremental_job_rebuilds_only_the_partitions_that_changed(fanfold, tmp_path):
    StandIn(fanfold, tmp_path)
    job = tmp_path / "job.toml"
    job.write_text(DAYS)

    def run(**files):
        for name, rows in files.items():
            drop_file(tmp_path / f"input/{name}.csv", f"day,amount\n{rows}")
        outcomes = fanfold("run", job, "--json", *SPARK).outcomes
        return outcomes, Counter(
            (row["day"], row["total"]) for row in read_folder(tmp_path / "out", "parquet").to_pylist()
        )

    first = run(a="mon,1\ntue,2\n", b="tue,10\nwed,20\n", c="thu,100\n")
    assert first == (["committed"], Counter([("mon", 1), ("tue", 12), ("wed", 20), ("thu", 100)]))
    assert run() == (["skipped"], first[1])
    untouched = sorted(tmp_path.glob("out/day=[wt][eh]*/*"))
    assert run(a="tue,5\n", d="fri,7\n") == (
        ["committed"],
        Counter([("tue", 15), ("wed", 20), ("thu", 100), ("fri", 7)]),
    )
    assert len(untouched) == 2 and sorted(tmp_path.glob("out/day=[wt][eh]*/*")) == untouched


def test_one_application_serves_every_epoch_and_a_reload(fanfold, tmp_path):
    spark = StandIn(fanfold, tmp_path)

    def reload(process):
        (tmp_path / "job.toml").write_text(WINDOWS.replace("parallelism = 2", "parallelism = 3"))
        process.reload()
        process.until_said("reloaded job")

    follow_windows(fanfold, tmp_path, *SPARK, between=reload)
    assert len(spark.facts("arguments")) == len(spark.facts("stopped")) == 1
    assert {2, 3} <= set(spark.facts("tasks"))


def test_a_following_job_starts_another_application_after_spark_gave_up(fanfold, tmp_path):
    spark, attempts = StandIn(fanfold, tmp_path), Attempts(tmp_path / "attempts", fanfold.binary)

    def break_an_epoch(process):
        attempts.plan({f"0.0#{number}": "kill@exchange.written" for number in (1, 2, 3)})
        drop_file(tmp_path / "input/1a.csv", "user,at,amount\nuser0,2025-01-01 00:01:20,0\n")
        process.until_said("Spark gave up")
        attempts.plan({})

    follow_windows(fanfold, tmp_path, *SPARK, *attempts.flags, between=break_an_epoch)
    assert len(spark.facts("arguments")) > 1


def test_the_monitor_counts_the_executors_rows(fanfold, tmp_path):
    StandIn(fanfold, tmp_path)
    job, port = tmp_path / "job.toml", free_port()
    job.write_text(WINDOWS)
    drop_file(tmp_path / "input/a.csv", "user,at,amount\nann,2025-01-01 00:00:10,1\nann,2025-01-01 00:01:10,2\n")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with following(fanfold, job, *SPARK, "--listen", str(port)) as process:
        process.until_rows("totals", 1)
        with direct.open(f"http://127.0.0.1:{port}/metrics") as answer:
            metrics = answer.read().decode().splitlines()
    assert any('vertex="raw"' in line and "rows" in line and line.endswith(" 2") for line in metrics), metrics


def test_a_stream_and_a_cursor_resume_where_the_executors_left_them(fanfold, tmp_path, postgres):
    StandIn(fanfold, tmp_path)
    stream, job = Stream(server("FANFOLD_TEST_NATS")), tmp_path / "job.toml"
    sql(postgres, "create table events (id int primary key)")
    job.write_text(f"""
        name = "resumed"
        incremental = true
        sources.rows = {{ type = "sql", url = "{postgres}", table = "events", cursor = "id" }}
        sources.news = {{ type = "nats", url = "{stream.url}", stream = "{stream.name}", schema = "id int, v int" }}
        outputs.copy = {{ type = "file", inputs = ["rows"], path = "out", format = "parquet" }}
        [outputs.last]
        type = "sql"
        inputs = ["news"]
        url = "{postgres}"
        table = "last"
        mode = "upsert"
        key = ["id"]
    """)
    for first in (0, 10):
        sql(postgres, f"insert into events select generate_series({first}, {first + 9})")
        stream.publish({"id": n % 3, "v": n} for n in range(first, first + 10))
        (run,) = fanfold("run", job, "--json", *SPARK).runs
        assert (run["counters"]["rows"]["rows"], run["counters"]["news"]["rows"]) == (10, 10)
    assert fanfold("run", job, "--json", *SPARK).outcomes == ["skipped"]
    assert sorted(read_folder(tmp_path / "out", "parquet")["id"].to_pylist()) == list(range(20))
    assert sql(postgres, "select id, v from last order by id") == [(0, 18), (1, 19), (2, 17)]
