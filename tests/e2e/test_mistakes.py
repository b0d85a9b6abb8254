"""A short form of the sweep in lab/mistakes.py."""

import pytest

from lab.mistakes import History


@pytest.mark.parametrize("seed", range(12))
def test_operators_mistakes_never_double_or_lose_a_row(fanfold, tmp_path, seed):
    history = History(fanfold, tmp_path, seed)
    history.play(runs=12)
    assert history.statuses["committed"] > 0
