"""Tests of a job: frames in, rows and rejects out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ._call import Call
from ._job import ArrowStream, Job
from ._table import Table

__all__ = ["Result", "assert_no_leftovers", "run"]


@dataclass(frozen=True)
class Result:
    """What a job made of its input."""

    outputs: dict[str, Table]
    """The rows that each output would be given, before its mode is applied."""
    rejected: Table
    """The rows of every `rejected` port that the job reads."""


def run(
    job: Job, *, sources: Mapping[str, ArrowStream] | None = None, vars: Mapping[str, object] | None = None
) -> Result:
    """Runs the whole job on all its input, and touches neither its outputs nor its journal.

    Their variables need not be set. No database is asked, so `fits` rejects nothing.
    """
    call = Call(job, vars, sources)
    outputs, rejected = call(call.engine.rehearse)
    return Result({name: Table(rows) for name, rows in outputs}, Table(rejected))


def assert_no_leftovers(job: Job, *, vars: Mapping[str, object] | None = None) -> None:
    """Asserts that every run has ended, that its outputs have cleaned up, and that the journal has nothing staged."""
    __tracebackhide__ = True
    call = Call(job, vars)
    if leftovers := call(call.engine.leftovers):
        raise AssertionError(f"staged data is left: {', '.join(leftovers)}")
