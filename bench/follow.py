"""A following job: how soon a row is visible, how fast a backlog drains, and whether epochs stay as cheap."""

import json
import os
import random
import shutil
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from compare import total
from generate import orders_file
from lab import servers
from lab.command import Fanfold
from lab.following import Following, following
from lab.readers import BUCKET, aws_variables, connect, read_folder, s3_client, sql
from lab.streams import Stream
from measure import expect

HERE = Path(__file__).resolve().parent
BACKLOG_FILES = 50
LATENCY_SAMPLES = 100
EPOCH_SECONDS = 0.2
STRETCHES = 10


@dataclass
class Flow:
    """The job in follow.toml, from a stream to S3 and PostgreSQL."""

    job: Following
    env: dict[str, str]
    broker: socket.socket
    sent: int = 0

    def send(self) -> None:
        """Publishes over an open connection, so that no time goes to connecting."""
        message = json.dumps({"id": self.sent})
        self.broker.sendall(f"PONG\r\nPUB {self.env['STREAM']}.rows {len(message)}\r\n{message}\r\n".encode())
        self.sent += 1

    def commit_one(self) -> None:
        self.send()
        self.job.until(lambda: len(self.job.runs) >= self.sent, every=0.001)


@contextmanager
def flow(fanfold: Path, epoch: str) -> Iterator[Flow]:
    with ExitStack() as stack:
        broker = stack.enter_context(servers.nats())
        env = aws_variables(stack.enter_context(servers.minio())) | {
            "OUT": stack.enter_context(tempfile.TemporaryDirectory()),
            "DATABASE_URL": stack.enter_context(servers.postgres()).url,
            "NATS_URL": broker.url,
            "STREAM": Stream(broker.url, "events").name,
            "EPOCH": epoch,
        }
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", broker.port)))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(b'CONNECT {"verbose": false}\r\n')
        running = Flow(stack.enter_context(following(Fanfold(env, fanfold), HERE / "follow.toml")), env, connection)
        running.commit_one()
        yield running
        running.job.finish()
        ids = list(range(running.sent))
        expect(sorted(read_folder(f"s3://{BUCKET}/events", "parquet", env)["id"].to_pylist()), ids)
        expect(sorted(number for (number,) in sql(env["DATABASE_URL"], "select id from events")), ids)


def latency(fanfold: Path) -> None:
    rng, seconds = random.Random(1), []
    with flow(fanfold, f"{EPOCH_SECONDS * 1000:.0f}ms") as running:
        s3 = s3_client(running.env)
        with closing(connect(running.env["DATABASE_URL"])) as database:

            def is_visible() -> bool:
                return bool(
                    database.execute("select count(*) from events").fetchone()[0] == running.sent
                    and s3.list_objects_v2(Bucket=BUCKET, Prefix="events/part-")["KeyCount"] == running.sent
                )

            for _ in range(LATENCY_SAMPLES):
                time.sleep(rng.uniform(0, EPOCH_SECONDS))
                started = time.perf_counter()
                running.send()
                running.job.until(is_visible, every=0.005)
                seconds.append(time.perf_counter() - started)
    median, worst = statistics.median(seconds), max(seconds)
    print(f"latency: median {median * 1000:.0f} ms, worst {worst * 1000:.0f} ms, {worst / EPOCH_SECONDS:.1f} epochs")


def drain(fanfold: Path, rows: int, runs: int) -> None:
    data, truth = orders_file(rows // BACKLOG_FILES)
    expected = tuple(truth[key] * BACKLOG_FILES for key in ("clean", "clean_id_sum"))
    with tempfile.TemporaryDirectory() as scratch:
        out, backlog = Path(scratch, "out"), Path(scratch, "backlog")
        backlog.mkdir()
        for number in range(BACKLOG_FILES):
            shutil.copy(data, backlog / f"{number:03}.csv")
        command = Fanfold({"INPUT": str(backlog), "OUT": str(out)}, fanfold)

        def follow() -> None:
            with following(command, HERE / "drain.toml") as job:
                job.until_rows("orders", expected[0])
                job.finish()

        def timed(load: Callable[[], object]) -> float:
            shutil.rmtree(out, ignore_errors=True)
            os.sync()
            started = time.perf_counter()
            load()
            seconds = time.perf_counter() - started
            orders = read_folder(out / "orders", "parquet")
            expect((len(orders), total(orders, "order_id")), expected)
            return seconds

        times = [(timed(lambda: command("run", HERE / "drain.toml")), timed(follow)) for _ in range(runs)]
    batch, followed = (statistics.median(column) for column in zip(*times, strict=True))
    print(
        f"backlog of {rows:,} rows: batch {batch:.2f} s, follow {followed:.2f} s, {batch / followed:.2f} of its speed"
    )


def flatness(fanfold: Path, epochs: int) -> None:
    print("  epochs  ms per epoch  MiB resident  journal files  journal KiB")
    with flow(fanfold, "1ms") as running:
        for stretch in range(1, STRETCHES + 1):
            seconds = []
            while running.sent <= epochs * stretch // STRETCHES:
                started = time.perf_counter()
                running.commit_one()
                seconds.append(time.perf_counter() - started)
            pages = int(Path(f"/proc/{running.job.process.pid}/statm").read_text().split()[1])
            mib, milliseconds = pages * os.sysconf("SC_PAGE_SIZE") / 2**20, statistics.median(seconds) * 1000
            sizes = [path.stat().st_size for path in Path(running.env["OUT"]).rglob("*") if path.is_file()]
            journal = f"{len(sizes):13}  {sum(sizes) / 1024:11.0f}"
            print(f"{running.sent - 1:8,}  {milliseconds:12.1f}  {mib:12.1f}  {journal}", flush=True)


def measure_following(fanfold: Path, rows: int, runs: int, epochs: int) -> None:
    latency(fanfold)
    drain(fanfold, rows, runs)
    flatness(fanfold, epochs)
