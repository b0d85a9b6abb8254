"""A `fanfold run --follow` process, and what it has printed so far."""

import json
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from lab.command import Ended, Fanfold

PATIENCE_SECONDS = 90


class Following:
    def __init__(self, fanfold: Fanfold, job: Path, *flags: str, env: Mapping[str, str] | None = None) -> None:
        self.process = fanfold.start("run", job, "--follow", "--json", *flags, env=env)
        self._stdout: list[str] = []
        self._stderr: list[str] = []
        self._runs: list[dict[str, Any]] = []
        pipes = [(self.process.stdout, self._stdout), (self.process.stderr, self._stderr)]
        self._readers = [threading.Thread(target=_gather, args=pipe, daemon=True) for pipe in pipes]
        for reader in self._readers:
            reader.start()

    @property
    def runs(self) -> list[dict[str, Any]]:
        self._runs += map(json.loads, self._stdout[len(self._runs) :])
        return self._runs

    @property
    def commits(self) -> list[dict[str, Any]]:
        return [run for run in self.runs if run["outcome"] == "committed"]

    @property
    def stderr(self) -> str:
        return "".join(self._stderr)

    def rows(self, output: str) -> int:
        """How many rows this process has published to an output."""
        return sum(run["outputs"][output]["rows"] for run in self.commits if output in run["outputs"])

    def until(self, condition: Callable[[], object], every: float = 0.01) -> None:
        """Wait for a condition. It is a failure if the process ends first."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if self.process.poll() is not None:
                raise AssertionError(f"the job ended with status {self.wait().status}\n{self.stderr}")
            if time.monotonic() > deadline:
                raise AssertionError(f"the job did not get there in {PATIENCE_SECONDS} s\n{self.stderr}")
            time.sleep(every)

    def until_said(self, text: str, times: int = 1) -> None:
        self.until(lambda: self.stderr.count(text) >= times)

    def until_rows(self, output: str, rows: int) -> None:
        self.until(lambda: self.rows(output) >= rows)

    def reload(self) -> None:
        self.process.send_signal(signal.SIGHUP)

    def finish(self, status: int = 0) -> Ended:
        self.process.terminate()
        return self.wait().expect(status)

    def kill(self) -> Ended:
        self.process.kill()
        return self.wait()

    def wait(self) -> Ended:
        self.process.wait(PATIENCE_SECONDS)
        for reader in self._readers:
            reader.join()
        return Ended(self.process.returncode, "".join(self._stdout), self.stderr)


@contextmanager
def following(fanfold: Fanfold, job: Path, *flags: str, **env: str) -> Iterator[Following]:
    process = Following(fanfold, job, *flags, env=env)
    try:
        yield process
    finally:
        process.kill()


def drop_file(path: Path, text: str) -> None:
    """Make a whole file appear at once, as a watched folder needs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(f".{path.name}")
    hidden.write_text(text)
    hidden.rename(path)


def _gather(pipe: IO[str], lines: list[str]) -> None:
    with pipe:
        for line in pipe:
            # A kill may cut the last line short.
            if line.endswith("\n"):
                lines.append(line)
