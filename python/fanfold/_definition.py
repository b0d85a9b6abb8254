"""What decides the rows of a function that is given as an object, so that an incremental job notices an edit."""

from __future__ import annotations

import dis
import functools
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

CONSTANTS = (str, bytes, Number, date, time, timedelta, Enum, PurePath, type(None))


def definition_of(function: object) -> str:
    """Its source and the constants that it uses, and the same of each function and class of its module that it uses."""
    start = function
    while isinstance(start, functools.partial):
        start = start.func
    return "\0".join(_parts(function, getattr(start, "__module__", None), []))


def _parts(thing: Any, module: str | None, seen: list[object]) -> Iterator[str]:
    if isinstance(thing, CONSTANTS):
        yield f"{type(thing).__name__} {thing!s}"
    elif isinstance(thing, re.Pattern):
        yield repr((thing.pattern, thing.flags))
    elif isinstance(thing, frozenset):
        yield from sorted("\0".join(_parts(item, module, [*seen])) for item in thing)
    elif isinstance(thing, tuple):
        for item in thing:
            yield from _parts(item, module, seen)
    elif (callable(thing) or is_dataclass(thing)) and all(thing is not other for other in seen):
        seen.append(thing)
        yield from _parts(tuple(_members(thing, module)), module, seen)


def _members(thing: Any, module: str | None) -> Iterator[object]:
    """A list or a dict is none, since it may as well be a cache. Nor is what the code assigns to, such as a counter."""
    yield getattr(thing, "__wrapped__", None)
    if isinstance(thing, functools.partial):
        yield from (thing.func, thing.args, *thing.keywords.items())
    elif inspect.ismethod(thing):
        yield from (thing.__func__, type(thing.__self__), *_attributes(thing.__self__))
    elif not callable(thing):
        yield from _attributes(thing)
    elif getattr(thing, "__module__", None) != module:
        yield getattr(thing, "__qualname__", type(thing).__qualname__)
    elif isinstance(thing, FunctionType):
        code = thing.__code__
        assigned = _names(code, "STORE_GLOBAL") | _names(code, "STORE_DEREF")
        yield from (_source(code), thing.__defaults__, *(thing.__kwdefaults__ or {}).items())
        yield from (thing.__globals__.get(name) for name in sorted(_names(code, "LOAD_GLOBAL") - assigned))
        for name, cell in zip(code.co_freevars, thing.__closure__ or ()):
            with suppress(ValueError):
                yield None if name in assigned else cell.cell_contents
    elif isinstance(thing, type):
        for name, member in vars(thing).items():
            if name in ("__call__", "__init__") or not name.startswith("__"):
                yield getattr(member, "__func__", member)
        yield thing.__bases__
    else:
        yield from (type(thing), *_attributes(thing))


def _attributes(instance: object) -> list[tuple[str, object]]:
    methods = [
        member for name, member in inspect.getmembers(type(instance), inspect.isfunction) if "init__" not in name
    ]
    assigned = {name for method in methods for name in _names(method.__code__, "STORE_ATTR")}
    names = getattr(instance, "__dict__", None) or getattr(instance, "__slots__", ())
    return [(name, getattr(instance, name, None)) for name in names if name not in assigned]


def _source(code: CodeType) -> str:
    """Bytecode changes with Python's version, so it serves only where no source tells the code, as at a prompt."""
    with suppress(OSError, SyntaxError):
        source = inspect.getsource(code)
        if code.co_name != "<lambda>" or source.count("lambda") == 1:
            return source
    constants = [_source(item) if isinstance(item, CodeType) else [*_parts(item, None, [])] for item in code.co_consts]
    return repr((code.co_code, code.co_names, constants))


def _names(code: CodeType, operation: str) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == operation}
    return own.union(*(_names(item, operation) for item in code.co_consts if isinstance(item, CodeType)))
