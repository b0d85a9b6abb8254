"""`fanfold verify` finds what others have done to the outputs, and nothing where nobody has."""

import shutil
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from lab.project import Project, files, folder, part, table
from lab.readers import sql

ROWS = [(n, f"day{n % 3}", f"shop{n}", n * 10) for n in range(50)]


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.put("raw/a.csv", *ROWS)
    return project


def results(project, status=0):
    checks = project.fanfold("verify", project.job, "--json", status=status).runs
    return {(*check["outputs"], check["result"]) for check in checks}


def parts(project, name="lake"):
    return sorted((project.root / "out" / name).rglob("part-*"))


def test_a_changed_cell_a_lost_row_and_a_doubled_row_are_named_within_little_memory(project, database):
    project.put("raw/a.csv", *[(n, f"day{n % 3}", f"shop{n}", n * 10) for n in range(60_000)])
    project.define(files(), folder("lake", "raw"), table("t", "raw", url=database), top='memory = "1MiB"')
    project.run()
    assert "`lake` and `t`: they have the same 60000 rows" in project.verify()

    sql(database, "update t set amount = 1 where id = 777")
    sql(database, "delete from t where id = 31000")
    sql(database, "insert into t values (59999, 'day2', 'shop59999', 599990)")
    before = project.stored(".")
    said = project.verify(status=1)
    assert "`amount` is 7770 in `lake` and 1 in `t`: id = 777," in said
    assert "only in `lake`: id = 31000," in said
    assert "2 times in `t`, and 1 in `lake`: id = 59999," in said
    assert project.stored(".") == before


def test_every_type_agrees_across_every_format_and_database(project, database):
    texts = ["", " a ", 'q"uo,te', "two\nlines\r\n", "=SUM(A1)", "'=1", "null", "日本 🙂", "007", "\\x00", None]
    columns = {
        "small": pyarrow.array([-(2**15), 2**15 - 1, 0, None], pyarrow.int16()),
        "big": [-(2**63), 2**63 - 1, None],
        "real": pyarrow.array([0.1, -0.0, 3.4e38, 1e-30, None], pyarrow.float32()),
        "double": [0.1 + 0.2, 1e300, 2.5e-300, 1e15, 123456789.12345679, None],
        "money": pyarrow.array([Decimal("0.10"), Decimal("-1234567890123.45"), None], pyarrow.decimal128(15, 2)),
        "wide": pyarrow.array([Decimal("1234567890123456789012345.1234567890"), None], pyarrow.decimal128(38, 10)),
        "flag": [True, False, None],
        "words": texts,
        "bytes": [b"", b"\x00\xff", None],
        "day": [date(1, 1, 1), date(9999, 12, 31), None],
        "clock": [time(0, 0), time(23, 59, 59, 999999), None],
        "stamp": [datetime(1969, 12, 31, 23, 59, 59, 500000), datetime(2026, 1, 1), None],
        "instant": [datetime(2026, 3, 29, 1, 30, 0, 123, tzinfo=UTC), None],
    }
    if database.startswith("sqlite"):
        del columns["wide"]
    nested = {
        "tags": [["a", None, 'b"'], [], None],
        "scores": [[0.1, 1e300], None],
        "days": [[date(2026, 1, 1)], None],
        "point": [{"y": 1.5, "x": None, "at": datetime(2026, 1, 1, 12)}, None],
    }

    def padded(values):
        array = pyarrow.array(values)
        return pyarrow.concat_arrays([array, pyarrow.nulls(len(texts) - len(array), array.type)])

    for name, chosen in [("flat", columns), ("nested", nested)]:
        rows = pyarrow.table({"id": range(len(texts))} | {column: padded(values) for column, values in chosen.items()})
        pyarrow.parquet.write_table(rows, project.root / f"{name}.parquet")
    project.define(
        *[part("sources", name, type="file", path=f"{name}.parquet") for name in ["flat", "nested"]],
        folder("lake", "flat", partition_by=["words", "day", "instant", "money", "flag"]),
        folder("csv", "flat", format="csv", compression="gzip"),
        folder("safe", "flat", format="csv", spreadsheet_safe=True),
        folder("jsonl", "flat", format="jsonl", compression="zstd"),
        table("t", "flat", url=database),
        folder("deep", "nested"),
        folder("deep_jsonl", "nested", format="jsonl"),
        table("deep_t", "nested", url=database),
    )
    project.run()
    print(project.verify())
    assert {check[-1] for check in results(project)} == {"agrees"}

    sql(database, "update t set words = null where id = 0")
    assert '`words` is "" in `lake` and null in `t`' in project.verify(status=1)


