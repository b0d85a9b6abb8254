"""A consumer of committed messages sees each row of the Kafka output once, and no consumer sees an aborted run's."""

import json
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from confluent_kafka.admin import AclBinding, AclOperation, AclPermissionType, ResourcePatternType, ResourceType
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

from lab.command import paused
from lab.java_servers import KAFKA_USERS, kafka_tool, started
from lab.project import Project, files, folder, part, query, table, validate
from lab.readers import sql
from lab.registry import schema_registry
from lab.topics import Topic, wait_for

ROWS = [(1, "mon", 'a "b"\n', 10), (2, "tue", "é", None), (3, "tue", "c", 30)]


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.write("raw/1.csv", 'id,day,shop,amount\n1,mon,"a ""b""\n",10\n2,tue,é,\n3,tue,c,30\n')
    return project


def kafka(topic, /, inputs=("raw",), **keys):
    return part(
        "outputs", "events", **{"type": "kafka", "inputs": inputs, "brokers": topic.brokers, "topic": topic.name} | keys
    )


def test_kafkas_own_consumer_sees_each_row_with_its_key_in_the_partition_that_java_would_choose(project, topic):
    project.define(files(), kafka(topic, key=["id"]), folder("lake", "raw"))
    assert [project.run()["outcome"] for _ in range(2)] == ["committed", "skipped"]
    place = ["--bootstrap-server", topic.brokers, "--topic", topic.name, "--from-beginning", "--max-messages", "3"]
    shown = ["--formatter-property", "print.key=true", "--formatter-property", "print.partition=true"]
    lines = kafka_tool("consumer.ConsoleConsumer", *place, *shown, "--isolation-level", "read_committed")
    found = sorted(
        (key, where, tuple(json.loads(value).values()))
        for where, key, value in (line.split("\t") for line in lines.splitlines() if "\t" in line)
    )
    assert [(key, row) for key, _, row in found] == [(str(row[0]), row) for row in ROWS]
    # Murmur2 of "1", "2" and "3", modulo 3.
    assert [where for _, where, _ in found] == ["Partition:0", "Partition:2", "Partition:2"]
    assert topic.rows("id, day, shop, amount") == ROWS
    assert "they have the same 3 rows" in project.verify()
    topic.send([{"id": 1, "day": "mon"}])
    assert "it has 4 rows, and the history says 3" in project.verify(status=1)


def test_a_key_of_several_columns_is_a_json_object(project, topic):
    project.define(files(), kafka(topic, key=["day", "id"]))
    project.run()
    assert min(message.key() for message in topic.messages()) == b'{"day":"mon","id":1}'


def test_no_consumer_sees_a_row_of_a_run_that_another_output_refuses(project, topic):
    (project.root / "out").mkdir()
    sql(project.database, "create table t (id integer check (id < 3), day text, shop text, amount integer)")
    project.define(files(), kafka(topic), table("t", "raw"))
    project.fanfold("run", project.job, status=1)
    assert topic.messages("read_uncommitted") == []


def test_a_run_of_several_transactions_arrives_once_however_long_its_recovery_waits(project):
    topic, ids = Topic(2), range(10, 410)
    project.put("raw/1.csv", *((n, "mon", "x" * 100_000, n) for n in ids))
    project.define(files(), kafka(topic, options={"transaction.timeout.ms": 4000}))
    project.fanfold("run", project.job, status=-9, env={"FANFOLD_FAIL_POINT": "kill@kafka.marked#2"})
    assert 0 < len(topic.rows()) < len(topic.rows(isolation="read_uncommitted")) < len(ids)
    open_ends = topic.ends()
    while topic.ends() == open_ends:
        time.sleep(0.2)
    project.fanfold("recover", project.job, status=-9, env={"FANFOLD_FAIL_POINT": "kill@kafka.committed"})
    project.fanfold("recover", project.job)
    assert topic.rows() == [(n,) for n in ids]
    for partition in range(2):
        own = [json.loads(message.value())["id"] for message in topic.messages() if message.partition() == partition]
        assert own == sorted(own)


@pytest.mark.parametrize("step", ["journal.outcome", "kafka.fenced", "kafka.sent", "kafka.marked"])
def test_a_driver_that_wakes_after_a_takeover_sends_nothing_more(project, topic, bucket, step):
    project.define(files(), kafka(topic), top=f'incremental = true\njournal = "{bucket.url}/journal"\nlease = "500ms"')
    with paused(project.fanfold, project.job, step) as resume:
        project.put("raw/2.csv", (4, "wed", "d", 40))
        project.run()
        resume()
    assert topic.rows() == [(1,), (2,), (3,), (4,)]


def test_what_the_topic_would_refuse_fails_before_the_outcome_or_goes_to_the_quarantine(project):
    topic = Topic(1, max_message_bytes=2000, cleanup_policy="compact")
    project.define(files(), kafka(topic, topic="absent"))
    assert "has no topic named absent" in project.refused()
    project.define(files(), kafka(topic))
    assert "is compacted, so it takes no message without a key" in project.refused()
    project.define(files(), kafka(topic, key="amount"))
    assert "a message's key is null" in project.refused()
    largest = 2000 - 128 - len('9{"id":100,"day":"d","shop":"","amount":9}')
    project.put("raw/2.csv", *((n, "d", "x" * (largest + (n == 120)), 9) for n in range(100, 121)))
    project.define(files(), kafka(topic, key="id"))
    said = project.refused()
    assert "pass the 1872 bytes" in said
    assert "2.csv, line" in said
    assert topic.messages("read_uncommitted") == []
    project.define(
        files(), validate(fits=["events"]), kafka(topic, ["clean"], key="amount"), folder("bad", "clean.rejected")
    )
    project.run()
    assert topic.rows() == [(n,) for n in [1, 3, *range(100, 120)]]
    assert project.in_folder("bad", "line, reason") == [(22, "refused"), (4, "refused")]


