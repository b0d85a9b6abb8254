"""Where the tasks run, if not in this process."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Spark:
    """A Spark cluster, described as by the flags of `fanfold run --engine spark`."""

    master: str
    conf: Mapping[str, str] = field(default_factory=dict, repr=False)
    shared_folders: Sequence[str | os.PathLike[str]] = ()
    executor_binary: str | None = None
