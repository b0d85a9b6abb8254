"""`fanfold replay` gives quarantined rows their way back, once."""

import csv
import json
import shutil
from datetime import date
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from lab.project import Project, files, folder, part, query, table, validate
from lab.readers import read_folder, sql

REJECTS = "raw.rejected", "clean.rejected"
ROWS = [(1, "mon", "north", 10), (2, "mon", "south", -5), (3, "tue", "=west", "n/a"), (4, "tue", "east", -500)]
GOOD, REPLAYED = [ROWS[0]], [ROWS[0], ROWS[1], (3, "tue", "=west", None)]


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.put("raw/a.csv", *ROWS)
    return project


def define(project, *outputs, is_lenient=False, top="incremental = true", **source):
    outputs = outputs or (folder("lake", "clean"), table("t", "clean"), folder("bad", *REJECTS))
    rule = "amount is null or amount > -10" if is_lenient else "amount > 0"
    keys = {"null_values": ["n/a"] if is_lenient else None} | source
    project.define(files(**keys), validate(rules={"positive": rule}), *outputs, top=top)


def edit(project, change, file_format="csv", **saving):
    """Save a copy of the quarantine in which `change` has had each record."""
    rows = read_folder(project.root / "out/bad", "parquet").to_pylist()
    rows = [row | {"record": change(row["record"])} for row in rows if change(row["record"]) is not None]
    copy = project.root / f"fixed.{file_format}"
    with copy.open("w", newline="", encoding=saving.pop("encoding", "utf-8")) as text:
        if file_format == "jsonl":
            text.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(text, list(rows[0]), **saving)
            writer.writeheader()
            writer.writerows(rows)
    return copy


@pytest.mark.parametrize("top", ["", "incremental = true"], ids=["full", "incremental"])
@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl", "table"])
def test_rows_that_now_pass_move_once_with_their_file_and_line_though_the_file_is_gone(project, kind, top):
    bad = table("bad", *REJECTS) if kind == "table" else folder("bad", *REJECTS, format=kind)
    outputs = folder("lake", "clean"), table("t", "clean"), bad
    keys = {"top": top, "metadata": {"origin": "file", "n": "line"}}
    define(project, *outputs, **keys)
    first = project.run()
    (project.root / "raw/a.csv").unlink()

    def quarantined():
        if kind == "table":
            return project.in_table("bad", "run, source, line")
        rows = read_folder(project.root / "out/bad", kind).to_pylist()
        return sorted((row["run"], row["source"], row["line"]) for row in rows)

    before = quarantined()
    assert project.replay()["outputs"]["lake"]["rows"] == 0
    assert quarantined() == before == [(first["run"], f"{project.root}/raw/a.csv", line) for line in [3, 4, 5]]

    define(project, *outputs, is_lenient=True, **keys)
    assert project.replay("--dry-run")["outputs"]["t"]["rows"] == 2 and quarantined() == before
    for _ in range(2):
        assert project.replay()["outcome"] == "committed"
        expected = [(*row, "a.csv", row[0] + 1) for row in REPLAYED]
        assert project.in_folder("lake", "id, day, shop, amount, origin, n") == project.in_table("t") == expected
        assert quarantined() == before[2:]
    project.verify()
    assert [commit["replay"] for commit in project.fanfold("history", project.job, "--json").runs] == [False] + 3 * [
        True
    ]


def test_a_later_run_neither_loads_nor_rejects_replayed_rows_again(project):
    define(project)
    project.run()
    project.replay("--from", edit(project, lambda record: record.replace("n/a", "7").replace("-", "")))
    assert project.in_folder("bad", "line") == []
    assert project.run()["outcome"] == project.replay()["outcome"] == "skipped"
    project.put("raw/b.csv", (5, "wed", "north", 1), (6, "wed", "north", 0))
    project.run()
    assert project.in_folder("lake", "id, amount") == [(1, 10), (2, 5), (3, 7), (4, 500), (5, 1)]
    assert project.in_folder("bad", "line") == [(3,)]
    project.verify()


@pytest.mark.parametrize(
    "saving",
    [
        {},
        {"file_format": "jsonl"},
        {"encoding": "utf-8-sig", "delimiter": ";"},
        {"encoding": "utf-16", "delimiter": "\t"},
        {"quoting": csv.QUOTE_ALL},
    ],
)
def test_an_edited_copy_replays_its_own_rows_only_and_only_once(project, saving):
    define(project)
    project.run()
    copy = edit(project, lambda record: record.replace("n/a", "30") if "n/a" in record else None, **saving)
    assert project.replay("--from", copy)["outputs"]["bad"]["deleted"] > 0
    again = project.fanfold("replay", project.job, "--json", "--from", copy)
    assert again.outcomes == ["skipped"] and "1 row is not replayed: the edited copy has" in again.stderr
    assert project.in_folder("lake") == project.in_table("t") == [ROWS[0], (3, "tue", "=west", 30)]
    assert project.in_folder("bad", "line") == [(3,), (5,)]


