"""Mirror a busy database from its log while the job is killed and the servers crash, and compare the copies with it."""

import argparse
import itertools
import random
import signal
import sqlite3
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
import pymysql

from lab.command import Fanfold
from lab.following import Following
from lab.mirror import CHANGES, LOG, Mirror, script
from lab.readers import connect, delta_table, sql
from lab.servers import Mariadb, Postgres, mariadb_server, postgres

SHOP = """
create table orders (id bigint primary key, total numeric(12,2) not null, status text, body text);
create table items (
    id bigint primary key, order_id bigint not null references orders on update cascade on delete cascade,
    amount numeric(12,2) not null, tag uuid default gen_random_uuid(), at timestamptz default now());
create index on items (order_id);
create table events (what text, at timestamptz default clock_timestamp());
alter table events replica identity full;
create sequence ids;
insert into orders select nextval('ids'), 0, 'old', null from generate_series(1, 200);
"""
# Too random to compress, and so stored apart from its row.
LARGE = "(select string_agg(md5(random()::text), '') from generate_series(1, 300))"
ANY_ORDER = "(select id from orders order by random() limit 1 for update skip locked)"
NEW_ITEM = f"""
    with one as (update orders set total = total + 2.5 where id = {ANY_ORDER} returning id)
    insert into items select nextval('ids'), id, 2.5 from one"""
WORK = [
    (6, [f"insert into orders values (nextval('ids'), 0, 'new', {LARGE})", NEW_ITEM, NEW_ITEM]),
    (6, [NEW_ITEM, "insert into events values ('item')"]),
    (4, [f"update orders set status = md5(random()::text) where id = {ANY_ORDER}"]),
    (1, [f"update orders set body = {LARGE} where id = {ANY_ORDER}"]),
    (2, [f"update orders set id = nextval('ids') where id = {ANY_ORDER}"]),
    (6, [f"delete from orders where id = {ANY_ORDER}"]),
    (2, ["set local synchronous_commit = off", NEW_ITEM]),
    (1, [NEW_ITEM, "select pg_sleep(0.2)", NEW_ITEM]),
    (1, [NEW_ITEM, "savepoint s", NEW_ITEM, "rollback to s", "savepoint t", NEW_ITEM]),
    (0.1, ["delete from events where random() < 0.5"]),
]
DDL = [
    "alter table orders add column c{n} int default {n}",
    "alter table items add column c{n} text",
    "create table t{n} as select id, status from orders; alter table t{n} add primary key (id)",
    "truncate events",
    "alter table items add column c{n} float8 default random()",
]
# In one statement, and so in one snapshot.
BROKEN = """
    select (select count(*) from items where order_id not in (select id from orders))
    + (select count(*) from orders o left join (select order_id, sum(amount) as total from items group by order_id) i
        on order_id = o.id where o.total <> coalesce(i.total, 0))"""
OUTAGES = (psycopg.OperationalError, pymysql.OperationalError, sqlite3.OperationalError)


def _work(url: str, rng: random.Random, tally: Counter[str]) -> None:
    with closing(connect(url)) as connection:
        for _ in range(20):
            (statements,) = rng.choices([statements for _, statements in WORK], [weight for weight, _ in WORK])
            with connection.transaction():
                for statement in statements:
                    connection.execute(statement)
            tally["transactions"] += 1
            time.sleep(0.02)


def _await_commit(running: Following) -> None:
    seen = len(running.commits)
    running.until(lambda: len(running.commits) > seen)


def _check_delta_history(mirror: Mirror) -> int:
    """Check the orders and the items as each run left them, and give the number of runs."""
    versions = {
        (table, commit["userMetadata"].split()[1]): commit["version"]
        for table in ["orders", "items"]
        for commit in delta_table(mirror.folder / "lake" / table).history()
        if commit["operation"] != "OPTIMIZE"
    }
    runs = [run["run"] for run in mirror.fanfold("history", mirror.job, "--json").runs]
    rows: dict[str, list[dict[str, Any]]] = {}
    for run in runs:
        for table, columns in [("orders", ["id", "total"]), ("items", ["order_id", "amount"])]:
            if (table, run) in versions:
                found = delta_table(mirror.folder / "lake" / table, version=versions[table, run])
                rows[table] = found.to_pyarrow_table(columns=columns).to_pylist()
        totals = Counter[int]()
        for item in rows["items"]:
            totals[item["order_id"]] += item["amount"]
        if totals != Counter({order["id"]: order["total"] for order in rows["orders"]}):
            raise AssertionError(f"after run {run} the Delta tables have an orphan or a wrong total")
    return len(runs)


