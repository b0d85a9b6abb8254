"""Read once, write to many places, commit once.

A job is the path of a job file, or a dict of the same shape. Each function here is the command of its name.
"""

from typing import TYPE_CHECKING

from ._commands import check, compact, history, preview, recover, replay, run, verify
from ._errors import BusyError, Error, FailedError, InvalidError, UnfinishedError
from ._job import ArrowStream, Job
from ._results import Checked, Commit, Comparison, OutputReport, Part, Report
from ._spark import Spark
from ._table import Preview, Table

__all__ = [
    "ArrowStream",
    "BusyError",
    "Checked",
    "Commit",
    "Comparison",
    "Error",
    "FailedError",
    "InvalidError",
    "Job",
    "OutputReport",
    "Part",
    "Preview",
    "Report",
    "Spark",
    "Table",
    "UnfinishedError",
    "check",
    "compact",
    "history",
    "preview",
    "recover",
    "replay",
    "run",
    "verify",
]

if TYPE_CHECKING:
    __version__: str
else:

    def __getattr__(name: str) -> str:
        # The engine takes longer to load than all the rest, so that waits for the first use.
        if name != "__version__":
            raise AttributeError(f"module 'fanfold' has no attribute {name!r}")
        from ._engine import VERSION

        return VERSION