def test_a_csv_quarantine_is_its_own_copy_with_the_marks_for_spreadsheets_taken_off(project):
    project.write("raw/a.csv", "shop,id,day,amount\nok,1,mon,1\n=1+1,2,mon,x\n'=2,3,mon,x\n")
    define(project, folder("lake", "clean"), folder("bad", *REJECTS, format="csv"))
    project.run()
    (stored,) = (project.root / "out/bad").glob("part-*")
    project.write("fixed.csv", stored.read_text().replace(",x", ",9"))
    project.replay("--from", project.root / "fixed.csv")
    assert project.in_folder("lake", "id, shop") == [(1, "ok"), (2, "=1+1"), (3, "'=2")]


def test_an_edit_that_is_still_bad_or_is_not_one_row_stays(project):
    define(project)
    project.run()
    project.replay("--from", edit(project, lambda record: record.replace("n/a", "1\n9,x,y,1").replace("-500", "5.5")))
    assert project.in_folder("lake") == GOOD
    reasons = [(3, "positive"), (4, "invalid_value"), (5, "invalid_value")]
    assert project.in_folder("bad", "line, reason") == reasons
    project.write("fixed.csv", "line,record\n3,x\n")
    assert "lacks the columns" in project.refused("--from", project.root / "fixed.csv", command="replay")


def test_each_line_is_read_as_its_own_file_was_written(project):
    shutil.rmtree(project.root / "raw")
    project.write("raw/c=DE/a.csv", 'Note;Price;Day;Id\nx;1,5;31.01.2026;1\n"two\nlines";1.234,50;02.03.2026;n/a\n')
    project.write("raw/c=US/b.csv", 'id,day,price,note\n2,01/31/2026,1.5,x\nn/a,02/03/2026,"1,234.50",y\n')
    schema = "id bigint, day date, price decimal(10,2), note text, c text"
    outputs = folder("lake", "raw"), folder("bad", "raw.rejected")
    project.define(files(schema=schema), *outputs)
    project.run()
    shutil.rmtree(project.root / "raw")
    project.define(files(schema=schema, null_values=["n/a"]), *outputs)
    project.replay()
    assert project.in_folder("lake", "id, day, price, note, c")[2:] == [
        (None, date(2026, 2, 3), Decimal("1234.50"), "y", "US"),
        (None, date(2026, 3, 2), Decimal("1234.50"), "two\nlines", "DE"),
    ]


@pytest.mark.parametrize("extension", ["jsonl", "json", "xml", "parquet"])
def test_records_of_other_formats_are_replayed_under_a_wider_schema(project, extension):
    rows, path = [{"id": 1, "amount": 5}, {"id": 2, "amount": 70_000}], project.root / f"in.{extension}"
    items = "\n".join(f"<row><id>{row['id']}</id><amount>{row['amount']}</amount></row>" for row in rows)
    texts = {"jsonl": "\n".join(map(json.dumps, rows)), "json": json.dumps(rows), "xml": f"<rows>{items}</rows>"}
    if extension == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:
        path.write_text(texts[extension])
    for amount, command in [("smallint", project.run), ("bigint", project.replay)]:
        source = files(
            path=path.name, schema=f"id bigint, amount {amount}", record="row" if extension == "xml" else None
        )
        project.define(source, folder("lake", "raw", format="jsonl"), folder("bad", "raw.rejected"), top="")
        command()
    assert sorted(read_folder(project.root / "out/lake", "jsonl").to_pylist(), key=repr) == rows
    assert project.in_folder("bad", "line") == []


def test_a_row_whose_record_hides_its_fault_stays_until_it_is_edited(project):
    (project.root / "raw/a.csv").write_bytes(b"id,day,shop,amount\n1,mon,caf\xc3\xa9,1\n2,mon,caf\xe9,2\n")
    define(project, encoding="utf-8")
    project.run()
    project.replay()
    assert project.in_folder("bad", "reason") == [("invalid_encoding",)]
    project.replay("--from", edit(project, lambda record: record.replace("\\xE9", "é")))
    assert project.in_table("t", "id, shop") == [(1, "café"), (2, "café")]


