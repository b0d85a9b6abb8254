"""Workbooks, XML, Avro and archives give the rows that CSV does; and the types and spellings that came with them."""

import bz2
import csv
import io
import json
import lzma
import os
import uuid
import zipfile
from datetime import date, datetime, time
from decimal import Decimal

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from lab import writers
from lab.command import ROOT
from lab.project import Copying, Project, files, table
from lab.readers import sql

NAMES = ["order_id", "customer", "amount", "status", "updated_at"]
SCHEMA = "order_id bigint not null, customer text, amount decimal(12,2), status text, updated_at timestamptz"
AVRO = dict.fromkeys(NAMES, "string") | {
    "order_id": "long",
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    "updated_at": {"type": "long", "logicalType": "local-timestamp-micros"},
}
with (ROOT / "examples/vendor_feed/week/2/tuesday.csv").open() as example:
    ROWS = [
        (int(r[0]), r[1], Decimal(r[2][1:]), r[3], datetime.fromisoformat(r[4])) for r in list(csv.reader(example))[1:]
    ]
ROWS += [(123456789012345, 'Zoë <&> "Z"\n007', Decimal("-0.07"), None, datetime.fromisoformat("2026-07-01 00:00"))]


def as_csv():
    text = io.StringIO()
    csv.writer(text).writerows([NAMES, *ROWS])
    return text.getvalue().encode()


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def as_json(path):
    rows = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
    path.write_text(json.dumps({"page": [1], "data": {"items": rows, "next": None}}, default=str, indent=1))


TITLED = [["Orders"], [], NAMES, *ROWS]
WRITERS = {
    "a.csv": lambda path: path.write_bytes(as_csv()),
    "a.csv.xz": lambda path: path.write_bytes(lzma.compress(as_csv()[:50]) + lzma.compress(as_csv()[50:])),
    "a.csv.bz2": lambda path: path.write_bytes(bz2.compress(as_csv()[:50]) + bz2.compress(as_csv()[50:])),
    "a.zip": lambda path: write_zip(path, {"./in/a.csv": as_csv(), "__MACOSX/._a.csv": "x", "empty/": ""}),
    "a.xlsx": lambda path: writers.write_xlsx(path, TITLED),
    "a.xls": lambda path: writers.write_xls(path, TITLED),
    "a.ods": lambda path: writers.write_ods(path, TITLED),
    "a.xml": lambda path: writers.write_xml(path, NAMES, ROWS),
    "latin.xml": lambda path: writers.write_xml(path, NAMES, ROWS, "iso-8859-1"),
    "wide.xml": lambda path: writers.write_xml(path, NAMES, ROWS, "utf-16"),
    "a.avro": lambda path: writers.write_avro(path, AVRO, ROWS),
    "xz.avro": lambda path: writers.write_avro(path, AVRO, ROWS, "xz"),
    "a.json": as_json,
}


@pytest.fixture
def copy(fanfold, tmp_path):
    def job(name, content=None, **keys):
        path = tmp_path / name
        if callable(content):
            content(path)
        elif content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        if path.exists():
            os.utime(path, (1e9, 1e9))
        job = Copying(fanfold, tmp_path, type="file", path=name, **keys)
        job.top["incremental"] = False
        return job

    return job


def values(job):
    job.run()
    return [tuple(row.values()) for row in job.read()]


def reasons(job):
    return [(row["line"], row["reason"]) for row in job.read("rejected")]


def refusal(job):
    return " ".join(job.run(status=1).stderr.split())


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_rows(copy, name):
    record = "data.items" if name == "a.json" else None
    job = copy(name, WRITERS[name], schema=SCHEMA, time_zone="Europe/Berlin", record=record)
    assert values(job) == [
        (1001, "Ada", 110.5, "paid", "2026-03-03T07:00:00Z"),
        (1003, "Chen", 18.75, "cancelled", "2026-03-03T09:30:00Z"),
        (1005, "Emil", 64.1, "open", "2026-03-03T11:00:00Z"),
        (123456789012345, 'Zoë <&> "Z"\n007', -0.07, None, "2026-06-30T22:00:00Z"),
    ]
    assert reasons(job) == []


@pytest.mark.parametrize("name", ["a.zip", "a.xlsx", "a.xml", "a.avro"])
def test_init_finds_the_types_of_each_format(fanfold, tmp_path, name):
    WRITERS[name](tmp_path / name)
    job = fanfold("init", tmp_path / name).stdout
    assert all(
        column in job for column in ["order_id bigint", "customer text", "amount decimal(", "updated_at timestamp"]
    )


