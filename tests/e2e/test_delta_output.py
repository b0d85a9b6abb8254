"""The `delta` output, as `deltalake` and Polars read it, and beside other writers."""

import json
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import polars
import pyarrow
import pyarrow.parquet
import pytest
from deltalake import DeltaTable, write_deltalake

from lab.command import paused
from lab.project import Project, delta, files, folder, part, table, validate
from lab.readers import delta_rows, delta_table

UPSERT = {"mode": "upsert", "key": ["id"]}
SCHEMA = pyarrow.schema({"id": "int64", "day": "string", "shop": "string", "amount": "int64"})


@pytest.fixture
def project(fanfold, tmp_path):
    return Project(fanfold, tmp_path)


@pytest.fixture
def path(project):
    return project.root / "out/t"


def frame(*rows, schema=SCHEMA):
    return pyarrow.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def from_parquet(project, rows, *outputs, top=""):
    pyarrow.parquet.write_table(pyarrow.table(rows), project.root / "in.parquet")
    project.define(part("sources", "raw", type="file", path="in.parquet"), *outputs, top=top)


def live(path):
    return set(DeltaTable(path).file_uris())


@pytest.mark.parametrize("place", ["folder", "s3", "azure"])
def test_each_mode_leaves_the_rows_that_a_table_would_have(project, request, place):
    root = (
        project.root / "out"
        if place == "folder"
        else request.getfixturevalue({"s3": "bucket", "azure": "container"}[place]).url
    )
    modes = {"append": {}, "replace": {"mode": "replace"}, "days": {"by": ["day"]}, "upsert": UPSERT}
    outputs = [delta(name, "raw", path=f"{root}/{name}", **keys) for name, keys in modes.items()]
    project.define(files(), *outputs, *[table(f"sql_{name}", "raw", **keys) for name, keys in modes.items()], top="")
    for rows in [
        [(1, "mon", "north", 10), (2, "a/b=c %é", None, 20), (3, None, "west", 30)],
        [(2, "mon", "south", 21), (4, "wed", "", None)],
    ]:
        project.put("raw/a.csv", *rows)
        outcome = project.run()["outputs"]
        for name in modes:
            assert delta_rows(f"{root}/{name}", "id, day, shop, amount", project.fanfold.env) == project.in_table(
                f"sql_{name}"
            )
            assert outcome[name]["deleted"] == outcome[f"sql_{name}"]["deleted"]
    assert project.run()["outcome"] == "skipped"
    project.verify()


def test_every_type_comes_back_and_no_filter_loses_a_row_to_the_statistics(project, path):
    values = {
        "n": [-(2**63), 0, 2**63 - 1],
        "small": pyarrow.array([0, 1, 255], pyarrow.uint8()),
        "x": [float("-inf"), 0.1, 1e300],
        "f": pyarrow.array([0.1, 0.2, 16777216.0], pyarrow.float32()),
        "money": pyarrow.array(
            [Decimal("-0.01"), Decimal("1.10"), Decimal("12345678901234567890.99")], pyarrow.decimal128(22, 2)
        ),
        "words": ["", 'q"\n' + "é" * 40, "\U0010ffff" * 40],
        "long": ["a" * 50, "m" * 33, "z" * 32 + "!"],
        "flag": [True, False, True],
        "day": [date(1, 1, 1), date(1969, 12, 31), date(9999, 12, 31)],
        "stamp": [datetime(1969, 12, 31, 23, 59, 59, 999), datetime(2026, 1, 1), datetime(2026, 1, 1, 0, 0, 0, 1)],
        "instant": [datetime(2026, 1, 1, 0, 0, 0, micros, UTC) for micros in (1, 999, 1001)],
    }
    others = {"bytes": [b"", b"\xff", None], "tags": [["a", None], [], None], "point": [{"x": 1}, None, {"x": None}]}
    rows = pyarrow.table({"id": [0, 1, 2]} | values | others)
    for index in range(3):
        from_parquet(project, rows.slice(index, 1), delta("t", "raw"), folder("lake", "raw"))
        project.run()
    for _ in range(2):
        assert DeltaTable(path).to_pyarrow_table().sort_by("id").to_pylist() == rows.to_pylist()
        for name in values:
            for value in rows[name].to_pylist():
                expected = [row["id"] for row in rows.to_pylist() if row[name] == value]
                found = polars.scan_delta(str(path)).filter(polars.col(name) == value).collect()["id"]
                assert sorted(found) == expected, (name, value)
                if name != "f":
                    found = DeltaTable(path).to_pyarrow_table(columns=["id"], filters=[(name, "=", value)])["id"]
                    assert sorted(found.to_pylist()) == expected, (name, value)
        project.verify()
        project.compact()
    (added,) = pyarrow.table(DeltaTable(path).get_add_actions(flatten=True)).to_pylist()
    assert (added["num_records"], added["min.id"], added["max.id"], added["null_count.bytes"]) == (3, 0, 2, 1)


