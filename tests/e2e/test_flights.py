"""Every flight that left New York in 2013, against figures from Python's csv module."""

import csv
import gzip
import json
from collections import Counter
from datetime import datetime
from functools import cache

import duckdb
import polars

from lab.readers import read_folder, sql, tables

TEXT = {"carrier", "tailnum", "origin", "dest"}
FIGURES = (327_346, 2_257_174, 343_180_156)


@cache
def clean_flights(path):
    def typed(column, text):
        return (
            None
            if text == "NA"
            else text
            if column in TEXT
            else datetime.fromisoformat(text)
            if column == "time_hour"
            else int(text)
        )

    with gzip.open(path, "rt", newline="") as file:
        records = csv.reader(file)
        columns = next(records)
        needed = [columns.index("dep_time"), columns.index("arr_delay")]
        rows = (record for record in records if all(record[index] != "NA" for index in needed))
        return columns, Counter(tuple(map(typed, columns, row)) for row in rows)


def check_run(ended, shared, out, lake, database, aws=None):
    (run,) = ended.runs
    assert run["outcome"] == "committed"
    assert {name: output["rows"] for name, output in run["outputs"].items()} == {
        "lake": 327_346,
        "warehouse": 327_346,
        "delays": 16,
        "quarantine": 9430,
    }
    assert (run["counters"]["flights"]["rejected"], run["counters"]["arrived"]["rejected"]) == (8255, 1175)

    rejected = [json.loads(line) for part in out.glob("quarantine/*.jsonl") for line in part.read_text().splitlines()]
    lines = {vertex: [row["line"] for row in rejected if row["vertex"] == vertex] for vertex in ("flights", "arrived")}
    assert {vertex: (len(found), min(found)) for vertex, found in lines.items()} == {
        "flights": (8255, 840),
        "arrived": (1175, 473),
    }
    assert sum(row["line"] for row in rejected) == 1_652_355_041
    assert len(read_folder(out / "quarantine", "jsonl")) == len(polars.read_ndjson(out / "quarantine/*.jsonl")) == 9430
    assert duckdb.sql(f"select sum(line) from '{out}/quarantine/*.jsonl'").fetchall() == [(1_652_355_041,)]

    columns, expected = clean_flights(shared / "flights/flights.csv.gz")
    table = read_folder(lake, "parquet", aws).select(columns)
    assert Counter(zip(*(column.to_pylist() for column in table.columns), strict=True)) == expected
    options = aws and {name.lower(): aws[name] for name in aws if name != "AWS_EC2_METADATA_DISABLED"}
    scan = polars.scan_parquet(f"{lake}/", hive_partitioning=True, storage_options=options, credential_provider=None)
    assert scan.select(polars.len(), polars.sum("arr_delay"), polars.sum("distance")).collect().row(0) == FIGURES

    totals = "select count(*), sum(arr_delay), sum(distance) from"
    assert sql(database, f"{totals} flights") == [FIGURES]
    rows = sql(database, f"select {', '.join(columns)} from flights")
    parse = lambda time: datetime.fromisoformat(time) if isinstance(time, str) else time  # noqa: E731
    assert Counter((*row[:-1], parse(row[-1])) for row in rows) == expected
    delays = {name: figures for name, *figures in sql(database, "select name, flights, minutes_late from delays")}
    assert (len(delays), delays["United Air Lines Inc."]) == (16, [57_782, 205_589])
    assert tables(database) == {"flights", "delays", "_fanfold_commits"}


def duckdb_figures(folder):
    files = f"read_parquet('{folder}/**/*.parquet', hive_partitioning = true)"
    return duckdb.sql(f"select count(*), sum(arr_delay), sum(distance), count(distinct month) from {files}").fetchall()[
        0
    ]


def test_flights_give_every_figure_on_the_embedded_default_and_again(fanfold, shared, tmp_path):
    for _ in range(2):
        ended = fanfold("run", shared / "flights/job.toml", "--json", env={"OUT": str(tmp_path)})
        check_run(ended, shared, tmp_path, tmp_path / "lake", f"sqlite://{tmp_path}/flights.db")
        assert duckdb_figures(tmp_path / "lake") == (*FIGURES, 12)
        assert {path.name for path in tmp_path.iterdir()} == {"flights.db", "journal", "lake", "quarantine"}


def test_flights_give_every_figure_on_s3_and_postgres(fanfold, shared, tmp_path, bucket, postgres):
    out, lake = tmp_path / "out", f"{bucket.url}/flights"
    ended = fanfold(
        "run", shared / "flights/job.toml", "--json", env={"OUT": str(out), "LAKE": lake, "DATABASE_URL": postgres}
    )
    check_run(ended, shared, out, lake, postgres, bucket.aws)
    assert bucket.pending_uploads() == []

    # DuckDB reaches S3 through an extension that it would have to download.
    copy = tmp_path / "copy"
    for key in bucket.keys():
        (copy / key).parent.mkdir(parents=True, exist_ok=True)
        (copy / key).write_bytes(bucket.get(key))
    assert duckdb_figures(copy / "flights") == (*FIGURES, 12)
