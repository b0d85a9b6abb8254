"""Mirrors: a backlog beside the pgbench that made it, the delay of one change, and many tables."""

import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from lab.command import Fanfold
from lab.following import following
from lab.mirror import LOG, Mirror, logged_database
from lab.places import new_database
from lab.readers import connect, delta_table, sql
from lab.servers import postgres, postgres_programs
from measure import expect, timed

CLIENTS, CHANGES_PER_TRANSACTION = 4, 4
SUMS = {"accounts": "abalance", "tellers": "tbalance", "branches": "bbalance", "history": "delta"}


@contextmanager
def new_mirror(fanfold: Path, servers: tuple[str, str]) -> Iterator[Mirror]:
    with tempfile.TemporaryDirectory() as name, logged_database(servers[0]) as source, new_database(servers[1]) as copy:
        yield Mirror(Fanfold({}, fanfold), Path(name), source, {"pg": copy})


def pgbench(url: str, *options: str) -> "subprocess.Popen[bytes]":
    command = [f"{postgres_programs()}/pgbench", *options, url]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def check_balances(mirror: Mirror) -> None:
    for name, column in SUMS.items():
        table, key = f"pgbench_{name}", "aid" if name == "history" else f"{name[0]}id"
        digest = f"select count(*), sum({key}::int8 * {column}) from {table}"
        rows = delta_table(mirror.folder / "lake" / table).to_pyarrow_table(columns=[key, column]).to_pydict()
        in_lake = [(len(rows[key]), sum(a * b for a, b in zip(rows[key], rows[column], strict=True)))]
        expect([sql(mirror.databases["pg"], digest), in_lake], [sql(mirror.source, digest)] * 2)


def measure_backlog(mirror: Mirror, changes: int) -> None:
    def make_backlog() -> float:
        started, each = time.perf_counter(), changes // CHANGES_PER_TRANSACTION // CLIENTS
        expect(pgbench(mirror.source, "-n", "-M", "prepared", "-c", str(CLIENTS), "-j", "2", "-t", str(each)).wait(), 0)
        return time.perf_counter() - started

    run: list[str | Path] = [mirror.fanfold.binary, "run", mirror.define(LOG).job]
    print(f"the first snapshot of a million accounts: {timed(run, {})}", flush=True)
    made, applied = make_backlog(), timed(run, {})
    check_balances(mirror)
    print(f"{changes:,} changes: pgbench {made:.1f} s; one run {applied}; {made / applied.seconds:.1f} times its speed")


def measure_delay(mirror: Mirror, title: str) -> None:
    """At the default epoch of a second, from a commit until both copies show it."""
    delays = []
    with following(mirror.fanfold, mirror.job) as running, closing(connect(mirror.source)) as source:
        for number in range(41):
            time.sleep(random.random())
            source.execute("insert into probe select coalesce(max(id), 0) + 1 from probe")
            started = time.perf_counter()
            running.until(lambda: min(running.rows("pg.probe"), running.rows("lake.probe")) > number, 0.005)  # noqa: B023
            delays.append(time.perf_counter() - started)
        running.finish()
    print(f"a change is visible {title}: median {statistics.median(delays[1:]):.2f} s, worst {max(delays[1:]):.2f} s")


def measure_tables(mirror: Mirror, count: int) -> list[float]:
    for table in range(count):
        sql(
            mirror.source,
            f"create table t{table} as select n as id, md5(n::text), now() from generate_series(1, 100) n",
        )
        sql(mirror.source, f"alter table t{table} add primary key (id)")
    seconds = []
    for keys, change in [(LOG, "id = 0"), (LOG, "id = 1"), ("", "id = 2")]:
        sql(mirror.source, "".join(f"delete from t{table} where {change};" for table in range(count)))
        seconds.append(timed([mirror.fanfold.binary, "run", mirror.define(keys).job], {}).seconds)
    mirror.check()
    print(count, "tables: first run {:.2f} s; a change in each {:.2f} s; without the log {:.2f} s".format(*seconds))
    return seconds


def measure_mirrors(fanfold: Path, changes: int) -> None:
    with postgres(wal_level="logical") as source, postgres() as copy:
        servers, times = (source.url, copy.url), []
        for count in [50, 500]:
            with new_mirror(fanfold, servers) as mirror:
                times.append(measure_tables(mirror, count))
        print(
            "  ten times the tables:",
            ", ".join(f"{large / small:.1f} times" for small, large in zip(*times, strict=True)),
        )
        with new_mirror(fanfold, servers) as mirror:
            expect(pgbench(mirror.source, "-i", "-s", "10").wait(), 0)
            sql(
                mirror.source,
                "alter table pgbench_history replica identity full; create table probe (id int primary key)",
            )
            # So that pgbench is as fast as it can be.
            sql(mirror.source, f"alter database {mirror.source.rpartition('/')[2]} set synchronous_commit = off")
            measure_backlog(mirror, changes)
            measure_delay(mirror, "in a quiet database")
            with pgbench(mirror.source, "-n", "-c", "2", "-R", "1000", "-T", "600") as load:
                try:
                    measure_delay(mirror, "beside 1,000 transactions a second")
                finally:
                    load.kill()
            mirror.run()
            check_balances(mirror)
