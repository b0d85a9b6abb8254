"""Other writers' Parquet gives the values that they meant, or the true cause."""

import base64
import uuid
from datetime import date

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest

from lab.project import Copying, Project, files, folder, query
from lab.readers import read_folder


@pytest.fixture
def path(tmp_path):
    (tmp_path / "raw").mkdir()
    return tmp_path / "raw/1.parquet"


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.define(files(schema=None), folder("rows", "raw"), top="")
    return project


def refusal(project):
    ended = project.fanfold("run", project.job, status=None)
    assert ended.status != 0 and read_folder(project.root / "out/rows", "parquet").num_rows == 0
    return " ".join(ended.stderr.split())


def test_an_interval_keeps_its_months(project, path):
    duckdb.sql(f"copy (select interval '14 months 3 days 2 hours' as span) to '{path}'")
    project.define(files(schema=None), query("q", "select span::text as span from raw"), folder("rows", "q"), top="")
    project.run()
    assert project.in_folder("rows", "span") == [("1 year 2 mons 3 days 02:00:00",)]


def test_an_old_date_in_sparks_legacy_calendar_is_rejected(fanfold, tmp_path, path):
    rows = pa.table({"id": [1, 2], "day": [date(1500, 6, 11), date(2024, 1, 31)]})
    keys = {"org.apache.spark.version": "3.5.0", "org.apache.spark.legacyDateTime": ""}
    pq.write_table(rows.replace_schema_metadata(keys), path)
    job = Copying(fanfold, tmp_path, type="file", path="raw")
    job.run()
    assert job.read() == [{"id": 2, "day": "2024-01-31"}]
    assert [(row["line"], row["reason"]) for row in job.read("rejected")] == [(1, "ambiguous_date")]


def test_a_uuid_declared_as_text_has_its_usual_spelling(project, path):
    value = str(uuid.UUID(int=0xA0EEBC99_9C0B_4EF8_BB6D_6BB9BD380A11))
    duckdb.sql(f"copy (select uuid '{value}' as id) to '{path}'")
    project.define(files(schema="id text"), folder("rows", "raw"), top="")
    project.run()
    assert project.in_folder("rows", "id") == [(value,)]


class PlainKeys(encryption.KmsClient):
    def wrap_key(self, key, master):
        return base64.b64encode(key)


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_an_encrypted_file_is_called_so(project, path, plaintext_footer):
    settings = encryption.EncryptionConfiguration("a", column_keys={"b": ["id"]}, plaintext_footer=plaintext_footer)
    keys = encryption.CryptoFactory(lambda _: PlainKeys())
    properties = keys.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    pq.write_table(pa.table({"id": [1]}), path, encryption_properties=properties)
    message = refusal(project)
    assert "encrypted" in message and "good copy" not in message


def test_integers_of_128_bits_are_named(project, path):

    polars.DataFrame({"id": polars.Series([1], dtype=polars.Int128)}).write_parquet(path)
    message = refusal(project)
    assert "128" in message and "good copy" not in message


@pytest.mark.parametrize("source", ["raw", "raw/*.parquet"])
def test_a_delta_table_is_not_read_as_its_files(project, path, source):
    pq.write_table(pa.table({"id": [1]}), path)
    project.write("raw/_delta_log/00000000000000000000.json", '{"remove":{"path":"1.parquet"}}\n')
    project.define(files(schema=None, path=source), folder("rows", "raw"), top="")
    message = refusal(project)
    assert "Delta Lake" in message and "`delta` source" in message


def test_files_of_writers_that_bent_the_format_give_pyarrows_rows_or_the_cause(fanfold, tmp_path, shared):
    found = sorted((shared / "formats/parquet-odd-writers").glob("*.parquet"))
    assert len(found) == 3
    for file in found:
        project = Project(fanfold, tmp_path / file.stem)
        project.define(files(schema=None, path=str(file)), folder("rows", "raw"), top="")
        if file.stem == "dict-page-offset-zero":
            assert "its writer gave a field another type" in refusal(project)
            continue
        project.run()
        assert read_folder(project.root / "out/rows", "parquet").to_pylist() == pq.read_table(file).to_pylist(), file
