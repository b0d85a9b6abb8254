"""The everyday jobs, and how DuckDB and Polars do them. Usage: everyday_jobs.py PEER JOB DATA OUT URL"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

COLUMNS = (
    "order_id bigint, customer_id bigint, email text, country text, product text, "
    "quantity int, amount decimal(12,2), ordered_at timestamp, note text"
)


@dataclass
class Job:
    """`query` reads the tables named in `inputs`. `frame` is the same work, written for Polars."""

    inputs: dict[str, str]
    query: str
    frame: Callable[..., Any]
    output: dict[str, Any] = field(default_factory=dict)


def jobs() -> dict[str, Job]:
    def typed(pl: Any, orders: Any) -> Any:
        return orders.with_columns(pl.col("quantity").cast(pl.Int32), pl.col("amount").cast(pl.Decimal(12, 2)))

    everything, stored = "select * from orders", {"orders": "orders.parquet"}
    return {
        "jsonl": Job({"orders": "orders.jsonl"}, everything, typed),
        "gzip": Job({"orders": "orders.csv.gz"}, everything, typed),
        "export": Job(stored, everything, lambda pl, orders: orders, {"format": "csv"}),
        "partition": Job(
            stored,
            "select *, cast(ordered_at as date) as day from orders",
            lambda pl, orders: orders.with_columns(day=pl.col("ordered_at").dt.date()),
            {"partition_by": ["day"]},
        ),
        "join": Job(
            stored | {"customers": "customers.parquet"},
            "select order_id, amount, name, segment from orders join customers using (customer_id)",
            lambda pl, orders, customers: orders.join(customers, on="customer_id").select(
                "order_id", "amount", "name", "segment"
            ),
        ),
        "dedupe": Job(
            stored,
            "select * from orders qualify row_number() over (partition by email"
            " order by ordered_at desc, order_id desc) = 1",
            lambda pl, orders: orders.sort("ordered_at", "order_id").unique("email", keep="last"),
        ),
        "sort": Job(
            stored,
            "select * from orders order by ordered_at, order_id",
            lambda pl, orders: orders.sort("ordered_at", "order_id"),
        ),
        "distinct": Job(
            stored,
            "select product, count(distinct email) as buyers from orders group by product",
            lambda pl, orders: orders.group_by("product").agg(buyers=pl.col("email").n_unique()),
        ),
        "tidy": Job(
            stored,
            "select order_id, upper(trim(product)) as product, split_part(email, '@', 2) as domain,"
            " regexp_replace(email, '[0-9]+', '#') as masked from orders",
            lambda pl, orders: orders.select(
                "order_id",
                product=pl.col("product").str.strip_chars().str.to_uppercase(),
                domain=pl.col("email").str.split("@").list.get(1),
                masked=pl.col("email").str.replace("[0-9]+", "#"),
            ),
        ),
        "extract": Job({"orders": "postgres"}, everything, typed),
    }


def with_duckdb(job: Job, data: Path, out: Path, url: str) -> None:
    import duckdb

    db = duckdb.connect()
    db.execute("set enable_progress_bar = false")
    db.execute("set preserve_insertion_order = " + str("order by" in job.query.rpartition(")")[2]))
    types = dict(column.split(" ") for column in COLUMNS.split(", "))
    for table, file in job.inputs.items():
        reader = {"jsonl": "read_json", "gz": "read_csv"}.get(file.rpartition(".")[2])
        source = f"{reader}('{data / file}', columns = {types})" if reader else f"'{data / file}'"
        db.execute(f"create view {table} as from {source}")
    if "partition_by" in job.output:
        db.execute(f"copy ({job.query}) to '{out}' (format parquet, partition_by ({job.output['partition_by'][0]}))")
    else:
        db.execute(f"copy ({job.query}) to '{out}/rows.{job.output.get('format', 'parquet')}'")


def with_polars(job: Job, data: Path, out: Path, url: str) -> None:
    import polars as pl

    def scan(file: str) -> Any:
        if file == "postgres":
            import connectorx

            ranges = {"partition_on": "order_id", "partition_num": os.cpu_count()}
            return connectorx.read_sql(
                url.replace("postgres:", "postgresql:"), "select * from orders", return_type="polars", **ranges
            ).lazy()
        if file.endswith(".parquet"):
            return pl.scan_parquet(data / file)
        if file.endswith(".jsonl"):
            return pl.scan_ndjson(data / file).with_columns(pl.col("ordered_at").str.to_datetime())
        return pl.scan_csv(
            data / file, schema_overrides={"amount": pl.Decimal(12, 2), "ordered_at": pl.Datetime, "note": pl.String}
        )

    frame = job.frame(pl, **{table: scan(file) for table, file in job.inputs.items()})
    if "partition_by" in job.output:
        frame.sink_parquet(
            pl.PartitionBy(out, key=job.output["partition_by"], include_key=False), compression="snappy", mkdir=True
        )
    elif job.output.get("format") == "csv":
        frame.sink_csv(out / "rows.csv")
    else:
        frame.sink_parquet(out / "rows.parquet", compression="snappy")


if __name__ == "__main__":
    peer, name, data, out, url = sys.argv[1:]
    {"duckdb": with_duckdb, "polars": with_polars}[peer](jobs()[name], Path(data), Path(out), url)
