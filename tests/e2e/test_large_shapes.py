"""The paths that only large inputs take give the rows that the others give. `scripts/bench memory` has their peaks."""

import base64
import json
import random
from collections import Counter
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lab.project import Project, files, folder, part, query
from lab.readers import sql


@pytest.fixture
def project(fanfold, tmp_path):
    return Project(fanfold, tmp_path)


def stored(project, schema=None, **columns):
    pq.write_table(pa.table(columns), project.root / "rows.parquet", row_group_size=20_000)
    return files(path="rows.parquet", schema=schema)


def test_a_large_sort_is_shared_by_tasks_whose_files_list_in_order_unless_a_vertex_reads_it(project):
    rows = [(n, None if n % 50 == 0 else f"{n * 37 % 211:03}") for n in range(700)]
    source = stored(
        project, id=[n for n, _ in rows], k=[k for _, k in rows], text=[f"{n:05}" * 60_000 for n, _ in rows]
    )
    expected = [n for n, _ in sorted(rows, key=lambda row: row[1] or "~", reverse=True)]
    ordered, top = query("ordered", "select * from raw order by k desc"), 'parallelism = 3\nmemory = "128MiB"'
    for rest, count in [
        (folder("rows", "ordered", mode="replace"), 3),
        (query("same", "select * from ordered", ["ordered"]) + folder("rows", "same", mode="replace"), 1),
    ]:
        project.define(source, ordered, rest, top=top)
        project.run()
        parts = [pq.read_table(file).to_pylist() for file in sorted(project.root.glob("out/rows/part-*"))]
        assert len(parts) == count
        assert [row["id"] for rows in parts for row in rows] == expected
        assert all(row["text"] == f"{row['id']:05}" * 60_000 for rows in parts for row in rows)


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_a_row_group_too_large_to_hold_is_read_by_pages(project, bucket, place):
    rng, file = random.Random(1), project.root / "rows.parquet"
    table = pa.table({"id": range(3000), "body": [rng.randbytes(9_000) for _ in range(3000)]})
    pq.write_table(table, file, compression="none", use_dictionary=False, write_batch_size=50)
    bucket.client.upload_file(str(file), bucket.name, "rows.parquet")
    path = f"{bucket.url}/rows.parquet" if place == "s3" else file.name
    project.define(files(path=path, schema=None), folder("rows", "raw", compression="none"), top="")
    project.run()
    assert pq.read_table(project.root / "out/rows").sort_by("id") == table


@pytest.mark.parametrize("keys", [10**6, 5_000], ids=["rare repeats", "many repeats"])
@pytest.mark.parametrize("memory", ["1GiB", "24MiB"])
def test_distinct_counts_are_exact_whether_or_not_keys_repeat_or_fit(project, keys, memory):
    ids = [n % 140_000 % keys for n in range(250_000)]
    source = stored(project, k=[None if n % 7 == 0 else n % 3 for n in ids], name=[f"näme {n}" for n in ids])
    counted = query("q", "select coalesce(k, -1) as k, count(distinct name) as n from raw group by raw.k")
    project.define(source, counted, folder("rows", "q"), top=f'parallelism = 2\nmemory = "{memory}"')
    project.run()
    assert dict(project.in_folder("rows", "k, n")) == Counter(-1 if n % 7 == 0 else n % 3 for n in set(ids))


def test_a_windows_partitions_may_span_batches_or_share_one(project):
    keys = [0 if n % 2 else 1 if n % 4 else n for n in range(60_000)]
    totals = Counter()
    for n, key in enumerate(keys):
        totals[key] += n
    summed = query("q", "select n, sum(n) over (partition by k) as total from raw")
    project.define(stored(project, n=range(60_000), k=keys), summed, folder("rows", "q"), top="parallelism = 2")
    project.run()
    assert sorted(project.in_folder("rows", "n, total")) == [(n, totals[key]) for n, key in enumerate(keys)]


def test_text_that_does_not_compress_and_very_wide_rows_are_parquet_to_other_readers(project):
    rng = random.Random(1)
    tokens = {"token": [None if n % 9 == 0 else base64.b64encode(rng.randbytes(45)).decode() for n in range(40_000)]}
    wide = {f"c{n}": [[row * n, row / 7, str(row % 3)][n % 3] for row in range(50)] for n in range(600)}
    for columns in [tokens, wide]:
        project.define(stored(project, **columns), folder(f"of{len(columns)}", "raw"), top="parallelism = 1")
        project.run()
        [file] = project.root.glob(f"out/of{len(columns)}/part-*")
        assert pq.read_table(file).to_pydict() == columns
        assert duckdb.sql(f"from '{file}'").fetchall() == list(zip(*columns.values(), strict=True))


