"""The `python` transform of a plain job file, under the binary and under the wheel's command."""

import json
import sys
import textwrap
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lab.command import Fanfold
from lab.following import drop_file, following
from lab.readers import read_folder
from spark_jobs import StandIn, on_spark

ORDERS = "id,amount\n1,1.50\n2,2.50\n3,3.50\n4,4.50\n"
REJECTED = ["it.rejected", "checked.rejected"]
BOTH_WAYS = pytest.mark.parametrize("keys", ["", "batches = true"])


class Project:
    def __init__(self, fanfold, folder):
        self.fanfold, self.folder, self.job = fanfold, folder, folder / "job.toml"
        (folder / "in").mkdir()

    def define(self, code, keys="", table=None, top="", **modules):
        for name, text in ({"rules": code} | modules).items():
            path = self.folder / f"{name.replace('__', '/', 1)}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip())
        if table is not None:
            pq.write_table(table, self.folder / "in/1.parquet")
        elif not (self.folder / "in/1.csv").exists():
            (self.folder / "in/1.csv").write_text(ORDERS)
        schema = "" if table else ', schema = "id bigint not null, amount decimal(6,2)"'
        self.job.write_text(f"""
            name = "py"
            {top}
            sources.raw = {{ type = "file", path = "in"{schema} }}
            outputs.out = {{ type = "file", inputs = ["checked"], path = "out", format = "parquet" }}
            outputs.bad = {{ type = "file", inputs = {REJECTED}, path = "bad", format = "jsonl" }}
            transforms.checked = {{ type = "validate", inputs = ["it"], rules = {{ small = "id <> 400" }} }}
            [transforms.it]
            type = "python"
            inputs = ["raw"]
            function = "rules:f"
            {keys}
        """)
        return self

    def run(self, *flags, status=0, env=None):
        return self.fanfold("run", self.job, "--json", *flags, status=status, env=env)

    def rows(self, name="out", file_format="parquet", order="id"):
        has_rows = any(part.stat().st_size for part in self.folder.glob(f"{name}/part-*"))
        rows = read_folder(self.folder / name, file_format).to_pylist() if has_rows else []
        return sorted(rows, key=lambda row: row[order] or 0)

    def pairs(self):
        return [(row["id"], str(row["amount"])) for row in self.rows()]

    def rejected(self, *columns):
        return [tuple(row[column] for column in columns) for row in self.rows("bad", "jsonl", "line")]


@pytest.fixture
def project(fanfold, tmp_path):
    return Project(fanfold, tmp_path)


@pytest.fixture
def wheel(tmp_path_factory):
    """The command as pip installs it."""
    script = tmp_path_factory.mktemp("bin") / "fanfold"
    script.write_text(f"#!{sys.executable}\nimport sys\nfrom fanfold.__main__ import main\nsys.exit(main())\n")
    script.chmod(0o755)
    return Fanfold({}, script)


def test_a_function_changes_drops_multiplies_and_rejects_rows(project):
    code = """
        import json

        def parse(text):
            return json.loads(text)

        def f(row):
            print("looking at", row["id"])
            if row["id"] == 1:
                return [row, row | {"id": 400}, row | {"id": 10, "amount": row["amount"] * 3}]
            if row["id"] == 3:
                parse("{")
            return row if row["id"] == 4 else None
    """
    ended = project.define(code).run()
    assert project.pairs() == [(1, "1.50"), (4, "4.50"), (10, "4.50")]
    source = str(project.folder / "in/1.csv")
    assert project.rejected("source", "line", "reason", "record") == [
        (source, 2, "small", '{"id":400,"amount":1.50}'),
        (source, 4, "script_error", '{"id":3,"amount":3.50}'),
    ]
    assert project.rejected("message")[1][0].startswith("rules.py, line 4: JSONDecodeError: Expecting")
    assert ended.runs[0]["counters"]["it"]["dropped"] == 1
    assert "transform `it`: looking at 4" in ended.stderr
    assert not (project.folder / "__pycache__").exists()


