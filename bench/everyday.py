"""Times the everyday jobs in fanfold, DuckDB and Polars in turn, and checks that their rows agree."""

import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from everyday_jobs import COLUMNS, Job, jobs
from generate import orders_file
from lab import servers
from lab.project import folder, part, query
from lab.readers import sql
from measure import Cost, expect, timed, typical

PEERS_PROGRAM = Path(__file__).with_name("everyday_jobs.py")


def make_data(rows: int) -> Path:
    """The clean orders in each format, and their customers."""
    import duckdb

    orders = orders_file(rows)[0]
    if not (orders.parent / "customers.parquet").exists():
        database = duckdb.connect()
        database.sql(f"create table orders ({COLUMNS}); copy orders from '{orders}' (header, ignore_errors)")
        database.sql("delete from orders where email not like '%@%'")
        for name in ("orders.parquet", "orders.jsonl", "orders.csv.gz"):
            database.sql(f"copy orders to '{orders.parent / name}'")
        customers = "select range as customer_id, md5(range::text) as name, 'segment ' || range % 40 as segment"
        database.sql(f"copy ({customers} from range({rows // 4}) order by name) to '{orders.parent}/customers.parquet'")
    return orders.parent


def load_postgres(url: str, data: Path) -> None:
    import adbc_driver_postgresql.dbapi as adbc
    import pyarrow.parquet

    sql(url, f"create table orders ({COLUMNS})")
    with adbc.connect(url.replace("postgres:", "postgresql:")) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("orders", pyarrow.parquet.read_table(data / "orders.parquet"), mode="append")
        connection.commit()
    for statement in ["alter table orders add primary key (order_id)", "vacuum analyze orders", "checkpoint"]:
        sql(url, statement)


def job_file(job: Job, data: Path, url: str) -> str:
    text = 'name = "everyday"\njournal = "out/journal"\n'
    for table, file in job.inputs.items():
        schema = COLUMNS if file.endswith(("jsonl", "gz")) else None
        stored = part("sources", table, type="file", path=str(data / file), schema=schema)
        text += part("sources", table, type="sql", url=url, table=table) if file == "postgres" else stored
    return text + query("result", job.query, list(job.inputs)) + folder("rows", "result", mode="replace", **job.output)


def digest(job: Job, out: Path) -> object:
    """The row count and a sum of row hashes, which no order of rows or columns changes."""
    import duckdb

    rows = f"'{out}/**/*.{job.output.get('format', 'parquet')}'"
    columns = sorted(name for name, *_ in duckdb.sql(f"describe from {rows}").fetchall())
    values = ", ".join(f"{name}::text" for name in columns)
    return columns, duckdb.sql(f"select count(*), sum(hash({values})) from {rows}").fetchall()


def measure_everyday(name: str, fanfold: Path, rows: int, runs: int) -> dict[str, Cost]:
    """Each tool's cost, and that of fanfold on one core."""
    job, data = jobs()[name], make_data(rows)
    with ExitStack() as stack:
        scratch, url, peers = Path(stack.enter_context(tempfile.TemporaryDirectory())), "-", ["duckdb", "polars"]
        if "postgres" in job.inputs.values():
            # DuckDB's PostgreSQL reader is an extension that it downloads.
            url, peers = stack.enter_context(servers.postgres()).url, ["polars"]
            load_postgres(url, data)
        (scratch / "job.toml").write_text(job_file(job, data, url))
        out = scratch / "out/rows"
        commands: dict[str, list[str | Path]] = {"fanfold": [fanfold, "run", scratch / "job.toml"]}
        commands |= {peer: [sys.executable, PEERS_PROGRAM, peer, name, data, out, url] for peer in peers}
        commands["one core"] = ["taskset", "-c", "0", *commands["fanfold"]]
        costs: dict[str, list[Cost]] = {tool: [] for tool in commands}
        digests: dict[str, object] = {}
        for tool in [*commands] * runs:
            shutil.rmtree(out.parent, ignore_errors=True)
            out.mkdir(parents=True)
            costs[tool].append(timed(commands[tool], {}))
            digests[tool] = digests.get(tool) or digest(job, out)
            expect(digests[tool], digests["fanfold"])
    return {tool: typical(all_runs) for tool, all_runs in costs.items()}