def test_a_small_file_that_repeats_a_long_value_is_no_damaged_one(project):
    file = project.root / "rows.parquet"
    duckdb.sql(f"copy (select range as id, repeat('x', 300000) as body from range(7500)) to '{file}'")
    project.define(
        files(path=file.name, schema=None),
        query("q", "select sum(octet_length(body)) as n from raw"),
        folder("n", "q"),
        top="",
    )
    project.run()
    assert project.in_folder("n", "n") == [(7500 * 300_000,)]


def test_columns_that_no_query_reads_still_reject_rows_and_are_quoted(project):
    ids = range(30_000)
    columns = {"id": ids, "n": [2**40 if n == 29_000 else n for n in ids], "note": [f"note {n}" for n in ids]}
    columns["code"] = [None if n == 9_000 else "c" for n in ids]
    source = stored(project, "id bigint, n int, note text, code text not null", **columns)
    project.define(
        source,
        query("q", "select id from raw"),
        folder("rows", "q"),
        folder("bad", "raw.rejected"),
        top="parallelism = 1",
    )
    project.run()
    assert sorted(project.in_folder("rows", "id")) == [(n,) for n in ids if n not in (9_000, 29_000)]
    quoted = sorted((line, json.loads(record)["note"]) for line, record in project.in_folder("bad", "line, record"))
    assert quoted == [(9_001, "note 9000"), (29_001, "note 29000")]

    failing = query("q", "select 1 / (id - 5) as x from raw")
    project.define(stored(project, **columns), failing, folder("other", "q"), top='journal = "other"')
    assert 'line 6: {"id":5}' in project.refused()


def test_a_large_postgres_table_gives_the_values_and_rejects_of_a_small_one(project, postgres):
    types = "int2, int8, bool, real, float8, numeric(38,3), numeric(6,0), date, timestamp, timestamptz"
    types += ", char(3), bytea, jsonb"
    names = [f"c{n}" for n in range(len(types.split(", ")))]
    declared = ", ".join(map(" ".join, zip(names, types.split(", "), strict=True)))
    huge = "9" * 35 + ".999"
    rows = [
        f"-32768, {2**63 - 1}, true, 0.1, '-0', -{huge}, 100000, '0044-03-15 BC', '1969-12-31 23:59:59.999999',"
        " '2026-03-01 10:00+05:30', 'é', '\\x00ff', '{\"a\": 1.50}'",
        "0, 0, false, 'NaN', 'Infinity', 0.001, 0, '2000-01-01', '2000-01-01', '12000-01-01Z', '', '', 'null'",
        ", ".join(["null"] * len(names)),
    ]
    odd = [("c5", "NaN"), ("c7", "infinity"), ("c7", "5000000-01-01"), ("c8", "-infinity"), ("c9", "294276-01-01Z")]
    for name, padding in [("small", 0), ("large", 8_000)]:
        sql(postgres, f"create table {name} (id serial, {declared}, padding text)")
        sql(postgres, f"insert into {name} ({', '.join(names)}) values ({'), ('.join(rows)})")
        for column, value in odd:
            sql(postgres, f"insert into {name} ({column}) values ('{value}')")
        sql(
            postgres,
            f"insert into {name} (c5, padding) select g / 8.0, repeat('x', 200) from generate_series(1, {padding}) g",
        )
        sql(postgres, f"analyze {name}")
        source = part("sources", "raw", type="sql", url=postgres, table=name)
        project.define(source, folder(name, "raw", format="jsonl"), folder(f"{name}_bad", "raw.rejected"), top="")
        project.run()
    small, large = (
        next(project.root.glob(f"out/{name}/part-*")).read_text().splitlines() for name in ("small", "large")
    )
    assert (len(small), large[:3]) == (3, small)
    assert [json.loads(line, parse_float=Decimal)["c5"] for line in large[3:]] == [
        Decimal(n) / 8 for n in range(1, 8001)
    ]
    assert project.in_folder("large_bad", "line, column, reason") == project.in_folder(
        "small_bad", "line, column, reason"
    )
    assert len(project.in_folder("large_bad", "line")) == len(odd)
