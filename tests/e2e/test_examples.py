"""Each example job gives the rows that it should, from a copy of its folder."""

import re
import shutil
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from lab.command import ROOT
from lab.mirror import Mirror
from lab.readers import delta_rows, read_folder, sql

CLEAN_ORDERS = [
    (1001, "GB", Decimal("120.50"), None),
    (1002, "BR", Decimal("35.00"), "leave at the door, please"),
    (1003, "CN", Decimal("899.99"), None),
    (1006, "DE", Decimal("64.10"), "ring twice,\nthen wait"),
    (1009, "DE", Decimal("18.75"), 'the "blue" one'),
    (1011, "BR", Decimal("250.00"), None),
    (1013, "FR", Decimal("310.40"), None),
    (1014, "GB", Decimal("5.60"), None),
]
ORDER_COLUMNS = "order_id, country, amount, note"
TOTALS = [("BR", 2, "285.00"), ("CN", 1, "899.99"), ("DE", 2, "82.85"), ("FR", 1, "310.40"), ("GB", 2, "126.10")]
BAD_ORDERS = [(5, "clean"), (6, "raw"), (9, "clean"), (11, "raw"), (13, "raw"), (15, "raw")]
EVENTS = [
    (1, "ada", "view", "/kettles"),
    (3, "ada", "purchase", "/checkout"),
    (4, "bruno", "view", "/teapots"),
    (7, "chen", "view", "/cups"),
    (8, "bruno", "purchase", "/checkout"),
]


@pytest.fixture
def examples(tmp_path):
    return shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("out", ".fanfold"))


def rows(table, columns):
    return sorted(tuple(row[name] for name in columns.split(", ")) for row in table.to_pylist())


def totals(url):
    found = sql(url, "select country, orders, revenue from totals order by country")
    return [(country, orders, f"{Decimal(str(revenue)):.2f}") for country, orders, revenue in found]


def test_cleanse_gives_the_same_rows_twice_with_no_server(fanfold, examples):
    out = examples / "cleanse/out"
    for _ in range(2):
        ended = fanfold("run", examples / "cleanse/job.toml", "--json")
        assert ended.outcomes == ["committed"]
        assert "warning" not in ended.stderr
        assert rows(read_folder(out / "orders", "parquet"), ORDER_COLUMNS) == CLEAN_ORDERS
        assert totals(f"sqlite://{out}/report.db") == TOTALS
        assert rows(read_folder(out / "quarantine", "jsonl"), "line, vertex") == BAD_ORDERS
    fanfold("verify", examples / "cleanse/job.toml")


def test_fanout_loads_s3_and_postgres_once(fanfold, examples, bucket, postgres):
    fanfold.env |= {"LAKE": bucket.url, "DATABASE_URL": postgres}
    for outcome in ["committed", "skipped"]:
        assert fanfold("run", examples / "fanout/job.toml", "--json").outcomes == [outcome]
        assert rows(bucket.read("orders", "parquet"), ORDER_COLUMNS) == CLEAN_ORDERS
        assert sql(postgres, f"select {ORDER_COLUMNS} from orders order by order_id") == CLEAN_ORDERS
        assert totals(postgres) == TOTALS
        assert rows(bucket.read("quarantine", "jsonl"), "line, vertex") == BAD_ORDERS
    fanfold("verify", examples / "fanout/job.toml")


def test_events_reach_a_log_a_keyed_table_and_s3(fanfold, examples, bucket, postgres):
    fanfold.env |= {"LAKE": bucket.url, "DATABASE_URL": postgres}
    job = examples / "events/job.toml"
    fanfold("run", job)
    assert sql(postgres, "select id, visitor, kind, page from events order by id") == EVENTS
    assert rows(bucket.read("events", "parquet"), "id, visitor, kind, page") == EVENTS
    assert rows(bucket.read("bad_events", "jsonl"), "line, vertex") == [(6, "human")]

    later = '{"id": 9, "visitor": "ada", "kind": "view", "url": "https://shop.example/", "at": "2026-03-05T07:00:00Z"}'
    (examples / "events/events.jsonl").write_text(later + "\n")
    fanfold("run", job)
    assert sql(postgres, "select visitor, last_seen from visitors order by visitor") == [
        ("ada", datetime(2026, 3, 5, 7, 0, tzinfo=UTC)),
        ("bruno", datetime(2026, 3, 2, 12, 45, tzinfo=UTC)),
        ("chen", datetime(2026, 3, 2, 8, 0, tzinfo=UTC)),
    ]
    fanfold("verify", job)