def test_typed_partitions_are_read_back_and_replaced_by_their_value(project, path):
    keys = {
        "d": [date(2026, 1, 2)],
        "at": [datetime(2026, 1, 2, 3, 4, 5, 6)],
        "z": [datetime(2026, 1, 2, tzinfo=UTC)],
        "ok": [True],
        "m": [Decimal("1.50")],
    }
    write_deltalake(path, pyarrow.table({"id": [0]} | keys), partition_by=list(keys))
    from_parquet(project, {"id": [1]} | keys, delta("t", "raw", by=list(keys)))
    project.run()
    assert DeltaTable(path).to_pyarrow_table().to_pydict() == {"id": [1]} | keys


def test_an_upsert_rewrites_only_the_files_with_its_keys_and_opens_no_other(project, path):
    for start in (0, 100, 200):
        write_deltalake(path, frame(*[(n, "mon", "old", n) for n in range(start, start + 100, 2)]), mode="append")
    first, second, third = sorted(live(path), key=lambda file: pyarrow.parquet.read_table(file)["id"][0].as_py())
    shutil.move(first, project.root / "aside")
    project.put("raw/a.csv", (150, "tue", "new", 1), (251, "tue", "new", 2))
    project.define(files(), delta("t", "raw", **UPSERT))
    project.run()
    shutil.move(project.root / "aside", first)
    assert live(path) & {first, second, third} == {first, third}
    assert [row for row in project.in_delta("t") if row[2] == "new" or row[0] == 150] == [
        (150, "tue", "new", 1),
        (251, "tue", "new", 2),
    ]


def test_an_upsert_with_more_keys_than_memory_keeps_the_latest_of_each(project):
    project.define(
        files(), delta("t", "raw", latest_by=["amount"], **UPSERT), top='incremental = true\nmemory = "2MiB"'
    )
    latest = {}
    for name, step in [("a", 2), ("b", 3)]:
        rows = [(n % 30_000, "mon", name, n * 7 % 11) for n in range(0, 90_000, step)]
        project.put(f"raw/{name}.csv", *rows)
        project.run()
        for row in rows:
            latest[row[0]] = max(row, latest.get(row[0], row), key=lambda version: version[3])
    assert project.in_delta("t") == sorted(latest.values(), key=repr)


def test_a_deleted_key_stays_deleted_for_an_older_row_however_many_runs_later(project, path):
    source = files(schema="id bigint, at bigint, gone boolean")
    project.define(source, delta("t", "raw", latest_by=["at"], deleted_if="gone", **UPSERT))
    for number in range(25):
        project.write(f"raw/{number:02}.csv", f"id,at,gone\n{number},5,true\n{number + 1},1,\n")
        assert project.run()["outputs"]["t"]["deleted"] == min(number, 1)
    DeltaTable(path).vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True)
    project.write("raw/late.csv", "id,at,gone\n" + "".join(f"{n},{6 if n == 7 else 4},false\n" for n in range(25)))
    project.run()
    assert project.in_delta("t", "id, at") == [(25, 1), (7, 6)]
    assert len(list(path.glob("_fanfold_deleted_*/*"))) <= 17


