"""The Kafka source gives each committed message once, or says which it cannot."""

import json
import time
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext

from lab.following import following
from lab.project import Copying, table
from lab.registry import schema_registry
from lab.topics import Topic, wait_for


@pytest.fixture
def copy(fanfold, tmp_path):
    def job(topic, **keys):
        source = {"type": "kafka", "brokers": topic.brokers, "topic": topic.name, "schema": "id bigint not null"}
        return Copying(fanfold, tmp_path, **(source | keys))

    return job


def rows(*ids):
    return [{"id": n} for n in ids]


def refusal(job, *flags, status=1):
    return " ".join(job.run(*flags, status=status).stderr.split())


def expire(topic, partition, offset):
    wait_for(topic.admin.delete_records([TopicPartition(topic.name, partition, offset)]))


def test_each_message_comes_once_across_plain_and_incremental_runs_and_kills(copy):
    topic = Topic(1)
    job = copy(topic)
    job.top |= {"incremental": False, "parallelism": 2}
    topic.send(rows(*range(60_000)))
    job.run()
    job.top["incremental"] = True
    assert job.run().outcomes == ["skipped"]
    for n, point in [(60_000, "kill@output.prepared"), (60_001, "kill@journal.outcome")]:
        topic.send(rows(n))
        assert job.run(status=None, FANFOLD_FAIL_POINT=point).status != 0
        job.run()
    assert job.ids() == list(range(60_002))
    assert "fanfold" not in [group.group_id for group in topic.admin.list_consumer_groups().result().valid]


def test_aborted_messages_never_come_and_those_behind_an_open_transaction_wait(copy, topic):
    job, producer = copy(topic), topic.producer(transactional_id=topic.name)
    for ids, end in [((1, 2, 3), producer.commit_transaction), ((4, 5, 6), producer.abort_transaction)]:
        producer.begin_transaction()
        topic.send(rows(*ids), producer)
        end()
    producer.begin_transaction()
    topic.send(rows(7, 8, 9), producer)
    topic.send(rows(10, 11, 12))
    job.run()
    assert job.ids() == [1, 2, 3]
    producer.commit_transaction()
    while len(topic.rows()) < 9:
        time.sleep(0.05)
    job.run()
    assert job.ids() == [1, 2, 3, 7, 8, 9, 10, 11, 12]
    assert job.run().outcomes == ["skipped"]


def test_every_compression_is_read(copy, topic):
    for n, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        topic.send([{"id": n, "padding": "x" * 2000}], topic.producer(compression_type=codec))
    job = copy(topic)
    job.run()
    assert job.ids() == [0, 1, 2, 3]


def test_a_bad_message_is_rejected_with_its_partition_and_offset_and_metadata_stays_with_its_row(copy, topic):
    topic.send([b"{", {"id": 1}], partition=0, key="é", timestamp=1_700_000_000_123)
    topic.send([{"id": 2.5}, b"\0\0\0\0\1\2", b"", {"id": 2}], partition=2, key=b"\0\xff", timestamp=1000)
    topic.send(rows(3), partition=2, timestamp=2000)
    job = copy(topic, metadata={"k": "key", "n": "line", "p": "partition", "o": "offset", "at": "timestamp"})
    job.run()
    assert [tuple(row.values()) for row in sorted(job.read(), key=lambda row: row["id"])] == [
        (1, "é", 1, 0, 1, "2023-11-14T22:13:20.123Z"),
        (2, "\\x00ff", 3, 2, 3, "1970-01-01T00:00:01Z"),
        (3, None, 4, 2, 4, "1970-01-01T00:00:02Z"),
    ]
    rejected = {(row["source"], row["line"]): row for row in job.read("rejected")}
    assert sorted(rejected) == [(f"{topic.name}-0", 0), *((f"{topic.name}-2", offset) for offset in range(3))]
    assert "for Avro, set `format`" in rejected[f"{topic.name}-2", 1]["message"]

    job.source["schema"] = "id decimal(20,1) not null"
    job.outputs = job.outputs.replace("out/rows", "out/wider")
    job.write()
    job.project.replay()
    assert job.read("wider") == [{"id": 2.5, "k": "\\x00ff", "n": 0, "p": 2, "o": 0, "at": "1970-01-01T00:00:01Z"}]


def test_another_source_has_no_metadata_of_messages(fanfold, tmp_path):
    job = Copying(fanfold, tmp_path, type="file", path="a.csv", schema="id int", metadata={"k": "key"})
    assert "its rows have no `key`" in fanfold("check", "--offline", job.write(), status=2).stderr


def test_a_compacted_topic_is_read_over_its_gaps(copy):
    topic = Topic(1, cleanup_policy="compact", segment_ms=1, min_cleanable_dirty_ratio=0)
    job, producer, sent = copy(topic), topic.producer(), 0
    while sent < 4 or len(topic.messages()) == sent:
        topic.send(rows(sent), producer, key=str(sent % 2))
        sent += 1
        time.sleep(0.1)
    job.run()
    assert 0 not in job.ids()
    assert job.ids()[-2:] == [sent - 2, sent - 1]
    assert job.run().outcomes == ["skipped"]


