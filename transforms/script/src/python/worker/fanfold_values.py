"""Python's own values, from and to the JSON of wire.rs. A value is converted exactly, or not at all."""

from __future__ import annotations

import json
import operator
import struct
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Context, Decimal
from typing import Any
from uuid import UUID

Column = dict[str, Any]
Convert = Callable[[Any], Any]

EPOCH = datetime(1970, 1, 1)
UTC_EPOCH = EPOCH.replace(tzinfo=timezone.utc)
EPOCH_DAY = EPOCH.toordinal()
MICROSECOND = timedelta(microseconds=1)
# The default of 28 digits would round a wide decimal's sums and products.
WIDE = Context(prec=160)


class Misfit(Exception):
    """Completes a sentence about a value."""


def read_rows(columns: list[Column], lines: bytes) -> tuple[list[dict[str, Any]], dict[int, tuple[str, str]]]:
    """Also gives, by index, the column and the message of each row that Python cannot hold."""
    rows = json.loads(b"[" + lines.rstrip().replace(b"\n", b",") + b"]")
    misfits: dict[int, tuple[str, str]] = {}
    for column in columns:
        name, read = column["name"], reader(column)
        if read is None:
            continue
        for index, row in enumerate(rows):
            try:
                if (value := row[name]) is not None:
                    row[name] = read(value)
            except Misfit as misfit:
                misfits.setdefault(index, (name, f"the value {misfit}; cast it first, or set `batches = true`"))
            except (OverflowError, ValueError):
                misfits.setdefault(index, (name, f"the value is out of the range of Python's {column['kind']}"))
    return rows, misfits


def reader(column: Column) -> Convert | None:
    """None where JSON gives the value itself."""
    kind = column["kind"]

    def span(count: int) -> timedelta:
        microseconds, rest = divmod(count * column["unit"], 1000)
        if rest:
            raise Misfit("has nanoseconds, which Python would lose")
        return MICROSECOND * int(microseconds)

    def time_of_day(count: int) -> time:
        if span(count).days:
            raise OverflowError
        return (EPOCH + span(count)).time()

    if kind in ("list", "map"):
        item = _or_null(reader(column["item"]))
        if kind == "map":
            return lambda entries: {key: item(value) for key, value in entries.items()}
        return lambda items: [item(value) for value in items]
    if kind == "struct":
        fields = {field["name"]: _or_null(reader(field)) for field in column["fields"]}
        return lambda values: {name: read(values[name]) for name, read in fields.items()}
    readers: dict[str, Convert] = {
        "float": float,
        "decimal": Decimal,
        "uuid": UUID,
        "bytes": lambda digits: bytes.fromhex(digits[2:]),
        "date": lambda days: date.fromordinal(EPOCH_DAY + days),
        "time": time_of_day,
        "timestamp": lambda count: EPOCH + span(count),
        "timestamptz": lambda count: UTC_EPOCH + span(count),
        "duration": span,
    }
    return readers.get(kind)


def _or_null(read: Convert | None) -> Convert:
    return lambda value: value if value is None or read is None else read(value)


def writer(column: Column) -> Convert:
    """Gives what `json.dumps` is to write of a value, or raises Misfit."""
    write, is_nullable = WRITERS[column["kind"]](column), column["nullable"]

    def checked(value: Any) -> Any:
        if value is not None:
            try:
                return write(value)
            except (Misfit, ValueError):
                # These are how pandas writes null.
                if type(value).__name__ not in ("NAType", "NaTType"):
                    raise
        if not is_nullable:
            raise Misfit("cannot be null")
        return None

    return checked


def _expect(value: Any, kinds: type | tuple[type, ...], column: Column) -> None:
    if not isinstance(value, kinds):
        raise Misfit(f"is of type {type(value).__name__}, and not {column['type']}")


def _number(value: Any, column: Column) -> Decimal:
    """A float stands for its shortest digits."""
    if hasattr(value, "__index__") and not isinstance(value, bool):
        return Decimal(operator.index(value))
    _expect(value, (Decimal, float), column)
    return value if isinstance(value, Decimal) else Decimal(float.__repr__(value))


def _fixed(value: Any, digits: int, scale: int, column: Column) -> Decimal:
    number = _number(value, column)
    if not number.is_finite() or (number and number.adjusted() >= digits - scale):
        raise Misfit(f"is out of range for {column['type']}")
    exact = number.quantize(Decimal((0, (1,), -scale)), context=WIDE)
    if exact != number:
        raise Misfit(f"has more decimal places than {column['type']} holds; round it")
    return exact


def _decimal(column: Column) -> Convert:
    digits, scale = column["digits"], column["scale"]
    unit = Decimal((0, (1,), -scale))

    def write(value: Any) -> str:
        is_plain = type(value) is Decimal and value.same_quantum(unit) and value.adjusted() < digits - scale
        return format(value if is_plain else _fixed(value, digits, scale, column), "f")

    return write


