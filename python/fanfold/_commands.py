"""The commands as functions."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._errors import InvalidError
from ._job import ArrowStream, Job, functions_of
from ._results import Checked, Commit, Comparison, Part, Report, from_json
from ._spark import Spark
from ._table import Preview

if TYPE_CHECKING:
    from ._call import Call

    Sources = Mapping[str, ArrowStream] | None
    Variables = Mapping[str, object] | None


def run(
    job: Job,
    *,
    sources: Sources = None,
    vars: Variables = None,
    key: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    reset_state: bool | Sequence[str] = False,
    spark: Spark | None = None,
) -> Report:
    """Recovers any interrupted run, then runs the job and commits every output or none.

    Ctrl-C stops it cleanly, and is then raised with the run in its attribute `report`.

    Args:
        job: A job file, or a dict of the same shape in which a `function` may be a callable.
        sources: Data frames that stand in for the sources of these names. The source's `schema` still applies.
        vars: Values for the job's `${VARIABLES}`, which come before the environment's.
        key: Names the batch. A run whose key is already committed is skipped.
        force: Runs even if the key or the input is already committed.
        dry_run: Reads everything and prepares every output, then undoes it all.
        reset_state: Starts from no state; or reloads just these tables, each named as `source.table`.
        spark: The cluster that runs the tasks.

    Raises:
        Error: One of its four kinds, with the run in `report` if there was one.
    """
    flags: dict[str, object] = {"reset_state": reset_state if isinstance(reset_state, bool) else _listed(reset_state)}
    if spark is not None:
        for name in functions_of(job):
            raise InvalidError(
                f"transform `{name}`: a cluster's executors cannot call an object of this process\n"
                '  help: put the function in a file, and name it as "module:name"'
            )
        flags |= {"engine": "spark", "master": spark.master, "executor_binary": spark.executor_binary}
        flags |= {"spark_conf": _pairs(spark.conf), "shared_folder": _listed(spark.shared_folders)}
    key = None if key is None else str(key)
    runs = _prepare(job, vars, sources, key).command("run", key=key, force=bool(force), dry_run=bool(dry_run), **flags)
    return from_json(Report, runs[-1])


def preview(job: Job, vertex: str, *, limit: int = 20, sources: Sources = None, vars: Variables = None) -> Preview:
    """Gives the first rows of a source, a transform or a port, with the rejects on the way. It changes nothing."""
    call = _prepare(job, vars, sources)
    return Preview(*call(call.engine.preview, vertex, limit))


def check(job: Job, *, offline: bool = False, sources: Sources = None, vars: Variables = None) -> Checked:
    """Checks the job, its schemas and, unless `offline`, its connections. It changes nothing."""
    import json

    call = _prepare(job, vars, sources)
    found = json.loads(call(call.engine.check, offline))
    return Checked([Part(**part) for part in found["parts"]], found["warnings"], found["refusal"])


def recover(job: Job, *, abandon: Sequence[str] = (), vars: Variables = None) -> Report | None:
    """Finishes or undoes an interrupted run, and gives its report if there was one. It needs no source.

    `abandon` names the outputs to give up on if they still cannot publish.
    """
    runs = _prepare(job, vars).command("recover", abandon=_listed(abandon))
    return from_json(Report, runs[-1]) if runs else None


def history(job: Job, *, file: str | os.PathLike[str] | None = None, vars: Variables = None) -> list[Commit]:
    """Gives every commit, oldest first, or just those that loaded `file`."""
    return [from_json(Commit, line) for line in _prepare(job, vars).command("history", file=file and os.fspath(file))]


def verify(job: Job, *, sources: Sources = None, vars: Variables = None) -> list[Comparison]:
    """Reads the outputs back, and compares them with the history and with each other.

    Raises:
        FailedError: If any differ. Its `comparisons` say how.
    """
    return [Comparison(**line) for line in _prepare(job, vars, sources).without_frames(job).command("verify")]


def replay(
    job: Job,
    *,
    edited: str | os.PathLike[str] | None = None,
    saved_as: Mapping[str, str] | None = None,
    force: bool = False,
    dry_run: bool = False,
    sources: Sources = None,
    vars: Variables = None,
) -> Report:
    """Takes the quarantined rows through the job again, and commits those that now pass.

    Args:
        edited: A copy of the quarantine, whose rows are replayed with the `record` that each has there.
        saved_as: A file source's keys for that copy, such as `{"encoding": "windows-1252"}`.
        force: Lets a replayed row overwrite its key in an upsert that has no `latest_by`.
        sources: Frames for the lookups, and for sources that declare no `schema`. Only a lookup's rows are read.
    """
    flags = {"from": edited and os.fspath(edited), "set": _pairs(saved_as or {})}
    runs = (
        _prepare(job, vars, sources)
        .without_frames(job)
        .command("replay", force=bool(force), dry_run=bool(dry_run), **flags)
    )
    return from_json(Report, runs[-1])


def compact(job: Job, *, sources: Sources = None, vars: Variables = None) -> Report:
    """Merges the outputs' small files in one commit."""
    return from_json(Report, _prepare(job, vars, sources).without_frames(job).command("compact")[-1])


def _prepare(*arguments: Any) -> Call:
    # The engine is loaded at the first call, which keeps `import fanfold` quick.
    from ._call import Call

    return Call(*arguments)


def _listed(names: Sequence[str | os.PathLike[str]]) -> list[str]:
    return [names] if isinstance(names, str) else [os.fspath(name) for name in names]


def _pairs(settings: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in settings.items()]
