"""Private databases and buckets on the shared test servers."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lab.readers import aws_variables, azure_client, azure_variables, read_folder, s3_client, sql


def server(variable: str) -> str:
    if variable not in os.environ:
        raise RuntimeError(f"{variable} is not set: run this through scripts/test")
    return os.environ[variable]


@contextmanager
def new_database(admin_url: str) -> Iterator[str]:
    """Yield the URL of an empty database on a PostgreSQL or MariaDB server."""
    name = f"test_{secrets.token_hex(6)}"
    sql(admin_url, f"create database {name}")
    try:
        yield f"{admin_url.rpartition('/')[0]}/{name}"
    finally:
        sql(admin_url, f"drop database {name}" + (" with (force)" if admin_url.startswith("postgres") else ""))


class Bucket:
    """A new, empty bucket."""

    def __init__(self, endpoint: str) -> None:
        self.name = f"test-{secrets.token_hex(6)}"
        self.url = f"s3://{self.name}"
        self.aws = aws_variables(endpoint)
        self.client = s3_client(self.aws)
        self.client.create_bucket(Bucket=self.name)

    def keys(self, prefix: str = "") -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def get(self, key: str) -> bytes:
        return bytes(self.client.get_object(Bucket=self.name, Key=key)["Body"].read())

    def pending_uploads(self) -> list[str]:
        """MinIO lists all uploads when given no prefix, though those of every bucket in some versions."""
        uploads = self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
        keys = {upload["Key"] for upload in uploads}
        return sorted(
            key for key in keys if self.client.list_multipart_uploads(Bucket=self.name, Prefix=key).get("Uploads")
        )

    def read(self, prefix: str, file_format: str) -> Any:
        return read_folder(f"{self.url}/{prefix}", file_format, self.aws)


class Container:
    """A new, empty container on Azurite."""

    def __init__(self) -> None:
        self.name, endpoint = f"test-{secrets.token_hex(6)}", server("AZURE_STORAGE_ENDPOINT")
        self.url, self.variables = f"az://{self.name}", azure_variables(endpoint)
        self.client = azure_client(endpoint).create_container(self.name)

    def keys(self, prefix: str = "") -> list[str]:
        return list(self.client.list_blob_names(name_starts_with=prefix))

    def get(self, key: str) -> bytes:
        return bytes(self.client.download_blob(key).readall())

    def pending_uploads(self, prefix: str = "") -> list[str]:
        every = {blob.name for blob in self.client.list_blobs(prefix, include=["uncommittedblobs"])}
        return sorted(every - set(self.keys(prefix)))

    def json_rows(self, prefix: str) -> list[dict[str, Any]]:
        return [json.loads(line) for key in self.keys(f"{prefix}/part-") for line in self.get(key).splitlines()]
