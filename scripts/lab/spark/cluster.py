"""A real standalone master and its workers, on loopback."""

import json
import os
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lab.servers import free_port

# Short-lived JVMs spend most of their time compiling. Benchmarks must not use this.
QUICK_JVM = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
PATIENCE_SECONDS = 180


def spark_home() -> Path:
    package = find_spec("pyspark")
    if package is None or package.origin is None:
        raise RuntimeError("pyspark is not installed: run this through scripts/test")
    return Path(package.origin).parent


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {PATIENCE_SECONDS} s in vain for {what}")
        time.sleep(0.05)


@dataclass
class Standalone:
    url: str
    page: str
    folder: Path

    def status(self) -> dict[str, Any]:
        """What the master says of its workers and applications; nothing while it is starting."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError, ValueError), direct.open(f"{self.page}/json/", timeout=30) as answer:
            return dict(json.load(answer))
        return {}

    def logs(self) -> str:
        """All that the master, the workers and the executors have logged."""
        files = [*self.folder.glob("*.log"), *self.folder.glob("work*/*/*/std*")]
        return "\n".join(file.read_text(errors="replace") for file in files)


@contextmanager
def standalone(worker_env: Mapping[str, str]) -> Iterator[Standalone]:
    """Two workers of one core each, which see none of this process's variables but the PATH."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        port, page_port = free_port(), free_port()
        cluster = Standalone(f"spark://127.0.0.1:{port}", f"http://127.0.0.1:{page_port}", folder)
        env = {
            "PATH": os.environ["PATH"],
            "SPARK_HOME": str(spark_home()),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_DIRS": str(folder / "scratch"),
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
            "AWS_EC2_METADATA_DISABLED": "true",
            **worker_env,
        }

        def start(name: str, role: str, host: str, *args: object) -> None:
            command = [spark_home() / "bin/spark-class", f"org.apache.spark.deploy.{role}", "--host", host]
            log = stack.enter_context(open(folder / f"{name}.log", "w"))
            process = subprocess.Popen(
                [*map(str, command), *map(str, args)], env=env, stdout=log, stderr=log, start_new_session=True
            )
            stack.callback(process.wait)
            # The group holds a worker's executors too.
            stack.callback(os.killpg, process.pid, signal.SIGKILL)

        start("master", "master.Master", "127.0.0.1", "--port", port, "--webui-port", page_port)
        # A worker that finds no master waits for up to 15 s before it tries again.
        wait_until(lambda: "Successfully started service 'sparkMaster'" in cluster.logs(), "the master")
        # Spark starts a speculative duplicate only on a host of another name.
        for number, host in enumerate(["127.0.0.1", "localhost"]):
            room = ["--cores", 1, "--memory", "4g", "--work-dir", folder / f"work{number}"]
            start(f"worker{number}", "worker.Worker", host, *room, "--webui-port", free_port(), cluster.url)
        wait_until(lambda: cluster.status().get("aliveworkers") == 2, "the workers")
        yield cluster
