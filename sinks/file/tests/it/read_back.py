"""Reads outputs with pyarrow, DuckDB and Polars.

The argument is a JSON list of [location, format]. For each, prints a line of JSON that maps each reader to its column
names and its rows, in order of `id`. An output on S3 is first downloaded with boto3.
"""

import datetime
import json
import os
import sys
import tempfile
from pathlib import Path

import duckdb
import polars
import pyarrow.csv
import pyarrow.dataset


def download(location, into):
    import boto3

    client = boto3.client(
        "s3",
        endpoint_url=os.environ["FANFOLD_TEST_S3"],
        region_name="us-east-1",
        aws_access_key_id="testkey",
        aws_secret_access_key="testsecret123",
    )
    bucket, prefix = location.removeprefix("s3://").split("/", 1)
    for found in client.list_objects_v2(Bucket=bucket, Prefix=f"{prefix}/")["Contents"]:
        assert not client.list_multipart_uploads(Bucket=bucket, Prefix=found["Key"]).get("Uploads")
        path = Path(into, found["Key"].removeprefix(f"{prefix}/"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(client.get_object(Bucket=bucket, Key=found["Key"])["Body"].read())
    return into


def tables(folder, kind):
    files = f"{folder}/**/part-*"
    if kind == "parquet":
        arrow = pyarrow.dataset.dataset(folder, partitioning="hive")
        return arrow.to_table(), duckdb.execute(f"select * from '{files}.parquet'"), polars.read_parquet(folder)
    if kind == "csv":
        nulls = pyarrow.csv.ConvertOptions(null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False)
        lines = pyarrow.csv.ParseOptions(newlines_in_values=True)
        arrow = pyarrow.dataset.dataset(folder, format=pyarrow.dataset.CsvFileFormat(lines, convert_options=nulls))
        return arrow.to_table(), duckdb.read_csv(files, header=True, allow_quoted_nulls=False), polars.read_csv(files)
    return pyarrow.dataset.dataset(folder, format="json").to_table(), duckdb.read_json(files), polars.read_ndjson(files)


def show(value):
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC)
    return value.hex() if isinstance(value, bytes) else str(value)


def describe(table):
    return {"columns": table.column_names, "rows": [list(row.values()) for row in table.sort_by("id").to_pylist()]}


for location, kind in json.loads(sys.argv[1]):
    with tempfile.TemporaryDirectory() as copy:
        arrow, duck, polar = tables(download(location, copy) if location.startswith("s3://") else location, kind)
        read = {"pyarrow": arrow, "duckdb": duck.to_arrow_table(), "polars": polar.to_arrow()}
        print(json.dumps({reader: describe(table) for reader, table in read.items()}, default=show))