def _integer(column: Column) -> Convert:
    least = -(1 << column["bits"] - 1) if column["signed"] else 0
    beyond = least + (1 << column["bits"])

    def write(value: Any) -> Any:
        if type(value) is not int:
            # A large float's shortest digits are not the whole number that it holds.
            value = int(_fixed(Decimal(value) if isinstance(value, float) else value, 20, 0, column))
        if not least <= value < beyond:
            raise Misfit(f"is out of range for {column['type']}")
        return value

    return write


def _float(column: Column) -> Convert:
    def write(value: Any) -> float | str:
        if isinstance(value, float) or type(value).__name__ == "float32":
            near = float(value)
        else:
            number = _number(value, column)
            near = float(number)
            if not number.is_nan() and number not in (Decimal(near), Decimal(repr(near))):
                raise Misfit(f"has more digits than {column['type']} holds; convert it with float()")
        if column["bits"] == 32:
            try:
                struct.pack("<f", near)
            except OverflowError:
                raise Misfit(f"is out of range for {column['type']}") from None
        return near if near - near == 0 else repr(near)

    return write


def _boolean(column: Column) -> Convert:
    def write(value: Any) -> bool:
        # NumPy has a type of its own.
        _expect(value, object if type(value).__name__ in ("bool", "bool_") else bool, column)
        return bool(value)

    return write


def _text(column: Column) -> Convert:
    def write(value: Any) -> Any:
        if type(value) is not str:
            _expect(value, (str, UUID), column)
            value = value if isinstance(value, str) else str(value)
        if not value.isascii():
            value.encode()
        return value

    return write


def _uuid(column: Column) -> Convert:
    def write(value: Any) -> str:
        _expect(value, (str, UUID), column)
        return str(UUID(value) if isinstance(value, str) else value)

    return write


def _json(column: Column) -> Convert:
    def refuse(constant: str) -> None:
        raise Misfit(f"has {constant}, which is not JSON")

    def write(value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        json.loads(text.encode(), parse_constant=refuse)
        return text

    return write


def _bytes(column: Column) -> Convert:
    def write(value: Any) -> Any:
        _expect(value, (bytes, bytearray, memoryview), column)
        return value.hex()

    return write


def _date(column: Column) -> Convert:
    def write(value: Any) -> Any:
        _expect(value, () if isinstance(value, datetime) else date, column)
        return value.toordinal() - EPOCH_DAY

    return write


def _counted(column: Column) -> Convert:
    kind = column["kind"]
    wanted = {"time": time, "duration": timedelta}.get(kind, datetime)

    def write(value: Any) -> int:
        if type(value) is not wanted:
            _expect(value, wanted, column)
        if kind != "duration" and (value.utcoffset() is not None) != (kind == "timestamptz"):
            raise Misfit("has no time zone" if kind == "timestamptz" else f"has a time zone, which {kind} would lose")
        if kind == "time":
            value = datetime.combine(EPOCH, value)
        span = value if kind == "duration" else value - (UTC_EPOCH if kind == "timestamptz" else EPOCH)
        # pandas has nanoseconds.
        nanoseconds = span // MICROSECOND * 1000 + getattr(span, "nanoseconds", 0)
        count, rest = divmod(nanoseconds, column["unit"])
        if rest:
            raise Misfit(f"has more decimal places than {column['type']} holds; round it")
        if abs(count) >= 1 << 63:
            raise Misfit(f"is out of range for {column['type']}")
        return int(count)

    return write


def _list(column: Column) -> Convert:
    item = writer(column["item"])

    def write(values: Any) -> list[Any]:
        _expect(values, (list, tuple), column)
        return [item(value) for value in values]

    return write


def _map(column: Column) -> Convert:
    key, item = _text({"type": "text"}), writer(column["item"])

    def write(entries: Any) -> dict[str, Any]:
        _expect(entries, Mapping, column)
        return {key(name): item(value) for name, value in entries.items()}

    return write


def _struct(column: Column) -> Convert:
    fields = {field["name"]: writer(field) for field in column["fields"]}

    def write(values: Any) -> list[Any]:
        _expect(values, Mapping, column)
        for name in values.keys() - fields.keys():
            raise Misfit(f"has `{name}`, which {column['type']} lacks")
        return [field(values.get(name)) for name, field in fields.items()]

    return write


WRITERS: dict[str, Callable[[Column], Convert]] = {
    "null": lambda column: lambda value: _expect(value, (), column),
    "boolean": _boolean,
    "integer": _integer,
    "float": _float,
    "decimal": _decimal,
    "text": _text,
    "uuid": _uuid,
    "json": _json,
    "bytes": _bytes,
    "date": _date,
    "time": _counted,
    "timestamp": _counted,
    "timestamptz": _counted,
    "duration": _counted,
    "list": _list,
    "map": _map,
    "struct": _struct,
}
