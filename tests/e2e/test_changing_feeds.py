"""Columns that come, go and are renamed; versions of a key; bad files; where a row came from."""

import json
import random
from decimal import Decimal

import pyarrow.parquet
import pytest

from lab.project import Project, csv_text, files, folder, query, table
from lab.readers import connect, sql

VERSIONS = "id bigint not null, version bigint not null, name text, gone boolean"
UPSERT = {"mode": "upsert", "key": ["id"], "latest_by": ["version"], "deleted_if": "gone"}
QUARANTINE = folder("bad", "raw.rejected")


@pytest.fixture
def project(fanfold, tmp_path):
    return Project(fanfold, tmp_path)


def columns(url, name="t"):
    connection = connect(url)
    cursor = connection.cursor()
    cursor.execute(f"select * from {name}")
    names = [column[0] for column in cursor.description]
    connection.close()
    return names


@pytest.mark.parametrize("seed", range(3))
def test_the_table_equals_a_model_in_whatever_order_files_arrive(project, database, seed):
    chance = random.Random(seed)
    history = [
        (key, version, f"{key}.{version}", chance.random() < 0.3)
        for key in range(25)
        for version in chance.sample(range(20), 4)
    ]
    sent = history + chance.sample(history, 30)
    chance.shuffle(sent)
    sources = [files(name, schema=VERSIONS, allow_empty=True) for name in "ab"]
    project.define(*sources, table("t", "a", "b", url=database, **UPSERT))
    for number, start in enumerate(range(0, len(sent), 13)):
        project.write(
            f"{chance.choice('ab')}/{chance.random()}.csv", csv_text(sent[start : start + 13], "id,version,name,gone")
        )
        if number % 3 == 0:
            project.run()
            latest = {row[0]: row for row in sorted(sent[: start + 13])}
            assert sql(database, "select * from t order by id") == [row[:3] for row in latest.values() if not row[3]]


def test_deleted_keys_are_counted_and_need_no_other_values(project, database):
    sql(database, "create table t (id bigint primary key, version bigint, name varchar(9) not null)")
    project.define(files(schema=VERSIONS), table("t", "raw", url=database, **UPSERT))
    project.write("raw/1.csv", "id,version,name,gone\n1,1,a,\n2,1,b,no\n")
    project.run()
    project.write("raw/2.csv", "id,version,name,gone\n1,2,,yes\n3,1,,yes\n")
    assert project.run("--dry-run")["outputs"]["t"]["deleted"] == project.run()["outputs"]["t"]["deleted"] == 1
    assert sql(database, "select * from t") == [(2, 1, "b")]


def test_added_columns_widen_and_reach_a_table_and_a_folder(project, database):
    outputs = table("t", "all", url=database, new_columns="add"), folder("f", "all", new_columns="add")
    project.define(files(schema="id bigint", new_columns="add"), query("all", "select * from raw"), *outputs)
    for day, text in enumerate(["id\n1\n", "id,fee\n2,5\n", "FEE,id,note\n2.25,3,é\n", "id\n4\n"]):
        project.write(f"raw/{day}.csv", text)
        project.run()
    rows = [
        (key, fee and Decimal(str(fee)), note)
        for key, fee, note in sql(database, "select id, fee, note from t order by id")
    ]
    assert rows == [(1, None, None), (2, 5, None), (3, Decimal("2.25"), "é"), (4, None, None)]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_an_abort_leaves_the_table_without_the_new_column(project, request, kind):
    url = request.getfixturevalue(kind)
    sql(url, "create table t (id bigint check (id > 0))")
    project.define(files(schema="id bigint", new_columns="add"), table("t", "raw", url=url, new_columns="add"))
    project.write("raw/1.csv", "id,note\n-1,a\n")
    project.fanfold("run", project.job, status=1)
    assert columns(url) == ["id"]


def test_a_dry_run_adds_no_column(project, database):
    sql(database, "create table t (id bigint)")
    project.define(files(schema="id bigint", new_columns="add"), table("t", "raw", url=database, new_columns="add"))
    project.write("raw/1.csv", "id,note\n1,a\n")
    project.run("--dry-run")
    assert columns(database) == ["id"]


