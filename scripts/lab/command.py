"""Runs the fanfold binary as a user would."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Ended:
    status: int
    stdout: str
    stderr: str

    @property
    def runs(self) -> list[dict[str, Any]]:
        """The lines that `--json` printed."""
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def outcomes(self) -> list[str]:
        return [run["outcome"] for run in self.runs]

    def expect(self, status: int) -> "Ended":
        if self.status != status:
            raise AssertionError(f"exit status {self.status}, not {status}\n{self.stdout}\n{self.stderr}")
        return self


@dataclass
class Fanfold:
    """The binary in FANFOLD_BIN, with variables for every call. It sees none of the caller's cloud settings."""

    env: dict[str, str] = field(default_factory=dict)
    binary: Path = Path(os.environ.get("FANFOLD_BIN", ROOT / "target/debug/fanfold")).resolve()

    def __call__(self, *args: str | Path, status: int | None = 0, env: Mapping[str, str] | None = None) -> Ended:
        """Run to the end, and check the exit status unless `status` is None."""
        ended = wait(self.start(*args, env=env))
        return ended if status is None else ended.expect(status)

    def start(self, *args: str | Path, env: Mapping[str, str] | None = None) -> "subprocess.Popen[str]":
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "AZURE_"))}
        no_profiles = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
        variables = inherited | no_profiles | {"AWS_EC2_METADATA_DISABLED": "true"} | self.env | dict(env or {})
        pipe = subprocess.PIPE
        # The child keeps Python's ignoring of SIGXFSZ, so that a limit on file sizes fails its writes.
        command = [self.binary, *args]
        return subprocess.Popen(command, env=variables, stdout=pipe, stderr=pipe, text=True, restore_signals=False)


def wait(process: "subprocess.Popen[str]") -> Ended:
    try:
        stdout, stderr = process.communicate(timeout=600)
    finally:
        process.kill()
    return Ended(process.returncode, stdout, stderr)


@dataclass
class Paused:
    process: "subprocess.Popen[str]"

    def __call__(self) -> Ended:
        """Let it go on to its end."""
        self.process.send_signal(signal.SIGCONT)
        return wait(self.process)


@contextmanager
def paused(fanfold: Fanfold, job: Path, step: str, command: str = "run", *flags: str, **env: str) -> Iterator[Paused]:
    """Start a run of a debug build, and wait until it has stopped itself at a step."""
    process = fanfold.start(command, job, "--json", *flags, env={"FANFOLD_FAIL_POINT": f"stop@{step}"} | env)
    try:
        event = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if event is None or event.si_code != os.CLD_STOPPED:
            raise AssertionError(f"the run never reached {step}\n{wait(process).stderr}")
        yield Paused(process)
    finally:
        process.kill()
        process.wait()
