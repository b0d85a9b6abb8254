"""Reads what a job wrote with other people's clients."""

import base64
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

BUCKET = "lake"


def aws_variables(endpoint: str) -> dict[str, str]:
    """Settings that reach a test server and nothing else."""
    return {
        "AWS_ACCESS_KEY_ID": "testkey",
        "AWS_SECRET_ACCESS_KEY": "testsecret123",
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def s3_client(aws: Mapping[str, str]) -> Any:
    import boto3

    return boto3.client(
        "s3",
        endpoint_url=aws["AWS_ENDPOINT_URL"],
        region_name=aws["AWS_REGION"],
        aws_access_key_id=aws["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=aws["AWS_SECRET_ACCESS_KEY"],
    )


def s3_filesystem(aws: Mapping[str, str]) -> Any:
    import pyarrow.fs

    return pyarrow.fs.S3FileSystem(
        access_key=aws["AWS_ACCESS_KEY_ID"],
        secret_key=aws["AWS_SECRET_ACCESS_KEY"],
        region=aws["AWS_REGION"],
        endpoint_override=aws["AWS_ENDPOINT_URL"],
    )


def azure_variables(endpoint: str) -> dict[str, str]:
    key = base64.b64encode(b"testsecret123").decode()
    return {"AZURE_STORAGE_ACCOUNT_NAME": "lab", "AZURE_STORAGE_ACCOUNT_KEY": key, "AZURE_STORAGE_ENDPOINT": endpoint}


def azure_client(endpoint: str) -> Any:
    from azure.storage.blob import BlobServiceClient

    name, key, _ = azure_variables(endpoint).values()
    return BlobServiceClient(endpoint, {"account_name": name, "account_key": key}, retry_total=0)


def delta_table(path: str | Path, variables: Mapping[str, str] | None = None, version: int | None = None) -> Any:
    """A `deltalake` table, or None if there is none. A URL needs its server's variables."""
    from deltalake import DeltaTable
    from deltalake.exceptions import TableNotFoundError

    lead = {"s3": "AWS_", "az": "AZURE_"}.get(str(path).split("://")[0])
    options = {name: value for name, value in (variables or {}).items() if lead and name.startswith(lead)}
    if not lead and not Path(path, "_delta_log").exists():
        return None
    try:
        return DeltaTable(str(path), version, options | {"allow_http": "true"} if lead else None)
    except TableNotFoundError:
        return None


def delta_rows(path: str | Path, columns: str, variables: Mapping[str, str] | None = None) -> list[tuple[Any, ...]]:
    table = delta_table(path, variables)
    rows = table.to_pyarrow_table().to_pylist() if table else []
    return sorted((tuple(row[name] for name in columns.split(", ")) for row in rows), key=repr)


def read_folder(path: str | Path, file_format: str, aws: Mapping[str, str] | None = None) -> Any:
    """Read an output folder or `s3://` prefix as a pyarrow table; a missing one is an empty table."""
    import pyarrow
    import pyarrow.dataset

    filesystem = s3_filesystem(aws) if aws and str(path).startswith("s3://") else None
    file_format = {"jsonl": "json"}.get(file_format, file_format)
    try:
        where = str(path).removeprefix("s3://")
        dataset = pyarrow.dataset.dataset(where, format=file_format, filesystem=filesystem, partitioning="hive")
    except FileNotFoundError:
        return pyarrow.table({})
    return dataset.to_table()


def sql(url: str, statement: str) -> list[tuple[Any, ...]]:
    """Run one statement on SQLite, PostgreSQL or MariaDB, and commit it."""
    with closing(connect(url)) as connection:
        cursor = connection.cursor()
        cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else []


def tables(url: str) -> set[str]:
    if url.startswith("sqlite://"):
        if not Path(url.removeprefix("sqlite://")).exists():
            return set()
        query = "select name from sqlite_master where type = 'table'"
    else:
        schema = "database()" if url.startswith("mysql://") else "current_schema()"
        query = f"select table_name from information_schema.tables where table_schema = {schema}"
    return {name for (name,) in sql(url, query)}


def connect(url: str) -> Any:
    """A connection that commits each statement."""
    if url.startswith("sqlite://"):
        return sqlite3.connect(url.removeprefix("sqlite://"), isolation_level=None)
    if url.startswith("mysql://"):
        import pymysql

        parts = urlsplit(url)
        port, database = parts.port or 3306, parts.path[1:]
        # Setting up TLS takes longer than most tests' queries.
        return pymysql.connect(
            host=parts.hostname, port=port, user=parts.username, database=database, autocommit=True, ssl_disabled=True
        )
    import psycopg

    return psycopg.connect(url, autocommit=True)
