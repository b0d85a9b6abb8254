"""Runs one benchmark job with fanfold and its peers in turn, and checks every result."""

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from generate import orders_file
from lab import servers
from lab.readers import BUCKET, aws_variables, read_folder, s3_client, sql
from measure import Cost, expect, timed, typical

HERE = Path(__file__).resolve().parent
JOBS = ["cleanse", "shuffle", "fanout"]
PEERS = ["duckdb", "polars"]
ORDERS_TABLE = """
    drop table if exists orders;
    create table orders (order_id bigint, customer_id bigint, email text, country text, product text,
                         quantity int, amount numeric(12,2), ordered_at timestamp, note text)"""


def total(table: Any, column: str) -> Any:
    import pyarrow.compute

    return pyarrow.compute.sum(table[column]).as_py()


def check(job: str, env: dict[str, str], truth: dict[str, Any]) -> None:
    out = Path(env["OUT"])
    if job == "shuffle":
        customers = read_folder(out / "customers", "parquet")
        found = (len(customers), total(customers, "orders"), total(customers, "revenue") * 100)
        return expect(found, (truth["customers"], truth["clean"], truth["cents"]))

    expected = (truth["clean"], truth["clean_id_sum"], truth["cents"])
    if job == "fanout":
        expect(sql(env["DATABASE_URL"], "select count(*), sum(order_id), sum(amount) * 100 from orders"), [expected])
    orders = read_folder(f"s3://{BUCKET}/orders" if job == "fanout" else out / "orders", "parquet", env)
    expect((len(orders), total(orders, "order_id"), total(orders, "amount") * 100), expected)
    expect(sum(len(part.read_bytes().splitlines()) for part in out.glob("quarantine/*.jsonl")), truth["rejected"])
    totals = read_folder(out / "totals", "csv").to_pylist()
    expect({row["country"]: [row["orders"], round(row["revenue"] * 100)] for row in totals}, truth["by_country"])


def reset(job: str, env: dict[str, str]) -> None:
    shutil.rmtree(env["OUT"], ignore_errors=True)
    if job == "fanout":
        sql(env["DATABASE_URL"], ORDERS_TABLE)
        sql(env["DATABASE_URL"], "checkpoint")
        s3 = s3_client(env)
        for item in s3.list_objects_v2(Bucket=BUCKET).get("Contents", []):
            s3.delete_object(Bucket=BUCKET, Key=item["Key"])
    os.sync()


def bare_copy(env: dict[str, str], scratch: Path) -> Cost:
    """Time PostgreSQL alone taking the loaded rows again, already encoded for binary COPY."""

    def psql(direction: str) -> list[str]:
        return [
            "psql",
            env["DATABASE_URL"],
            "-c",
            f"\\copy orders {direction} '{scratch / 'rows.bin'}' (format binary)",
        ]

    timed(psql("to"), env)
    reset("fanout", env)
    return timed(psql("from"), env)


def compare(job: str, fanfold: Path, rows: int, runs: int, peers: Sequence[str] = PEERS) -> dict[str, Cost]:
    """The cost of each tool; for fanout with peers also that of `copy`, PostgreSQL's bare COPY."""
    data, truth = orders_file(rows)
    commands: dict[str, list[str | Path]] = {peer: [sys.executable, HERE / "peers.py", peer, job] for peer in peers}
    commands["fanfold"] = [fanfold, "run", HERE / f"{job}.toml"]
    costs: dict[str, list[Cost]] = {}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env = {"INPUT": str(data), "OUT": str(scratch / "out")}
        if job == "fanout":
            env |= aws_variables(stack.enter_context(servers.minio()))
            env["DATABASE_URL"] = stack.enter_context(servers.postgres()).url
        for run in range(runs):
            for name, command in commands.items():
                reset(job, env)
                costs.setdefault(name, []).append(timed(command, env))
                check(job, env, truth)
                if job == "cleanse" and run == 0:
                    size = sum(part.stat().st_size for part in scratch.glob("out/orders/*.parquet"))
                    print(f"  {name} wrote {size / 1e6:.1f} MB of Parquet")
            if job == "fanout" and peers:
                costs.setdefault("copy", []).append(bare_copy(env, scratch))
    return {name: typical(samples) for name, samples in costs.items()}
