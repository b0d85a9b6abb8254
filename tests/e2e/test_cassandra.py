"""The Cassandra output stores each value as it is, or fails before the outcome."""

import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cassandra.util import Date, Duration, Time

from lab.command import paused
from lab.java_servers import started
from lab.project import SCHEMA, Project, files, folder, part, validate

ROWS = [(1, "mon", "north", 10), (2, "tue", "south", None), (3, "tue", "north", 30)]
COLUMNS = "id, day, shop, amount"


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.put("raw/1.csv", *ROWS)
    return project


def cassandra(keyspace, inputs=("raw",), **keys):
    return part(
        "outputs", "serving", **{"type": "cassandra", "inputs": inputs, "url": keyspace.url, "table": "t"} | keys
    )


def parquet(project, **columns):
    pq.write_table(pa.table(columns), project.root / "rows.parquet")
    return files(path="rows.parquet", schema=None)


def test_a_new_table_holds_every_type_as_it_was(project, keyspace):
    at = datetime(1969, 12, 31, 23, 59, 59, 123000)
    values = {
        "tiny": (pa.int8(), -128, None),
        "huge": (pa.uint64(), 2**64 - 1, None),
        "price": (pa.decimal128(38, 2), Decimal("-123456789012345678901234567890.25"), None),
        "edge": (pa.decimal128(5, 0), Decimal(128), None),
        "ratio": (pa.float32(), 0.25, None),
        "wide": (pa.float64(), 0.1, None),
        "flag": (pa.bool_(), True, None),
        'Odd "name"; drop': (pa.string(), "it's é\n", None),
        "bytes": (pa.binary(), b"\0\xff", None),
        "day": (pa.date32(), date(1900, 2, 28), Date(date(1900, 2, 28))),
        "clock": (pa.time64("us"), time(23, 59, 59, 999999), Time(time(23, 59, 59, 999999))),
        "at": (pa.timestamp("us"), at, None),
        "span": (pa.duration("us"), timedelta(days=-400, microseconds=1), Duration(0, 0, -400 * 86400 * 10**9 + 1000)),
        "tags": (pa.list_(pa.int32()), [1, 1, 2], None),
        "empty": (pa.list_(pa.string()), [], None),
        "pairs": (pa.map_(pa.string(), pa.int64()), [("a", 1)], {"a": 1}),
        "record": (pa.struct({"x": pa.int32()}), {"x": 1}, '{"x":1}'),
    }
    source = parquet(
        project, id=[1, 2], **{name: pa.array([value, None], kind) for name, (kind, value, _) in values.items()}
    )
    project.define(source, cassandra(keyspace, key=["id"]), folder("lake", "raw"), top="")
    project.run("--dry-run")
    assert keyspace.tables() == set()
    project.run()
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in values)
    stored = tuple(value if read is None else read for _, value, read in values.values())
    assert keyspace(f"select id, {names} from t") == [(1, *stored), (2, *[None] * len(values))]
    assert "`lake` has all 2 rows of `serving`" in project.verify()
    keyspace("update t set price = 1 where id = 1")
    assert "price" in project.verify(status=1)


def test_an_existing_table_keeps_its_key_its_types_and_its_other_columns(project, keyspace):
    keyspace("create type place (city text, zip int)")
    columns = (
        "id int, shop ascii, n varint, tags set<text>, home frozen<place>, ip inet, ref uuid, at timestamp, other text"
    )
    keyspace(f"create table t ({columns}, primary key ((shop, id), n))")
    keyspace("insert into t (shop, id, n, other) values ('a', 1, -129, 'kept')")
    ref = uuid.uuid4()
    rows = {"ID": [1.0], "shop": ["a"], "n": [-129], "tags": [["b", "a"]], "home": [{"zip": 7}], "ip": ["::1"]}
    project.define(parquet(project, **rows, ref=[str(ref)], at=[date(2026, 3, 1)]), cassandra(keyspace), top="")
    project.run()
    found = keyspace("select id, n, tags, home.zip, home.city, ip, ref, at, other from t")
    assert found == [(1, -129, {"a", "b"}, 7, None, "::1", ref, datetime(2026, 3, 1), "kept")]


