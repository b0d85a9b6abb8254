"""Corrects or refuses what the data frame libraries would export wrongly."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any


def exportable(frame: Any) -> Any:
    """Raises TypeError for what is no frame, and ValueError for one that cannot cross."""
    pandas, polars, pyarrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    kind = type(frame).__name__
    if kind in ("Series", "LazyFrame") or not hasattr(type(frame), "__arrow_c_stream__"):
        advice = {"Series": "call its `to_frame()`", "LazyFrame": "call its `collect()`"}
        known = "use a frame of pandas, Polars or pyarrow, or a relation of DuckDB"
        raise TypeError(f"a {kind} is no data frame; {advice.get(kind, known)}")
    if polars and isinstance(frame, polars.DataFrame):
        casts = {name: _polars_type(polars, name, own) for name, own in frame.schema.items()}
        return frame.cast(casts) if casts != dict(frame.schema) else frame
    if pandas and isinstance(frame, pandas.DataFrame):
        # An index that happens to be a range is exported as a note, and not as a column.
        named = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
        pyarrow = __import__("pyarrow")
        frame = pyarrow.table(frame)
    if pyarrow and isinstance(frame, (pyarrow.Table, pyarrow.RecordBatch, pyarrow.RecordBatchReader)):
        for field in frame.schema:
            if getattr(field.type, "extension_name", None) == "pandas.period":
                raise ValueError(f"column `{field.name}` holds periods; convert them to timestamps or to text")
    if pyarrow and isinstance(frame, pyarrow.RecordBatchReader):
        return pyarrow.RecordBatchReader.from_batches(frame.schema, _alike(frame))
    return frame


def _polars_type(polars: Any, name: str, own: Any) -> Any:
    if own == polars.Object:
        raise ValueError(f"column `{name}` holds Python objects; convert them to a type of Polars")
    if isinstance(own, polars.Struct):
        return polars.Struct({field.name: _polars_type(polars, name, field.dtype) for field in own.fields})
    if isinstance(own, polars.List):
        return polars.List(_polars_type(polars, name, own.inner))
    # Arrow has no such integer, and lays nulls out in another way.
    return polars.Decimal(38, 0) if str(own).endswith("Int128") else polars.String if own == polars.Null else own


def _alike(reader: Any) -> Iterator[Any]:
    """A reader exports each batch's bits under its own schema, whatever the batch's is."""
    wanted = [(field.name, field.type) for field in reader.schema]
    for batch in reader:
        found = [(field.name, field.type) for field in batch.schema]
        if found != wanted:
            spelled = [", ".join(f"{name} {kind}" for name, kind in columns) for columns in (found, wanted)]
            raise ValueError("a batch has the columns ({}), and its reader ({})".format(*spelled))
        yield batch