def test_a_row_goes_on_from_the_vertex_that_rejected_it_and_meets_todays_tables_and_lookups(project, database):
    sql(database, "create table shops (code varchar(8) primary key)")
    sql(database, "create table t (id bigint, day text, shop varchar(8) references shops (code), amount bigint)")
    sql(database, "insert into shops values ('north')")
    project.put("raw/a.csv", (1, "mon", "north", 1), (2, "mon", "south", 2), (3, "tue", "north", 3))
    project.write("days.csv", "day\nmon\n")
    project.define(
        files(),
        part("sources", "days", type="file", path="days.csv", lookup=True, on_change="new_rows"),
        validate(fits=["t"], references={"day": "days.day"}),
        folder("all", "raw"),
        table("t", "clean", url=database),
        table("bad", *REJECTS, url=database),
    )
    project.run()
    assert sql(database, "select line from bad order by line") == [(3,), (4,)]
    project.write("days.csv", "day\nmon\ntue\n")
    project.replay()
    assert sql(database, "select line from bad") == [(3,)]
    sql(database, "insert into shops values ('south')")
    project.replay()
    assert sql(database, "select id from t order by id") == project.in_folder("all", "id") == [(1,), (2,), (3,)]
    assert sql(database, "select line from bad") == []
    project.verify()


def test_a_duplicate_stays_one_until_its_key_is_edited(project):
    project.put("raw/a.csv", (1, "mon", "north", 1), (1, "mon", "south", 2))
    project.define(files(), validate(unique=["id"]), folder("lake", "clean"), folder("bad", *REJECTS))
    project.run()
    project.replay()
    assert project.in_folder("bad", "reason") == [("duplicate",)]
    project.replay("--from", edit(project, lambda record: record.replace('"id":1', '"id":2')))
    project.put("raw/b.csv", (2, "tue", "west", 3))
    project.run()
    assert project.in_folder("lake", "id, shop") == [(1, "north"), (2, "south")]
    assert project.in_folder("bad", "reason") == [("duplicate",)]


@pytest.mark.parametrize("latest_by", [None, ["day"]])
def test_an_old_row_does_not_overwrite_a_newer_one(project, latest_by):
    outputs = table("t", "clean", mode="upsert", key=["id"], latest_by=latest_by), folder("bad", *REJECTS)
    define(project, *outputs)
    project.run()
    project.put("raw/b.csv", (2, "wed", "newer", 1))
    project.run()
    define(project, *outputs, is_lenient=True)
    if latest_by:
        project.replay()
    else:
        assert "already has the key of a replayed row" in project.refused(command="replay")
        project.replay("--force")
    assert project.in_table("t", "id, shop") == [(1, "north"), (2, "newer" if latest_by else "south"), (3, "=west")]


@pytest.mark.parametrize(
    ("outputs", "why"),
    [
        ([folder("lake", "clean", mode="replace"), folder("bad", *REJECTS)], "made anew from the input"),
        ([folder("lake", "clean"), folder("bad", *REJECTS, mode="replace")], "does not append"),
        (
            [
                query("sums", "select sum(amount) as n from clean", ["clean"]),
                folder("n", "sums"),
                folder("bad", *REJECTS),
            ],
            "`sums` needs the other rows too",
        ),
    ],
)
def test_a_job_for_which_a_replay_cannot_be_right_is_refused_with_what_to_do(project, outputs, why):
    project.put("raw/a.csv", *ROWS[:2])
    define(project, *outputs, top="")
    project.run()
    define(project, *outputs, is_lenient=True, top="")
    said = project.refused(command="replay", status=2)
    assert why in said and "fix the input or the job, and run it again" in said


def test_other_jobs_rows_in_a_shared_quarantine_are_left_alone(project):
    outputs = folder("lake", "clean"), folder("bad", *REJECTS), table("bad_t", *REJECTS)
    define(project, *outputs)
    project.write("other.toml", project.job.read_text().replace("sales", "other").replace("out/lake", "out/theirs"))
    theirs = project.fanfold("run", project.root / "other.toml", "--json").runs[-1]["run"]
    ours = project.run()["run"]
    define(project, *outputs, is_lenient=True)
    project.replay()
    assert project.in_folder("lake") == REPLAYED
    expected = sorted([(theirs, 3), (theirs, 4), (theirs, 5), (ours, 5)])
    assert project.in_folder("bad", "run, line") == project.in_table("bad_t", "run, line") == expected
