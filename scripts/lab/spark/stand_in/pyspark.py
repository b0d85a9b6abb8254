"""As much of PySpark as fanfold's application uses, on threads. Set SPARK_HOME to this folder to use it.

As on a cluster, tasks do not see the driver's variables, but only the JSON object in WORKER_ENV and
`spark.executorEnv.*`. `spark.speculation` runs every task twice and reports both. Each application appends its
arguments, and the names of its jobs, to the file in SPARK_RECORD.
"""

import json
import os
import shutil
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

ARGUMENTS = os.environ["SUBMITTED"].splitlines()
SETTINGS = dict(argument.split("=", 1) for argument in ARGUMENTS if "=" in argument)
RECORD = os.environ["SPARK_RECORD"]
FILES = os.path.dirname(RECORD)
current = threading.local()


def record(**fact: Any) -> None:
    with open(RECORD, "a") as file:
        file.write(json.dumps(fact) + "\n")


class AccumulatorParam:
    pass


@dataclass
class Accumulator:
    value: Any
    param: Any

    def add(self, more: Any) -> None:
        self.param.addInPlace(self.value, more)


class SparkFiles:
    @staticmethod
    def get(name: str) -> str:
        return os.path.join(FILES, f"shipped-{name}")


@dataclass
class TaskContext:
    index: int
    attempt: int

    @staticmethod
    def get() -> Any:
        return current.task

    def partitionId(self) -> int:
        return self.index

    def attemptNumber(self) -> int:
        return self.attempt


@dataclass
class Job:
    items: list[Any]
    work: Callable[[Any], Any] = lambda item: item
    cancelled: Future[None] = field(default_factory=Future)

    def map(self, work: Callable[[Any], Any]) -> "Job":
        self.work = work
        return self

    def count(self) -> int:
        return len(self.items)

    def collect(self) -> None:
        copies = 2 if SETTINGS.get("spark.speculation") == "true" else 1
        threads = ThreadPoolExecutor(SparkContext.defaultParallelism * copies)
        tasks = [threads.submit(self._run, index, copy) for index in range(len(self.items)) for copy in range(copies)]
        while wait(tasks, 0.02, FIRST_EXCEPTION).not_done and not self.cancelled.done():
            if any(task.done() and task.exception() for task in tasks):
                break
        threads.shutdown(wait=False, cancel_futures=True)
        for task in [self.cancelled, *tasks]:
            if task.done() and not task.cancelled():
                task.result()

    def _run(self, index: int, first: int) -> None:
        most = int(SETTINGS["spark.task.maxFailures"])
        for attempt in range(first, most):
            current.task = TaskContext(index, attempt)
            try:
                self.work(self.items[index])
                return
            except Exception:
                if attempt + 1 == most:
                    raise RuntimeError(f"Task {index} failed {most} times\n{traceback.format_exc()}") from None


class SparkContext:
    defaultParallelism = 3
    master = "local"

    def __init__(self) -> None:
        record(arguments=ARGUMENTS)
        self._jobs: dict[str, Job] = {}
        prefix = "spark.executorEnv."
        given = {key.removeprefix(prefix): value for key, value in SETTINGS.items() if key.startswith(prefix)}
        kept = {"PATH": os.environ["PATH"], "SPARK_LOCAL_DIRS": FILES, "AWS_EC2_METADATA_DISABLED": "true"}
        env = kept | json.loads(os.environ.get("WORKER_ENV", "{}")) | given
        os.environ.clear()
        os.environ.update(env)

    def accumulator(self, value: Any, param: Any) -> Accumulator:
        return Accumulator(value, param)

    def addFile(self, path: str) -> None:
        shutil.copy(path, SparkFiles.get(os.path.basename(path)))

    def setJobGroup(self, group: str, description: str) -> None:
        current.group, current.description = group, description

    def parallelize(self, items: list[Any], slices: int) -> Job:
        record(job=current.description, tasks=slices)
        return self._jobs.setdefault(current.group, Job(items))

    def cancelJobGroup(self, group: str) -> None:
        if (job := self._jobs.pop(group, None)) is not None:
            record(cancelled=group)
            job.cancelled.set_exception(RuntimeError("cancelled"))

    def stop(self) -> None:
        record(stopped=True)
