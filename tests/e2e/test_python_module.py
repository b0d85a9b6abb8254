"""`import fanfold`."""

import functools
import logging
import os
import pickle
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import duckdb
import fanfold
import fanfold.testing
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from lab.command import Fanfold
from lab.frame_job import LIBRARIES, frame_of
from lab.frame_kills import list_steps, survive_kill
from lab.readers import read_folder, sql
from spark_jobs import StandIn

IDS = {"id": [1, 2, 3]}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def job_of(function=None, source=None, output=None, **keys):
    last, rejected = ("it", ["it.rejected"]) if function else ("raw", [])
    return {
        "name": "job",
        "incremental": keys.pop("incremental", None),
        "sources": source and {"raw": source},
        "transforms": function and {"it": {"type": "python", "inputs": ["raw"], "function": function, **keys}},
        "outputs": {
            "out": {"type": "file", "inputs": [last], "path": "out", "format": "parquet"} | (output or {}),
            "bad": {"type": "file", "inputs": ["raw.rejected", *rejected], "path": "bad", "format": "jsonl"},
        },
    }


def run(job, frame=None, **options):
    return fanfold.run(job, sources={"raw": pa.table(IDS) if frame is None else frame}, **options)


def ids():
    return sorted(read_folder("out", "parquet")["id"].to_pylist()) if os.path.exists("out") else []


def rejected(*columns):
    return sorted(tuple(row[column] for column in columns) for row in read_folder("bad", "jsonl").to_pylist())


@pytest.mark.parametrize("first", range(len(LIBRARIES)))
@pytest.mark.slow
def test_a_kill_at_every_step_leaves_a_frames_rows_in_all_outputs_or_none(first):
    steps = list_steps()[first :: len(LIBRARIES)]
    assert {survive_kill(LIBRARIES[first], step) for step in steps} == {False, True}


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_sources_schema_and_rejects_apply_to_a_frame(library):
    source = {"type": "file", "path": "${UNSET}", "delimiter": ";", "date_format": "%d.%m.%Y"}
    source |= {"schema": "id int not null, day date, amount decimal(5,2)", "aliases": {"amount": "Total"}}
    columns = {"ID": [1, None, 2**40, 4, 5], "day": ["02.03.2026"] * 4 + ["30.02.2026"], "other": [0] * 5}
    frame = frame_of(library, columns | {"Total": [0.1, 1.0, 1.0, 1.005, 1.0]})
    report = run(job_of(source=source), frame)
    assert read_folder("out", "parquet").to_pylist() == [{"id": 1, "day": date(2026, 3, 2), "amount": Decimal("0.10")}]
    reasons = ["missing_value", "out_of_range", "too_precise", "impossible_date"]
    assert rejected("line", "reason") == list(enumerate(reasons, start=2))
    assert (report.outcome, report.outputs["out"].rows, report.counters["raw"]["rejected"]) == ("committed", 1, 4)
    assert report.counters["raw"]["ignored_columns"] == {"other": 1}


def test_a_frame_without_a_schema_keeps_its_columns_but_not_an_unnamed_index():
    count = 20_000
    wide = pl.DataFrame({"id": range(count)}).with_columns(
        text=pl.format("a text that no view holds, {}", "id"),
        kind=(pl.col("id") % 3).cast(pl.String).cast(pl.Categorical),
        pair=pl.struct(pl.concat_list("id", "id").alias("twice")),
    )
    run(job_of(), wide[5:])
    assert read_folder("out", "parquet").sort_by("id").to_pylist() == wide[5:].to_dicts()
    filtered = pd.DataFrame({"id": [1, 2, 3, 4]}).iloc[[3, 0, 1]]
    assert fanfold.preview(job_of(), "raw", sources={"raw": filtered}).to_pylist() == [{"id": n} for n in (4, 1, 2)]