def _check_changes(mirror: Mirror) -> int:
    """Each of the items' changes follows from those before it, and together they give the table."""
    amounts: dict[int, tuple[Any, ...]] = {}
    changes = mirror.changes("items")
    for change in changes:
        if (change["id"] in amounts) != (change["_operation"] in ("update", "delete")):
            raise AssertionError(f"a change is lost or doubled before {change}")
        amounts[change["id"]] = (change["id"], change["order_id"], change["amount"])
        if change["_operation"] == "delete":
            del amounts[change["id"]]
    if sorted(amounts.values()) != sql(mirror.source, "select id, order_id, amount from items order by id"):
        raise AssertionError("the changes do not give the table")
    return len(changes)


def run_mirror_chaos(kills: int, restarts: int, seed: int) -> Counter[str]:
    rng, tally, stopping = random.Random(seed), Counter[str](), threading.Event()
    failures: list[BaseException] = []

    def repeat(step: Callable[[], object], pause: float) -> threading.Thread:
        def loop() -> None:
            try:
                while not stopping.wait(pause):
                    with suppress(*OUTAGES):
                        step()
            except BaseException as failure:
                failures.append(failure)

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        return thread

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        source, copy = stack.enter_context(postgres(wal_level="logical")), stack.enter_context(postgres())
        maria = stack.enter_context(mariadb_server())
        stack.callback(stopping.set)
        script(source.url, SHOP)
        copies = {"pg": copy.url, "maria": maria.url, "lite": f"sqlite://{folder}/copy.db"}
        mirror = Mirror(Fanfold(), folder, source.url, copies).define(LOG, CHANGES, 'epoch = "100ms"\nlease = "2s"')

        def look() -> None:
            for name, url in copies.items():
                if sql(url, BROKEN) != [(0,)]:
                    raise AssertionError(f"`{name}` has an orphan or a wrong total")
                tally["looks at the copies"] += 1

        def change_schema(number: int) -> None:
            sql(source.url, DDL[number % len(DDL)].format(n=number))
            tally["changes of schema"] += 1

        threads = [repeat(partial(_work, source.url, random.Random(rng.random()), tally), 0.05) for _ in range(3)]
        while not tally["transactions"]:
            time.sleep(0.01)
        mirror.run()
        # So this copy's server checks every commit.
        sql(copy.url, "alter table items add foreign key (order_id) references orders")
        threads.append(repeat(look, 0.1))
        servers = itertools.cycle(list[Postgres | Mariadb]([source, copy, maria]))
        changes, crashes = (set(rng.sample(range(kills), count)) for count in (min(kills, 5 + kills // 10), restarts))
        for kill in range(kills):
            running = Following(mirror.fanfold, mirror.job)
            try:
                if kill in changes:
                    with suppress(psycopg.errors.DeadlockDetected):
                        change_schema(len(changes.intersection(range(kill))))
                if rng.random() < 0.7:
                    _await_commit(running)
                time.sleep(rng.uniform(0, 0.8))
                if kill in crashes:
                    server = next(servers)
                    server.stop()
                    server.start()
                    tally["restarts"] += 1
                    _await_commit(running)
            finally:
                ended = running.kill()
            ended.expect(-signal.SIGKILL)
            tally["kills"] += 1
            if failures:
                raise failures[0]
        stopping.set()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]
        mirror.run()
        mirror.check()
        mirror.fanfold("verify", mirror.job)
        tally["commits"], tally["changes of items"] = _check_delta_history(mirror), _check_changes(mirror)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--restarts", type=int, default=21, help="of the source and of the copies' servers, in turn")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(dict(run_mirror_chaos(args.kills, args.restarts, args.seed)))


if __name__ == "__main__":
    main()