VALUES = {
    "flag": (pa.bool_(), True),
    "small": (pa.int8(), -128),
    "huge": (pa.uint64(), 2**64 - 1),
    "whole": (pa.int64(), 2**63 - 1),
    "single": (pa.float32(), 0.5),
    "double": (pa.float64(), 0.1 + 0.2),
    "endless": (pa.float64(), float("-inf")),
    "wide": (pa.decimal128(38, 10), Decimal("1234567890123456789012345678.0123456789")),
    "text": (pa.string(), 'a "line"\n\x00 é 😀'),
    "raw": (pa.binary(), b"\x00\xff"),
    "day": (pa.date32(), date(1, 1, 1)),
    "clock": (pa.time64("us"), time(23, 59, 59, 999999)),
    "local": (pa.timestamp("us"), datetime(9999, 12, 31, 23, 59, 59, 999999)),
    "instant": (pa.timestamp("ns", "UTC"), datetime(1969, 12, 31, 23, 59, 59, 1, tzinfo=UTC)),
    "span": (pa.duration("ms"), timedelta(days=-3, milliseconds=1)),
    "prices": (pa.list_(pa.decimal128(5, 2)), [Decimal("1.10"), None]),
    "pair": (
        pa.struct([("on", pa.date32()), ("tags", pa.list_(pa.binary()))]),
        {"on": date(2026, 3, 2), "tags": [b"a"]},
    ),
}


def test_every_type_arrives_as_pythons_own_and_returns_unchanged(project):
    columns = {name: pa.array([value, None], kind) for name, (kind, value) in VALUES.items()}
    columns["map"] = pa.array([[("k", date(2026, 3, 2))], None], pa.map_(pa.string(), pa.date32()))
    table = pa.table({"id": [1, 2], "seen": ["", ""], **columns})
    project.define('def f(row): return row | {"seen": repr(list(row.values())[2:])}', table=table).run()
    assert project.rejected("message") == []
    first, second = project.rows()
    assert first.pop("seen") == repr([*(value for _, value in VALUES.values()), {"k": date(2026, 3, 2)}])
    assert second.pop("seen") == repr([None] * len(columns))
    assert [first, second] == table.drop_columns("seen").to_pylist()


def test_a_value_that_python_cannot_hold_rejects_its_row(project):
    days = pa.array([0, 0, 3_000_000], pa.int32()).cast(pa.date32())
    table = pa.table({"id": [1, 2, 3], "at": pa.array([1000, 1001, 0], pa.timestamp("ns")), "day": days})
    project.define("def f(row): return row", table=table).run()
    assert [row["id"] for row in project.rows()] == [1]
    assert project.rejected("line", "column") == [(2, "at"), (3, "day")]


RETURNED = [
    ("decimal(38,2)", 'Decimal("1" * 30 + ".01") + 1', "1" * 29 + "2.01"),
    ("decimal(6,2)", "0.1", "0.10"),
    ("decimal(6,2)", 'Decimal("1.005")', None),
    ("decimal(6,2)", "0.1 + 0.2", None),
    ("decimal(6,2)", "10000", None),
    ("decimal(6,2)", 'Decimal("NaN")', None),
    ("bigint", "2.0**62", str(2**62)),
    ("bigint", "2**63", None),
    ("bigint", "1.5", None),
    ("bigint", "True", None),
    ("bigint", '"7"', None),
    ("bigint not null", "None", None),
    ("double", "2**53 + 1", None),
    ("double", 'float("nan")', "nan"),
    ("real", "1e39", None),
    ("text", "7", None),
    ("text", '"\\ud800"', None),
    ("date", "datetime(2026, 3, 2, 9)", None),
    ("timestamp", "datetime(2026, 3, 2, tzinfo=timezone.utc)", None),
    ("timestamptz", "datetime(2026, 3, 2)", None),
    ("timestamptz", "datetime(2026, 3, 2, tzinfo=timezone(timedelta(hours=2)))", "2026-03-01 22:00:00+00:00"),
    ("uuid", '"0" * 31 + "A"', "00000000-0000-0000-0000-00000000000a"),
    ("uuid", '"x"', None),
    ("json", '{"a": [1]}', '{"a":[1]}'),
    ("json", '"{"', None),
    ("int[]", "[1, 2**40]", None),
    ("struct(a int)", '{"b": 1}', None),
]


