"""The week of examples/vendor_feed, with kills on every day."""

import shutil
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pytest

from lab.command import ROOT
from lab.following import following
from lab.readers import read_folder, sql, tables

ALIAS = 'aliases = { amount = ["Total"] }\n'
KILLS = ["output.prepared", "journal.outcome", "sql.keys_deleted"]
ORDERS = [
    (1001, "110.50", "paid", "SPRING", "tuesday.csv"),
    (1002, "1035.00", "paid", None, "wednesday.csv"),
    (1005, "64.10", "paid", "WELCOME", "thursday.xlsx"),
    (1006, "-12.50", "refund", None, "wednesday.csv"),
    (1008, "250.00", "paid", None, "friday.zip/west.csv"),
    (1009, "5.60", "open", None, "friday.zip/east.csv"),
    (1010, "310.40", "open", "SPRING", "saturday.csv"),
]
DELIVERIES = {
    "monday.csv": [1001, 1002, 1003],
    "tuesday.csv": [1001, 1003, 1005],
    "wednesday.csv": [1002, 1006],
    "thursday.xlsx": [1005, 1008],
    "friday.zip/east.csv": [1009],
    "friday.zip/west.csv": [1008],
    "saturday.csv": [1010],
    "late.csv": [1001, 1003],
}
REJECTED = [
    ("monday.csv", 5, "invalid_value"),
    ("saturday.csv", 1, "bad_file"),
    ("thursday.xlsx", 5, "error_cell"),
    ("wednesday.csv", 1, "bad_file"),
]


@pytest.fixture
def feed(tmp_path):
    return shutil.copytree(
        ROOT / "examples/vendor_feed", tmp_path / "feed", ignore=shutil.ignore_patterns("out", "incoming", ".*")
    )


def deliver(feed, day):
    shutil.copytree(feed / f"week/{day}", feed / "incoming", dirs_exist_ok=True)


def orders(url):
    coupon = '"Coupon"' if url.startswith("postgres") else "Coupon"
    rows = sql(url, f"select order_id, amount, status, {coupon}, delivery from orders order by order_id")
    return [(key, f"{Decimal(str(amount)):.2f}", *rest) for key, amount, *rest in rows]


def lake(feed):
    return f"read_parquet('{feed}/out/deliveries/*/*.parquet', union_by_name = true)"


def deliveries(feed):
    return dict(
        duckdb.sql(f"select delivery, list(order_id order by order_id) from {lake(feed)} group by 1").fetchall()
    )


def rejected(feed):
    rows = read_folder(feed / "out/quarantine", "jsonl").to_pylist()
    return sorted((row["source"].rpartition("/")[2], row["line"], row["reason"]) for row in rows)


def test_the_week_needs_no_edit_but_an_alias_and_survives_kills(fanfold, feed, database):
    job, fanfold.env["DATABASE_URL"] = feed / "job.toml", database
    with_alias = job.read_text()
    job.write_text(with_alias.replace(ALIAS, ""))
    for day in range(1, 8):
        deliver(feed, day)
        if day == 4:
            job.write_text(with_alias)
        points = ["sql.altered"] * (day == 2) + [KILLS[0], KILLS[2] if day in (2, 7) else KILLS[0], KILLS[1]]
        for point in dict.fromkeys(points):
            assert fanfold("run", job, status=None, env={"FANFOLD_FAIL_POINT": f"kill@{point}"}).status not in (
                0,
                1,
                2,
            ), (day, point)
        fanfold("run", job)
        assert fanfold("run", job, "--json").outcomes == ["skipped"]
    assert orders(database) == ORDERS
    assert deliveries(feed) == DELIVERIES
    assert rejected(feed) == REJECTED
    (first,) = duckdb.sql(f"select epoch(min(updated_at)), count(coupon) from {lake(feed)}").fetchall()
    assert first == (datetime(2026, 3, 2, 14, 10, tzinfo=UTC).timestamp(), 3)
    fanfold("verify", job)


def test_files_that_are_archived_each_day_give_the_same_week(fanfold, feed, sqlite):
    fanfold.env["DATABASE_URL"] = sqlite
    for day in range(1, 8):
        deliver(feed, day)
        fanfold("run", feed / "job.toml")
        for file in (feed / "incoming").iterdir():
            file.unlink()
        assert fanfold("run", feed / "job.toml", "--json").outcomes == ["skipped"]
    assert (orders(sqlite), deliveries(feed)) == (ORDERS, DELIVERIES)


def test_a_job_that_follows_takes_the_week_without_stopping(fanfold, feed, sqlite):
    fanfold.env["DATABASE_URL"] = sqlite
    (feed / "incoming").mkdir()
    with following(fanfold, feed / "job.toml") as run:
        for day, key in enumerate([1001, 1005, 1006, 1008, 1009, None, 1010], start=1):
            deliver(feed, day)
            if key:
                run.until(
                    lambda key=key: (
                        "orders" in tables(sqlite) and sql(sqlite, f"select 1 from orders where order_id = {key}")
                    )
                )
            else:
                run.until(lambda: ("saturday.csv", 1, "bad_file") in rejected(feed))
    fanfold("run", feed / "job.toml")
    assert (orders(sqlite), deliveries(feed)) == (ORDERS, DELIVERIES)