@pytest.mark.parametrize("incremental", [False, True])
def test_the_same_rows_are_appended_once_in_any_order_and_from_any_library(incremental):
    job = job_of(source={"schema": "id bigint, name text"}, incremental=incremental)
    columns = {"id": [1, 2], "name": ["a", None]}
    assert run(job, pl.DataFrame(columns)).outcome == "committed"
    assert run(job, pl.DataFrame(columns).reverse()).outcome == "skipped"
    assert {run(job, frame_of(library, columns)).outcome for library in LIBRARIES} == {"skipped"}
    assert run(job, pl.DataFrame({"id": [1, 2], "name": [None, "a"]})).outcome == "committed"
    assert run(job, pl.DataFrame({"name": [None, "a"], "id": pl.Series([1, 2], dtype=pl.Int8)})).outcome == "skipped"
    assert [run(job, pl.DataFrame(columns), key=key).outcome for key in "aab"] == ["committed", "skipped", "committed"]
    assert ids() == [1] * 4 + [2] * 4


@pytest.mark.parametrize("incremental", [False, True])
def test_a_frame_leaves_the_partitions_of_earlier_frames(incremental):
    job = job_of(output={"mode": "replace_partitions", "partition_by": ["day"]}, incremental=incremental)
    for day in (1, 2):
        run(job, pa.table({"id": [day], "day": [day]}))
    assert ids() == [1, 2]


@pytest.mark.parametrize(
    "values",
    [
        (Decimal("1.25"), Decimal("12.5")),
        (["a, b"], ["a", "b"]),
        ([""], []),
        ("", None),
        ({"a": 1}, {"b": 1}),
        (1, True),
    ],
)
def test_frames_that_differ_only_slightly_are_both_loaded(values):
    frames = [pl.DataFrame({"id": [1], "value": [value]}) for value in values]
    assert [run(job_of(source={"schema": "id bigint"}), frame).outcome for frame in frames] == ["committed"] * 2


def test_rows_that_come_back_after_others_are_upserted_again_or_refused_but_not_skipped(sqlite):
    job = job_of(output={"type": "sql", "path": None, "format": None, "url": sqlite, "mode": "upsert", "key": ["id"]})
    job["outputs"]["out"]["table"] = "t"
    for value in "ABA":
        run(job, pa.table({"id": [1], "value": [value]}))
        assert sql(sqlite, "select value from t") == [(value,)]
    for value in "CD":
        run(job | {"incremental": True}, pa.table({"id": [1], "value": [value]}))
    with pytest.raises(fanfold.FailedError, match="a key of its own"):
        run(job | {"incremental": True}, pa.table({"id": [1], "value": ["C"]}))
    run(job | {"incremental": True}, pa.table({"id": [1], "value": ["C"]}), key="again")
    assert sql(sqlite, "select value from t") == [("C",)]


@pytest.mark.parametrize("incremental", [False, True])
def test_other_rows_under_a_committed_key_and_its_rows_without_it_are_refused(incremental):
    job = job_of(incremental=incremental)
    run(job, key="monday")
    with pytest.raises(fanfold.FailedError, match="key"):
        run(job, pa.table({"id": [4]}), key="monday")
    with pytest.raises(fanfold.FailedError, match="already has its rows|committed before"):
        run(job)
    assert run(job, pa.table({"id": [4]}), key="tuesday").outcome == "committed"
    assert run(job, key="monday").outcome == "skipped"
    assert ids() == [1, 2, 3, 4]


def test_the_same_decimals_at_another_scale_are_not_appended_again():
    job = job_of(source={"schema": "id decimal(9,2)"})
    for text in ("-1.5", "-1.50", "-15"):
        run(job, pa.table({"id": [Decimal(text)]}))
    assert ids() == [-15, Decimal("-1.5")]