def test_a_returned_value_is_stored_exactly_or_rejects_its_row(project):
    rows = "".join(f'    {{"id": {n}, "c{n}": {value}}},\n' for n, (_, value, _) in enumerate(RETURNED))
    code = (
        f"from datetime import *\nfrom decimal import Decimal\ndef f(row): return {{'c11': 0}} | [\n{rows}][row['id']]"
    )
    schema = ", ".join(["id bigint", *(f"c{n} {kind}" for n, (kind, _, _) in enumerate(RETURNED))])
    project.define(code, f'schema = "{schema}"', pa.table({"id": range(len(RETURNED))})).run()
    stored = {row["id"]: str(row[f"c{row['id']}"]) for row in project.rows()}
    assert stored == {n: text for n, (_, _, text) in enumerate(RETURNED) if text}
    assert project.rejected("column") == [(f"c{n}",) for n, (_, _, text) in enumerate(RETURNED) if not text]


def test_a_misspelt_column_or_a_result_that_is_no_row_is_rejected_with_all_of_its_row(project):
    project.define('def f(row): return [row, {1: {"id": 1, "amuont": 1}, 2: "id"}.get(row["id"], {"id": 9})]').run()
    assert project.pairs() == [(3, "3.50"), (4, "4.50"), (9, "None"), (9, "None")]
    assert project.rejected("message") == [
        ("rules.py, line 1: there is no column `amuont`; add it to `schema`",),
        ("rules.py, line 1: the function returned a str for a row, and no dict",),
    ]


def test_a_batch_that_raises_rejects_just_the_rows_at_fault(project):
    code = """
        import polars as pl

        def f(batch):
            if 2 in batch["id"].to_pylist():
                raise ValueError("not two")
            return pl.DataFrame(batch).with_columns(pl.col("id") * 100)
    """
    project.define(code, "batches = true").run()
    assert project.pairs() == [(100, "1.50"), (300, "3.50")]
    assert project.rejected("line", "reason") == [(3, "script_error"), (5, "small")]
    assert project.rejected("message")[0] == ("rules.py, line 5: ValueError: not two",)


@pytest.mark.parametrize("amount", ["pl.col('amount')", "amount=4.5"])
def test_rows_of_a_reordered_batch_do_not_get_each_others_lines(project, amount):
    code = f"""
        import polars as pl
        def f(batch): return pl.DataFrame(batch).select(pl.col("id") * 100, {amount}).reverse()
    """
    project.define(code, "batches = true").run()
    assert project.rejected("line", "record") == [(None, '{"id":400,"amount":4.50}')]


@pytest.mark.parametrize(
    ("code", "keys", "status", "cause"),
    [
        ("def g(row): pass", "", 2, "rules.py has no function `f`"),
        ("\ndef f(row) pass", "", 2, "rules.py, line 1: SyntaxError"),
        ("import absent", "", 2, "rules.py, line 1: ModuleNotFoundError: No module named 'absent'"),
        ("async def f(row): pass", "", 2, "`async`"),
        ("def f(row):\n  import absent", "", 1, "rules.py, line 2: ModuleNotFoundError"),
        ("def f(row): raise SystemExit(0)", "", 1, "SystemExit"),
        ("import os\ndef f(row): print('last words'); os._exit(0)", "", 1, "| last words"),
        ("def f(batch): return [1]", "batches = true", 1, "a list is no data frame"),
        ("def f(batch): return batch.select(['id'])", "batches = true", 1, "(id) where (id, amount)"),
        ("def f(b): return b.set_column(1, 'amount', [[0.001] * len(b)])", "batches = true", 1, "column `amount`"),
    ],
)
def test_a_fault_of_the_function_itself_fails_the_run(project, code, keys, status, cause):
    assert cause in project.define(code, keys).run(status=status).stderr
    assert project.rows() == project.rejected() == []


