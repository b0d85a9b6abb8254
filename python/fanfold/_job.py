"""A job as a caller gives it, and as the engine takes it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, Union

from ._errors import InvalidError

Job = Union[str, "os.PathLike[str]", Mapping[str, Any]]
"""The path of a job file, or a dict of the same shape, whose relative paths start at the working folder."""

_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), 127)} | {34: '\\"', 92: "\\\\", 10: "\\n"}


class ArrowStream(Protocol):
    """A data frame of pandas, Polars or pyarrow, a relation of DuckDB, or anything else that exports Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None, /) -> Any: ...


def functions_of(job: Job) -> dict[str, Callable[[Any], Any]]:
    """The functions that are given as objects, by transform."""
    transforms = job.get("transforms") if isinstance(job, Mapping) else None
    parts = transforms.items() if isinstance(transforms, Mapping) else ()
    return {
        name: part["function"] for name, part in parts if isinstance(part, Mapping) and callable(part.get("function"))
    }


def as_toml(job: Mapping[str, Any]) -> str:
    """One key on each line, so that a mistake is shown with its own."""
    return "\n".join(_lines(job, ()))


def _lines(table: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[str]:
    tables = {key: value for key, value in table.items() if isinstance(value, Mapping) and len(path) < 2}
    if len(path) == 2 or (path and (not table or len(tables) < len(table))):
        yield f"[{'.'.join(map(_key, path))}]"
    yield from _entries({key: value for key, value in table.items() if key not in tables}, path)
    for key, value in tables.items():
        yield from _lines(value, (*path, key))


def _entries(table: Mapping[str, Any], path: tuple[str, ...]) -> list[str]:
    return [f"{_key(key)} = {_value(value, (*path, key))}" for key, value in table.items() if value is not None]


def _key(key: object) -> str:
    if not isinstance(key, str):
        raise InvalidError(f"the job has the key {key!r}, which is no string")
    return key if key.isascii() and key.replace("-", "_").isidentifier() else _value(key, ())


def _value(value: Any, path: tuple[str, ...]) -> str:
    if isinstance(value, os.PathLike):
        # A path is no template.
        value = os.fsdecode(value).replace("${", "$${")
    if isinstance(value, str):
        return f'"{value.translate(_ESCAPES)}"'
    if isinstance(value, (bool, float)):
        return str(value).lower()
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(_value(item, path) for item in value)}]"
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_entries(value, path))} }}"
    if callable(value) and path[0] == "transforms" and path[2:] == ("function",):
        return _value(getattr(value, "__name__", type(value).__name__), path)
    advice = (
        "give it in the argument `sources`" if hasattr(type(value), "__arrow_c_stream__") else "write it as a string"
    )
    raise InvalidError(f"`{'.'.join(path)}` is a {type(value).__name__}, which no job file can hold\n  help: {advice}")
