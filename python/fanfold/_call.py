"""One call of the engine: its arguments in, its lines to `logging`, and its failure as an exception."""

from __future__ import annotations

import atexit
import json
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from . import _engine
from ._definition import definition_of
from ._errors import BY_STATUS, Error, FailedError, InvalidError
from ._job import ArrowStream, Job, as_toml, functions_of
from ._results import Comparison, Report, from_json

LEVELS = {"Debug": logging.DEBUG, "Info": logging.INFO, "Warning": logging.WARNING}
# Others, such as a relation or a reader, make their rows as they are read.
IN_MEMORY = ("DataFrame", "Table", "RecordBatch", "Preview")

EXIT_SECONDS = 30

_Result = TypeVar("_Result")
_log = logging.getLogger("fanfold")
_under_way: list[Call] = []


class Call:
    def __init__(
        self,
        job: Job,
        variables: Mapping[str, object] | None,
        sources: Mapping[str, ArrowStream] | None = None,
        key: str | None = None,
    ) -> None:
        self.printed: list[dict[str, Any]] = []
        path, text = ("<dict>", as_toml(job)) if isinstance(job, Mapping) else (os.fspath(job), None)
        texts = {name: _as_text(name, value) for name, value in (variables or {}).items()}
        self.engine = _engine.Job(path, text, texts, [os.path.abspath(folder) for folder in sys.path])
        for name, function in functions_of(job).items():
            self.engine.give_function(name, function, definition_of(function))
        if sources is not None and not isinstance(sources, Mapping):
            raise InvalidError('`sources` is no dict\n  help: name the source, as in sources={"raw": frame}')
        self._sources, self._key = sources or {}, key or ""

    def __call__(self, method: Callable[..., _Result], *arguments: object) -> _Result:
        """Calls one of the engine's methods."""
        with self._outcome_attached():
            if not _under_way:
                self._check_no_database_is_locked()
            for name, frame in self._sources.items():
                self._give_frame(name, frame)
            _under_way.append(self)
            try:
                return method(self._hear, *arguments)
            finally:
                _under_way.remove(self)

    def without_frames(self, job: Job) -> Call:
        """Lets a source that has only columns go without its frame."""
        sources = job.get("sources") if isinstance(job, Mapping) else None
        for name, keys in sources.items() if isinstance(sources, Mapping) else ():
            if isinstance(keys, Mapping) and "type" not in keys:
                self.engine.give_no_frame(name)
        return self

    def command(self, *words: str, **flags: object) -> list[dict[str, Any]]:
        """Gives the lines of `--json`. A flag that is a list is repeated."""
        given = [*words, "--json"]
        for name, values in flags.items():
            flag = f"--{name.replace('_', '-')}"
            for value in values if isinstance(values, list) else [values]:
                if value is not None and value is not False:
                    given.append(flag if value is True else f"{flag}={value}")
        self(self.engine.command, given)
        return self.printed

    def _give_frame(self, name: str, frame: object) -> None:
        kind = type(frame).__name__
        try:
            count = self.engine.give_frame(name, frame, kind in IN_MEMORY, self._key)
        except Exception as error:
            # Arrow passes on only the text of what a reader raises.
            if re.search(r"^KeyboardInterrupt$|error: KeyboardInterrupt", str(error), re.MULTILINE):
                raise KeyboardInterrupt from None
            is_no_frame = type(error) is TypeError
            raise (InvalidError if is_no_frame else FailedError)(
                f"source `{name}`: {error}\n  nothing was run"
            ) from error
        if count == 0 and kind not in IN_MEMORY:
            _log.warning("source `%s`: the %s gave no rows; a stream can be read only once", name, kind)

    def _hear(self, channel: str, text: str) -> None:
        if channel == "Result":
            self.printed.append(json.loads(text))
        elif channel == "Printed":
            print(text, file=sys.stderr)
        else:
            _log.log(LEVELS[channel], "%s", text)

    @contextmanager
    def _outcome_attached(self) -> Iterator[None]:
        try:
            yield
        except _engine.Failure as failure:
            error: Error = BY_STATUS[failure.args[0]](failure.args[1])
            # A run that was recovered on the way is not the one that failed.
            error.report = self._last_report(lambda run: not run["recovered"] or run["outcome"] == "unfinished")
            error.comparisons = [Comparison(**line) for line in self.printed if "result" in line]
            raise error from None
        except BaseException as interruption:
            vars(interruption).setdefault("report", self._last_report(lambda run: not run["recovered"]))
            raise

    def _last_report(self, is_own: Callable[[dict[str, Any]], bool]) -> Report | None:
        runs = [line for line in self.printed[-1:] if "outcome" in line and "files" not in line and is_own(line)]
        return from_json(Report, runs[0]) if runs else None

    def _check_no_database_is_locked(self) -> None:
        """SQLite's locks belong to the process, so the engine's copy would neither see nor keep those of Python's."""
        locked = set()
        for descriptor in Path("/proc/self/fdinfo").glob("*"):
            with suppress(OSError):
                if " POSIX " in descriptor.read_text():
                    locked.add(os.readlink(f"/proc/self/fd/{descriptor.name}"))
        for file in self.engine.database_files(self._hear) if locked else ():
            if os.path.realpath(file) in locked:
                raise FailedError(
                    f"another connection of this process has a lock on {file}\n  nothing was run\n"
                    "  help: close that connection first, since two copies of SQLite in a process can corrupt a file"
                )


def _as_text(name: str, value: object) -> str:
    if value is None:
        raise InvalidError(f"the variable `{name}` is None\n  help: leave it out of `vars`, or give it a value")
    return str(value).lower() if isinstance(value, bool) else str(value)


@atexit.register
def _end_daemon_threads_calls() -> None:
    """Python would otherwise kill such a thread within the engine, which crashes the process."""
    deadline = time.monotonic() + EXIT_SECONDS
    while _under_way and time.monotonic() < deadline:
        _engine.stop_all()
        time.sleep(0.01)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_under_way.clear)