def test_a_missing_module_or_interpreter_is_named(project):
    project.define("def f(row): return row")
    assert "FANFOLD_PYTHON" in project.run(status=1, env={"FANFOLD_PYTHON": "/absent"}).stderr
    (project.folder / "rules.py").unlink()
    assert "there is no rules.py in" in project.fanfold("check", project.job, status=2).stderr


@BOTH_WAYS
def test_a_process_that_dies_once_doubles_no_row(project, keys):
    code = """
        import os
        def f(rows):
            if not os.path.exists("died"):
                open("died", "w").close()
                os.kill(os.getpid(), 9)
            return rows
    """
    assert "trying a task again" in project.define(code, keys).run().stderr
    assert [id for id, _ in project.pairs()] == [1, 2, 3, 4]


WITH_HELPERS = {
    "code": """def f(row):
    from lib import (  # (the only one)
        rates,
    )
    return row | {"id": rates.times(row["id"])}""",
    "lib__rates": "from .base import RATE\ndef times(n): return n * RATE",
    "lib__base": "RATE = 10",
    "lib__unused": "",
}


def test_an_edit_of_the_module_or_of_what_it_imports_changes_an_incremental_jobs_definition(project):
    project.define(top="incremental = true", **WITH_HELPERS).run()
    (project.folder / "lib/unused.py").write_text("CHANGED = True")
    (project.folder / "in/2.csv").write_text("id,amount\n5,1\n")
    project.run()
    (project.folder / "in/3.csv").write_text("id,amount\n6,1\n")
    (project.folder / "lib/base.py").write_text("RATE = 20")
    assert "changed" in project.run(status=1).stderr
    project.run("--force")
    assert [id for id, _ in project.pairs()] == [10, 20, 30, 40, 50, 120]


def test_a_following_job_keeps_its_code_until_it_is_reloaded(project):
    project.define(top='epoch = "20ms"', **WITH_HELPERS)
    with following(project.fanfold, project.job) as running:
        running.until(lambda: running.rows("out") == 4)
        (project.folder / "lib/base.py").write_text("RATE =")
        drop_file(project.folder / "in/2.csv", "id,amount\n5,1\n")
        running.until(lambda: running.rows("out") == 5)
        running.finish()
    assert [id for id, _ in project.pairs()] == [10, 20, 30, 40, 50]


def test_a_rejected_row_is_replayed_once_the_function_is_fixed(project):
    project.define("def f(row): return row | {'id': 12 // (row['id'] - 2)}").run()
    project.define("def f(row): return row").fanfold("replay", project.job)
    assert project.pairs() == [(-12, "1.50"), (2, "2.50"), (6, "4.50"), (12, "3.50")]
    assert project.rejected() == []


@pytest.mark.parametrize("master", ["local[2]", "yarn"])
@pytest.mark.parametrize("command", ["fanfold", "wheel"])
def test_the_modules_travel_to_sparks_executors(request, tmp_path, command, master):
    project = Project(request.getfixturevalue(command), tmp_path)
    # The driver's check imports it, so that no executor finds the files.
    vanish = "import shutil; shutil.rmtree('lib', ignore_errors=True); TEXT = '${NOT_A_VARIABLE}'\n"
    project.define(**WITH_HELPERS | {"code": vanish + WITH_HELPERS["code"]})
    StandIn(project.fanfold, tmp_path)
    project.run(*on_spark(master), "--shared-folder", tmp_path)
    assert [id for id, _ in project.pairs()] == [10, 20, 30, 40]


def test_the_wheels_command_is_the_binary_with_its_own_python(fanfold, wheel, tmp_path):
    assert wheel("--help").stdout == fanfold("--help").stdout
    assert wheel("run", status=2).stderr == fanfold("run", status=2).stderr
    project = Project(wheel, tmp_path).define("import sys\ndef f(row): raise OSError(sys.executable)")
    assert json.loads(project.run(env={"PATH": "/absent"}).stdout)["outcome"] == "committed"
    assert set(project.rejected("message")) == {(f"rules.py, line 2: OSError: {sys.executable}",)}