@pytest.mark.parametrize(
    ("frame", "row"),
    [
        (pd.DataFrame({"id": [0, 1, 2], "a": 7}).set_index("id"), {"id": 0, "a": 7}),
        (pd.DataFrame({"id": [5, 1, 2]}).set_index("id", drop=False), {"id": 5}),
        (pl.DataFrame({"a": [None], "b": [[None]], "c": [{"d": None}]}), {"a": None, "b": [None], "c": {"d": None}}),
        (pl.DataFrame({"a": pl.Series([2**100], dtype=pl.Int128)}), {"a": Decimal(2**100)}),
    ],
)
def test_what_a_library_exports_in_its_own_way_arrives(frame, row):
    assert fanfold.preview(job_of(), "raw", sources={"raw": frame}, limit=1).to_pylist() == [row]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (pl.DataFrame({"a": [object()]}), "`a` holds Python objects"),
        (pd.DataFrame({"a": pd.period_range("2026-01", periods=2, freq="M")}), "`a` holds periods"),
        (pd.DataFrame(), "no columns"),
        (pa.RecordBatchReader.from_batches(pa.table(IDS).schema, iter([pa.record_batch({"id": [3.0]})])), "id double"),
    ],
)
def test_what_would_arrive_as_other_values_is_refused(frame, cause):
    with pytest.raises(fanfold.FailedError, match=cause):
        run(job_of(), frame)


def test_streams_and_callables_may_use_the_callers_connections():
    with closing(sqlite3.connect(":memory:")) as connection:
        job = job_of(lambda row: {"id": connection.execute("select ? * 2", [row["id"]]).fetchone()[0]})
        job["transforms"]["it"]["inputs"] += ["more", "most"]
        batches = (pa.record_batch({"id": list(row)}) for row in connection.execute("select 3"))
        relations = {"raw": duckdb.sql("select 1::bigint as id"), "more": duckdb.sql("select 2::bigint as id")}
        fanfold.run(job, sources=relations | {"most": pa.RecordBatchReader.from_batches(pa.table(IDS).schema, batches)})
    assert ids() == [2, 4, 6]


def test_ctrl_c_in_a_stream_is_not_a_failure():
    def batches():
        yield pa.record_batch(IDS)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(job_of(), pa.RecordBatchReader.from_batches(pa.table(IDS).schema, batches()))


@pytest.mark.parametrize("own", [{}, {"type": "file", "path": "in.csv"}])
def test_a_frames_rejected_row_is_replayed_under_todays_keys(tmp_path, own):
    (tmp_path / "in.csv").write_text("id,n\n")
    source = own | {"schema": "id bigint, n int"}
    run(job_of(source=source), pa.table({"id": [1, 2], "n": ["5", "n/a"]}))
    fanfold.replay(job_of(source=source | {"null_values": ["n/a"]}))
    assert read_folder("out", "parquet").sort_by("id").to_pylist() == [{"id": 1, "n": 5}, {"id": 2, "n": None}]


@pytest.mark.parametrize(
    ("function", "schema", "cause"),
    [
        (lambda batch: batch.to_pandas(), None, "too large to be exact"),
        (lambda batch: pa.table({"id": pa.array([0, 0], pa.timestamp("us"))}), "id timestamptz", "no time zone"),
    ],
)
def test_a_batch_whose_values_would_be_guessed_fails(function, schema, cause):
    with pytest.raises(fanfold.FailedError, match=cause):
        run(job_of(function, batches=True, schema=schema), pa.table({"id": [2**53 + 1, None]}))


def test_the_nulls_of_pandas_are_null_and_a_raised_password_is_masked():
    def function(row):
        if row["id"] == 3:
            raise OSError("cannot reach postgres://me:hunter2@db/shop")
        return row | {"at": [pd.NaT, pd.NA][row["id"] - 1]}

    result = fanfold.testing.run(job_of(function, schema="id bigint, at timestamp"), sources={"raw": pa.table(IDS)})
    assert result.outputs["out"].to_pylist() == [{"id": 1, "at": None}, {"id": 2, "at": None}]
    assert result.rejected.to_pylist()[0]["message"].endswith("postgres://me:***@db/shop")


