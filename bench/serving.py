"""Kafka and Cassandra, beside their makers' own clients."""

import csv
import itertools
import shutil
import statistics
import tempfile
import time
from decimal import Decimal
from pathlib import Path

from lab import java_servers
from lab.keyspaces import new_keyspace
from lab.project import files, folder, part
from lab.topics import Topic
from measure import expect, timed, typical

SCHEMA = "id bigint not null, email text, product text, quantity int, amount decimal(12,2)"
COLUMNS = "id, email, product, quantity, amount"
SENT_AT_ONCE = 50_000


def order(number: int) -> tuple[int, str, str, int, Decimal]:
    cents = number * 7919 % 100_000
    return (
        number,
        f"user{number * 31 % 999_983}@example.com",
        f"product {number % 500}",
        number % 9,
        Decimal(cents) / 100,
    )


def measure_drain(fanfold: Path, rows: int, runs: int) -> None:
    import duckdb

    with java_servers.kafka(for_speed=True) as node, tempfile.TemporaryDirectory() as name:
        topic, job, out = Topic(4, brokers=node.brokers), Path(name) / "job.toml", Path(name) / "out"
        producer, message = (
            topic.producer(linger_ms=50),
            '{"id":%d,"email":"%s","product":"%s","quantity":%d,"amount":%s}',
        )
        for first in range(0, rows, SENT_AT_ONCE):
            topic.send((message % order(n) for n in range(first, min(rows, first + SENT_AT_ONCE))), producer)
        source = part("sources", "raw", type="kafka", brokers=node.brokers, topic=topic.name, schema=SCHEMA)
        job.write_text('name = "drain"\njournal = "out/journal"\n' + source + folder("lake", "raw"))
        ours, theirs, fetching = [], [], []
        # The first round warms the broker up.
        for _ in range(runs + 1):
            place = ["--bootstrap-server", node.brokers, "--topic", topic.name, "--num-records", str(rows)]
            said = java_servers.kafka_tool("ConsumerPerformance", *place).splitlines()
            figures = next(csv.DictReader([line for line in said if ", " in line], skipinitialspace=True))
            theirs.append(float(figures["nMsg.sec"]))
            fetching.append(float(figures["fetch.nMsg.sec"]))
            shutil.rmtree(out, ignore_errors=True)
            ours.append(timed([fanfold, "run", job], {}))
        found = duckdb.sql(f"select count(distinct id), count(*), sum(amount) from '{out}/lake/*.parquet'").fetchall()
        expect(found, [(rows, rows, sum(order(n)[4] for n in range(rows)))])
    cost, rate, fetch_rate = typical(ours[1:]), statistics.median(theirs[1:]), statistics.median(fetching[1:])
    print(f"{rows:,} messages into Parquet: {cost}, {rows / cost.seconds:,.0f} a second")
    print(f"  Kafka's consumer test: {rate:,.0f} a second; fanfold reaches {rows / cost.seconds / rate:.0%} of that")
    print(f"  without joining its group: {fetch_rate:,.0f}; {rows / cost.seconds / fetch_rate:.0%}", flush=True)


def measure_load(fanfold: Path, rows: int, runs: int) -> None:
    """The Python driver is timed for its writes alone, with the rows in memory, and fanfold as a whole process."""
    from cassandra.concurrent import execute_concurrent_with_args

    orders = [order(n) for n in range(rows)]
    with (
        java_servers.cassandra(for_speed=True) as node,
        new_keyspace(node.url) as keyspace,
        tempfile.TemporaryDirectory() as name,
    ):
        job, numbers = Path(name) / "job.toml", itertools.count()
        with (Path(name) / "orders.csv").open("w") as file:
            csv.writer(file).writerows([COLUMNS.split(", "), *orders])

        def new_table() -> str:
            table = f"t{next(numbers)}"
            keyspace(
                f"create table {table} (id bigint primary key, email text, product text, quantity int, amount decimal)"
            )
            return table

        ours, theirs = [], []
        # The first round warms the server up.
        for turn in range(runs + 1):
            table = new_table()
            output = part("outputs", "t", type="cassandra", inputs=["raw"], url=keyspace.url, table=table)
            job.write_text(f'name = "{table}"\n' + files(path="orders.csv", schema=SCHEMA) + output)
            ours.append(timed([fanfold, "run", job], {}))
            if turn > 0:
                insert = keyspace.session.prepare(f"insert into {new_table()} ({COLUMNS}) values (?, ?, ?, ?, ?)")
                started = time.perf_counter()
                execute_concurrent_with_args(keyspace.session, insert, orders, concurrency=256)
                theirs.append(time.perf_counter() - started)
        expect(keyspace.rows(table, COLUMNS) == orders, True)
    cost, peer = typical(ours[1:]), statistics.median(theirs)
    print(f"{rows:,} rows into Cassandra: {cost}")
    print(f"  the Python driver: {peer:.2f} s; fanfold has {peer / cost.seconds:.2f} times its speed", flush=True)
