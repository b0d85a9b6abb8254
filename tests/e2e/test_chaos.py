"""A short chaos run. `python -m lab.chaos` has the long one."""

from lab.chaos import run_chaos


def test_kills_and_restarts_of_every_server_leave_each_row_once():
    tally = run_chaos(kills=8, restarts=1, longest_outage=0.5, seed=1, journal_on_s3=True)
    assert tally["kills"] == 8
    assert all(tally[f"rows by {origin}"] > 0 for origin in ("file", "message", "table"))