@pytest.mark.parametrize(
    "name", ["a.csv.xz", "a.csv.bz2", "a.zip", "a.xlsx", "a.xls", "a.ods", "a.xml", "a.avro", "a.json"]
)
def test_a_file_that_is_cut_short_is_an_error(copy, tmp_path, name):
    WRITERS[name](tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for length in (len(whole) // 3, len(whole) - (len(whole) // 2 if name == "a.xls" else 25)):
        job = copy(name, whole[:length], schema=SCHEMA, record="data.items" if name == "a.json" else None)
        assert name in refusal(job)


def test_cells_without_a_trustworthy_value_reject_their_rows(copy):
    rows = [
        [None, "Stock list"],
        [],
        [None, "id", "price", "day", "at"],
        [None, "12345678901234567890", 0.1 + 0.2, date(2026, 1, 2), time(13, 5)],
        [None, 1234567890123456789, 1],
        [None, 7, "#DIV/0!"],
        [None, 8, "=1+1"],
        [],
        [None, 9, 2.5, "2026-03-04"],
        [None, "Total", 3.8],
    ]
    job = copy(
        "a.xlsx", lambda path: writers.write_xlsx(path, rows), schema="id text, price decimal(5,2), day date, at time"
    )
    assert values(job) == [("12345678901234567890", 0.3, "2026-01-02", "13:05:00"), ("9", 2.5, "2026-03-04", None)]
    assert reasons(job) == [(5, "too_precise"), (6, "error_cell"), (7, "error_cell"), (10, "totals_row")]


def test_one_of_several_sheets_must_be_named(copy, tmp_path):
    book = openpyxl.Workbook()
    for name in ("North", "South"):
        sheet = book.create_sheet(name)
        sheet.append(["id", "region"])
        sheet.append([1, name])
    assert "has the sheets `North`, `South`" in refusal(copy("a.xlsx", book.save))
    assert values(copy("a.xlsx", sheet="south")) == [(1, "South")]


def test_xml_gives_attributes_lists_structs_and_lines(copy):
    text = """<?xml version="1.0"?>
<!DOCTYPE feed SYSTEM "feed.dtd">
<feed xmlns:v="urn:v"><head><sent>today</sent></head>
  <v:order id="1"><amount currency="EUR">1.50</amount><tag>a</tag><to><city><![CDATA[<Oslo>]]></city></to></v:order>
  <v:order id="x"/>
  <v:order id="3"><amount/><tag>b</tag><tag>&#233;</tag></v:order>
</feed>"""
    schema = "id int, amount decimal(5,2), amount_currency text, tag text[], to struct(city text)"
    job = copy("a.xml", text, schema=schema, record="order")
    assert values(job) == [(1, 1.5, "EUR", ["a"], {"city": "<Oslo>"}), (3, None, None, ["b", "é"], None)]
    assert reasons(job) == [(5, "invalid_value")]


@pytest.mark.parametrize(
    ("name", "content", "keys", "message"),
    [
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c"><!ENTITY d "&b;&b;">]><a><r><x>&d;</x></r></a>', {}, "never expanded"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b SYSTEM "job.toml">]><a><r><x>&b;</x></r></a>', {}, "never expanded"),
        ("a.xml", "<a>" * 1000, {}, "levels of nesting"),
        ("a.xml", "<Error><Code>1</Code><Message>No</Message></Error>", {}, "set `record`"),
        ("a.xml", "<a><b>1</b></a>", {"record": "row"}, "has no element `row`"),
        ("a.json", '{"error": "busy"}', {"record": "data"}, "not among `error`"),
        ("a.zip", lambda path: write_zip(path, {"a.csv": b"\n" * (64 << 20)}), {}, "500 times its size"),
        ("a.xlsx", lambda path: write_zip(path, {"xl/a.xml": b" " * (64 << 20)}), {}, "500 times its size"),
        ("a.zip", lambda path: write_zip(path, {"b.zip": "x"}), {}, "archive within an archive"),
    ],
    ids=range(9),
)
def test_bombs_and_strangers_are_refused_by_name(copy, name, content, keys, message):
    assert message in refusal(copy(name, content, **keys))


def test_a_glob_chooses_within_archives_and_a_damaged_member_costs_only_itself(copy, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, text in {"1.csv": "id\n1\n", "2.csv": "id\n22222\n", "read me.txt": "Hello"}.items():
            archive.writestr(name, text)
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(b"22222", b"22223"))
    job = copy("*.zip/*.csv", schema="id int", bad_files="reject")
    job.top["incremental"] = True
    assert (values(job), reasons(job)) == ([(1,)], [(1, "bad_file")])
    assert job.run().outcomes == ["skipped"]


def test_a_workbook_in_an_archive_is_read_from_s3(copy, bucket, tmp_path):
    WRITERS["a.xlsx"](tmp_path / "a.xlsx")
    write_zip(tmp_path / "a.zip", {"a.xlsx": (tmp_path / "a.xlsx").read_bytes()})
    bucket.client.upload_file(tmp_path / "a.zip", bucket.name, "in/a.zip")
    job = copy(f"{bucket.url}/in", schema="order_id bigint", metadata={"file": "file"})
    assert values(job) == [(row[0], "a.zip/a.xlsx") for row in ROWS]


def test_amounts_may_carry_their_currency(copy, fanfold, tmp_path):
    cells = ["$1,234.50", "(12.50)", "($3)", "-$4", "$-5", "6 $", "7", "€8", "(-9)"]
    job = copy(
        "a.csv", "id,amount\n" + "".join(f'1,"{cell}"\n' for cell in cells), schema="amount decimal(9,2)", currency="$"
    )
    assert values(job) == [(n,) for n in (1234.5, -12.5, -3, -4, -5, 6, 7)]
    assert reasons(job) == [(9, "invalid_value"), (10, "invalid_value")]
    (tmp_path / "b.csv").write_text("id;amount\n1;1.234,50 €\n2;3,10 €\n")
    started = fanfold("init", tmp_path / "b.csv").stdout
    assert 'currency = "€"' in started and "amount decimal(" in started


def test_local_times_that_are_skipped_or_repeated_are_rejected(copy):
    times = ["2026-03-29 02:30:00", "2026-10-25 02:30:00", "2026-10-25 03:30:00", "2026-10-25 02:30:00Z"]
    job = copy("a.csv", "at\n" + "\n".join(times) + "\n", schema="at timestamptz", time_zone="Europe/Berlin")
    assert values(job) == [("2026-10-25T02:30:00Z",)] * 2
    assert reasons(job) == [(2, "impossible_date"), (3, "ambiguous_time")]


ID = uuid.UUID(int=0xABC)
TYPED = "id uuid, doc json, tags int[], to struct(city text, zip int)"
GOOD = {"id": ID.hex.upper(), "doc": {"a": [1]}, "tags": [1, None], "to": {"zip": 7, "city": "Oslo"}}


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_uuid_json_and_nested_columns_are_checked(copy, form):
    rows = [GOOD, GOOD | {"id": "12"}, GOOD | {"tags": [2**40]}]

    def write(path):
        if form == "parquet":
            return pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
        with path.open("w") as file:
            if form == "jsonl":
                return file.writelines(json.dumps(row) + "\n" for row in rows)
            cells = [[row["id"], *map(json.dumps, list(row.values())[1:])] for row in rows]
            return csv.writer(file).writerows([GOOD, *cells])

    job = copy(f"a.{form}", write, schema=TYPED)
    ((key, doc, *nested),) = values(job)
    assert (key, json.loads(doc), *nested) == (str(ID), GOOD["doc"], GOOD["tags"], GOOD["to"])
    assert [row["column"] for row in job.read("rejected")] == ["id", "tags"]


def test_a_renamed_avro_column_is_refused_until_it_has_an_alias(copy, tmp_path):
    (tmp_path / "in").mkdir()
    for number, name in enumerate(["amount", "total"]):
        writers.write_avro(tmp_path / f"in/{number}.avro", {"id": "long", name: "long"}, [[number, 5]])
    job = copy("in", schema="id bigint, amount bigint")
    assert "1.avro lacks the column `amount`" in refusal(job)
    job.source["aliases"] = {"amount": "total"}
    assert sorted(values(job)) == [(0, 5), (1, 5)]


def test_an_avro_uuid_keeps_its_spelling(copy):
    types = {"id": {"type": "string", "logicalType": "uuid"}}
    assert values(copy("a.avro", lambda path: writers.write_avro(path, types, [[ID]]), schema="id uuid")) == [
        (str(ID),)
    ]


def test_a_new_postgres_table_gets_uuid_and_jsonb(fanfold, tmp_path, postgres):
    project = Project(fanfold, tmp_path)
    project.write("raw/a.jsonl", json.dumps(GOOD) + "\n")
    project.define(files(schema="id uuid, doc json"), table("t", "raw", url=postgres))
    project.run()
    assert sql(postgres, "select id, doc, pg_typeof(doc)::text from t") == [(ID, GOOD["doc"], "jsonb")]
