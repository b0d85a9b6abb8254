"""Jobs and checks that the Spark tests share."""

import json
import random
from collections import Counter
from decimal import Decimal

from lab.command import ROOT
from lab.following import drop_file, following
from lab.readers import read_folder, sql

PASSWORD = "pw-never-to-be-seen"
SHUFFLE = """
name = "shuffle"
journal = "${JOURNAL:-journal}"
parallelism = 4
lease = "2s"

[sources.raw]
type = "file"
path = "input"
schema = "id bigint, customer bigint, amount decimal(10,2)"

[transforms.totals]
type = "sql"
inputs = ["raw"]
query = "select customer, count(*) as orders, sum(amount) as revenue from raw group by customer"

[outputs.orders]
type = "file"
inputs = ["raw"]
path = "${LAKE:-out}/orders"
format = "parquet"

[outputs.customers]
type = "sql"
inputs = ["totals"]
url = "${DATABASE_URL:-sqlite://out/shop.db}"
table = "customers"

[outputs.quarantine]
type = "file"
inputs = ["raw.rejected"]
path = "out/quarantine"
format = "jsonl"
"""


def on_spark(master, *settings):
    return ["--engine", "spark", "--master", master, *(flag for pair in settings for flag in ("--spark-conf", pair))]


class StandIn:
    """Makes a `Fanfold` find the stand-in for Spark, whose workers have `worker_env`."""

    def __init__(self, fanfold, folder, worker_env=None):
        self._record = folder / "spark-record"
        fanfold.env |= {
            "SPARK_HOME": str(ROOT / "scripts/lab/spark/stand_in"),
            "SPARK_RECORD": str(self._record),
            "WORKER_ENV": json.dumps(worker_env or {}),
        }

    def facts(self, kind):
        lines = self._record.read_text().splitlines() if self._record.exists() else []
        return [fact[kind] for fact in map(json.loads, lines) if kind in fact]


class Shuffle:
    """Four files of orders, which four tasks read and four more total by customer."""

    def __init__(self, folder, bucket=None, postgres=None):
        self.folder, self.bucket, self.job = folder, bucket, folder / "job.toml"
        self.database = postgres or f"sqlite://{folder}/out/shop.db"
        self.env = {"JOURNAL": f"{bucket.url}/journal", "LAKE": f"{bucket.url}/lake"} if bucket else {}
        # The test server asks this user for no password, and so takes any.
        self.env["DATABASE_URL"] = self.database.replace("postgres@", f"postgres:{PASSWORD}@")
        self.job.write_text(SHUFFLE)
        rng = random.Random(9)
        self.orders = [(n, rng.randrange(900), Decimal(rng.randrange(10_000)) / 100) for n in range(4000)]
        (folder / "input").mkdir()
        for part in range(4):
            lines = [f"{n},{customer},{amount}\n" for n, customer, amount in self.orders[part::4]]
            (folder / f"input/{part}.csv").write_text("id,customer,amount\n" + "".join(lines) + "x,1,1\n")

    def written_orders(self):
        table = (
            self.bucket.read("lake/orders", "parquet")
            if self.bucket
            else read_folder(self.folder / "out/orders", "parquet")
        )
        return sorted(tuple(row.values()) for row in table.to_pylist())

    def check(self):
        assert self.written_orders() == self.orders
        orders, revenue = Counter(), Counter()
        for _, customer, amount in self.orders:
            orders[customer] += 1
            revenue[customer] += amount
        found = sql(self.database, "select customer, orders, revenue from customers order by customer")
        expected = [(customer, orders[customer], revenue[customer]) for customer in sorted(orders)]
        assert [(customer, count, Decimal(str(total))) for customer, count, total in found] == expected
        rejected = read_folder(self.folder / "out/quarantine", "jsonl").to_pylist()
        assert sorted((row["source"][-5:], row["line"]) for row in rejected) == [(f"{n}.csv", 1002) for n in range(4)]

    def leftovers(self):
        found = [*self.folder.rglob(".*"), *self.folder.glob("journal/shuffle/staging/*")]
        if self.bucket:
            found += self.bucket.keys("journal/shuffle/staging") + self.bucket.pending_uploads()
        return found


WINDOWS = """
name = "windows"
epoch = "50ms"
parallelism = 2

[sources.raw]
type = "file"
path = "input"
schema = "user text, at timestamp, amount int"

[transforms.minutes]
type = "window"
inputs = ["raw"]
time = "at"
size = "1m"
key = ["user"]
aggregates = { total = "sum(amount)" }

[outputs.totals]
type = "file"
inputs = ["minutes"]
path = "out"
format = "parquet"
"""


def follow_windows(fanfold, folder, *flags, between=lambda job: None):
    """Follow three files, each of which adds to the window that the one before left open, and closes it."""
    job, users = folder / "job.toml", [f"user{n}" for n in range(20)]
    job.write_text(WINDOWS)
    (folder / "input").mkdir()
    with following(fanfold, job, *flags) as process:
        for minute in (1, 2, 3):
            times = {f"0{minute - 1}:50": 1, f"0{minute}:10": 10 * minute}
            lines = [f"{user},2025-01-01 00:{time},{amount}\n" for user in users for time, amount in times.items()]
            drop_file(folder / f"input/{minute}.csv", "user,at,amount\n" + "".join(lines))
            process.until_rows("totals", minute * len(users))
            if minute == 1:
                between(process)
        process.finish()
    found = [
        (row["user"], row["window_start"].minute, row["total"])
        for row in read_folder(folder / "out", "parquet").to_pylist()
    ]
    assert sorted(found) == sorted((user, minute, 10 * minute + 1) for user in users for minute in (0, 1, 2))
    assert list(folder.glob(".fanfold/windows/staging/*")) == []
