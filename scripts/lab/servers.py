"""Throw-away servers on loopback. Each is stopped, and its data removed, when its block ends."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from lab.readers import BUCKET, aws_variables, azure_client, azure_variables, s3_client, sql

IS_ROOT = os.geteuid() == 0
ACCESS_RULES = """
local all all trust
local replication all trust
host all postgres 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
"""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def postgres_programs() -> Path | None:
    """The folder of initdb and pg_ctl, which Debian keeps off the PATH."""
    on_path = shutil.which("initdb")
    candidates = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return next((path.parent for path in reversed(candidates) if path.with_name("postgres").exists()), None)


def make_certificates(folder: Path, names: str = "DNS:localhost") -> Path:
    """Write server.crt and server.key for these names, and return the file of the authority that signed them."""

    def request(name: str, *options: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", "-days", "2", *key, "-out", f"{name}.crt", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    request("ca", "-subj", "/CN=fanfold test authority")
    extensions = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=critical,CA:FALSE"]
    request("server", "-subj", "/CN=localhost", "-CA", "ca.crt", "-CAkey", "ca.key", *extensions)
    return folder / "ca.crt"


class Postgres:
    """A server with default settings, on which every role but `postgres` needs a password."""

    def __init__(self, folder: Path, certificates: Path | None, wal_level: str = "replica") -> None:
        programs = postgres_programs()
        if programs is None:
            raise FileNotFoundError("PostgreSQL's initdb")
        self._programs = programs
        self._data = folder
        self.port = free_port()
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        self._options = f"-p {self.port} -h 127.0.0.1 -k {folder} -c wal_level={wal_level}"
        self._options += " -c ssl=on" if certificates else ""
        self._own(folder)
        self._call("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        (folder / "pg_hba.conf").write_text(ACCESS_RULES)
        for file in certificates.glob("server.*") if certificates else []:
            self._own(Path(shutil.copy(file, folder)))

    def follow(self, primary: "Postgres") -> None:
        """Replace the data of this stopped server, so that it starts as a standby."""
        shutil.rmtree(self._data)
        self._call("pg_basebackup", "-h", str(primary._data), "-p", str(primary.port), "-U", "postgres", "-RNcfast")

    def start(self) -> None:
        self._call("pg_ctl", "-w", "-l", f"{self._data}/log", "-o", self._options, "start")

    def stop(self) -> None:
        """Stop as a crash would."""
        if (self._data / "postmaster.pid").exists():
            self._call("pg_ctl", "-w", "-m", "immediate", "stop")

    def _call(self, program: str, *args: str) -> None:
        command = [str(self._programs / program), "-D", str(self._data), *args]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd="/", user="postgres" if IS_ROOT else None)

    @staticmethod
    def _own(path: Path) -> None:
        # PostgreSQL refuses to run as root.
        if IS_ROOT:
            shutil.chown(path, "postgres")


@contextmanager
def postgres(certificates: Path | None = None, wal_level: str = "replica") -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory() as data:
        server = Postgres(Path(data), certificates, wal_level)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def pgbouncer(url: str) -> Iterator[str]:
    """Yield the URL of the same database through a pool of four connections, in transaction mode."""
    server, port = urlsplit(url), free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "users").write_text(f'"{server.username}" ""\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={server.hostname} port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {folder}/users\npool_mode = transaction\ndefault_pool_size = 4\n"
            "server_round_robin = 1\n"
        )
        pooled = url.replace(f":{server.port}/", f":{port}/")
        with serving(["pgbouncer", *(["--user=postgres"] if IS_ROOT else []), f"{folder}/pgbouncer.ini"], {}):
            when_ready(lambda: sql(pooled, "select 1"))
            yield pooled


@contextmanager
def mysql(programs: Path, *options: str) -> Iterator[str]:
    """Yield the root URL of an empty database on MySQL itself."""
    port = free_port()
    with tempfile.TemporaryDirectory() as data:
        common = [str(programs / "mysqld"), "--no-defaults", f"--datadir={data}", *(["--user=root"] if IS_ROOT else [])]
        subprocess.run([*common, "--initialize-insecure"], check=True, capture_output=True)
        listen = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={data}/socket", "--mysqlx=OFF"]
        with serving([*common, *listen, *options], {}):
            when_ready(lambda: sql(f"mysql://root@127.0.0.1:{port}/mysql", "create database lab"))
            yield f"mysql://root@127.0.0.1:{port}/lab"


class Mariadb:
    """A server that keeps its port and its tables when it is stopped and started again."""

    def __init__(self, folder: Path) -> None:
        port = free_port()
        self.url = f"mysql://root@127.0.0.1:{port}/lab"
        common = ["--no-defaults", f"--datadir={folder}", *(["--user=root"] if IS_ROOT else [])]
        install = ["mariadb-install-db", *common, "--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True)
        listen = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        self._command = ["mariadbd", *common, *listen, "--character-set-server=utf8mb4"]
        self._running = ExitStack()

    def start(self) -> None:
        self._running.enter_context(serving(self._command, {}))
        when_ready(lambda: sql(self.url.replace("/lab", "/mysql"), "create database if not exists lab"))

    def stop(self) -> None:
        """Stop as a crash would."""
        self._running.close()


@contextmanager
def mariadb_server() -> Iterator[Mariadb]:
    """Yield a server that holds one empty database."""
    with tempfile.TemporaryDirectory() as data:
        server = Mariadb(Path(data))
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def mariadb() -> Iterator[str]:
    """Yield the root URL of a `mariadb_server`'s database."""
    with mariadb_server() as server:
        yield server.url


