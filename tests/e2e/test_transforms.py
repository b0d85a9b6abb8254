"""Transforms through the real binary: queries against DuckDB, and companions that are real programs."""

import json
import random
import re
import subprocess
import sys
import time
from collections import Counter
from datetime import datetime

import duckdb
import pyarrow.parquet
import pytest

from lab.command import ROOT, wait

COLUMNS = {"order_id": "bigint", "Country": "text", "amount": "decimal(12,2)"}


def write_job(folder, transform):
    rows = random.Random(1)
    for part in range(3):
        lines = [f"{part * 1000 + n},{rows.choice(['DE', 'FR', ''])},{rows.randrange(500)}.25\n" for n in range(1000)]
        (folder / f"orders{part}.csv").write_text(",".join(COLUMNS) + "\n" + "".join(lines))
    job = folder / "job.toml"
    job.write_text(f"""
        name = "transforms"
        parallelism = 3
        [sources.clean]
        type = "file"
        path = "orders*.csv"
        schema = "{", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())}"
        [outputs.out]
        type = "file"
        inputs = ["it"]
        path = "out"
        format = "parquet"
        [transforms.it]
        inputs = ["clean"]
        {transform}
    """)
    return job


def written(folder):
    return Counter(tuple(row.values()) for row in pyarrow.parquet.read_table(folder / "out").to_pylist())


def from_duckdb(folder, query):
    connection = duckdb.connect()
    connection.read_csv(str(folder / "orders*.csv"), dtype=COLUMNS).create_view("clean")
    return Counter(connection.sql(query).fetchall())


@pytest.mark.parametrize(
    "query",
    [
        "select country, count(*) as orders, sum(amount * 1.19) as gross from clean group by COUNTRY",
        "select order_id, amount from clean order by amount desc, order_id limit 5",
        "select a.order_id, b.country from clean a left join clean b on a.order_id = b.order_id * 2",
    ],
)
def test_a_query_gives_duckdbs_rows(fanfold, tmp_path, query):
    fanfold("run", write_job(tmp_path, f'type = "sql"\nquery = "{query}"'))
    assert written(tmp_path) == from_duckdb(tmp_path, query)


def test_a_scripts_rows_get_distinct_ids_and_its_exceptions_name_the_files_line(fanfold, tmp_path):
    script = "function transform(row, emit) { emit(row); emit(row); if (row.order_id == 1005) throw Error('no'); }"
    job = write_job(
        tmp_path,
        f"""type = "javascript"
        script = "{script}"
        [transforms.keyed]
        type = "row_id"
        inputs = ["it"]
        column = "id"
        from = "position"
        [outputs.ids]
        type = "file"
        inputs = ["keyed"]
        path = "ids"
        format = "parquet"
        [outputs.bad]
        type = "file"
        inputs = ["it.rejected"]
        path = "bad"
        format = "parquet"
        """,
    )
    fanfold("run", job)
    assert written(tmp_path) == from_duckdb(tmp_path, "select clean.* from clean, range(2) where order_id <> 1005")
    assert len(set(pyarrow.parquet.read_table(tmp_path / "ids")["id"].to_pylist())) == 2 * 2999
    [bad] = pyarrow.parquet.read_table(tmp_path / "bad").to_pylist()
    assert bad["source"].endswith("orders1.csv")
    assert (bad["line"], bad["message"]) == (7, "Error: no (script line 1)")


def test_the_manuals_python_companion_scores_every_row(fanfold, tmp_path):
    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/transforms.md").read_text(), re.DOTALL)
    (tmp_path / "score.py").write_text(program)
    argv = json.dumps([sys.executable, "score.py"])
    fanfold("run", write_job(tmp_path, f'type = "command"\nargv = {argv}\nschema = "order_id int, score double"'))
    assert written(tmp_path) == from_duckdb(tmp_path, "select order_id, sqrt(amount::double) from clean")


def eventually(holds):
    for _ in range(1200):
        if holds():
            return True
        time.sleep(0.05)
    return False


def is_running(process_id):
    state = subprocess.run(["ps", "-o", "stat=", "-p", process_id], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


def test_killing_fanfold_kills_its_companions_and_their_children(fanfold, tmp_path):
    argv = json.dumps(["sh", "-c", "sleep 120 & echo $$ $! >> ids; wait"])
    ids = tmp_path / "ids"
    ids.touch()
    process = fanfold.start("run", write_job(tmp_path, f'type = "command"\nargv = {argv}'))
    started = eventually(lambda: len(ids.read_text().split()) == 6)
    process.kill()
    assert started, wait(process)
    wait(process)
    assert eventually(lambda: not any(map(is_running, ids.read_text().split())))


def test_quoted_number_is_not_rounded_to_the_column_that_it_meets(fanfold, tmp_path):
    tests = "amount = '0.254' as a, amount < '0.254' as b, amount > '0.246' as c, amount = '0.25' as d"
    query = f"select distinct {tests} from clean where amount < 1"
    fanfold("run", write_job(tmp_path, f'type = "sql"\nquery = "{query}"'))
    assert list(written(tmp_path)) == [(False, True, True, True)]


@pytest.mark.parametrize(
    ("expression", "hint"), [("2 ^ 3", "power"), ("to_char(amount, '999.99')", "patterns of time")]
)
def test_sql_that_means_something_else_in_postgres_is_refused(fanfold, tmp_path, expression, hint):
    job = write_job(tmp_path, f'type = "sql"\nquery = "select {expression} as it from clean"')
    assert hint in fanfold("run", job, status=2).stderr


def test_javascript_dates_ignore_the_machines_time_zone(fanfold, tmp_path):
    forms = ['"2024-03-01T00:00:00"', '"2024-03-01"', '"2024-03-01T01:00:00+01:00"', '"March 1, 2024"', "2024, 2, 1"]
    emits = "".join(
        f"{{ const at = new Date({form}); emit({{at, hour: at.getHours(), text: String(at)}}); }}" for form in forms
    )
    script = f"function transform(row, emit) {{ if (row.order_id === 0) {{ {emits} }} }}"
    job = write_job(tmp_path, f"type = 'javascript'\nschema = 'at timestamp, hour int, text text'\nscript = '{script}'")
    fanfold("run", job, env={"TZ": "EST5"})
    assert written(tmp_path) == {(datetime(2024, 3, 1), 0, "Fri Mar 01 2024 00:00:00 GMT+0000"): len(forms)}


@pytest.mark.parametrize("path", ["s3:/lake/out", "~/out"])
def test_path_that_only_looks_remote_or_at_home_is_refused(fanfold, tmp_path, path):
    job = write_job(tmp_path, 'type = "filter"\nwhere = "true"')
    job.write_text(job.read_text().replace('path = "out"', f'path = "{path}"'))
    assert "beside the job file" in fanfold("run", job, status=2).stderr
