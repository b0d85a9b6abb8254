"""examples/copy_table, between each two kinds of database."""

from datetime import date
from decimal import Decimal

import pytest

from lab.command import ROOT
from lab.readers import sql

EXAMPLE = ROOT / "examples/copy_table"
JOB = EXAMPLE / "job.toml"
CUSTOMERS = [
    (1, "Ines Araújo", "01310", Decimal("19.99"), date(2023, 11, 5)),
    (2, "Tom O'Neill", None, Decimal("-0.10"), date(2024, 2, 29)),
    (9007199254740993, "佐藤 葵", "", None, None),
]


def set_up(fanfold, bucket, source, target):
    for statement in (EXAMPLE / "shop.sql").read_text().split(";")[:-1]:
        sql(source, statement)
    fanfold.env |= {"SOURCE_URL": source, "TARGET_URL": target, "LAKE": bucket.url}


def check_copies(bucket, target, expected):
    # SQLite has neither decimals nor dates.
    stored = [
        (*texts, None if balance is None else Decimal(str(balance)), joined and date.fromisoformat(str(joined)))
        for *texts, balance, joined in sql(target, "select * from customers order by id")
    ]
    assert stored == expected
    assert sorted(tuple(row.values()) for row in bucket.read("customers", "parquet").to_pylist()) == expected


@pytest.mark.parametrize("kinds", [("sqlite", "postgres"), ("postgres", "mysql"), ("mysql", "sqlite")], ids="-".join)
def test_both_copies_follow_the_table(fanfold, bucket, request, kinds):
    source, target = map(request.getfixturevalue, kinds)
    set_up(fanfold, bucket, source, target)
    fanfold("run", JOB)
    check_copies(bucket, target, CUSTOMERS)

    sql(source, "delete from customers where id = 1")
    fanfold("run", JOB)
    check_copies(bucket, target, CUSTOMERS[1:])
    fanfold("verify", JOB)


def test_keyless_append_of_the_same_rows_is_refused_and_a_key_is_skipped(fanfold, bucket, sqlite, postgres):
    set_up(fanfold, bucket, sqlite, postgres)
    fanfold.env["MODE"] = "append"
    for outcome in ("committed", "skipped"):
        assert fanfold("run", JOB, "--json", "--key", "monday").outcomes == [outcome]
    check_copies(bucket, postgres, CUSTOMERS)

    assert "repeat = true" in fanfold("run", JOB, status=1).stderr
    check_copies(bucket, postgres, CUSTOMERS)
