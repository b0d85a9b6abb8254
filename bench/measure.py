"""Times whole processes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mib:.0f} MiB"


def timed(command: Sequence[str | Path], env: Mapping[str, str], status: int = 0) -> Cost:
    # GNU time, because a child forked from this process would start with this process's peak memory.
    with tempfile.NamedTemporaryFile("r") as report:
        started = time.perf_counter()
        timer = ["/usr/bin/time", "-q", "-f", "%M %U %S", "-o", report.name]
        done = subprocess.run([*timer, *command], env={**os.environ, **env}, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode != status:
            sys.exit(f"{done.stderr}\n{command} failed")
        kib, user, system = map(float, report.read().split())
        return Cost(seconds, kib / 1024, user + system)


def typical(costs: Sequence[Cost]) -> Cost:
    """The median times, and the highest peak."""
    seconds, cpu_seconds = (
        statistics.median(times) for times in zip(*((c.seconds, c.cpu_seconds) for c in costs), strict=True)
    )
    return Cost(seconds, max(cost.mib for cost in costs), cpu_seconds)


def put_aside(folder: Path) -> None:
    """Deleting it would slow the next run: for each new file, ext4 may pass over every inode that was just freed."""
    if folder.exists():
        folder.rename(tempfile.mkdtemp(dir=folder.parent))


def expect(found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"wrong result: {found}, not {expected}")
