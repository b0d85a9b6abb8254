"""The process in which a named function runs. named.rs is the other end."""

from __future__ import annotations

import fcntl
import functools
import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fanfold_mapper import Mapper, Unusable, describe

DONE, RAISED, UNUSABLE = b"=", b"!", b"?"


class Snapshot(importlib.machinery.SourceFileLoader):
    """Imports the job's modules as the driver read them, whatever their files hold now or on this machine."""

    texts: dict[str, str] = {}

    @classmethod
    def find_spec(cls, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        stem = name.replace(".", "/")
        for path in (f"{stem}/__init__.py", f"{stem}.py"):
            if path in cls.texts:
                return importlib.util.spec_from_file_location(
                    name, file := os.path.abspath(path), loader=cls(name, file)
                )
        if any(path.startswith(f"{stem}/") for path in cls.texts) and not os.path.isdir(stem):
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        return None

    def get_code(self, fullname: str) -> Any:
        return compile(self.texts[os.path.relpath(self.path)].encode(), self.path, "exec", dont_inherit=True)


def load(reference: str) -> tuple[Callable[[Any], Any], bytes]:
    """Also gives the module's code, if it is not beside the job."""
    module_name, _, name = reference.partition(":")
    try:
        module = importlib.import_module(module_name)
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            file = module_name.replace(".", "/")
            raise Unusable(f"there is no {file}.py in {os.getcwd()}, and no such module for {sys.executable}") from None
        raise Unusable(f"cannot import `{module_name}` with {sys.executable}: {describe(error)}") from None
    function = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)  # type: ignore[arg-type,return-value]
    if not callable(function):
        raise Unusable(f"{getattr(module, '__file__', None) or module_name} has no function `{name}`")
    if isinstance(module.__loader__, Snapshot) or not (getattr(module, "__file__", None) or "").endswith(".py"):
        return function, b""
    with open(str(module.__file__), "rb") as source:
        return function, source.read()


def batches_through(mapper: Mapper) -> Callable[[bytes], tuple[bytes, Any]]:
    try:
        import pyarrow
    except ImportError:
        raise Unusable(f"`batches = true` needs pyarrow; run `{sys.executable} -m pip install pyarrow`") from None

    def answer(stream: bytes) -> tuple[bytes, Any]:
        result = mapper.map_batch(pyarrow.ipc.open_stream(stream).read_next_batch())
        if result is None or isinstance(result, str):
            return (RAISED, result.encode()) if result else (DONE, b"")
        try:
            table, sink = pyarrow.RecordBatchReader.from_stream(result).read_all(), pyarrow.BufferOutputStream()
        except Exception as error:
            raise Unusable(f"cannot read what the function returned: {describe(error)}") from None
        with pyarrow.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return DONE, sink.getvalue()

    return answer


def main() -> None:
    def receive(stream: Any) -> bytes:
        line = stream.readline()
        return stream.read(int(line)) if line else b""

    def send(kind: bytes, reply: Any) -> None:
        replies.write(kind + b"%d\n" % len(reply))
        replies.write(reply)
        replies.flush()

    order = json.loads(receive(sys.stdin.buffer))
    # The user's code may print and read as it likes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # With the default size of a pipe, a batch takes a hundred turns to cross.
    with suppress(OSError, AttributeError):
        for pipe in (requests, replies):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
    Snapshot.texts = order["modules"]
    sys.meta_path.insert(0, Snapshot)
    sys.path[:] = dict.fromkeys([os.getcwd(), *order["path"], *sys.path])
    del sys.argv[1:]
    try:
        function, installed = load(order["function"])
        mapper = Mapper(function, order["setup"])
        answer = batches_through(mapper) if order["setup"] == "null" else lambda lines: (DONE, mapper.map_rows(lines))
        send(DONE, installed)
        while request := receive(requests):
            send(*answer(request))
    except BaseException as problem:
        message = str(problem) if isinstance(problem, Unusable) else describe(problem)
        send(UNUSABLE, message.encode(errors="backslashreplace"))
        # The driver reads the reply before it takes an exit for a crash.
        requests.read()