def test_the_interpreter_may_end_while_a_daemon_thread_runs_a_job():
    program = f"""
import fanfold, pandas, threading, time
inside = threading.Event()
job = {repr(job_of("FUNCTION")).replace("'FUNCTION'", "lambda row: inside.set() or time.sleep(0.01) or row")}
sources = {{"raw": pandas.DataFrame({{"id": range(100_000)}})}}
threading.Thread(target=lambda: fanfold.run(job, sources=sources), daemon=True).start()
inside.wait()
"""
    Fanfold({}, sys.executable)("-c", program)
    assert ids() == []


def test_a_stream_that_can_be_read_once_is_spooled_for_a_retry(tmp_path):
    def batches():
        for start in range(0, 48_000, 6000):
            kinds = pa.array([f"kind {start}"] * 6000).dictionary_encode()
            yield pa.record_batch([range(start, start + 6000), ["x" * 1000] * 6000, kinds], schema=schema)

    (tmp_path / "rules.py").write_text("""
import os
def f(batch):
    if batch["id"][-1].as_py() > 40_000 and not os.path.exists("died"):
        open("died", "w").close()
        os._exit(1)
    return batch
""")
    schema = pa.schema({"id": pa.int64(), "text": pa.string(), "kind": pa.dictionary(pa.int32(), pa.string())})
    run(job_of("rules:f", batches=True), pa.RecordBatchReader.from_batches(schema, batches()))
    found = read_folder("out", "parquet").sort_by("id")
    assert found.equals(pa.Table.from_batches(batches()).cast(found.schema))
    assert (tmp_path / "died").exists()


def test_a_stream_that_fails_or_is_used_up_publishes_nothing():
    def batches():
        yield pa.record_batch(IDS)
        raise OSError("the line went dead")

    job, schema = job_of(output={"mode": "replace"}), pa.table(IDS).schema
    once = pa.RecordBatchReader.from_batches(schema, [pa.record_batch({"id": [7]})])
    run(job, once)
    with pytest.raises(fanfold.FailedError, match="no rows"):
        run(job, once)
    with pytest.raises(fanfold.FailedError, match="after 3 rows.*the line went dead"):
        run(job, pa.RecordBatchReader.from_batches(schema, batches()))
    assert ids() == [7]


@pytest.mark.parametrize(
    "convert", [lambda batch: batch, pl.DataFrame, lambda batch: batch.to_pandas().iloc[[0, 1, 2]]]
)
def test_a_batch_function_may_return_any_frame(convert):
    run(job_of(convert, batches=True))
    assert ids() == [1, 2, 3]


