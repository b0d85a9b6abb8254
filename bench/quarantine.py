"""What `fits` adds to a load into an indexed PostgreSQL table, and what `verify` costs and finds."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from lab.project import files, folder, table, validate
from lab.readers import read_folder, sql
from lab.servers import postgres
from measure import Cost, expect, timed, typical

SCHEMA = "id bigint, email text, shop int, amount decimal(12,2), at timestamp"
TABLE = """create table orders (id bigint primary key, email varchar(40) not null unique, shop int {},
    amount numeric(12,2) check (amount > 0), at timestamp)"""
FOREIGN_KEY = "references shops (id)"


def write_orders(path: Path, rows: int, has_bad_rows: bool = False) -> None:
    """A bad row, of which there is one in ten, breaks the check, the length or one of the two unique keys."""
    with path.open("w") as file:
        file.write("id,email,shop,amount,at\n")
        for n in range(rows):
            row = [n, f"user{n * 7919 % 10_000_019}@example.com", n % 100, f"{n % 997 + 1}.25", "2026-01-01 10:00:00"]
            if has_bad_rows and n % 10 == 9:
                column, value = [(3, "-1"), (1, "x" * 50), (0, n - 1), (1, "user0@example.com")][n // 10 % 4]
                row[column] = value
            file.write(",".join(map(str, row)) + "\n")


def measure_fits(fanfold: Path, rows: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, postgres() as server:
        url = server.url
        job, out = Path(scratch) / "job.toml", Path(scratch) / "out"
        write_orders(Path(scratch) / "clean.csv", rows)
        write_orders(Path(scratch) / "bad.csv", rows, has_bad_rows=True)
        sql(url, "create table shops (id int primary key); insert into shops select generate_series(0, 99)")

        def load(data: str, fits: list[str] | None, foreign_key: str) -> Cost:
            shutil.rmtree(out, ignore_errors=True)
            sql(url, "drop table if exists orders, _fanfold_commits; " + TABLE.format(foreign_key))
            sql(url, "checkpoint")
            parts = files(path=f"{data}.csv", schema=SCHEMA), validate(rules={"has_id": "id >= 0"}, fits=fits)
            outputs = table("orders", "clean", url=url), folder("bad", "clean.rejected")
            job.write_text('name = "fits"\njournal = "out/journal"\n' + "".join([*parts, *outputs]))
            cost = timed([fanfold, "run", job], {})
            bad = range(9, rows, 10) if data == "bad" else range(0)
            expect(sql(url, "select count(*), sum(id) from orders"), [(rows - len(bad), sum(range(rows)) - sum(bad))])
            expect(sorted(read_folder(out / "bad", "parquet")["line"].to_pylist()) == [n + 2 for n in bad], True)
            return cost

        cases = [("clean", None), ("clean", ["orders"]), ("bad", ["orders"])]
        for kind, foreign_key in [("two unique indexes", ""), ("those and a foreign key", FOREIGN_KEY)]:
            rounds = [[load(data, fits, foreign_key) for data, fits in cases] for _ in range(runs)]
            plain, *others = map(typical, zip(*rounds, strict=True))
            print(f"{rows:,} rows into a table with {kind}: {plain}")
            for name, cost in zip(["with fits", "with fits and 10% bad rows"], others, strict=True):
                print(f"  {name}: {cost}, {cost.seconds / plain.seconds:.2f} times", flush=True)


def measure_verify(fanfold: Path, rows: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, postgres() as server:
        url = server.url
        job = Path(scratch) / "job.toml"
        write_orders(Path(scratch) / "orders.csv", rows)
        parts = files(path="orders.csv", schema=SCHEMA), folder("lake", "raw"), table("orders", "raw", url=url)
        job.write_text('name = "verify"\njournal = "journal"\nmemory = "64MiB"\n' + "".join(parts))
        timed([fanfold, "run", job], {})
        print(
            f"verify, {rows:,} rows that agree: {typical([timed([fanfold, 'verify', job], {}) for _ in range(runs)])}"
        )

        changed, lost, doubled = rows // 7, rows // 2, rows - 1
        sql(url, f"update orders set amount = amount + 0.01 where id = {changed}")
        sql(url, f"delete from orders where id = {lost}")
        sql(url, f"insert into orders select * from orders where id = {doubled}")
        said = subprocess.run([fanfold, "verify", job], capture_output=True, text=True).stdout
        named = [f".26 in `orders`: id = {changed},", f"only in `lake`: id = {lost},", f"1 in `lake`: id = {doubled},"]
        expect([words in said for words in named], [True] * 3)
        costs = [timed([fanfold, "verify", job], {}, status=1) for _ in range(runs)]
        print(f"  with a changed, a lost and a doubled row: {typical(costs)}")