def test_values_that_cassandra_would_round_or_refuse_fail_with_nothing_written(project, keyspace):
    columns = "small tinyint, real float, wide double, at timestamp, day date, word ascii, ref timeuuid, tags set<int>"
    keyspace(f"create table t (id text primary key, {columns}, span duration, body text, name text)")
    keyspace("create index on t (name) using 'sai'")
    for column, value, why in [
        ("small", 128, "is out of its range"),
        ("small", 1.5, "would be rounded"),
        ("real", 0.1, "would be rounded"),
        ("wide", 2**53 + 1, "would be rounded"),
        ("wide", Decimal("0.1"), "cannot hold exactly"),
        ("at", datetime(2026, 3, 1, 0, 0, 0, 1), "date_trunc('millisecond', at)"),
        ("day", datetime(2026, 3, 1, 12), "has a time of day"),
        ("word", "é", "is not ASCII"),
        ("ref", str(uuid.uuid4()), "is no UUID of version 1"),
        ("tags", [1, 1], "twice"),
        ("tags", [1, None], "holds a null"),
        ("id", None, "is null, and part of the key"),
        ("id", "", "is empty"),
        ("id", "x" * 65_536, "too long for a key"),
        ("name", "x" * 9000, "too long for a key or an index"),
        ("body", "x" * (16 << 20), "max_mutation_size"),
        ("absent", 1, 'ALTER TABLE "t" ADD "absent" bigint'),
    ]:
        rows = {"id": ["a", "b"]} | {column: ["a" if column == "id" else None, value]}
        project.define(parquet(project, **rows), cassandra(keyspace), folder("lake", "raw"), top="")
        assert why in project.refused()
    assert keyspace("select * from t") == []


def test_tables_that_cannot_be_upserted_into_are_refused(project, keyspace):
    keyspace("create table counted (id bigint primary key, amount counter)")
    keyspace("create table shared (id bigint, day text, shop text static, amount bigint, primary key (id, day))")
    keyspace("create table t (id bigint, day text, shop text, amount bigint, primary key (id, day))")
    for keys, why in [
        ({"table": "counted"}, "has counters"),
        ({"table": "shared"}, "is static"),
        ({"key": ["id"]}, "the primary key of table `t` is `id`, `day`"),
        ({"table": "absent"}, "creating it needs `key`"),
        ({"url": keyspace.url + "x"}, "has no keyspace named"),
        ({"consistency": "three"}, "Cannot achieve consistency level THREE"),
    ]:
        project.define(files(), cassandra(keyspace, **keys), top='retry_for = "1s"')
        assert why in project.refused()


def test_the_later_row_wins_whole_in_an_incremental_run_and_a_full_one_refuses_to_guess(project, keyspace):
    project.put("raw/2.csv", (1, "zzz", "zzz", 99), (1, "aaa", None, 1))
    project.define(files(), cassandra(keyspace, key=["id"]), top="")
    said = project.refused()
    assert "two rows have the same key `id`" in said
    assert "2.csv, line 2" in said
    project.define(files(), cassandra(keyspace, key=["id"]))
    project.run()
    assert keyspace.rows("t", COLUMNS) == [(1, "aaa", None, 1), *ROWS[1:]]


def test_deleted_if_deletes_in_the_order_of_the_rows(project, keyspace):
    project.define(
        files(schema=f"{SCHEMA}, gone boolean", optional=["gone"]), cassandra(keyspace, key=["id"], deleted_if="gone")
    )
    project.run()
    project.write("raw/2.csv", "id,day,shop,amount,gone\n1,,,,true\n2,,,,true\n2,wed,,5,\n4,,,,false\n4,,,,true\n")
    assert project.run()["outputs"]["serving"]["deleted"] == 1
    assert keyspace.rows("t", COLUMNS) == [(2, "wed", None, 5), ROWS[2]]