def test_a_callable_rejects_with_its_own_line():
    def halve(row):
        return {"id": 6 // (row["id"] - 2)}

    run(job_of(halve))
    where = f"test_python_module.py, line {halve.__code__.co_firstlineno + 1}: ZeroDivisionError"
    assert ids() == [-6, 6]
    assert [(line, message[: len(where)]) for line, message in rejected("line", "message")] == [(2, where)]


def times(factor, row):
    return {"id": row["id"] * factor}


class Times:
    def __init__(self, factor):
        self.factor, self.cache, self.calls = factor, {}, 0

    def __call__(self, row):
        self.cache[row["id"]] = object()
        self.calls += 1
        return times(self.factor, row)


@dataclass(frozen=True)
class Settings:
    factor: int


@pytest.mark.parametrize(
    "make",
    [
        lambda factor: lambda row: times(factor, row),
        lambda factor: functools.partial(times, factor),
        lambda factor: eval(f"lambda row: {{'id': row['id'] * {factor}}}"),
        lambda factor: Times(factor),
        lambda factor: functools.partial(times, np.int64(factor)),
        lambda factor: functools.partial(lambda given, row: times(given.factor, row), Settings(factor)),
        lambda factor: {10: lambda row: times(10, row), 20: lambda row: times(20, row)}[factor],
        lambda factor: Times(factor).__call__,
    ],
)
def test_a_callables_code_and_constants_are_part_of_the_definition(make):
    used = make(10)
    for id, function in enumerate([used, used, make(10)]):
        run(job_of(function, incremental=True), pa.table({"id": [id]}))
    with pytest.raises(fanfold.FailedError, match="changed"):
        run(job_of(make(20), incremental=True))
    assert ids() == [0, 10, 20]


def test_a_named_function_is_never_a_stale_import_and_finds_the_callers_modules(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/offsets.py").write_text("OFFSET = 100")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    for factor in (2, 3):
        (tmp_path / "rules.py").write_text(
            f"import offsets\nf = lambda r: {{'id': r['id'] * {factor} + offsets.OFFSET}}"
        )
        run(job_of("rules:f", output={"mode": "replace"}))
        assert ids() == [n * factor + 100 for n in IDS["id"]]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fanfold.run(job_of(source={"type": "file", "path": "in"}), sources={"rwa": pa.table(IDS)}), "`raw`"),
        (lambda: run(job_of(source={"shcema": "id int"})), "unknown key `shcema`"),
        (lambda: run(job_of(output={"mode": "repalce"})), 'mode = "repalce"'),
        (lambda: run(job_of(output={"mode": {1}})), "`outputs.out.mode` is a set"),
        (lambda: run(job_of(), [{"id": 1}]), "a list is no data frame"),
        (lambda: run(job_of(), pl.LazyFrame(IDS)), "`collect()`"),
        (lambda: run(job_of(), key=" "), "a key cannot be empty"),
        (lambda: run(job_of(), vars={"DAY": None}), "`DAY` is None"),
        (lambda: run(job_of(times), spark=fanfold.Spark("local")), "module:name"),
        (lambda: fanfold.run("absent.toml"), "cannot read the job file absent.toml"),
    ],
)
def test_a_mistake_is_invalid_and_says_where(call, cause):
    with pytest.raises(fanfold.InvalidError) as raised:
        call()
    assert cause in str(raised.value) and raised.value.exit_status == 2
    assert ids() == []


def test_text_in_a_dict_stays_text(tmp_path):
    odd = 'it\'s "odd" \\ \t\x7f é 😀\n]'
    query = {
        "type": "sql",
        "inputs": ["raw"],
        "query": f"select '{odd.replace(chr(39), chr(39) * 2)}${{N}}' as id from raw",
    }
    job = job_of(output={"inputs": ["it"], "path": tmp_path / "${X}"}) | {"transforms": {"it": query}}
    run(job, pa.table({"id": [1]}), vars={"N": 5}, key="--force")
    assert read_folder(tmp_path / "${X}", "parquet").to_pylist() == [{"id": f"{odd}5"}]
    assert fanfold.history(job)[0].key == "--force"


def test_a_failure_has_its_report_and_no_secret(postgres, caplog):
    sql(postgres, "create table t (id int check (id < 3))")
    job = job_of() | {"outputs": {"t": {"type": "sql", "inputs": ["raw"], "url": postgres, "table": "t"}}}
    with pytest.raises(fanfold.FailedError, match="line 3") as raised:
        run(job)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.report.outcome) == (fanfold.FailedError, str(raised.value), "aborted")

    caplog.set_level(logging.DEBUG, "fanfold")
    for keys in ({}, {"mdoe": "append"}):
        job["outputs"]["t"] |= {"url": "postgres://nobody:hunter2secret@" + postgres.split("@")[1]} | keys
        with pytest.raises(fanfold.Error) as raised:
            run(job)
        assert "hunter2" not in f"{raised.value} {raised.value.report} {caplog.text}"
    assert ("fanfold", logging.INFO) in {record[:2] for record in caplog.record_tuples}
    assert any(level == logging.WARNING and "is remote" in text for _, level, text in caplog.record_tuples)


def test_other_threads_run_meanwhile_and_a_second_run_is_busy():
    inside, leave = threading.Event(), threading.Event()

    def waiting(row):
        inside.set()
        leave.wait()
        return row

    thread = threading.Thread(target=run, args=[job_of(waiting)])
    thread.start()
    try:
        assert inside.wait(60)
        with pytest.raises(fanfold.BusyError):
            run(job_of(waiting))
    finally:
        leave.set()
        thread.join()
    assert ids() == [1, 2, 3]


