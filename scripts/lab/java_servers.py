"""Apache Kafka and Apache Cassandra from their makers' jars, on loopback with small heaps."""

import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from lab.places import server
from lab.servers import free_port, make_certificates

START_SECONDS = 180
# The quick compiler alone starts a server in half the time. Benchmarks leave this out.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
KAFKA_USERS = {"ann": "ann-s3cret", "bob": "bob-s3cret"}
OPENED_MODULES = [
    *(
        f"java.base/{name}"
        for name in ["java.io", "java.lang", "java.lang.reflect", "java.net", "java.nio", "java.util"]
    ),
    *(f"java.base/jdk.internal.{name}" for name in ["misc", "ref", "loader", "math", "module", "reflect"]),
    *["java.base/java.util.concurrent", "java.base/java.util.concurrent.atomic", "java.base/sun.nio.ch"],
    *["java.rmi/sun.rmi.registry", "java.rmi/sun.rmi.server", "java.sql/java.sql"],
    *["java.management.rmi/com.sun.jmx.remote.internal.rmi", "jdk.management/com.sun.management.internal"],
]


def jars(name: str) -> Path:
    """Where scripts/setup.sh puts them."""
    return Path(server("FANFOLD_JARS")) / name


def kafka_tool(name: str, *args: str) -> str:
    """Run one of Kafka's own command-line tools."""
    command = ["java", "-Dfile.encoding=UTF-8", "-cp", f"{jars('kafka')}/*", f"org.apache.kafka.tools.{name}", *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class JavaServer:
    """It keeps its ports and its data when it is stopped and started again."""

    def __init__(self, folder: Path, command: list[str], is_ready: Callable[[], bool]) -> None:
        self._log, self._command, self._is_ready = folder / "log", command, is_ready
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=self._log.parent)
        deadline = time.monotonic() + START_SECONDS
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start:\n{self._log.read_text()[-4000:]}")
            time.sleep(0.2)

    def stop(self) -> None:
        """Stop as a crash would."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()


Server = TypeVar("Server", bound=JavaServer)


class Kafka(JavaServer):
    """One node in KRaft mode. Anyone may do anything at `brokers`; at `secure`, KAFKA_USERS need TLS, SASL and ACLs."""

    def __init__(self, folder: Path, java_options: list[str]) -> None:
        plain, secure, controller = free_port(), free_port(), free_port()
        self.brokers, self.secure = f"127.0.0.1:{plain}", f"localhost:{secure}"
        self.authority = write_identity(folder)
        users = " ".join(f'user_{name}="{password}"' for name, password in KAFKA_USERS.items())
        login = "org.apache.kafka.common.security.plain.PlainLoginModule"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.brokers},SASL_SSL://127.0.0.1:{secure},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.brokers},SASL_SSL://{self.secure}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f"{login} required {users};",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "server.pem",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "log.dirs": folder / "data",
            "log.index.size.max.bytes": 1 << 16,
            "log.cleaner.backoff.ms": 300,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
            "group.initial.rebalance.delay.ms": 0,
            # A node that was killed may register again only once its session has ended.
            "broker.session.timeout.ms": 6000,
            "broker.heartbeat.interval.ms": 500,
        }
        file = folder / "server.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        java = ["java", *java_options, "-cp", f"{jars('kafka')}/*"]
        storage = ["kafka.tools.StorageTool", "format", "-c", str(file), "-t", os.urandom(11).hex()[:21] + "A"]
        subprocess.run([*java, *storage], check=True, capture_output=True)
        super().__init__(
            folder, [*java, "kafka.Kafka", str(file)], lambda: is_listening(plain) and is_listening(secure)
        )


class Cassandra(JavaServer):
    """One node that asks for passwords, and takes TLS too. A durable one syncs its commit log before it answers."""

    def __init__(self, folder: Path, java_options: list[str], is_durable: bool) -> None:
        port, storage = free_port(), free_port()
        self.url = f"cassandra://cassandra:cassandra@127.0.0.1:{port}"
        self.authority = write_identity(folder)
        seeds = {
            "class_name": "org.apache.cassandra.locator.SimpleSeedProvider",
            "parameters": [{"seeds": f"127.0.0.1:{storage}"}],
        }
        tls = {"ssl_context_factory": {"class_name": "org.apache.cassandra.security.PEMBasedSslContextFactory"}}
        periodic = {"commitlog_sync": "periodic", "commitlog_sync_period": "10000ms"}
        settings = ({"commitlog_sync": "batch"} if is_durable else periodic) | {
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "seed_provider": [seeds],
            "num_tokens": 4,
            "listen_address": "127.0.0.1",
            "rpc_address": "127.0.0.1",
            "storage_port": storage,
            "native_transport_port": port,
            "authenticator": "PasswordAuthenticator",
            "authorizer": "CassandraAuthorizer",
            "client_encryption_options": tls | {"enabled": True, "optional": True, "keystore": f"{folder}/server.pem"},
            "auto_snapshot": False,
            "write_request_timeout": "20s",
            "read_request_timeout": "20s",
        }
        # JSON is YAML too.
        (folder / "cassandra.yaml").write_text(json.dumps(settings))
        properties = {
            "config": f"file://{folder}/cassandra.yaml",
            "storagedir": folder,
            "skip_wait_for_gossip_to_settle": 0,
            "ring_delay_ms": 0,
            "superuser_setup_delay_ms": 0,
            "auth_bcrypt_gensalt_log2_rounds": 4,
            "test.flush_local_schema_changes": json.dumps(is_durable),
        }
        (folder / "logback.xml").write_text(
            '<configuration><appender name="out" class="ch.qos.logback.core.ConsoleAppender"><encoder>'
            "<pattern>%m%n</pattern></encoder></appender>"
            '<root level="WARN"><appender-ref ref="out"/></root></configuration>'
        )
        command = [
            *["java", *java_options, f"-javaagent:{next(jars('cassandra').glob('jamm-*'))}"],
            *(f"--add-opens={module}=ALL-UNNAMED" for module in OPENED_MODULES),
            *(f"-Dcassandra.{name}={value}" for name, value in properties.items()),
            *["-Dcassandra-foreground=yes", f"-Dlogback.configurationFile={folder}/logback.xml"],
            *["-cp", f"{jars('cassandra')}/*", "org.apache.cassandra.service.CassandraDaemon"],
        ]
        super().__init__(folder, command, lambda: is_listening(port) and self._takes_login())

    def _takes_login(self) -> bool:
        from lab.keyspaces import connect

        with suppress(Exception), connect(self.url):
            return True
        return False


def write_identity(folder: Path) -> Path:
    """Write server.pem, and return the file of the authority that signed it."""
    authority = make_certificates(folder, "DNS:localhost,IP:127.0.0.1")
    (folder / "server.pem").write_text((folder / "server.key").read_text() + (folder / "server.crt").read_text())
    return authority


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _running(make: Callable[[Path], Server]) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        made = make(Path(folder))
        try:
            made.start()
            yield made
        finally:
            made.stop()


def kafka(*, for_speed: bool = False) -> AbstractContextManager[Kafka]:
    return _running(lambda folder: Kafka(folder, ["-Xmx1g"] if for_speed else ["-Xmx512m", *QUICK_START]))


def cassandra(*, for_speed: bool = False, is_durable: bool = False) -> AbstractContextManager[Cassandra]:
    return _running(
        lambda folder: Cassandra(folder, ["-Xmx2g"] if for_speed else ["-Xmx768m", *QUICK_START], is_durable)
    )


@contextmanager
def on_demand(start: Callable[[], str]) -> Iterator[str]:
    """Yield an address whose first connection calls `start`. Each is answered with what that returned."""

    def answer() -> None:
        said = None
        with suppress(OSError):
            while True:
                with listener.accept()[0] as asker, suppress(OSError):
                    try:
                        said = said or start()
                    except Exception as failure:
                        said = f"error: {failure}"
                    asker.sendall(said.encode())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def started(variable: str) -> list[str]:
    """Have the shared server started if it is not, and give its addresses and the file of its authority."""
    host, port = server(variable).split(":")
    with socket.create_connection((host, int(port))) as starter, starter.makefile() as answer:
        said = answer.read()
    if said.startswith("error"):
        raise RuntimeError(said)
    return said.splitlines()
