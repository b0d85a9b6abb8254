"""Delta tables beside `deltalake`, and whether a following job's table and epochs stay small."""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from generate import orders_file
from lab.command import Fanfold
from lab.following import drop_file, following
from lab.project import delta, files
from measure import Cost, expect, timed, typical

HERE = Path(__file__).resolve().parent
SCHEMA = """order_id bigint, customer_id bigint, email text, country text, product text, quantity int,
    amount decimal(12,2), ordered_at timestamp, note text"""
STRETCHES = 5
# Some of every column, so that a wrong value shows.
DIGEST = "count(*), sum(hash(order_id, customer_id, email, country, product, quantity, amount, ordered_at, note))"


def measure_loads(fanfold: Path, rows: int, runs: int) -> None:
    import duckdb
    from deltalake import DeltaTable

    def digest(table: Path) -> object:
        return duckdb.sql(f"select {DIGEST} from read_parquet({DeltaTable(table).file_uris()})").fetchall()

    with tempfile.TemporaryDirectory() as name:
        scratch, database = Path(name), duckdb.connect()
        out, job = scratch / "out", scratch / "job.toml"
        database.sql(f"create table orders ({SCHEMA}); copy orders from '{orders_file(rows)[0]}' (ignore_errors)")
        changed = f"order_id + (order_id % 1000 = 0)::int * {rows} as order_id, quantity + 1 as quantity"
        database.sql(f"create table changes as select * replace ({changed}) from orders where order_id % 100 = 0")
        database.sql(f"copy orders to '{scratch}/append.csv'; copy changes to '{scratch}/upsert.csv'")
        merged = "(from orders anti join changes using (order_id) union all from changes)"
        truths = {
            mode: database.sql(f"select {DIGEST} from {source}").fetchall()
            for mode, source in [("append", "orders"), ("upsert", merged)]
        }
        database.close()

        def load(tool: str, mode: str) -> Cost:
            data = scratch / f"{mode}.csv"
            output = delta("t", "raw", mode=mode, key=["order_id"] if mode == "upsert" else None)
            job.write_text(
                f'name = "{mode}"\njournal = "out/journal"\n' + files(path=str(data), schema=SCHEMA) + output
            )
            peer: list[str | Path] = [sys.executable, HERE / "deltalake_peer.py", mode, data, out / "t"]
            cost = timed([fanfold, "run", job] if tool == "fanfold" else peer, {})
            expect(digest(out / "t"), truths[mode])
            return cost

        costs: dict[tuple[str, str], list[Cost]] = {}
        for tool in ["fanfold", "deltalake"] * runs:
            shutil.rmtree(out, ignore_errors=True)
            for mode in truths:
                costs.setdefault((tool, mode), []).append(load(tool, mode))
    for mode, title in [("append", f"CSV to Delta, {rows:,} rows"), ("upsert", "an upsert of 1% into those")]:
        ours, theirs = typical(costs["fanfold", mode]), typical(costs["deltalake", mode])
        print(
            f"{title}: fanfold {ours}; deltalake {theirs}; {theirs.seconds / ours.seconds:.2f} times its speed",
            flush=True,
        )


def measure_epochs(fanfold: Path, epochs: int) -> None:
    from deltalake import DeltaTable

    with tempfile.TemporaryDirectory() as name:
        job, incoming = Path(name) / "job.toml", Path(name) / "raw"
        incoming.mkdir()
        job.write_text('name = "epochs"\nepoch = "1ms"\n' + files(schema="id bigint") + delta("t", "raw"))
        print("  epochs  median ms  mean ms  live files")
        with following(Fanfold({}, fanfold), job) as running:
            for stretch in range(1, STRETCHES + 1):
                seconds = []
                while (sent := len(running.runs)) < epochs * stretch // STRETCHES:
                    started = time.perf_counter()
                    drop_file(incoming / f"{sent}.csv", f"id\n{sent}\n")
                    running.until(lambda: len(running.runs) > sent, every=0.001)  # noqa: B023
                    seconds.append(time.perf_counter() - started)
                    (incoming / f"{sent}.csv").unlink()
                table, times = DeltaTable(f"{name}/out/t"), (statistics.median(seconds), statistics.mean(seconds))
                print(
                    f"{sent:8,}  {times[0] * 1000:9.1f}  {times[1] * 1000:7.1f}  {len(table.file_uris()):10}",
                    flush=True,
                )
            running.finish()
        expect(sorted(table.to_pyarrow_dataset().to_table()["id"].to_pylist()) == list(range(epochs)), True)