PROGRAM = """
import fanfold, pyarrow, sys, time
def stuck(row):
    print("inside", file=sys.stderr, flush=True)
    time.sleep(600)
try:
    job = eval(sys.argv[1], {"stuck": stuck})
    fanfold.run(job, sources={"raw": pyarrow.table({"id": [1, 2, 3]})})
except KeyboardInterrupt as interrupt:
    print(interrupt.report.outcome)
"""


@pytest.mark.parametrize("function", ["stuck", "'rules:stuck'"])
def test_ctrl_c_undoes_a_run_whose_function_is_stuck(tmp_path, function):
    (tmp_path / "rules.py").write_text(PROGRAM.partition("try:")[0].replace("fanfold, pyarrow, ", ""))
    job = job_of("FUNCTION")
    with Fanfold({}, sys.executable).start("-c", PROGRAM, repr(job).replace("'FUNCTION'", function)) as process:
        assert "inside" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=100)[0] == "aborted\n"
    assert (process.returncode, ids()) == (0, [])
    fanfold.testing.assert_no_leftovers(job)


def test_ctrl_c_after_the_outcome_still_publishes_and_a_kill_is_recovered():
    python, job = Fanfold({}, sys.executable), job_of()
    python("-c", PROGRAM, repr(job), status=-signal.SIGKILL, env={"FANFOLD_FAIL_POINT": "kill@run.cleaned"})
    with pytest.raises(AssertionError, match="staged data is left"):
        fanfold.testing.assert_no_leftovers(job)
    fanfold.recover(job)
    fanfold.testing.assert_no_leftovers(job)
    assert fanfold.recover(job) is None
    program = PROGRAM.replace("[1, 2, 3]", "[4]")
    assert python("-c", program, repr(job), env={"FANFOLD_FAIL_POINT": "int@run.cleaned"}).stdout == "committed\n"
    assert ids() == [1, 2, 3, 4]


