"""fanfold's Spark application: runs each stage that the fanfold driver orders as one Spark job.

The driver sends lines of JSON over the Unix socket named by the only argument, and the application ends when that
closes. A Spark task starts `fanfold task` and hands back its reply. The tasks' rows never come here.
"""

from __future__ import annotations

import json
import os
import queue
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pyspark import AccumulatorParam, SparkContext, SparkFiles, TaskContext

# A cluster may have Python 3.8, which cannot evaluate this.
if TYPE_CHECKING:
    Message = dict[str, Any]

# The exit statuses with which `fanfold task` prints a reply: a result, or an error that no retry would fix.
REPLIED = (0, 1, 2)
STAGES_AT_ONCE = 64
WIND_DOWN_SECONDS = 10
# The wheel has the command in its extension, which needs none of the package's other files.
RUN_EXTENSION = """
import importlib.util as util, sys
spec = util.spec_from_file_location("_engine", sys.argv[1])
engine = util.module_from_spec(spec)
spec.loader.exec_module(engine)
sys.exit(engine.main(sys.argv[2:]))
"""


class TaskFailed(Exception):
    """Makes Spark try the task again."""


class Replies(AccumulatorParam):  # type: ignore[misc]
    """An accumulator reaches the driver as each task ends, where a job's results come only when all have."""

    def zero(self, value: Any) -> list[Message]:
        return []

    def addInPlace(self, gathered: Any, more: list[Message]) -> Any:
        gathered.extend(more)
        return gathered


def run_task(executor: Message, description: Message) -> str:
    binary = SparkFiles.get(os.path.basename(executor["binary"])) if executor["ship"] else executor["binary"]
    python = sys.executable if executor["ship"] else executor["python"]
    command = [python, "-c", RUN_EXTENSION, binary] if executor["python"] else [binary]
    env = {**executor["defaults"], **os.environ}
    if scratch := env.get("SPARK_LOCAL_DIRS"):
        env["TMPDIR"] = scratch.split(",")[0]
    try:
        # In a session of its own it outlives a killed worker, sees its stdin close, and removes what it staged.
        pipe = subprocess.PIPE
        child = subprocess.Popen(
            [*command, "task", "--attached"], stdin=pipe, stdout=pipe, env=env, start_new_session=True
        )
    except OSError as cause:
        raise TaskFailed(f"cannot start {binary} on {socket.gethostname()}: {cause.strerror}") from None
    assert child.stdin and child.stdout
    with suppress(BrokenPipeError):
        child.stdin.write(json.dumps(description).encode() + b"\n")
        child.stdin.flush()
    answer = child.stdout.read().decode(errors="replace")
    status = child.wait()
    with suppress(BrokenPipeError):
        child.stdin.close()
    if status in REPLIED and answer.startswith("{"):
        return answer
    if status < 0:
        raise TaskFailed(f"`fanfold task` was killed by signal {-status} on {socket.gethostname()}")
    raise TaskFailed(answer.strip() or f"{binary} gave exit status {status} on {socket.gethostname()}")


def reason_of(error: Exception) -> str:
    """The line of a JVM trace that says what went wrong."""
    text = str(getattr(error, "java_exception", None) or error)
    if raised := re.search(r"Traceback \(most recent call last\):\n(?: .*\n)+(?:TaskFailed: )?(.+)", text):
        return raised[1]
    return re.sub(r"^[\w.]+Exception: ", "", text.strip().partition("\n")[0])


class Link:
    """The socket to the fanfold driver."""

    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(path)
        self._sending = threading.Lock()

    def __iter__(self) -> Iterator[Message]:
        with suppress(OSError, ValueError):
            yield from map(json.loads, self._socket.makefile("rb"))

    def extend(self, messages: list[Message]) -> None:
        with self._sending, suppress(OSError):
            self._socket.sendall("".join(json.dumps(message) + "\n" for message in messages).encode())


