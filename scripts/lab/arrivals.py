"""Rows that keep arriving as files, messages and table rows, whatever becomes of the servers."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import TracebackType

from lab.following import PATIENCE_SECONDS, drop_file
from lab.readers import sql
from lab.streams import Stream

# The origin, the id and the cents.
Sale = tuple[str, int, int]

ROWS_AT_ONCE = 25
PAUSE_SECONDS = 0.1


class Arrivals:
    """Delivers rows while its block lasts. Afterwards `delivered` holds each of them."""

    def __init__(self, folder: Path, stream: Stream, database: str) -> None:
        self.delivered: list[Sale] = []
        self._folder, self._stream, self._database = folder, stream, database
        self._ending = threading.Event()
        self._pool = ThreadPoolExecutor()
        sql(database, "create table feed (origin text not null, id bigint primary key, cents bigint)")

    def __enter__(self) -> "Arrivals":
        ways = {"file": self._write_file, "message": self._publish, "table": self._insert}
        self._work = [self._pool.submit(self._keep_delivering, *way) for way in ways.items()]
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._ending.set()
        self._pool.shutdown()
        for work in self._work if error is None else []:
            work.result()

    def _keep_delivering(self, origin: str, deliver: Callable[[list[Sale]], None]) -> None:
        first = 0
        while not self._ending.wait(PAUSE_SECONDS):
            numbers = range(first, first + ROWS_AT_ONCE)
            sales = [(origin, number, -1 if number % 31 == 7 else number * 7 % 1000 + 1) for number in numbers]
            _insist(deliver, sales)
            self.delivered += sales
            first += ROWS_AT_ONCE

    def _write_file(self, sales: list[Sale]) -> None:
        lines = "".join(f"{origin},{number},{cents}\n" for origin, number, cents in sales)
        drop_file(self._folder / f"{sales[0][1]:09}.csv", f"origin,id,cents\n{lines}")

    def _publish(self, sales: list[Sale]) -> None:
        self._stream.publish([dict(zip(("origin", "id", "cents"), sale, strict=True)) for sale in sales], id_key="id")

    def _insert(self, sales: list[Sale]) -> None:
        sql(self._database, f"insert into feed values {', '.join(map(repr, sales))} on conflict do nothing")


def _insist(deliver: Callable[[list[Sale]], None], sales: list[Sale]) -> None:
    """Each way of delivering may be repeated without doubling a row."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return deliver(sales)
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(PAUSE_SECONDS)
