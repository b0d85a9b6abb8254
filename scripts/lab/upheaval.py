"""Kills a following job at random moments, and restarts its servers."""

import argparse
import itertools
import random
import signal
import tempfile
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, Protocol

from lab.command import Fanfold
from lab.following import Following


class Restartable(Protocol):
    def start(self) -> None: ...
    def stop(self) -> None: ...


class Upheaval(ABC):
    """A subclass starts the servers and sets these."""

    job_file: Path
    servers: Mapping[str, Restartable]
    fanfold: Fanfold
    arrivals: AbstractContextManager[object]

    def __init__(self, stack: ExitStack, seed: int) -> None:
        self.rng, self.tally, self.stack = random.Random(seed), Counter[str](), stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    @abstractmethod
    def drain_and_check(self) -> None: ...

    def run(self, kills: int, restarts: int, longest_outage: float) -> Counter[str]:
        """Each server is restarted `restarts` times. Every other outage has one of the kills in it."""
        self.job = self.start()
        self.stack.callback(lambda: self.job.kill())
        outages = list(zip([*self.servers] * restarts, itertools.cycle([False, True])))
        plain_kills = kills - sum(with_a_kill for _, with_a_kill in outages)
        steps = [*outages, *[None] * plain_kills]
        self.rng.shuffle(steps)
        with self.arrivals:
            for done, outage in enumerate(steps, start=1):
                if outage:
                    self.restart(*outage, seconds=self.rng.uniform(0, longest_outage))
                else:
                    self.kill_at_a_random_moment()
                if done % 25 == 0:
                    print(f"{done} of {len(steps)} steps", flush=True)
            self.wait_for_a_new_commit()
        self.drain_and_check()
        return self.tally

    def start(self) -> Following:
        return Following(self.fanfold, self.job_file, env={"PARALLELISM": self.rng.choice(["1", "3", "auto"])})

    def kill(self) -> None:
        ended = self.job.kill().expect(-signal.SIGKILL)
        self.tally["kills"] += 1
        self.count(ended.runs)
        self.job = self.start()

    def kill_at_a_random_moment(self) -> None:
        """Some kills fall in the start and the recovery, and the others among the epochs."""
        if self.rng.random() < 0.6:
            self.wait_for_a_new_commit()
        time.sleep(self.rng.uniform(0, 0.4))
        self.kill()

    def restart(self, name: str, with_a_kill: bool, seconds: float) -> None:
        self.wait_for_a_new_commit()
        time.sleep(self.rng.uniform(0, 0.2))
        self.servers[name].stop()
        try:
            moment = self.rng.uniform(0, seconds)
            time.sleep(moment)
            if with_a_kill:
                self.kill()
            time.sleep(seconds - moment)
        finally:
            self.servers[name].start()
        self.tally[f"restarts: {name}"] += 1
        self.wait_for_a_new_commit()

    def wait_for_a_new_commit(self) -> None:
        def commits() -> int:
            return sum(not run["recovered"] for run in self.job.commits)

        before = commits()
        self.job.until(lambda: commits() > before)

    def count(self, runs: Iterable[dict[str, Any]]) -> None:
        self.tally.update(f"epochs {run['outcome']}{' by a recovery' if run['recovered'] else ''}" for run in runs)


def compare(where: str, found: Iterable[Any], expected: Iterable[Any]) -> None:
    held, due = Counter(found), Counter(expected)
    if held != due:
        lost, extra = sorted(due - held), sorted(held - due)
        raise AssertionError(f"{where} lacks {len(lost)} rows, {lost[:3]}, and has {len(extra)} too many, {extra[:3]}")


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--restarts", type=int, default=4, help="of each server")
    parser.add_argument("--longest-outage", type=float, default=10, help="in seconds")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def report(tally: Counter[str]) -> None:
    print("\n".join(f"{count:8,} {what}" for what, count in sorted(tally.items())))
    print("every row is in its outputs exactly once")
