"""Loads and upserts into MariaDB and SQLite, against each one's own bulk path in one durable transaction."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from everyday import make_data
from everyday_jobs import COLUMNS
from lab import servers
from lab.project import files, part
from lab.readers import sql
from measure import Cost, expect, put_aside, timed, typical

NAMES = [column.split()[0] for column in COLUMNS.split(", ")]
CHECK = "select count(*), sum(order_id), sum(quantity), sum(length(product)), sum(length(note)) from orders"
ROWS_PER_INSERT = 2000


def own_paths(url: str, scratch: Path, mode: str) -> dict[str, list[str | Path]]:
    if url.startswith("sqlite"):
        changes = ", ".join(f"{name} = excluded.{name}" for name in NAMES[1:])
        upsert = f"insert into orders select * from staged where true on conflict (order_id) do update set {changes}"
        steps = [f".import --csv {scratch}/rows.csv orders"]
        if mode == "upsert":
            steps = [
                "create temp table staged as select * from orders limit 0",
                steps[0].replace(" orders", " staged"),
                upsert,
            ]
        return {
            ".import": [
                "sqlite3",
                "-bail",
                url.removeprefix("sqlite://"),
                "pragma synchronous = extra; pragma cache_size = -32768",
                *steps,
            ]
        }
    client = ["mariadb", "--no-defaults", "-h127.0.0.1", f"-P{urlsplit(url).port}", "-uroot", "lab", "-e"]
    # The file must be on the server, since LOCAL turns errors into warnings.
    load = f"load data infile '{scratch}/rows.csv' {'replace' * (mode == 'upsert')} into table orders"
    load += """ fields terminated by ',' optionally enclosed by '"' escaped by ''"""
    return {"LOAD DATA": [*client, load], "ready INSERTs": [*client, f"source {scratch}/{mode}.sql"]}


def write_rows(scratch: Path, rows: int) -> None:
    import duckdb

    # Neither tool's CSV can say null as the other's does.
    orders = duckdb.sql(f"select * replace (coalesce(note, '') as note) from '{make_data(rows)}/orders.parquet'")
    orders.write_parquet(f"{scratch}/rows.parquet")
    orders.write_csv(f"{scratch}/rows.csv", header=False)
    cells = orders.project("columns(*)::text").fetchall()
    literals = ["(" + ",".join("'" + cell.replace("'", "''") + "'" for cell in row) + ")" for row in cells]
    changes = ", ".join(f"{name} = values({name})" for name in NAMES[1:])
    for mode, ending in [("append", ""), ("upsert", f"on duplicate key update {changes}")]:
        parts = (",".join(literals[at : at + ROWS_PER_INSERT]) for at in range(0, len(literals), ROWS_PER_INSERT))
        statements = "".join(f"insert into orders values {part} {ending};\n" for part in parts)
        (scratch / f"{mode}.sql").write_text(f"set names utf8mb4; begin;\n{statements}commit;\n")


def measure_database(fanfold: Path, url: str, scratch: Path, mode: str, runs: int) -> dict[str, Cost]:
    """An append fills an empty table. An upsert changes every other row, and adds the rest."""
    output = part(
        "outputs",
        "orders",
        type="sql",
        inputs=["raw"],
        url=url,
        table="orders",
        mode=mode,
        key=["order_id"] if mode == "upsert" else None,
    )
    (scratch / "job.toml").write_text(
        'name = "load"\njournal = "out/journal"\n' + files(path="rows.parquet", schema=None) + output
    )
    commands = own_paths(url, scratch, mode)
    commands["fanfold"] = [fanfold, "run", scratch / "job.toml"]
    costs: dict[str, list[Cost]] = {tool: [] for tool in commands}
    results = []
    key = "integer primary key" if url.startswith("sqlite") else "bigint primary key"
    columns = COLUMNS.replace("bigint", key, 1).replace("timestamp", "datetime")
    for tool in [*commands] * runs:
        put_aside(scratch / "out")
        for statement in [
            "drop table if exists orders",
            "drop table if exists _fanfold_commits",
            f"create table orders ({columns})",
        ]:
            sql(url, statement)
        if mode == "upsert":
            timed(next(iter(own_paths(url, scratch, "append").values())), {})
            sql(url, "delete from orders where order_id % 2 = 0")
            sql(url, "update orders set quantity = 0")
        os.sync()
        costs[tool].append(timed(commands[tool], {}))
        results.append(sql(url, CHECK))
        expect(results[-1], results[0])
    return {tool: typical(all_runs) for tool, all_runs in costs.items()}


def measure_databases(fanfold: Path, rows: int, runs: int) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_rows(scratch, rows)
        for name, url in [
            ("SQLite", f"sqlite://{scratch}/orders.db"),
            ("MariaDB", stack.enter_context(servers.mariadb())),
        ]:
            for mode in ("append", "upsert"):
                costs = measure_database(fanfold, url, scratch, mode, runs)
                ours = costs.pop("fanfold")
                ratios = (
                    f"{ours.seconds / own.seconds:.2f} times the {own.seconds:.2f} s of {path}"
                    for path, own in costs.items()
                )
                print(f"{name}, {mode}: {ours}", *ratios, sep="; ", flush=True)
