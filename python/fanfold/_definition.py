"""What decides the rows of a function that is given as an object, so that an incremental job notices an edit."""

from __future__ import annotations

import dis
import functools
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from types import CodeType, FunctionType
from typing import Any

CONSTANTS = (str, bytes, int, float, Decimal, date, time, timedelta, type(None))


def definition_of(function: object) -> str:
    """Its source and the constants that it uses, and the same of each function and class of its module that it uses."""
    start = function
    while isinstance(start, functools.partial):
        start = start.func
    return "\0".join(_parts(function, getattr(start, "__module__", None), []))


def _parts(thing: Any, module: str | None, seen: list[object]) -> Iterator[str]:
    if isinstance(thing, CONSTANTS):
        yield repr(thing)
    elif isinstance(thing, re.Pattern):
        yield repr((thing.pattern, thing.flags))
    elif isinstance(thing, frozenset):
        yield from sorted("\0".join(_parts(item, module, [*seen])) for item in thing)
    elif isinstance(thing, tuple):
        for item in thing:
            yield from _parts(item, module, seen)
    elif callable(thing) and all(thing is not other for other in seen):
        seen.append(thing)
        yield from _parts(tuple(_members(thing, module)), module, seen)


def _members(thing: Any, module: str | None) -> Iterator[object]:
    """A list or a dict is none, since it may as well be a cache."""
    yield getattr(thing, "__wrapped__", None)
    if isinstance(thing, functools.partial):
        yield from (thing.func, thing.args, *thing.keywords.items())
    elif inspect.ismethod(thing):
        yield from (thing.__func__, type(thing.__self__), *getattr(thing.__self__, "__dict__", {}).items())
    elif getattr(thing, "__module__", None) != module:
        yield getattr(thing, "__qualname__", type(thing).__qualname__)
    elif isinstance(thing, FunctionType):
        yield from (_source(thing.__code__), thing.__defaults__, *(thing.__kwdefaults__ or {}).items())
        yield from (thing.__globals__.get(name) for name in _globals(thing.__code__))
        for cell in thing.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents
    elif isinstance(thing, type):
        for name, member in vars(thing).items():
            if name in ("__call__", "__init__") or not name.startswith("__"):
                yield getattr(member, "__func__", member)
        yield thing.__bases__
    else:
        yield from (type(thing), *getattr(thing, "__dict__", {}).items())


def _source(code: CodeType) -> str:
    """Bytecode changes with Python's version, so it serves only where there is no source, as at a prompt."""
    try:
        return inspect.getsource(code)
    except (OSError, SyntaxError):
        constants = [
            _source(item) if isinstance(item, CodeType) else [*_parts(item, None, [])] for item in code.co_consts
        ]
        return repr((code.co_code, code.co_names, constants))


def _globals(code: CodeType) -> list[str]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return sorted({*own, *(name for item in code.co_consts if isinstance(item, CodeType) for name in _globals(item))})