def test_a_lost_journal_or_a_topic_that_was_made_again_is_refused(project, topic):
    project.define(files(), kafka(topic))
    project.run()
    project.define(files(), kafka(topic), top='incremental = true\njournal = "other"')
    assert "holds earlier rows of this job" in project.refused()
    project.define(files(), kafka(topic))
    topic.delete()
    topic.create()
    assert "output `events`" in project.refused()
    project.run("--force")
    assert topic.rows("id, day, shop, amount") == ROWS


def test_avro_is_read_by_confluents_client_and_an_incompatible_schema_sends_nothing(project, topic):
    values = "cast(id as smallint) as id, shop, 1.25::decimal(20,2) as price, date '2026-03-01' as day, [id] as ids"
    values += ", timestamptz '2026-03-01 10:00:00.000001Z' as at"
    with schema_registry() as registry:
        output = kafka(topic, ["typed"], format="avro", registry=registry)
        project.define(files(), query("typed", f"select {values} from raw"), output, folder("lake", "typed"), top="")
        project.run()
        assert "they have the same 3 rows" in project.verify()
        project.put("raw/1.csv", (4, "wed", "d", 40))
        project.define(files(), query("typed", f"select {values}, 1 as extra from raw"), output, top="")
        assert "incompatible" in project.refused("--force")
        project.define(files(), query("typed", f"select {values}, amount from raw"), output, top="")
        project.run("--force")
        decode = AvroDeserializer(SchemaRegistryClient({"url": registry}), conf={"subject.name.strategy.type": "TOPIC"})
        found = [decode(message.value(), SerializationContext(topic.name, "value")) for message in topic.messages()]
    same = {"price": Decimal("1.25"), "day": date(2026, 3, 1), "at": datetime(2026, 3, 1, 10, 0, 0, 1, UTC)}
    expected = [{"id": n, "shop": shop, "ids": [n], **same} for n, _, shop, _ in ROWS]
    assert sorted(found, key=lambda row: row["id"]) == [
        *expected,
        {"id": 4, "shop": "d", "ids": [4], "amount": 40, **same},
    ]


def test_tls_and_sasl_work_with_just_the_manuals_permissions_and_no_password_is_shown(project, topic):
    _, secure, authority = started("FANFOLD_TEST_KAFKA")
    incoming, password = Topic(), KAFKA_USERS["ann"]
    incoming.send([{"id": 1}])
    project.write("ca.pem", Path(authority).read_text())

    def define(password=password, ca='ssl.ca.location = "ca.pem"'):
        options = f'security.protocol = "SASL_SSL"\nsasl.mechanism = "PLAIN"\nsasl.username = "ann"\n{ca}\n'
        options += f'"sasl.password" = "{password}"\nsocket.timeout.ms = 30000\n'
        source = part("sources", "raw", type="kafka", brokers=[secure], topic=incoming.name, schema="id int")
        project.define(
            source, "[sources.raw.options]", options, kafka(topic, brokers=secure), "[outputs.events.options]", options
        )

    def refused(status=1):
        said = project.refused("-vv", status=status)
        assert "s3cret" not in said
        return said

    def grant(name, *operations, kind=ResourceType.TOPIC, pattern=ResourcePatternType.LITERAL):
        allow = AclPermissionType.ALLOW
        acls = [AclBinding(kind, name, pattern, "User:ann", "*", AclOperation[word], allow) for word in operations]
        wait_for(topic.admin.create_acls(acls))
        time.sleep(0.3)

    define(password="wrong-s3cret")
    assert "check sasl.mechanism, sasl.username and sasl.password" in refused()
    define(ca="")
    assert "certificate verify failed" in refused()
    for option in ['isolation.level = "read_uncommitted"', 'ssl.key.pem = "s3cret"\nssl.nonsense = 1']:
        define(ca=option)
        assert "the option `" in refused(status=2)
    define()
    assert "authorization failed" in refused()
    grant(incoming.name, "READ")
    grant(topic.name, "DESCRIBE")
    assert "may not write to topic" in refused()
    grant(topic.name, "WRITE")
    assert "grant the user DescribeConfigs" in refused()
    grant(topic.name, "DESCRIBE_CONFIGS")
    grant("_fanfold_commits", "CREATE", "READ", "WRITE", "DESCRIBE_CONFIGS")
    assert "Transactional Id authorization failed" in refused()
    assert topic.messages("read_uncommitted") == []
    grant("fanfold-", "WRITE", kind=ResourceType.TRANSACTIONAL_ID, pattern=ResourcePatternType.PREFIXED)
    project.run()
    assert topic.rows() == [(1,)]
    assert b"s3cret" not in b"".join(project.stored(".fanfold").values())