def test_a_repeated_publish_changes_nothing_and_keeps_what_others_wrote_since(project, keyspace):
    project.define(files(), cassandra(keyspace, key=["id"]))
    project.fanfold("run", project.job, status=-9, env={"FANFOLD_FAIL_POINT": "kill@cassandra.written"})
    keyspace("update t set shop = 'a' where id = 1")
    keyspace("delete from t where id = 2")
    before = keyspace(f"select {COLUMNS}, writetime(day), writetime(shop) from t")
    project.fanfold("recover", project.job)
    assert keyspace(f"select {COLUMNS}, writetime(day), writetime(shop) from t") == before
    assert len(before) == 2


def test_a_driver_that_wakes_after_a_later_run_overwrites_nothing(project, keyspace, bucket):
    top = f'incremental = true\njournal = "{bucket.url}/journal"\nlease = "500ms"'
    project.define(files(), cassandra(keyspace, key=["id"]), top=top)
    with paused(project.fanfold, project.job, "cassandra.writing") as resume:
        project.put("raw/2.csv", (1, "aaa", "aaa", 0))
        project.run()
        resume()
    assert keyspace.rows("t", COLUMNS) == [(1, "aaa", "aaa", 0), *ROWS[1:]]
    assert project.run()["outcome"] == "skipped"


def test_a_dropped_table_is_refused_until_it_is_loaded_again(project, keyspace):
    project.define(files(), cassandra(keyspace, key=["id"]))
    project.run()
    keyspace("drop table t")
    assert "--force" in project.refused()
    project.run("--force")
    assert keyspace.rows("t", COLUMNS) == ROWS


def test_fits_quarantines_what_the_table_would_refuse_and_a_replay_overwrites_no_later_row(project, keyspace):
    keyspace("create table t (id bigint primary key, day text, shop text, amount tinyint)")
    project.put("raw/2.csv", (4, "wed", "east", 1000), (1, "wed", "east", -1))
    rest = [cassandra(keyspace, ["clean"]), folder("bad", "clean.rejected")]
    project.define(files(), validate(fits=["serving"], rules={"sign": "coalesce(amount, 0) >= 0"}), *rest)
    project.run()
    assert project.in_folder("bad", "line, reason") == [(2, "refused"), (3, "sign")]
    project.define(files(), validate(fits=["serving"]), *rest)
    assert "has a row's key already" in project.refused(command="replay")
    assert keyspace.rows("t", COLUMNS) == ROWS


def test_tls_and_roles_work_and_a_missing_permission_fails_before_the_outcome(project, keyspace):
    (_, authority), role = started("FANFOLD_TEST_CASSANDRA"), keyspace.name
    keyspace(f"create role {role} with password = 'p@ss-s3cret' and login = true")
    keyspace("create table t (id bigint primary key, day text, shop text, amount bigint)")
    url = keyspace.url.replace("cassandra:cassandra", f"{role}:p%40ss-s3cret")
    for wrong, why in [
        (url.replace("p%40ss", "x"), "password"),
        (f"{url}?tls=true", "certificate"),
        (url, "no MODIFY permission"),
    ]:
        project.define(files(), cassandra(keyspace, url=wrong))
        said = project.refused("-vv")
        assert why in said
        assert "s3cret" not in said
    keyspace(f"create role {role}_2 with password = 'p@ss-s3cret' and login = true")
    for permission in ["select", "modify", "create"]:
        keyspace(f"grant {permission} on keyspace {keyspace.name} to {role}_2")
    project.define(files(), cassandra(keyspace, url=url.replace(f"{role}:", f"{role}_2:") + f"?ca={authority}"))
    project.run()
    assert keyspace.rows("t", COLUMNS) == ROWS
    assert b"s3cret" not in b"".join(project.stored(".fanfold").values())