FORMS = {
    "csv": ("id,amount\n1,5\n", "ID,Total,note\n2,6,x\n"),
    "jsonl": ('{"id": 1, "amount": 5}\n', '{"id": 2, "Total": 6, "note": "x"}\n'),
    "xml": ("<a><r id='1' amount='5'/></a>", "<a><r><id>2</id><total>6</total><note>x</note></r></a>"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_new_column_is_named_added_or_refused(project, form):
    for day, text in enumerate(FORMS[form]):
        project.write(f"raw/{day}.{form}", text)

    def define(**keys):
        source = files(schema="id bigint, amount bigint", aliases={"amount": ["Total"]}, **keys)
        project.define(source, folder("f", "raw", mode="replace"), top="")

    define()
    assert "columns not read: `note`" in project.fanfold("run", project.job).stderr
    assert project.in_folder("f", "id, amount") == [(1, 5), (2, 6)]
    define(new_columns="add")
    project.run()
    assert project.in_folder("f", "id, amount, note") == [(1, 5, None), (2, 6, "x")]
    define(new_columns="fail", bad_files="reject")
    assert "has the column `note`, which the schema lacks" in project.refused()


@pytest.mark.parametrize("form", FORMS)
def test_a_renamed_column_is_never_added_as_a_second_one(project, form):
    project.write(f"raw/1.{form}", FORMS[form][1])
    project.define(files(schema="id bigint, amount bigint", new_columns="add"), folder("f", "raw"))
    assert "lacks the column `amount`" in project.refused()


def test_a_declared_column_and_an_alias_need_no_force(project):
    output = table("t", "raw", new_columns="add")
    project.define(files(schema="id bigint, a text"), output)
    project.write("raw/1.csv", "id,a\n1,x\n")
    project.run()
    project.write("raw/2.csv", "id,aa,b\n2,y,7\n")
    assert "`aliases`" in project.refused()
    project.define(files(schema="id bigint, a text, b int", optional=["b"], aliases={"a": "aa"}), output)
    project.run()
    assert project.in_table("t") == [(1, "x", None), (2, "y", 7)]
    project.define(files(schema="id bigint, a text, b smallint", optional=["b"], aliases={"a": "aa"}), output)
    project.write("raw/3.csv", "id,a\n3,z\n")
    assert "changed since its earlier rows were made" in project.refused()


def test_an_inferred_schema_grows_too(project):
    project.define(files(schema=None, new_columns="add"), table("t", "raw", new_columns="add"))
    project.write("raw/1.csv", "id,fee\n1,5\n")
    project.write("raw/2.csv", "id,fee,note\n2,6,x\n")
    project.run()
    project.write("raw/3.csv", "id,fee,more\n3,7.5,true\n")
    project.run()
    assert project.in_table("t") == [(1, 5, None, None), (2, 6, "x", None), (3, 7.5, None, 1)]


def test_a_corrected_file_takes_back_its_rows(project):
    source = files(metadata={"name": "file", "line": "line", "run": "run"})
    project.define(source, folder("f", "raw", by=["name"]))
    project.put("raw/a.csv", (1, "d", "s", 1), (2, "d", "s", 1))
    project.put("raw/b.csv", (3, "d", "s", 1))
    first = project.run()["run"]
    project.put("raw/a.csv", (2, "d", "s", 9))
    second = project.run()["run"]
    assert project.in_folder("f", "id, amount, name, line, run") == [
        (2, 9, "a.csv", 2, second),
        (3, 1, "b.csv", 2, first),
    ]


def test_a_kept_partition_is_never_rebuilt_without_its_file(project):
    project.define(files(removed_files="keep"), folder("f", "raw", by=["day"]))
    project.put("raw/1.csv", (1, "mon", "s", 1))
    project.run()
    (project.root / "raw/1.csv").unlink()
    project.put("raw/2.csv", (2, "tue", "s", 1))
    project.run()
    assert project.in_folder("f", "id") == [(1,), (2,)]
    project.put("raw/3.csv", (3, "mon", "s", 1))
    assert "1.csv, which was removed" in project.refused()


def test_a_changed_lookup_applies_to_new_rows_when_asked(project):
    def define(**keys):
        shops = files("shops", schema="shop text, city text", lookup=True, **keys)
        joined = query("joined", "select id, amount, city from raw join shops using (shop)", ["raw", "shops"])
        project.define(files(), shops, joined, table("t", "joined", mode="upsert", key=["id"], latest_by=["amount"]))

    define()
    for number, city in enumerate(["Oslo", "Rome"]):
        project.write("shops/all.csv", f"shop,city\ns,{city}\n")
        project.put(f"raw/{number}.csv", (number, "d", "s", 1))
        if number:
            assert "on_change" in project.refused()
            define(on_change="new_rows")
        project.run()
    assert project.in_table("t", "id, city") == [(0, "Oslo"), (1, "Rome")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cut.json", '[{"id": 5},' + '{"id": 6},' * 20_000),
        ("error.json", '{"error": "busy"}'),
        ("page.csv", "<html><body>Busy</body></html>\n"),
        ("page.xlsx", "<!doctype html>\n"),
        ("other.csv", "name\nAda\n"),
        ("broken.zip", "PK\x03\x04\n"),
        ("broken.csv.gz", "id\n5\n"),
        ("broken.parquet", "PAR1\n"),
        ("notes.pdf", "%PDF\n"),
    ],
    ids=lambda value: value[:14],
)
def test_a_bad_file_gives_one_rejected_row_once_and_none_of_its_own(project, name, text):
    project.write("raw/good.csv", "id\n1\n")
    project.write(f"raw/{name}", text)
    project.define(files(schema="id bigint", bad_files="reject"), folder("f", "raw"), QUARANTINE)
    assert [project.run()["outcome"] for _ in range(2)] == ["committed", "skipped"]
    assert project.in_folder("f", "id") == [(1,)]
    assert project.in_folder("bad", "source, reason") == [(f"{project.root}/raw/{name}", "bad_file")]


def test_a_file_that_turns_bad_takes_no_rows_with_it(project):
    project.define(
        files(bad_files="reject"), folder("f", "raw", by=["day"]), folder("bad", "raw.rejected", by=["source"])
    )
    project.put("raw/1.csv", (1, "mon", "s", 1))
    project.run()
    project.write("raw/1.csv", "<html>\n")
    project.refused()


def test_a_bad_file_does_not_shrink_an_output_that_is_replaced_to_nothing(project):
    project.define(
        files(bad_files="reject"),
        folder("f", "raw", mode="replace"),
        folder("bad", "raw.rejected", mode="replace"),
        top="",
    )
    project.put("raw/1.csv", (1, "mon", "s", 1))
    project.run()
    project.write("raw/1.csv", "<html>\n")
    project.refused()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"aliases": {"total": ["a"]}}, "`total` in `aliases` is not a column"),
        ({"aliases": {"day": ["Shop"]}}, "would name both `shop` and `day`"),
        ({"optional": ["id"]}, "is `not null`"),
        ({"time_zone": "Berlin"}, "not a known time zone"),
        ({"currency": "1"}, "cannot be a currency"),
        ({"metadata": {"x": "size"}}, "no kind of metadata"),
        ({"metadata": {"day": "file"}}, "`day`"),
        ({"on_change": "new_rows"}, "is for a lookup"),
    ],
)
def test_a_mistaken_key_is_named(project, keys, message):
    project.put("raw/1.csv", (1, "mon", "s", 1))
    project.define(files(**keys), folder("f", "raw"))
    assert message in project.refused(status=2)


