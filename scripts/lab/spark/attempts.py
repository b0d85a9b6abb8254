"""An executor binary for `--executor-binary` that records each attempt, and makes chosen ones fail.

As a program: attempts.py FOLDER BINARY ARGUMENT...
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any


class Attempts:
    """An attempt is named `STAGE.TASK#NUMBER`."""

    def __init__(self, folder: Path, binary: Path) -> None:
        self.folder = folder
        folder.mkdir()
        program = folder / "fanfold"
        command = shlex.join(map(str, [sys.executable, "-IS", __file__, folder, binary]))
        program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        program.chmod(0o755)
        self.flags = ["--executor-binary", str(program)]
        self.plan({})

    def plan(self, faults: dict[str, str]) -> None:
        """Forget the attempts so far, and give later ones fail points. `executor@STEP` kills the whole executor."""
        for record in self.folder.glob("*#*"):
            record.unlink()
        (self.folder / "faults").write_text(json.dumps(faults))

    def descriptions(self) -> list[dict[str, Any]]:
        return [json.loads(file.read_text()) for file in sorted(self.folder.glob("*.description"))]

    def started(self) -> list[str]:
        return sorted(file.name.partition("-")[0] for file in self.folder.glob("*.description"))

    def have_ended(self) -> bool:
        return len(list(self.folder.glob("*.ended"))) == len(self.started())

    def paused(self) -> list[int]:
        """The processes that a `stop@` has paused."""
        return [int(file.read_text()) for file in self.folder.glob("*.paused")]

    def resume(self) -> None:
        for file in self.folder.glob("*.paused"):
            os.kill(int(file.read_text()), signal.SIGCONT)
            file.unlink()


def executor_above() -> int:
    """The executor's JVM, which is an ancestor of this process."""
    pid = os.getppid()
    while b"CoarseGrainedExecutorBackend" not in Path(f"/proc/{pid}/cmdline").read_bytes():
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return pid


def main(folder: Path, command: list[str]) -> None:
    line = sys.stdin.buffer.readline()
    description = json.loads(line)
    name = f"{description['stage']['spec']['stage']}.{description['task']['index']}#{description['attempt']}"
    fault = json.loads((folder / "faults").read_text()).get(name, "")

    def record(suffix: str, content: bytes) -> None:
        partial = folder / f"partial-{os.getpid()}"
        partial.write_bytes(content)
        partial.rename(folder / f"{name}-{os.getpid()}.{suffix}")

    record("description", line)
    env = dict(os.environ) | ({"FANFOLD_FAIL_POINT": fault.replace("executor@", "stop@")} if fault else {})
    child = subprocess.Popen(command, stdin=subprocess.PIPE, env=env)
    pipe = child.stdin
    assert pipe
    pipe.write(line)
    pipe.flush()

    def pass_on_the_end() -> None:
        os.read(0, 1)
        pipe.close()

    threading.Thread(target=pass_on_the_end, daemon=True).start()
    event = os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    if event and event.si_code == os.CLD_STOPPED:
        if fault.startswith("executor@"):
            os.kill(executor_above(), signal.SIGKILL)
            child.kill()
        else:
            record("paused", str(child.pid).encode())
    status = child.wait()
    record("ended", b"")
    if status < 0:
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
