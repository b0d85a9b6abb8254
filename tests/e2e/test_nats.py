"""The NATS source gives each message once, or says which it cannot."""

import json

import pytest

from lab import servers
from lab.command import paused
from lab.following import following
from lab.places import server
from lab.project import Copying
from lab.streams import Stream

SCHEMA = "id bigint not null, amount decimal(6,2), at timestamp, note text"


@pytest.fixture
def stream():
    stream = Stream(server("FANFOLD_TEST_NATS"))
    yield stream
    stream.call(lambda js: js.delete_stream(stream.name))


@pytest.fixture
def copy(fanfold, tmp_path):
    def job(stream, **keys):
        source = {"type": "nats", "url": stream.url, "stream": stream.name, "schema": SCHEMA}
        return Copying(fanfold, tmp_path, **(source | keys))

    return job


def send(stream, *ids, subject="rows"):
    stream.publish(({"id": n} for n in ids), subject)


def test_each_message_comes_once_across_plain_and_incremental_runs_and_kills(copy, stream):
    job = copy(stream)
    job.top |= {"incremental": False, "parallelism": 2}
    send(stream, *range(11_000))
    job.run()
    job.top["incremental"] = True
    assert job.run().outcomes == ["skipped"]
    for n, point in [(11_000, "kill@output.prepared"), (11_001, "kill@journal.outcome")]:
        send(stream, n)
        assert job.run(status=None, FANFOLD_FAIL_POINT=point).status != 0
        job.run()
    assert job.ids() == list(range(11_002))
    state = stream.call(lambda js: js.stream_info(stream.name)).state
    assert (state.messages, state.consumer_count) == (11_002, 0)


def test_messages_are_decoded_as_json_lines_are_and_bad_ones_keep_their_sequence_number(
    copy, stream, fanfold, tmp_path
):
    lines = [
        b'{"id": 1, "amount": 12.5, "at": "2026-03-01T10:00:00", "note": {"a": [1]}, "other": 1}',
        b'{"id": 2',
        b'{"id": 2.7}',
        b'{"ID": "4", "amount": 1e2}',
        b'{"amount": 1}',
        b'{"id": 6, "amount": 0.001}',
        b"[7]",
        b'{"id": 8, "note": "\xff"}',
    ]
    stream.publish([*lines, b"", b"[" * 1000, b'{\n"id": 11\n}'])
    job = copy(stream)
    job.run()
    (tmp_path / "file").mkdir()
    (tmp_path / "file/in.jsonl").write_bytes(b"\n".join(lines))
    peer = Copying(fanfold, tmp_path / "file", type="file", path="in.jsonl", schema=SCHEMA, encoding="utf-8")
    peer.run()

    def rejects(job):
        return [(row["line"], row["reason"], row["record"]) for row in job.read("rejected")]

    assert job.ids() == [1, 4, 11] and job.read()[:2] == peer.read()
    assert rejects(job) == [*rejects(peer), (9, "invalid_json", ""), (10, "over_limit", "[" * 1000)]
    assert [line for line, _, _ in rejects(peer)] == [2, 3, 5, 6, 7, 8]
    assert {row["source"] for row in job.read("rejected")} == {stream.name}


def test_large_messages_come_whole(copy, stream):
    stream.publish({"id": n, "note": "x" * 900_000} for n in range(22))
    job = copy(stream)
    job.run()
    assert [(row["id"], len(row["note"])) for row in job.read()] == [(n, 900_000) for n in range(22)]


def test_subject_picks_messages_and_others_may_expire_once_passed(copy, stream):
    job = copy(stream, subject=f"{stream.name}.*.eu")
    send(stream, 1, subject="a.eu")
    send(stream, 2, subject="a.us")
    job.run()
    send(stream, 3, subject="b.us")
    job.run()
    stream.call(lambda js: js.purge_stream(stream.name))
    send(stream, 4, subject="b.eu")
    job.run()
    assert job.ids() == [1, 4]
    assert "`subject` has changed" in copy(stream).run(status=1).stderr


def test_latest_is_fixed_by_the_first_run(copy, stream):
    send(stream, 1)
    job = copy(stream, start="latest")
    job.run()
    send(stream, 2)
    job.run()
    assert job.ids() == [2]