def test_types_that_the_table_chose_agree_and_those_it_respells_are_said_to_be_left_out(project, postgres):
    sql(postgres, "create table t (id numeric, f real, g real, u uuid, j jsonb, n numeric, ip inet, span interval)")
    rows = {
        "id": [1],
        "f": [Decimal("0.1")],
        "g": [0.10000000149011612],
        "u": ["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"],
        "j": ['{"b": 1.50,  "a": [1e2]}'],
        "n": ["1e3"],
        "ip": ["10.0.0.1"],
        "span": [timedelta(hours=36)],
    }
    pyarrow.parquet.write_table(pyarrow.table(rows), project.root / "in.parquet")
    source = part("sources", "raw", type="file", path="in.parquet")
    project.define(source, folder("lake", "raw"), table("t", "raw", url=postgres))
    project.run()
    said = project.verify()
    assert "they have the same 1 row" in said and "column `ip` was not compared, since in `t` it is inet" in said


@pytest.mark.parametrize("harm", ["missing", "changed", "foreign", "copied", "cut"])
def test_a_file_that_is_not_as_published_is_named(project, harm):
    project.define(files(), folder("lake", "raw", format="csv", partition_by=["day"]), table("t", "raw"))
    project.run()
    victim = parts(project)[0]
    if harm == "missing":
        victim.unlink()
    elif harm == "changed":
        victim.write_text(victim.read_text().replace("shop3,", "shop4,"))
    elif harm == "cut":
        victim.write_text(victim.read_text() + '"open')
    elif harm == "foreign":
        victim = shutil.copy(victim, victim.with_name("extra.csv"))
    else:
        victim = shutil.copy(victim, victim.parent.with_name("day=day1") / victim.name)
    said = project.verify(status=1)
    state = {"cut": "changed", "copied": "foreign"}.get(harm, harm)
    assert f"`lake`: 1 file is {state}" in said and f"{victim.parent.name}/{victim.name}" in said
    assert ("`shop` is shop4 in `lake` and shop3 in `t`" in said) == (harm == "changed")


def test_objects_on_s3_are_checked_and_read(project, bucket):
    project.define(files(), folder("lake", "raw", path=f"{bucket.url}/lake"), table("t", "raw"))
    project.run()
    assert "they have the same 50 rows" in project.verify()
    (key,) = bucket.keys("lake/part-")
    bucket.client.put_object(Bucket=bucket.name, Key=key, Body=b"not Parquet")
    assert "`lake`: 1 file is changed" in project.verify(status=1)


def test_modes_that_keep_different_rows_are_compared_as_far_as_they_can_be(project):
    project.define(
        files(),
        folder("log", "raw"),
        folder("days", "raw", by=["day"]),
        table("days_t", "raw", by=["day"]),
        table("latest", "raw", mode="upsert", key=["id"]),
    )
    project.run()
    project.put("raw/b.csv", (1, "day1", "moved", 5), (99, "day9", "new", 1))
    project.run()
    assert "differs" not in {check[-1] for check in results(project)}
    sql(project.database, "delete from latest where id = 7")
    sql(project.database, "update days_t set shop = 'x' where id = 99")
    differing = {check[:-1] for check in results(project, status=1) if check[-1] == "differs"}
    assert differing == {("log", "latest"), ("days", "days_t")}


def test_a_table_alone_is_counted_against_the_history(project):
    project.define(files(), table("t", "raw"))
    assert "no journal" in project.refused(command="verify")
    project.run()
    sql(project.database, "delete from t where id = 7")
    assert "it has 49 rows, and the history says 50" in project.verify(status=1)
    sql(project.database, "drop table t")
    assert "it has 0 rows, and the history says 50" in project.verify(status=1)


def test_replaces_resets_and_another_jobs_files_raise_no_alarm(project):
    project.define(files(), folder("lake", "raw"), folder("last", "raw", mode="replace"), top="")
    project.run()
    project.write("other.toml", project.job.read_text().replace("sales", "other").replace("out/last", "out/theirs"))
    project.fanfold("run", project.root / "other.toml")
    (project.root / "raw/a.csv").unlink()
    project.put("raw/b.csv", (99, "day9", "new", 1))
    project.run()
    assert "1 file is another output's" in project.verify()
    project.run("--reset-state", "--force")
    project.verify()


def test_an_unfinished_run_is_to_be_recovered_first(project):
    project.define(files(), folder("lake", "raw"), table("t", "raw"))
    project.fanfold("run", project.job, status=None, env={"FANFOLD_FAIL_POINT": "kill@journal.outcome"})
    assert "recover" in project.fanfold("verify", project.job, status=3).stderr