@pytest.mark.parametrize("way", ["reject", "skip", "delete"])
def test_a_tombstone_is_never_dropped_unasked(copy, topic, way):
    for n, value in [(1, {"id": 1}), (2, {"id": 2}), (1, None)]:
        topic.send([value], partition=0, key=json.dumps({"id": n}))
    job = copy(topic, **{"skip": {"tombstones": "skip"}, "delete": {"metadata": {"gone": "tombstone"}}}.get(way, {}))
    job.outputs += table("t", "raw", mode="upsert", key=["id"], deleted_if="gone" if way == "delete" else None)
    job.run()
    assert job.project.in_table("t") == ([(2,)] if way == "delete" else [(1,), (2,)])
    assert [(row["reason"], row["record"]) for row in job.read("rejected")] == [("tombstone", '{"id": 1}')] * (
        way == "reject"
    )


def test_a_following_job_waits_for_its_topic_and_reads_added_partitions_from_their_start(copy, fanfold, topic):
    topic.delete()
    job = copy(topic, start="latest")
    job.top["epoch"] = "50ms"
    assert "has no topic named" in refusal(job)
    with following(fanfold, job.write()) as running:
        running.until_said(f"there is no topic {topic.name} yet")
        topic.create()
        topic.send(rows(1, 2, 3))
        running.until_rows("rows", 3)
        wait_for(topic.admin.create_partitions([NewPartitions(topic.name, 5)]))
        topic.partitions = 5
        topic.await_leaders()
        topic.send(rows(4, 5, 6, 7, 8))
        running.until_rows("rows", 8)
        running.finish()
    assert job.ids() == list(range(1, 9))


def test_starting_at_the_latest_commits_that_place(copy, topic):
    topic.send(rows(1, 2))
    job = copy(topic, start="latest")
    job.run()
    topic.send(rows(3, 4, 5))
    job.run()
    assert job.ids() == [3, 4, 5]


def test_offsets_lost_to_retention_are_an_error_until_that_loss_is_accepted(copy, topic):
    topic.send(rows(0, 1), partition=1)
    expire(topic, 1, 1)
    job = copy(topic)
    job.run()
    topic.send(rows(2, 3, 4), partition=1)
    expire(topic, 1, 4)
    said = refusal(job)
    assert "offsets 2 to 3 of partition 1" in said
    assert 'accept_loss_to = ["1:3"]' in said
    job.source["accept_loss_to"] = ["1:2"]
    refusal(job)
    job.source["accept_loss_to"] = ["1:3"]
    job.run()
    assert job.ids() == [1, 4]


def test_a_topic_that_was_made_again_is_refused_though_it_has_more_messages(copy, topic):
    topic.send(rows(1, 2, 3))
    job = copy(topic)
    job.run()
    topic.delete()
    assert "was deleted since the last commit" in refusal(job)
    topic.create()
    topic.send(rows(*range(4, 10)))
    assert "was deleted and created again" in refusal(job)
    job.run("--reset-state", "--force")
    assert job.ids() == list(range(1, 10))


def test_avro_of_several_versions_is_fitted_by_name_and_a_bad_message_spoils_no_other(copy, topic):
    fields = [
        {"name": "id", "type": "long"},
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "token", "type": {"type": "string", "logicalType": "uuid"}},
        {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["OPEN", "PAID"]}},
        {"name": "tags", "type": {"type": "array", "items": "string"}},
        {"name": "unread", "type": ["long", "string"]},
    ]
    note = {"name": "note", "type": ["null", "string"], "default": None}
    row = {"amount": Decimal("123456789012345678901.25"), "at": datetime(2026, 3, 1, 0, 0, 0, 7, UTC), "unread": "x"}
    row |= {"token": uuid.UUID(int=5), "state": "PAID", "tags": ["a\nb"], "note": "new"}
    schema = "id int not null, amount decimal(30,2), at timestamptz, token uuid, state text, tags text[], note text"
    with schema_registry() as registry:

        def encoded(number, fields):
            record = json.dumps({"type": "record", "name": "Order", "fields": fields})
            serializer = AvroSerializer(
                SchemaRegistryClient({"url": registry}), record, conf={"subject.name.strategy.type": "TOPIC"}
            )
            return serializer(row | {"id": number}, SerializationContext(topic.name, "value"))

        good = [encoded(1, fields), encoded(2, [note, *fields]), encoded(3, fields)]
        bad = [good[0][:-4], good[0] + b"x", b"\0\0\0\1\0" + good[0][5:], b'{"id": 1}', encoded(2**40, fields)]
        topic.send([good[0], *bad, *good[1:]], partition=0)
        job = copy(topic, schema=schema, format="avro", registry=registry + "/wrong", metadata={"o": "offset"})
        assert "cannot get schema 1 from the registry" in refusal(job)
        job.source["registry"] = registry.replace("s3cret", "wrong-s3cret")
        said = refusal(job)
        assert "401" in said
        assert "s3cret" not in said
        job.source["registry"] = registry
        job.run()
    assert [(row["id"], row["note"], row["o"]) for row in job.read()] == [(1, None, 0), (2, "new", 6), (3, None, 7)]
    text = next((job.folder / "out/rows").glob("part-*")).read_text()
    assert (
        f'"amount":{row["amount"]},"at":"2026-03-01T00:00:00.000007Z","token":"{row["token"]}","state":"PAID","tags":["a\\nb"]'
        in text
    )
    reasons = ["invalid_avro", "invalid_avro", "unknown_schema", "invalid_avro", "out_of_range"]
    assert [(row["line"], row["reason"]) for row in job.read("rejected")] == list(enumerate(reasons, start=1))
    assert b"s3cret" not in job.stored()
