"""Kafka topics, written and read with Confluent's client."""

import json
import secrets
import time
from collections.abc import Iterable
from contextlib import closing
from decimal import Decimal
from functools import cache
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from lab.java_servers import started

PATIENCE_SECONDS = 60


def settings(brokers: str) -> dict[str, Any]:
    quiet = {"enable.metrics.push": False, "log_level": 0, "allow.auto.create.topics": False}
    return quiet | {"bootstrap.servers": brokers, "reconnect.backoff.max.ms": 500}


@cache
def admin(brokers: str) -> Any:
    return AdminClient(settings(brokers))


def wait_for(results: dict[Any, Any]) -> None:
    for result in results.values():
        result.result(PATIENCE_SECONDS)


class Topic:
    """A new topic, on the shared server unless `brokers` names another. Its settings have `_` for `.`."""

    def __init__(
        self, partitions: int = 3, *, brokers: str | None = None, name: str | None = None, **config: object
    ) -> None:
        self.brokers = brokers or started("FANFOLD_TEST_KAFKA")[0]
        self.name, self.partitions, self.admin = name or f"t{secrets.token_hex(6)}", partitions, admin(self.brokers)
        self._config = {name.replace("_", "."): str(value) for name, value in config.items()}
        self.create()

    def create(self) -> None:
        wait_for(self.admin.create_topics([NewTopic(self.name, self.partitions, 1, config=self._config)]))
        self.await_leaders()

    def delete(self) -> None:
        wait_for(self.admin.delete_topics([self.name]))
        while self.name in self.admin.list_topics(timeout=PATIENCE_SECONDS).topics:
            time.sleep(0.05)

    def await_leaders(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                # The client would remember for a while that there was no such topic.
                self.admin.list_topics(self.name, PATIENCE_SECONDS)
                self.ends()
                return
            except KafkaException:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def ends(self) -> list[int]:
        asked = {TopicPartition(self.name, number): OffsetSpec.latest() for number in range(self.partitions)}
        return [answer.result().offset for answer in self.admin.list_offsets(asked, request_timeout=2).values()]

    def producer(self, **config: object) -> Any:
        own = {name.replace("_", "."): value for name, value in config.items()}
        producer = Producer(settings(self.brokers) | {"enable.idempotence": True, "retry.backoff.ms": 10} | own)
        producer.list_topics(self.name, PATIENCE_SECONDS)
        if "transactional_id" in config:
            producer.init_transactions(PATIENCE_SECONDS)
        return producer

    def send(self, values: Iterable[Any], producer: Any = None, **fields: Any) -> None:
        """A dict is sent as JSON. Without a `partition`, they are dealt out in turn."""
        producer, failures = producer or self.producer(), []
        for number, value in enumerate(values):
            body = json.dumps(value) if isinstance(value, dict) else value
            place = {"partition": number % self.partitions} | fields
            producer.produce(self.name, body, on_delivery=lambda error, _: failures.append(error), **place)
        if producer.flush(PATIENCE_SECONDS) or any(failures):
            raise AssertionError(f"not sent: {next(filter(None, failures), 'timed out')}")

    def messages(self, isolation: str = "read_committed") -> list[Any]:
        """All that a consumer gets now, in order within each partition."""
        own = {"group.id": "lab", "enable.auto.commit": False, "enable.partition.eof": True, "fetch.wait.max.ms": 5}
        own |= {"isolation.level": isolation, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 5}
        with closing(Consumer(settings(self.brokers) | own)) as consumer:
            consumer.list_topics(self.name, PATIENCE_SECONDS)
            consumer.assign([TopicPartition(self.name, number, 0) for number in range(self.partitions)])
            found, ended = [], set[int]()
            while len(ended) < self.partitions:
                message = consumer.poll(PATIENCE_SECONDS)
                if not message.error():
                    found.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    ended.add(message.partition())
                else:
                    raise KafkaException(message.error())
        return sorted(found, key=lambda message: (message.partition(), message.offset()))

    def rows(self, columns: str = "id", isolation: str = "read_committed") -> list[tuple[Any, ...]]:
        values = (json.loads(message.value(), parse_float=Decimal) for message in self.messages(isolation))
        return sorted(tuple(value[name] for name in columns.split(", ")) for value in values)
