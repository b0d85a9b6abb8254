"""What the commands print as JSON, with types."""

from __future__ import annotations

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal, TypeVar

from ._display import Cells, as_html, as_text

_Result = TypeVar("_Result", "OutputReport", "Report", "Commit")


@dataclass(frozen=True)
class OutputReport:
    """What one run gave one output."""

    location: str
    mode: str
    rows: int
    """The rows that the run committed, or in a dry run would have."""
    deleted: int | None
    """The earlier rows that it deleted, or None if they were not counted."""
    deleted_files: int
    deleted_partitions: int
    merged_files: int
    marked_cells: int
    abandoned: bool


@dataclass(frozen=True, repr=False)
class Report:
    """What became of one run. A notebook shows it as a table."""

    job: str
    run: str
    outcome: Literal["committed", "skipped", "dry_run", "aborted", "unfinished"]
    sequence: int | None
    key: str | None
    started: datetime
    recovered: bool
    """Whether an earlier process began it."""
    outputs: dict[str, OutputReport]
    counters: dict[str, dict[str, Any]]
    """By vertex: `rows`, `rejected`, and groups such as `reasons`."""
    note: str | None
    """Why it was skipped."""
    error: str | None

    def __repr__(self) -> str:
        return as_text(*self._shown())

    def _repr_html_(self) -> str:
        return as_html(*self._shown())

    def _shown(self) -> tuple[str, list[str], Cells]:
        why = self.error or self.note
        caption = f"{self.outcome}: run {self.run} of job `{self.job}`{f': {why}' if why else ''}"
        vertices = [
            (name, f"{counts['rows']:,}", f"{counts['rejected']:,}", "", "", "")
            for name, counts in self.counters.items()
        ]
        outputs = [
            (name, f"{got.rows:,}", "", "?" if got.deleted is None else f"{got.deleted:,}", got.mode, got.location)
            for name, got in self.outputs.items()
        ]
        return caption, ["", "rows", "rejected", "deleted", "mode", "location"], [*vertices, *outputs]


@dataclass(frozen=True, repr=False)
class Commit(Report):
    """One entry of a job's history."""

    files: list[str]
    replay: bool
    compaction: bool


@dataclass(frozen=True)
class Comparison:
    """One thing that `verify` compared."""

    outputs: list[str]
    result: Literal["agrees", "differs", "unchecked"]
    message: str


@dataclass(frozen=True)
class Part:
    """A source, a transform or an output of a checked job."""

    role: Literal["source", "transform", "output"]
    name: str
    schema: str | None
    """As a job file writes it, or None if its rows leave by named ports."""
    notes: list[str]


@dataclass(frozen=True)
class Checked:
    """What a check found out about a job that has no mistake."""

    parts: list[Part]
    warnings: list[str]
    refusal: str | None
    """Why a run that is not forced would be refused, given what is committed."""


def from_json(kind: type[_Result], keys: dict[str, Any]) -> _Result:
    values = {field.name: keys[field.name] for field in fields(kind)}
    if "started" in values:
        values["started"] = datetime.fromisoformat(keys["started"].replace("Z", "+00:00"))
        values["outputs"] = {name: from_json(OutputReport, output) for name, output in keys["outputs"].items()}
    return kind(**values)
