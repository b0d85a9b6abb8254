"""Calls a user's function, in whichever process it lives."""

from __future__ import annotations

import json
import os
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from decimal import localcontext
from typing import Any

from fanfold_frames import exportable
from fanfold_values import WIDE, Column, Misfit, read_rows, writer

STANDARD_LIBRARY = os.path.dirname(os.__file__)
# Of a function that is defined with `async`.
COROUTINE_FLAGS = 0x80 | 0x200


class Unusable(Exception):
    """A fault of the function, and not of a row."""


class BadResult(Exception):
    """With the column at fault, and the message."""


def describe(error: BaseException) -> str:
    """Starts with the last line of the user's own code that was reached."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
    places = [(file, line) for file, line in places if not file.startswith(("fanfold_", "<frozen "))]
    # Compiled extensions name their sources by relative paths.
    own = [(file, line) for file, line in places[1:] if os.path.isabs(file) and not _is_library(file)]
    where = "".join(f"{os.path.basename(file)}, line {line}: " for file, line in own[-1:] or places[:1])
    text = " ".join(str(error).split()).encode(errors="backslashreplace").decode()
    text = re.sub(r"(://[^:/@ ]*:)[^ ]*@", r"\1***@", text)
    return f"{where}{type(error).__name__}{': ' if text else ''}{text[:2000]}"


def _is_library(file: str) -> bool:
    return file.startswith(STANDARD_LIBRARY) or "site-packages" in file or "dist-packages" in file


class Mapper:
    # Set when the interpreter is about to end.
    is_exiting = False

    def __init__(self, function: Callable[[Any], Any], setup: str) -> None:
        self.function = function
        code = getattr(function, "__code__", None)
        self._place = f"{os.path.basename(code.co_filename)}, line {code.co_firstlineno}: " if code else ""
        if code and code.co_flags & COROUTINE_FLAGS:
            raise Unusable(f"{self._place}the function is `async`, and nothing would await it")
        wires: list[list[Column]] = json.loads(setup) or [[], []]
        self._input, output = wires
        self._writers = [(column["name"], writer(column)) for column in output]
        # A misspelt name would lose its value unseen. The input's own columns may be left behind by `schema`.
        self._known = {column["name"] for column in self._input + output}

    def map_rows(self, lines: bytes) -> bytes:
        rows, rejected = read_rows(self._input, lines)
        parents: list[int] = []
        written: list[list[Any]] = []
        dropped = 0
        with localcontext() as context:
            context.prec = WIDE.prec
            for index, row in enumerate(rows):
                if self.is_exiting:
                    raise SystemExit
                if index in rejected:
                    continue
                try:
                    results = self._results_of(self.function(row))
                except BadResult as bad:
                    rejected[index] = (bad.args[0], f"{self._place}{bad.args[1]}")
                except Exception as error:
                    rejected[index] = ("", self._rejection(error))
                else:
                    written += results
                    parents += [index] * len(results)
                    dropped += not results
        rejections = [(index, column or None, message) for index, (column, message) in sorted(rejected.items())]
        reply = {"parents": parents, "rejected": rejections, "dropped": dropped, "columns": list(zip(*written))}
        return json.dumps(reply, separators=(",", ":"), check_circular=False).encode()

    def map_batch(self, batch: Any) -> Any:
        """Gives None, what exports the resulting rows, or the message for a rejected row."""
        try:
            result = self.function(batch)
        except Exception as error:
            return self._rejection(error)
        try:
            return None if result is None else exportable(result)
        except Exception as error:
            raise Unusable(f"{self._place}cannot take what the function returned: {error}") from None

    def _results_of(self, returned: Any) -> list[list[Any]]:
        if type(returned) is dict or isinstance(returned, Mapping):
            return [self._write(returned)]
        if returned is None:
            return []
        return [self._write(row) for row in (returned if isinstance(returned, (list, tuple, Iterator)) else [returned])]

    def _write(self, row: Any) -> list[Any]:
        if type(row) is not dict and not isinstance(row, Mapping):
            raise BadResult("", f"the function returned a {type(row).__name__} for a row, and no dict")
        if not self._known.issuperset(row):
            name = ascii(next(name for name in row if name not in self._known)).strip("'")
            raise BadResult(name, f"there is no column `{name}`; add it to `schema`")
        values = []
        try:
            for name, write in self._writers:
                values.append(write(row.get(name)))
        except Misfit as misfit:
            raise BadResult(name, f"the returned `{name}` {misfit}") from None
        except (ValueError, TypeError, OverflowError) as error:
            raise BadResult(name, f"the returned `{name}` is not valid: {describe(error)}") from None
        return values

    @staticmethod
    def _rejection(error: Exception) -> str:
        # These say nothing of the row, and would send every row to the quarantine.
        if isinstance(error, (MemoryError, ImportError)):
            raise Unusable(describe(error)) from None
        return describe(error)