def test_messages_that_expired_or_were_deleted_unread_are_an_error_until_accepted(copy, stream):
    stream.call(lambda js: js.update_stream(name=stream.name, subjects=[f"{stream.name}.>"], max_msgs=4))
    send(stream, *range(1, 7))
    stream.call(lambda js: js.delete_msg(stream.name, 5))
    job = copy(stream)
    job.run()
    send(stream, *range(7, 13))
    error = job.run(status=1).stderr
    assert "messages 7 to 8 " in error and "accept_loss_to = 8" in error
    job.source["accept_loss_to"] = 8
    stream.call(lambda js: js.delete_msg(stream.name, 10))
    assert "message 10 " in job.run(status=1).stderr
    assert job.ids() == [3, 4, 6]
    job.source["accept_loss_to"] = 10
    job.run()
    assert job.ids() == [3, 4, 6, 9, 11, 12]


def test_messages_purged_after_planning_fail_the_run(copy, stream, fanfold):
    send(stream, 1, 2)
    job = copy(stream)
    with paused(fanfold, job.write(), "journal.begin") as resume:
        stream.call(lambda js: js.purge_stream(stream.name))
        assert "messages 1 to 2 " in resume().expect(1).stderr


def test_stream_that_was_created_again_is_refused_until_the_state_is_reset(copy, stream):
    send(stream, 1, 2)
    job = copy(stream)
    job.run()
    stream.call(lambda js: js.delete_stream(stream.name))
    assert "was deleted" in job.run(status=1).stderr
    stream.create()
    for n in [3, 4, 5]:
        send(stream, n)
        assert "created again" in job.run(status=1).stderr
    job.run("--reset-state", "--force")
    assert job.ids() == [1, 2, 3, 4, 5]


def test_follower_waits_for_the_stream_bounds_its_epochs_and_outlives_restarts(fanfold, tmp_path):
    with servers.nats() as broker:
        job = Copying(fanfold, tmp_path, type="nats", url=broker.url, stream="late", schema=SCHEMA)
        job.top |= {"epoch": "20ms", "memory": "4MiB"}
        with following(fanfold, job.write()) as follower:
            stream = Stream(broker.url, "late")
            for n, crash in enumerate([False, True]):
                send(stream, n)
                follower.until_rows("rows", n + 1)
                broker.stop(crash=crash)
                broker.start()
                stream.call(lambda js, n=n: js.update_stream(name="late", subjects=["late.>"], max_msgs=1000 + n))
            follower.finish()
        stream.publish({"id": n, "note": "x" * 4000} for n in range(2, 600))
        with following(fanfold, job.write()) as follower:
            follower.until_rows("rows", 598)
            assert len(follower.finish().runs) > 2
    assert job.ids() == list(range(600))


@pytest.mark.parametrize(
    ("options", "login"),
    [(["--user", "ann", "--pass", "hunter22"], "ann:hunter22"), (["--auth", "hunter22"], "hunter22")],
)
def test_credentials_reach_the_server_and_nothing_else(copy, options, login):
    with servers.nats(*options) as broker:
        stream = Stream(broker.url.replace("//", f"//{login}@"))
        send(stream, 1)
        job = copy(stream)
        said = [job.run("-vv"), copy(stream, url=stream.url.replace("hunter22", "hunter23")).run("-vv", status=1)]
        said.append(copy(stream, url=f"{stream.url}/x").run(status=2))
    said.append(job.run("-vv", status=1))
    assert job.ids() == [1] and "authorization" in said[1].stderr.lower() and "cannot connect" in said[3].stderr
    assert "hunter2" not in json.dumps([(ended.stdout, ended.stderr) for ended in said])
    assert b"hunter2" not in job.stored()


def test_settings_that_cannot_work_are_refused(copy, stream):
    for keys, status, message in [
        ({"stream": "a.b"}, 2, "not a stream's name"),
        ({"subject": "a..b"}, 2, "not a subject"),
        ({"start": "now"}, 2, "unknown start"),
        ({"stream": f"{stream.name}_not"}, 1, "no stream named"),
        ({"subject": "elsewhere.>"}, 1, "takes no subject"),
    ]:
        job = copy(stream)
        job.source |= keys
        assert message in job.run(status=status).stderr
    queue = Stream(stream.url, retention="workqueue")
    assert "workqueue retention" in copy(queue).run(status=1).stderr
    queue.call(lambda js: js.delete_stream(queue.name))


def test_a_server_that_limits_the_size_of_a_pull_gives_every_message(copy, tmp_path):
    (tmp_path / "nats.conf").write_text("jetstream { limits { max_request_batch: 1000 } }\n")
    with servers.nats("-c", str(tmp_path / "nats.conf")) as broker:
        stream = Stream(broker.url)
        send(stream, *range(2500))
        job = copy(stream)
        job.run()
    assert job.ids() == list(range(2500))