def deliver(project, name, records):
    path = project.root / "raw" / name
    path.parent.mkdir(exist_ok=True)
    if name.endswith(".parquet"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif name.endswith(".xml"):
        rows = ("".join(f"<{key}>{value}</{key}>" for key, value in record.items()) for record in records)
        path.write_text("<rows>" + "".join(f"<row>{row}</row>" for row in rows) + "</rows>")
    else:
        path.write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.mark.parametrize("extension", ["jsonl", "xml", "parquet"])
@pytest.mark.parametrize("top", ["", "incremental = true"])
def test_a_renamed_column_never_loads_as_null(project, extension, top):
    def define(**keys):
        record = "row" if extension == "xml" else None
        project.define(files(schema="id bigint, amount bigint", record=record, **keys), folder("lake", "raw"), top=top)

    define()
    deliver(project, f"1.{extension}", [{"id": 1, "amount": 5}])
    if top:
        project.run()
    deliver(project, f"2.{extension}", [{"id": 2, "Total": 7}])
    assert "lacks the column `amount`, and has the new column `Total`" in project.refused()
    define(aliases={"amount": ["Total"]})
    project.run()
    assert project.in_folder("lake", "id, amount") == [(1, 5), (2, 7)]


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_a_column_that_other_files_have_beside_the_absent_one_is_no_rename(project, extension):
    project.define(files(schema="id bigint, amount bigint"), folder("lake", "raw"), top="")
    deliver(project, f"1.{extension}", [{"id": 1, "note": "a"}])
    deliver(project, f"2.{extension}", [{"id": 2, "note": "b", "amount": 7}])
    project.run()
    assert project.in_folder("lake", "id, amount") == [(1, None), (2, 7)]
