"""Kill a following job at random moments and restart Kafka and Cassandra, while transactions arrive in a topic.

It starts its own servers. At the end, another topic, Cassandra, PostgreSQL and a Delta table must each hold every good
committed message exactly once, and the quarantine every bad one. The job must never have ended by itself.
"""

import itertools
import json
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from confluent_kafka import KafkaException

from lab import java_servers, servers
from lab.command import Fanfold
from lab.keyspaces import connect, new_keyspace
from lab.readers import delta_rows, read_folder, sql
from lab.topics import Topic
from lab.upheaval import Upheaval, arguments, compare, report

ROWS_AT_ONCE = 25


@contextmanager
def arriving(topic: Topic) -> Iterator[None]:
    """Send transactions while the block lasts, and abort every fourth. No id is sent twice."""
    ending, batches = threading.Event(), itertools.count()

    def send() -> None:
        producer = topic.producer(transactional_id="arrivals")
        while not ending.wait(0.1):
            batch = next(batches)
            numbers = range(batch * ROWS_AT_ONCE, (batch + 1) * ROWS_AT_ONCE)
            producer.begin_transaction()
            topic.send(({"id": n, "cents": -1 if n % 31 == 7 else n * 7 % 1000 + 1} for n in numbers), producer)
            (producer.abort_transaction if batch % 4 == 3 else producer.commit_transaction)(30)

    def keep_sending() -> None:
        while not ending.is_set():
            with suppress(KafkaException, AssertionError):
                send()

    sender = threading.Thread(target=keep_sending)
    sender.start()
    try:
        yield
    finally:
        ending.set()
        sender.join()


class KafkaChaos(Upheaval):
    job_file = Path(__file__).with_suffix(".toml")

    def __init__(self, stack: ExitStack, seed: int) -> None:
        super().__init__(stack, seed)
        kafka, cassandra = (
            stack.enter_context(java_servers.kafka()),
            stack.enter_context(java_servers.cassandra(is_durable=True)),
        )
        self.servers, self.database = (
            {"Kafka": kafka, "Cassandra": cassandra},
            stack.enter_context(servers.postgres()).url,
        )
        self.incoming, self.clean = (Topic(brokers=kafka.brokers, name=name) for name in ("incoming", "clean"))
        with new_keyspace(cassandra.url) as keyspace:
            self.keyspace = keyspace.url
        places = {"BROKERS": kafka.brokers, "CASSANDRA_URL": self.keyspace, "POSTGRES_URL": self.database}
        self.fanfold, self.arrivals = Fanfold(places | {"FOLDER": str(self.folder)}), arriving(self.incoming)

    def drain_and_check(self) -> None:
        # This ends a transaction that an outage left open. What the brokers then show as committed is the truth.
        self.incoming.producer(transactional_id="arrivals")
        sent = self.incoming.rows("id, cents")
        good, bad = [row for row in sent if row[1] > 0], [row for row in sent if row[1] <= 0]
        self.job.until(lambda: sql(self.database, "select count(*) from sales")[0][0] >= len(good), every=0.2)
        # Anything that would be loaded twice gets the time to be.
        time.sleep(1)
        self.count(self.job.finish().runs)

        compare("the topic", self.clean.rows("id, cents"), good)
        with connect(self.keyspace) as session:
            compare("Cassandra", map(tuple, session.execute("select id, cents from sales")), good)
        compare("PostgreSQL", sql(self.database, "select id, cents from sales"), good)
        compare("Delta", delta_rows(self.folder / "out/lake", "id, cents"), good)
        rejected = map(json.loads, read_folder(self.folder / "out/quarantine", "jsonl")["record"].to_pylist())
        compare("the quarantine", ((row["id"], row["cents"]) for row in rejected), bad)
        self.fanfold("verify", self.job_file, env={"PARALLELISM": "auto"})
        self.tally["committed messages"] = len(sent)
        self.tally["aborted messages"] = len(self.incoming.messages("read_uncommitted")) - len(sent)


def run_chaos(kills: int, restarts: int, longest_outage: float, seed: int) -> Counter[str]:
    with ExitStack() as stack:
        return KafkaChaos(stack, seed).run(kills, restarts, longest_outage)


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    report(run_chaos(args.kills, args.restarts, args.longest_outage, args.seed))