def test_columns_that_the_rows_lack_keep_their_values_and_types_are_the_tables(project, path):
    theirs = pyarrow.schema(
        [pyarrow.field("ID", "int32", False), ("note", "string"), ("amount", pyarrow.decimal128(6, 1))]
    )
    write_deltalake(path, frame((1, "kept", Decimal(1)), (2, "too", Decimal(2)), schema=theirs))
    project.write("raw/a.csv", "id,amount\n1,10\n3,30\n")
    project.define(files(schema="id bigint, amount decimal(9,2)"), delta("t", "raw", **UPSERT))
    project.run()
    assert project.in_delta("t", "ID, note, amount") == [(1, "kept", 10), (2, "too", 2), (3, None, 30)]
    for row, words in [
        ("4,1.25", "would change a value"),
        ("9999999999,1", "would change a value"),
        (",1", "cannot be null"),
    ]:
        project.write("raw/b.csv", f"id,amount\n5,5\n{row}\n")
        said = project.refused()
        assert words in said and "b.csv, line 3" in said


@pytest.mark.parametrize("keys", [{}, UPSERT, {"by": ["id"]}], ids=["append", "upsert", "partitions"])
def test_new_columns_and_wider_types_arrive_in_the_same_version_as_the_rows(project, path, keys):
    from_parquet(project, {"id": [1], "n": pyarrow.array([1], "int16")}, delta("t", "raw", **keys))
    project.run()
    rows = {"id": [2], "n": [2**40], "at": [datetime(2026, 1, 1)]}
    from_parquet(project, rows, delta("t", "raw", **keys))
    assert "no column `at`" in project.refused()
    from_parquet(project, rows, delta("t", "raw", new_columns="add", **keys))
    project.run()
    assert DeltaTable(path).version() == 1
    assert project.in_delta("t", "id, n, at") == [(1, 1, None), (2, 2**40, datetime(2026, 1, 1))]


@pytest.mark.parametrize(
    ("change", "keys", "words"),
    [
        (lambda it: it.alter.add_constraint({"positive": "amount > 0"}), {}, "CHECK constraint `positive`"),
        (lambda it: it.alter.set_table_properties({"delta.appendOnly": "true"}), UPSERT, "append-only"),
        (lambda it: it.alter.set_table_properties({"delta.enableChangeDataFeed": "true"}), UPSERT, "change data feed"),
        (lambda it: None, {"partition_by": ["day"]}, "not partitioned"),
        ("rowTracking", {}, "feature `rowTracking`"),
    ],
)
def test_a_table_that_cannot_be_honoured_is_refused_before_any_row_is_read(project, path, change, keys, words):
    write_deltalake(path, frame((1, "mon", "north", 1)))
    if isinstance(change, str):
        protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": [change, "domainMetadata"]}
        (path / f"_delta_log/{1:020}.json").write_text(json.dumps({"protocol": protocol}))
    else:
        change(DeltaTable(path))
    project.put("raw/a.csv", (2, "mon", "north", 1))
    project.define(files(), delta("t", "raw", **keys))
    assert words in project.refused() and words in project.fanfold("check", project.job, status=1).stderr


def test_what_would_be_read_wrongly_is_refused(project, path):
    project.write("raw/a.csv", 'id,day,shop,amount\n1,"",north,1\n1,mon,north,1\n')
    project.define(files(), delta("t", "raw", partition_by=["day"]), top="")
    assert "readers would take for null" in project.refused()
    project.define(files(), delta("t", "raw", **UPSERT), top="")
    assert "two rows have the same key" in project.refused()
    project.write("out/t/theirs.parquet", "")
    assert "is not a Delta table" in project.refused()


OTHERS = {
    "appends": lambda path: write_deltalake(path, frame((7, "tue", "theirs", 7)), mode="append"),
    "appends the key": lambda path: write_deltalake(path, frame((3, "mon", "theirs", 7)), mode="append"),
    "deletes": lambda path: DeltaTable(path).delete("id = 2"),
    "adds a column": lambda path: write_deltalake(
        path, frame((7, "tue", "theirs", 7)).append_column("x", [[1]]), mode="append", schema_mode="merge"
    ),
    "repartitions": lambda path: write_deltalake(
        path, frame((2, "mon", "theirs", 7)), mode="overwrite", schema_mode="overwrite", partition_by=["day", "shop"]
    ),
}