class Minio:
    """An S3 server, which keeps its port and its objects when it is stopped and started again."""

    def __init__(self, folder: Path) -> None:
        address = f"127.0.0.1:{free_port()}"
        self.endpoint = f"http://{address}"
        self._command = ["minio", "server", str(folder), "--address", address, "--quiet"]
        self._running = ExitStack()

    def start(self) -> None:
        aws = aws_variables(self.endpoint)
        settings = {
            "MINIO_ROOT_USER": aws["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": aws["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        self._running.enter_context(serving(self._command, settings))
        when_ready(s3_client(aws).list_buckets)

    def stop(self) -> None:
        """Stop as a crash would."""
        self._running.close()


@contextmanager
def minio_server() -> Iterator[Minio]:
    """Yield a server that holds one empty bucket, BUCKET."""
    with tempfile.TemporaryDirectory() as data:
        server = Minio(Path(data))
        try:
            server.start()
            when_ready(lambda: s3_client(aws_variables(server.endpoint)).create_bucket(Bucket=BUCKET))
            yield server
        finally:
            server.stop()


@contextmanager
def minio() -> Iterator[str]:
    """Yield the endpoint of a `minio_server`."""
    with minio_server() as server:
        yield server.endpoint


@contextmanager
def azurite() -> Iterator[str]:
    """Yield the endpoint of an account that holds one empty container, BUCKET, which anyone may list."""
    port = free_port()
    name, key, endpoint = azure_variables(f"http://127.0.0.1:{port}/lab").values()
    options = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), *options]
    with serving(command, {"AZURITE_ACCOUNTS": f"{name}:{key}"}):
        when_ready(lambda: azure_client(endpoint).create_container(BUCKET, public_access="container"))
        yield endpoint


class Nats:
    """A JetStream server, which keeps its port and its streams when it is stopped and started again."""

    def __init__(self, folder: Path, options: tuple[str, ...]) -> None:
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self._command = ["nats-server", "-js", "-sd", str(folder), "-a", "127.0.0.1", "-p", str(self.port), *options]
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        # The server restores its streams before it listens.
        when_ready(lambda: socket.create_connection(("127.0.0.1", self.port)).close())

    def stop(self, *, crash: bool = False) -> None:
        """Shut down in order, or as a crash would, which may lose messages that the server had acknowledged."""
        if self._process is not None:
            self._process.send_signal(signal.SIGKILL if crash else signal.SIGINT)
            self._process.wait()
            self._process = None


@contextmanager
def nats(*options: str) -> Iterator[Nats]:
    with tempfile.TemporaryDirectory() as data:
        server = Nats(Path(data), options)
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)


@contextmanager
def all_servers() -> Iterator[dict[str, str]]:
    """Yield the variables by which tests find each server."""
    with tempfile.TemporaryDirectory() as certificates:
        authority = make_certificates(Path(certificates))
        with (
            postgres(Path(certificates)) as database,
            mariadb() as mysql_url,
            minio() as endpoint,
            nats() as broker,
            azurite() as account,
        ):
            yield azure_variables(account) | {
                "FANFOLD_TEST_POSTGRES": database.url,
                "FANFOLD_TEST_POSTGRES_CA": str(authority),
                "FANFOLD_TEST_MYSQL": mysql_url,
                "FANFOLD_TEST_S3": endpoint,
                "FANFOLD_TEST_NATS": broker.url,
            }


@contextmanager
def serving(command: list[str], env: dict[str, str]) -> Iterator[None]:
    server = subprocess.Popen(command, env=os.environ | env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        server.kill()
        server.wait()


def when_ready(attempt: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while True:
        try:
            attempt()
            return
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
