"""Cassandra keyspaces, written and read with its makers' Python driver."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster
from cassandra.policies import ConstantReconnectionPolicy

from lab.java_servers import started


@contextmanager
def connect(url: str) -> Iterator[Any]:
    parts = urlsplit(url)
    login = PlainTextAuthProvider(parts.username, parts.password)
    patience = {
        "connect_timeout": 30,
        "control_connection_timeout": 30,
        "reconnection_policy": ConstantReconnectionPolicy(0.5, None),
    }
    with Cluster(
        [parts.hostname], parts.port, auth_provider=login, protocol_version=4, schema_metadata_enabled=False, **patience
    ) as cluster:
        session = cluster.connect(parts.path[1:] or None)
        session.default_timeout = 60
        yield session


class Keyspace:
    def __init__(self, server_url: str, session: Any) -> None:
        self.name, self.session = f"k{secrets.token_hex(6)}", session
        self.url = f"{server_url}/{self.name}"
        self(f"create keyspace {self.name} with replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}")
        session.set_keyspace(self.name)

    def __call__(self, statement: str) -> list[tuple[Any, ...]]:
        return sorted(map(tuple, self.session.execute(statement)), key=repr)

    def tables(self) -> set[str]:
        return {
            name for (name,) in self(f"select table_name from system_schema.tables where keyspace_name = '{self.name}'")
        }

    def rows(self, table: str, columns: str) -> list[tuple[Any, ...]]:
        return sorted(self(f"select {columns} from {table}")) if table in self.tables() else []


@contextmanager
def new_keyspace(server_url: str | None = None) -> Iterator[Keyspace]:
    """On the shared server, unless a URL names another."""
    server_url = server_url or started("FANFOLD_TEST_CASSANDRA")[0]
    with connect(server_url) as session:
        yield Keyspace(server_url, session)