@pytest.mark.parametrize("step", ["journal.outcome", "delta.files_published"])
@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("keys", [{}, UPSERT, {"mode": "replace"}], ids=["append", "upsert", "replace"])
def test_a_commit_that_loses_a_race_ends_as_if_it_had_come_second(project, path, keys, other, step):
    write_deltalake(path, frame((1, "mon", "old", 1), (2, "mon", "old", 2)), partition_by=["day"])
    ours = [(1, "mon", "ours", 10), (3, "mon", "ours", 30)]
    project.put("raw/a.csv", *ours)
    project.define(files(), delta("t", "raw", **keys), top="")
    with paused(project.fanfold, project.job, step) as resume:
        OTHERS[other](path)
        theirs = project.in_delta("t")
        resume().expect(0)
    kept = {"upsert": [row for row in theirs if row[0] not in (1, 3)], "replace": []}.get(keys.get("mode"), theirs)
    assert project.in_delta("t") == sorted(kept + ours, key=repr)
    log = "".join(entry.read_text() for entry in path.glob("_delta_log/*.json"))
    assert [file for file in path.rglob("part-*") if file.name not in log] == []


def test_a_constraint_that_arrives_after_the_outcome_is_never_broken(project, path):
    write_deltalake(path, frame((1, "mon", "old", 1)))
    project.put("raw/a.csv", (2, "mon", "ours", -1))
    project.define(files(), delta("t", "raw"), top='retry_for = "1s"')
    with paused(project.fanfold, project.job, "journal.outcome") as resume:
        DeltaTable(path).alter.add_constraint({"positive": "amount > 0"})
        assert "`positive`" in resume().expect(3).stderr
    assert project.in_delta("t", "id") == [(1,)]
    DeltaTable(path).alter.drop_constraint("positive")
    project.fanfold("recover", project.job)
    assert project.in_delta("t", "id") == [(1,), (2,)]


def test_a_checkpoint_is_enough_to_read_the_table_and_to_know_the_job(project, path):
    project.define(files(), delta("t", "raw", **UPSERT))
    for number in range(23):
        project.put(f"raw/{number:02}.csv", (number % 5, "mon", "north", number))
        project.run()
    for version in range(20):
        (path / f"_delta_log/{version:020}.json").unlink()
    project.put("raw/last.csv", (0, "mon", "north", 99))
    project.run()
    assert project.in_delta("t", "amount") == [(18,), (19,), (21,), (22,), (99,)]
    assert not any(b"north" in stored for stored in project.stored(".fanfold").values())


def test_a_table_that_was_lost_or_rolled_back_is_noticed(project, path):
    project.define(files(), delta("t", "raw"))
    for number in range(2):
        project.put(f"raw/{number}.csv", (number, "mon", "north", 1))
        project.run()
    (path / f"_delta_log/{1:020}.json").unlink()
    assert "output `t`" in project.refused()
    shutil.rmtree(path)
    assert "output `t`" in project.refused()
    project.run("--force")
    assert project.in_delta("t", "id") == [(0,), (1,)]


def test_verify_and_replay_work_on_a_table(project, path):
    project.put("raw/a.csv", (1, "mon", "north", 1), (2, "mon", "north", -2))
    outputs = (
        delta("t", "clean", **UPSERT),
        table("db", "clean", **UPSERT),
        folder("bad", "raw.rejected", "clean.rejected"),
    )
    for rule, command in [("amount > 0", project.run), ("true", project.replay)]:
        project.define(files(), validate(rules={"positive": rule}), *outputs)
        command()
    assert "they have the same 2 rows" in project.verify()
    DeltaTable(path).update({"amount": "5"}, predicate="id = 2")
    assert "`amount` is 5 in `t` and -2 in `db`" in project.verify(status=1)
    assert delta_table(path).version() == 2