def test_check_history_verify_replay_and_compact(tmp_path):
    job = job_of(lambda row: {"id": 6 // (row["id"] - 2)})
    job["outputs"]["copy"] = job["outputs"]["out"] | {"path": "copy"}
    frames = {"sources": {"raw": pa.table(IDS)}}
    checked = fanfold.check(job, **frames)
    assert (checked.parts[1], checked.refusal) == (fanfold.Part("transform", "it", "id bigint", []), None)
    assert run(job, dry_run=True).outcome == "dry_run" and ids() == []
    first = run(job, key="monday")
    job["transforms"]["it"]["function"] = lambda row: row
    with pytest.raises(fanfold.InvalidError):
        fanfold.replay(job)
    job["sources"] = {"raw": {"schema": "id bigint"}}
    assert fanfold.replay(job).outputs["out"].rows == 1
    assert fanfold.compact(job).outputs["out"].merged_files == 2
    assert ids() == [-6, 2, 6]
    commits = fanfold.history(job)
    assert [(commit.key, commit.replay) for commit in commits] == [("monday", False), (None, True), (None, False)]
    assert (commits[0].run, commits[0].started) == (first.run, first.started)
    assert {comparison.result for comparison in fanfold.verify(job)} == {"agrees"}
    next(tmp_path.glob("copy/part-*")).unlink()
    with pytest.raises(fanfold.FailedError, match="`copy`") as raised:
        fanfold.verify(job, **frames)
    assert "differs" in {comparison.result for comparison in raised.value.comparisons}


def test_a_preview_is_a_frame_for_every_library_and_shows_text_as_text():
    frame = pa.table({"id": [1, None, 3], "<b>": ["<script>", "", "\x1b[2J"]})
    job = job_of(source={"schema": 'id bigint not null, "<b>" text'})
    rows = fanfold.preview(job, "raw", sources={"raw": frame})
    expected = frame.drop_null().to_pylist()
    assert pa.table(rows).to_pylist() == pl.DataFrame(rows).to_dicts() == rows.to_pylist() == expected
    assert duckdb.sql("select sum(id) from rows").fetchall() == [(4,)]
    assert [row["line"] for row in rows.rejected.to_pylist()] == [2]
    assert os.listdir() == []
    assert "<td>&lt;script&gt;</td>" in rows._repr_html_() and "<b>" not in rows._repr_html_()
    assert "\x1b" not in repr(rows)
    assert "<td>out</td><td>2</td>" in run(job, frame)._repr_html_()


def test_a_test_of_a_job_touches_no_output_and_needs_none_of_their_variables():
    job = job_of(lambda row: {"id": 6 // (row["id"] - 2)}, incremental=True) | {"journal": "${JOURNAL}"}
    job["transforms"]["none"] = {"type": "filter", "inputs": ["it"], "where": "id > 100"}
    job["outputs"]["table"] = {"type": "sql", "inputs": ["none"], "url": "${DATABASE_URL}", "table": "t"}
    result = fanfold.testing.run(job, sources={"raw": pa.table(IDS)})
    assert result.outputs["out"].to_pylist() == [{"id": -6}, {"id": 6}]
    assert (result.outputs["table"].to_pylist(), result.outputs["table"].schema) == ([], {"id": "bigint"})
    assert [(row["vertex"], row["line"]) for row in result.rejected.to_pylist()] == [("it", 2)]
    assert os.listdir() == []
    del job["outputs"]["bad"]
    with pytest.raises(fanfold.FailedError, match="ZeroDivisionError"):
        fanfold.testing.run(job, sources={"raw": pa.table(IDS)})


@pytest.mark.parametrize("holding", ["pragma journal_mode = wal; select * from t", "begin; insert into t values (0)"])
def test_a_sqlite_file_that_this_process_has_locked_is_refused(holding):
    job = job_of() | {"outputs": {"t": {"type": "sql", "inputs": ["raw"], "url": "sqlite://t.db", "table": "t"}}}
    with closing(sqlite3.connect("t.db")) as idle:
        idle.execute("create table t (id bigint)")
        run(job)
    with closing(sqlite3.connect("t.db")) as busy:
        busy.executescript(holding)
        with pytest.raises(fanfold.FailedError, match="close that connection"):
            run(job, key="again")
    assert sql(f"sqlite://{os.getcwd()}/t.db", "select id from t order by 1") == [(1,), (2,), (3,)]


def test_a_dict_with_a_named_function_runs_on_spark(tmp_path, monkeypatch):
    command = Fanfold()
    spark = StandIn(command, tmp_path)
    for name, value in command.env.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "in.csv").write_text("id\n1\n2\n")
    (tmp_path / "rules.py").write_text("f = lambda row: [row, row]")
    job = job_of("rules:f", {"type": "file", "path": "in.csv"})
    with pytest.raises(fanfold.InvalidError, match="a data frame in this process"):
        run(job, spark=fanfold.Spark("local[2]"))
    fanfold.run(job, spark=fanfold.Spark("local[2]", conf={"spark.ui.enabled": "false"}))
    assert ids() == [1, 1, 2, 2]
    assert "spark.ui.enabled=false" in str(spark.facts("arguments"))


def test_the_module_needs_no_other_package_and_loads_the_engine_late(tmp_path):
    (tmp_path / "in.csv").write_text("day\n2026-03-02\n")
    job = job_of("FUNCTION", {"type": "file", "path": "in.csv"})
    program = f"""
import fanfold, sys
assert "fanfold._engine" not in sys.modules
for function, batches in [(lambda row: row, False), (lambda batch: batch, True)]:
    job = {repr(job).replace("'FUNCTION'", "function, 'batches': batches")}
    print(fanfold.preview(job, "it").to_pylist())
"""
    printed = subprocess.check_output([sys.executable, "-S", "-c", program], text=True)
    assert printed == "[{'day': datetime.date(2026, 3, 2)}]\n" * 2
