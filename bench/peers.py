"""The benchmark jobs as a DuckDB or Polars user would write them. None of these commits atomically.

Usage: peers.py duckdb|polars cleanse|convert|fanout|shuffle
Reads INPUT, OUT and, for fanout, DATABASE_URL and AWS_* from the environment, as the job files do.
"""

import os
import sys
from pathlib import Path
from typing import Any

from lab.readers import BUCKET, s3_filesystem

INPUT, OUT = os.environ["INPUT"], Path(os.environ["OUT"])
COLUMNS = {
    "order_id": "bigint",
    "customer_id": "bigint",
    "email": "text",
    "country": "text",
    "product": "text",
    "quantity": "int",
    "amount": "decimal(12,2)",
    "ordered_at": "timestamp",
    "note": "text",
}
S3_KEY = f"{BUCKET}/orders/part.parquet"


def target(folder: str, extension: str) -> str:
    (OUT / folder).mkdir(parents=True, exist_ok=True)
    return str(OUT / folder / f"part.{extension}")


def load_postgres(rows: Any) -> None:
    import adbc_driver_postgresql.dbapi as adbc

    with adbc.connect(os.environ["DATABASE_URL"]) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("orders", rows, mode="append")
        connection.commit()


def with_duckdb(job: str) -> None:
    import duckdb

    db = duckdb.connect(config={"autoinstall_known_extensions": False, "preserve_insertion_order": False})
    db.execute("set enable_progress_bar = false")
    if job == "convert":
        db.execute(f"copy (from read_csv('{INPUT}', nullstr=['', 'NA'])) to '{target('rows', 'parquet')}'")
        return

    valid = "quantity > 0 and email like '%@%'"
    if job == "shuffle":
        db.execute(f"""
            copy (select customer_id, count(*) as orders, sum(amount) as revenue
                  from read_csv('{INPUT}', header=true, columns={COLUMNS}, ignore_errors=true)
                  where {valid} and ordered_at is not null group by customer_id)
            to '{target("customers", "parquet")}'""")
        return

    db.execute(f"create table raw as from read_csv('{INPUT}', header=true, columns={COLUMNS}, store_rejects=true)")
    db.execute(f"create view clean as from raw where {valid}")
    db.execute(f"""
        copy (select error_message as message, csv_line as record from reject_errors
              union all select 'rule', to_json(raw)::text from raw where not ({valid}))
        to '{target("quarantine", "jsonl")}' (format json)""")
    db.execute(f"""
        copy (select country, count(*) as orders, sum(amount) as revenue from clean group by country)
        to '{target("totals", "csv")}'""")
    parquet = target("orders", "parquet")
    db.execute(f"copy (from clean) to '{parquet}' (compression snappy)")
    if job == "fanout":
        import pyarrow.fs

        pyarrow.fs.copy_files(parquet, S3_KEY, destination_filesystem=s3_filesystem(os.environ))
        load_postgres(db.execute("from clean").to_arrow_reader())


def with_polars(job: str) -> None:
    import polars as pl

    if job == "convert":
        rows = pl.scan_csv(INPUT, null_values="NA", try_parse_dates=True)
        rows.sink_parquet(target("rows", "parquet"), compression="snappy")
        return

    types = {"bigint": pl.Int64, "int": pl.Int32}
    raw = pl.scan_csv(INPUT, schema={name: types.get(kind, pl.String) for name, kind in COLUMNS.items()})
    typed = raw.with_columns(
        parsed_amount=pl.col("amount").cast(pl.Decimal(12, 2), strict=False),
        parsed_time=pl.col("ordered_at").str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False, cache=False),
    )
    valid = (
        pl.col("parsed_amount").is_not_null()
        & pl.col("parsed_time").is_not_null()
        & (pl.col("quantity") > 0)
        & pl.col("email").str.contains("@", literal=True)
    )
    clean = typed.filter(valid).with_columns(amount="parsed_amount", ordered_at="parsed_time").select(*COLUMNS)
    sums = {"orders": pl.len(), "revenue": pl.col("amount").sum()}
    if job == "shuffle":
        clean.group_by("customer_id").agg(**sums).sink_parquet(target("customers", "parquet"), compression="snappy")
        return

    plans = [
        typed.filter(~valid).select(*COLUMNS).sink_ndjson(target("quarantine", "jsonl"), lazy=True),
        clean.group_by("country").agg(**sums).sink_csv(target("totals", "csv"), lazy=True),
    ]
    if job == "cleanse":
        plans.append(clean.sink_parquet(target("orders", "parquet"), compression="snappy", lazy=True))
        pl.collect_all(plans, engine="streaming")
        return

    plans.append(clean.sink_parquet(f"s3://{S3_KEY}", compression="snappy", credential_provider=None, lazy=True))
    loaded = pl.collect_all([*plans, clean], engine="streaming")[-1]
    load_postgres(loaded.to_arrow(compat_level=pl.CompatLevel.oldest()))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    {"duckdb": with_duckdb, "polars": with_polars}[sys.argv[1]](sys.argv[2])
