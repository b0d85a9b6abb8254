"""Parquet from other people's writers, against what pyarrow reads."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lab.readers import read_folder

ROWS = [
    {
        "id": number,
        "amount": Decimal(number) / 4,
        "at": datetime(2024, 1, 1, number, tzinfo=UTC),
        "tags": [None, [], ["a", None]][number % 3],
        "place": {"city": "Köln", "floors": [number]} if number % 2 else None,
        "country": ["DE", "a/b c%", None, "007"][number % 4],
        "day": date(2024, 2, 28 + number % 2),
    }
    for number in range(12)
]


@pytest.fixture
def copy(fanfold, tmp_path):
    """Run a job that copies a Parquet source to a folder, and give the table that pyarrow finds there."""

    def run(source, output_keys="", folder="out"):
        job = tmp_path / "job.toml"
        job.write_text(f"""
            name = "{folder}"
            [sources.files]
            type = "file"
            path = "{source}"
            [outputs.out]
            type = "file"
            inputs = ["files"]
            path = "{folder}"
            format = "parquet"
            mode = "replace"
            {output_keys}""")
        fanfold("run", job)
        return None if output_keys else read_folder(tmp_path / folder, "parquet")

    return run


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [comparable(inner) for inner in value]
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def by_id(table):
    return sorted(table.to_pylist(), key=lambda row: row["id"])


def test_every_public_test_file_has_the_values_that_pyarrow_reads(copy, shared):
    files = sorted((shared / "formats/parquet-testing").glob("*.parquet"))
    assert files
    for file in files:
        expected, found = pq.read_table(file), copy(file)
        assert found.column_names == expected.column_names, file.name
        assert comparable(found.to_pylist()) == comparable(expected.to_pylist()), file.name


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_every_codec_is_read(copy, tmp_path, codec):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "in.parquet", compression=codec, row_group_size=5)
    assert by_id(copy("in.parquet")) == ROWS


def test_files_of_three_writers_are_one_table(copy, tmp_path):
    table = pa.Table.from_pylist(ROWS)
    (tmp_path / "in").mkdir()
    pq.write_table(table[:4], tmp_path / "in/pyarrow.parquet", use_deprecated_int96_timestamps=True)
    polars.from_arrow(table[4:8]).write_parquet(tmp_path / "in/polars.parquet")
    duckdb.from_arrow(table[8:]).write_parquet(str(tmp_path / "in/duckdb.parquet"))
    assert by_id(copy("in")) == ROWS


def test_int96_dates_beyond_the_range_of_nanoseconds_survive(copy, tmp_path):
    moments = [datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999_999), None]
    table = pa.table({"at": moments, "nested": [[moment] for moment in moments]})
    pq.write_table(table, tmp_path / "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert copy("in.parquet").to_pylist() == table.to_pylist()


def test_int96_with_nanoseconds_is_rejected_and_never_cut(copy, tmp_path):
    table = pa.table({"at": pa.array([1000, 1001], pa.timestamp("ns"))})
    pq.write_table(table, tmp_path / "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    with pytest.raises(AssertionError, match=r"line 2: column `at`.*finer than a microsecond"):
        copy("in.parquet")


def test_hive_partitions_come_back_as_columns(copy, tmp_path):
    pq.write_to_dataset(pa.Table.from_pylist(ROWS), tmp_path / "in", partition_cols=["country", "day"])
    assert by_id(copy("in")) == ROWS
    copy("in", 'partition_by = ["day", "country"]', folder="ours")
    assert by_id(copy("ours")) == ROWS


def test_partitions_on_s3_are_read(copy, bucket, tmp_path):
    pq.write_to_dataset(pa.Table.from_pylist(ROWS), tmp_path / "in", partition_cols=["country"], row_group_size=2)
    for file in (tmp_path / "in").rglob("*.parquet"):
        bucket.client.put_object(Bucket=bucket.name, Key=str(file.relative_to(tmp_path)), Body=file.read_bytes())
    assert by_id(copy(f"{bucket.url}/in")) == ROWS


def test_page_that_fails_its_checksum_is_an_error(copy, tmp_path):
    path = tmp_path / "in.parquet"
    pq.write_table(
        pa.table({"name": ["marker"]}),
        path,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )
    path.write_bytes(path.read_bytes().replace(b"marker", b"marked"))
    with pytest.raises(AssertionError, match=r"(?s)exit status 1.*checksum"):
        copy(path)
