"""Rows that a job gives back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._display import Cells, as_html, as_text

if TYPE_CHECKING:
    from ._engine import Batches

SHOWN_ROWS = 20


class Table:
    """Rows in memory. `pyarrow.table`, `polars.DataFrame` and DuckDB take them without a copy."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    @property
    def schema(self) -> dict[str, str]:
        """Each column's type, as a job file writes it."""
        return dict(self._batches.columns())

    def to_pylist(self) -> list[dict[str, Any]]:
        """The rows as a `python` transform gets them. It needs no other library."""
        return self._batches.dicts()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._batches.__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return len(self._batches)

    def __repr__(self) -> str:
        return as_text(*self._shown())

    def _repr_html_(self) -> str:
        return as_html(*self._shown())

    def _shown(self) -> tuple[str, list[str], Cells]:
        caption = f"{len(self):,} row{'' if len(self) == 1 else 's'}"
        more = f", of which the first {SHOWN_ROWS} are shown" if len(self) > SHOWN_ROWS else ""
        return caption + more, list(self.schema), self._batches.texts(SHOWN_ROWS)


class Preview(Table):
    """The first rows of a vertex."""

    def __init__(self, batches: Batches, rejected: Batches) -> None:
        super().__init__(batches)
        self.rejected = Table(rejected)
        """The first rows that were rejected on the way."""

    def _shown(self) -> tuple[str, list[str], Cells]:
        caption, header, rows = super()._shown()
        return caption + (f"; {len(self.rejected):,} more in `.rejected`" if len(self.rejected) else ""), header, rows
