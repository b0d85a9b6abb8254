"""Short chaos runs. `python -m lab.chaos` and `python -m lab.mirror_chaos` have the long ones."""

from lab import kafka_chaos
from lab.chaos import run_chaos
from lab.mirror_chaos import run_mirror_chaos


def test_kills_and_restarts_of_every_server_leave_each_row_once():
    tally = run_chaos(kills=8, restarts=1, longest_outage=0.5, seed=1, journal_on_s3=True)
    assert tally["kills"] == 8
    assert all(tally[f"rows by {origin}"] > 0 for origin in ("file", "message", "table"))


def test_kills_and_restarts_leave_every_mirror_equal_to_its_busy_source():
    tally = run_mirror_chaos(kills=8, restarts=3, seed=1)
    assert tally["kills"] == 8 and tally["changes of schema"] >= 4
    assert tally["looks at the copies"] > 0 and tally["changes of items"] > 100


def test_kills_and_restarts_leave_each_message_once_in_a_topic_cassandra_postgres_and_delta():
    tally = kafka_chaos.run_chaos(kills=6, restarts=1, longest_outage=1, seed=1)
    assert (tally["kills"], tally["restarts: Kafka"], tally["restarts: Cassandra"]) == (6, 1, 1)
    assert min(tally["committed messages"], tally["aborted messages"]) > 0
