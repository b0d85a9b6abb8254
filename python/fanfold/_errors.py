"""One exception for each exit status of the command."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from ._results import Comparison, Report


class Error(Exception):
    """What every failure of a job is. Its text is the command's, and holds no secret."""

    exit_status: ClassVar[int]
    report: Report | None = None
    """The run that failed, or None if it was not begun."""
    comparisons: Sequence[Comparison] = ()
    """What `verify` found."""


class FailedError(Error):
    """The call failed, and nothing was published."""

    exit_status = 1


class InvalidError(Error):
    """The job or the call has a mistake, so trying again is of no use."""

    exit_status = 2


class UnfinishedError(Error):
    """A run is not fully published, or its outcome is unknown. The next `run` or `recover` ends it."""

    exit_status = 3


class BusyError(Error):
    """Another process or thread is running the job."""

    exit_status = 4


BY_STATUS = {kind.exit_status: kind for kind in Error.__subclasses__()}
for _kind in (Error, *BY_STATUS.values()):
    _kind.__module__ = "fanfold"