class Application:
    def __init__(self, context: Any, link: Link, executor: Message) -> None:
        self._context = context
        self._link = link
        self._executor = executor
        self._replies = context.accumulator(link, Replies())
        self._threads = ThreadPoolExecutor(STAGES_AT_ONCE)
        self._running: dict[int, Future[None]] = {}
        self._profiles: dict[int, Any] = {}
        self._has_executors = context.master.partition("[")[0] == "local"
        if executor["ship"]:
            context.addFile(executor["binary"])

    def serve(self, request: Message) -> None:
        number = request["id"]
        if request["do"] == "cancel":
            if running := self._running.get(number):
                threading.Thread(target=self._cancel, args=(number, running), daemon=True).start()
            return
        work = {"greet": self._greet, "count_slots": self._count_slots, "run_stage": self._run_stage}[request["do"]]
        running = self._running[number] = self._threads.submit(self._answer, work, request)
        running.add_done_callback(lambda _: self._running.pop(number))

    def _answer(self, work: Callable[[Message], int | None], request: Message) -> None:
        number = request["id"]
        try:
            self._context.setJobGroup(str(number), request["name"])
            end: Message = {"ended": {"slots": work(request)}}
        except Exception as error:
            end = {"failed": reason_of(error)}
            with suppress(Exception):
                self._wait_for_tasks(number)
        self._link.extend([{"id": number, "event": end}])

    def _greet(self, request: Message) -> None:
        # Asking a context that Spark has stopped raises an error.
        _ = self._context.defaultParallelism

    def _count_slots(self, request: Message) -> int:
        # Spark counts only the executors that have registered, and a new application has none.
        if not self._has_executors:
            self._context.parallelize([0], 1).count()
            counted = 0
            while counted < (counted := self._context.defaultParallelism):
                time.sleep(0.5)
            self._has_executors = True
        return int(self._context.defaultParallelism)

    def _run_stage(self, request: Message) -> None:
        number, common, executor, replies = request["id"], request["common"], self._executor, self._replies

        def run(task: Message) -> None:
            spark = TaskContext.get()
            reply = run_task(executor, {**common, "task": task, "attempt": spark.attemptNumber() + 1})
            replies.add([{"id": number, "event": {"replied": {"index": spark.partitionId(), "reply": reply}}}])

        tasks = self._context.parallelize(request["tasks"], len(request["tasks"])).map(run)
        # A local master has no resource profiles.
        if request["cpus"] > 1 and self._context.master.partition("[")[0] != "local":
            tasks = tasks.withResources(self._profile(request["cpus"]))
        tasks.collect()

    def _profile(self, cpus: int) -> Any:
        """Asks for no more cores than an executor has, since Spark would wait for ever for a larger one."""
        from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests

        if cpus not in self._profiles:
            # Dynamic allocation may have left none.
            self._context.parallelize([0], 1).count()
            executors = self._context._jsc.sc().statusStore().executorList(True)
            most = max([1, *(executors.apply(index).totalCores() for index in range(executors.size()))])
            self._profiles[cpus] = ResourceProfileBuilder().require(TaskResourceRequests().cpus(min(cpus, most))).build
        return self._profiles[cpus]

    def _cancel(self, number: int, running: Future[None]) -> None:
        # The job may not have been submitted yet.
        while not running.done():
            self._context.cancelJobGroup(str(number))
            time.sleep(0.2)

    def _wait_for_tasks(self, number: int) -> None:
        tracker, deadline = self._context.statusTracker(), time.monotonic() + WIND_DOWN_SECONDS
        for job in filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(str(number)))):
            for stage in job.stageIds:
                while (info := tracker.getStageInfo(stage)) and info.numActiveTasks and time.monotonic() < deadline:
                    time.sleep(0.1)


def main(path: str) -> None:
    requests: queue.Queue[Message | None] = queue.Queue()
    is_up = threading.Event()

    def leave(status: int) -> None:
        # A driver that was killed could not remove it.
        shutil.rmtree(os.path.dirname(path), ignore_errors=True)
        os._exit(status)

    def listen() -> None:
        for request in link:
            requests.put(request)
        requests.put(None)
        if not is_up.is_set():
            leave(1)

    try:
        link = Link(path)
        threading.Thread(target=listen, daemon=True).start()
        executor = requests.get() or {}
        context = SparkContext()
        application = Application(context, link, executor)
        is_up.set()
        while request := requests.get():
            application.serve(request)
        context.stop()
    except Exception as error:
        print(f"fanfold: {reason_of(error)}", flush=True)
        leave(1)
    leave(0)


if __name__ == "__main__":
    main(sys.argv[1])
