"""Packs what a job has stored, and puts it back for a later version to open.

An archive holds the job's folder as the binary left it, and `servers.json` for what it left on a server. A journal
records where its rows go, so the folder returns to the same path, and the names of servers are replaced by those of
today's. Nothing else in it is changed.
"""

import base64
import fcntl
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import xxhash

from lab.command import Ended, Fanfold
from lab.places import Bucket, new_database, server
from lab.readers import sql, tables
from lab.servers import postgres_programs

HOME = Path("/tmp/fanfold-stored")
JOURNAL = HOME / ".fanfold/stored"


@dataclass
class Site:
    """The folder `HOME`, and at most one place on a server."""

    fanfold: Fanfold = field(default_factory=Fanfold)
    database: str | None = None
    bucket: Bucket | None = None

    def __call__(self, command: str, *flags: str, status: int | None = 0, **env: str) -> Ended:
        return self.fanfold(command, HOME / "job.toml", "--json", *flags, status=status, env=env)

    def names(self) -> list[str]:
        """What a journal calls this place."""
        if self.bucket:
            return [self.bucket.name, self.bucket.aws["AWS_ENDPOINT_URL"]]
        if not self.database:
            return []
        url = urlsplit(self.database)
        if url.scheme == "postgres":
            query = """select 'postgres:' || system_identifier || ':' || oid
                from pg_control_system(), pg_database where datname = current_database()"""
            identity = sql(self.database, query)[0][0]
        else:
            ids = sql(self.database, "show variables where variable_name in ('server_uuid', 'server_uid')")
            identity = (ids or sql(self.database, "select 0, concat(@@hostname, ':', @@port, ':', @@datadir)"))[0][1]
        return [identity, f"{url.hostname}:{url.port}", url.path[1:]]


@contextmanager
def new_site(case: str) -> Iterator[Site]:
    """An empty site with the server that the case's name ends in, if any. Only one exists at a time."""
    turn = os.open(HOME.parent, os.O_RDONLY)
    fcntl.flock(turn, fcntl.LOCK_EX)
    try:
        shutil.rmtree(HOME, ignore_errors=True)
        HOME.mkdir(mode=0o700)
        kind = case.rpartition("-")[2]
        if kind in ("postgres", "mysql"):
            with new_database(server(f"FANFOLD_TEST_{kind.upper()}")) as url:
                yield Site(Fanfold({"DATABASE_URL": url}), database=url)
        elif kind == "s3":
            bucket = Bucket(server("FANFOLD_TEST_S3"))
            yield Site(Fanfold(bucket.aws | {"LAKE": bucket.url}), bucket=bucket)
        else:
            yield Site()
    finally:
        shutil.rmtree(HOME, ignore_errors=True)
        os.close(turn)


def pack(site: Site, archive: Path) -> None:
    """Spoils the site: the bytes of a pending upload can be read only by completing it."""
    held: dict[str, Any] = {"names": site.names()}
    if site.database:
        held["statements"] = _dump(site.database)
    if site.bucket:
        held["objects"] = _drain(site.bucket)
    (HOME / "servers.json").write_text(json.dumps(held, indent=1))
    shutil.make_archive(str(archive.with_suffix("")), "zip", HOME)


def unpack(archive: Path, site: Site) -> None:
    shutil.unpack_archive(archive, HOME)
    held = json.loads((HOME / "servers.json").read_text())
    renamed = dict(zip(held["names"], site.names(), strict=True))
    if site.database:
        for statement in held["statements"]:
            # MySQL's `_fanfold_commits` names each table with its database.
            sql(site.database, re.sub(r"test_\w{12}", lambda name: renamed.get(name[0], name[0]), statement))
    if site.bucket:
        renamed |= _refill(site.bucket, held["objects"])
    if renamed:
        _rename_in_records(renamed)


def _dump(url: str) -> list[str]:
    if url.startswith("postgres"):
        program = (postgres_programs() or Path()) / "pg_dump"
        text = subprocess.check_output([program, "--inserts", "--no-owner", url], text=True)
        lines = [line for line in text.splitlines() if line and not line.startswith(("--", "\\", "SET ", "SELECT "))]
        return ["\n".join(lines)]
    statements = []
    for table in sorted(tables(url)):
        statements.append(sql(url, f"show create table `{table}`")[0][1])
        values = ", ".join(f"quote(`{column[0]}`)" for column in sql(url, f"show columns from `{table}`"))
        rows = sql(url, f"select concat_ws(', ', {values}) from `{table}`")
        statements += [f"insert into `{table}` values ({row})" for (row,) in rows]
    return statements


def _drain(bucket: Bucket) -> list[dict[str, Any]]:
    uploads = {}
    for key in bucket.pending_uploads():
        (upload,) = bucket.client.list_multipart_uploads(Bucket=bucket.name, Prefix=key)["Uploads"]
        where = {"Bucket": bucket.name, "Key": key, "UploadId": upload["UploadId"]}
        (part,) = bucket.client.list_parts(**where)["Parts"]
        parts = [{"ETag": part["ETag"], "PartNumber": 1}]
        bucket.client.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})
        uploads[key] = _recorded_upload_id(key)
    return [
        {
            "key": key,
            "upload": uploads.get(key),
            "metadata": bucket.client.head_object(Bucket=bucket.name, Key=key)["Metadata"],
            "content": base64.b64encode(bucket.get(key)).decode(),
        }
        for key in bucket.keys()
    ]


def _recorded_upload_id(key: str) -> str:
    """MinIO may spell an upload's id in a listing otherwise than it did to its creator."""
    found: list[str] = []

    def note(entry: dict[str, Any]) -> dict[str, Any]:
        if "parts" in entry and key.endswith(entry["key"]):
            found.append(entry["id"])
        return entry

    for record in JOURNAL.glob("records/*.outcome.json"):
        json.loads(record.read_text(), object_hook=note)
    return found[0]


def _refill(bucket: Bucket, objects: list[dict[str, Any]]) -> dict[str, str]:
    """Gives the new id of each pending upload, by its old one."""
    ids = {}
    for stored in objects:
        where, content = {"Bucket": bucket.name, "Key": stored["key"]}, base64.b64decode(stored["content"])
        if stored["upload"]:
            upload = bucket.client.create_multipart_upload(**where, Metadata=stored["metadata"])["UploadId"]
            bucket.client.upload_part(**where, UploadId=upload, PartNumber=1, Body=content)
            ids[stored["upload"]] = upload
        else:
            bucket.client.put_object(**where, Metadata=stored["metadata"], Body=content)
    return ids


def _rename_in_records(renamed: Mapping[str, str]) -> None:
    """Seals each changed record again, as docs/journal.md describes."""
    first, *records = sorted(JOURNAL.glob("records/*.json"))
    journal_id = json.loads(first.read_text())["record"]["id"]
    for path in records:
        text = original = path.read_text().rstrip().partition('"record":')[2].removesuffix("}")
        for old, new in renamed.items():
            text = text.replace(old, new)
        if text != original:
            checksum = xxhash.xxh3_128_hexdigest(f"{journal_id}\n{path.name}\n{text}".encode())
            path.write_text(f'{{"version":1,"checksum":"{checksum}","record":{text}}}\n')