def test_events_also_run_with_no_server(fanfold, examples):
    fanfold("run", examples / "events/job.toml", env={"LAKE": "", "DATABASE_URL": ""})
    out = examples / "events/out"
    assert sql(f"sqlite://{out}/events.db", "select id, visitor, kind, page from events order by id") == EVENTS
    assert rows(read_folder(out / "events", "parquet"), "id, visitor, kind, page") == EVENTS
    fanfold("verify", examples / "events/job.toml", env={"LAKE": "", "DATABASE_URL": ""})


def test_stream_takes_a_topic_into_a_database_and_a_lake_once(fanfold, examples, topic, postgres):
    topic.send((examples / "events/events.jsonl").read_text().splitlines())
    fanfold.env |= {"BROKERS": topic.brokers, "TOPIC": topic.name, "DATABASE_URL": postgres}
    for outcome in ["committed", "skipped"]:
        assert fanfold("run", examples / "stream/job.toml", "--json").outcomes == [outcome]
        assert sql(postgres, "select id, visitor, kind, page from events order by id") == EVENTS
        assert delta_rows(examples / "stream/out/events", "id, visitor, kind, page") == EVENTS


def test_serving_copies_a_database_to_cassandra_and_s3(fanfold, examples, bucket, postgres, keyspace):
    sql(postgres, (examples / "copy_table/shop.sql").read_text())
    fanfold.env |= {"LAKE": bucket.url, "SOURCE_URL": postgres, "CASSANDRA_URL": keyspace.url}
    columns = "id, name, postcode, balance"
    for change in ["select 1", "update customers set balance = 5"]:
        sql(postgres, change)
        fanfold("run", examples / "serving/job.toml")
        customers = sql(postgres, f"select {columns} from customers order by id")
        assert (
            keyspace.rows("customers", columns)
            == rows(bucket.read("backup/customers", "parquet"), columns)
            == customers
        )
    fanfold("verify", examples / "serving/job.toml")


def test_companion_scores_every_review(fanfold, examples):
    fanfold("run", examples / "companion/job.toml", env={"PYTHON": sys.executable})
    scores = rows(read_folder(examples / "companion/out/scores", "csv"), "review_id, score")
    assert scores == [(1, 4), (2, -2), (3, 0), (4, -2), (5, None)]
    fanfold("verify", examples / "companion/job.toml", env={"PYTHON": sys.executable})


def test_mirror_copies_any_number_of_tables_in_twenty_lines(mirror, examples):
    job, names = examples / "mirror/job.toml", [f"t{number}" for number in range(30)]
    assert len(job.read_text().splitlines()) <= 20
    sql(
        mirror.source,
        "".join(f"create table {t} (id int primary key); insert into {t} values (1), (2);" for t in names),
    )
    mirror.fanfold.env["SHOP_URL"] = mirror.source
    mirror.fanfold("run", job)
    sql(mirror.source, "delete from t7 where id = 1")
    assert re.search(r"58 outputs +no rows written or deleted", mirror.fanfold("run", job).stderr)
    Mirror(
        mirror.fanfold, examples / "mirror/out", mirror.source, {"copy": f"sqlite://{job.parent}/out/copy.db"}
    ).check()
    mirror.fanfold("verify", job)


@pytest.mark.parametrize("job", sorted(ROOT.glob("examples/*/job.toml")), ids=lambda job: job.parent.name)
def test_example_passes_an_offline_check_with_no_secrets(fanfold, job):
    # Only a database knows its table's columns, and an offline check does not ask it.
    reads_a_table = "SOURCE_URL" in job.read_text() or "SHOP_URL" in job.read_text()
    ended = fanfold("check", job, "--offline", env={"SOURCE_URL": "postgres://127.0.0.1:1/shop"})
    assert ("not checked" in ended.stdout) == reads_a_table
