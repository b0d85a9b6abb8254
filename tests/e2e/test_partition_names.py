"""A partition has one folder, whoever spelled its name, and Spark reads back what we write."""

import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lab.project import Project, files, folder, query
from lab.readers import read_folder
from lab.spark.cluster import QUICK_JVM

SCHEMA = "id bigint, city text"
# As the first release and Spark spell them.
FOLDERS = ["city=M%C3%BCnchen", "city=New York"]


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.write("raw/1.csv", "id,city\n1,München\n2,New York\n")
    return project


@pytest.mark.parametrize(("mode", "old"), [("append", [(9, "München"), (9, "New York")]), ("replace_partitions", [])])
def test_a_partition_under_another_spelling_gets_no_second_folder(project, mode, old):
    for name in FOLDERS:
        (project.root / "out/rows" / name).mkdir(parents=True)
        pq.write_table(pa.table({"id": [9]}), project.root / "out/rows" / name / "part-0.parquet")
    output = folder("rows", "raw", by=["city"], mode=mode, replace_foreign=None if old else True)
    project.define(files(schema=SCHEMA), output, top="")
    project.run()
    assert project.in_folder("rows", "id, city") == [(1, "München"), (2, "New York"), *old]
    assert len(list(project.root.glob("out/rows/city=*"))) == 2


def test_folder_markers_of_hadoop_neither_fail_a_source_nor_block_a_replace(project, bucket):
    for key in ["in/day_$folder$", "in/day/1.csv", "out/city=Oslo_$folder$"]:
        bucket.client.put_object(Bucket=bucket.name, Key=key, Body=b"id,city\n1,Oslo\n" if "csv" in key else b"")
    output = folder("rows", "raw", path=f"{bucket.url}/out", mode="replace", partition_by=["city"])
    project.define(files(schema=SCHEMA, path=f"{bucket.url}/in"), output, top="")
    project.run()
    (key,) = (key for key in bucket.keys("out/city=Oslo/"))
    assert pq.read_table(pa.BufferReader(bucket.get(key))).to_pylist() == [{"id": 1}]


READ_BACK = """
import json, sys
from pyspark.sql import SparkSession
settings = {"ui.enabled": "false", "driver.host": "127.0.0.1", "sql.session.timeZone": "UTC"}
builder = SparkSession.builder.master("local[1]")
spark = builder.config(map={f"spark.{key}": value for key, value in settings.items()}).getOrCreate()
tables = [t.select([t[c].cast("string") for c in t.columns]) for t in map(spark.read.parquet, sys.argv[1:])]
print(json.dumps([[row.asDict() for row in table.collect()] for table in tables]))
"""
CITIES = ["München", "New York", "東京", "a/b", "50%", "a=b", "a+b", "x:y", "what?", "#1", "it's", "NULL", "a\\b", None]
# Each expression with Spark's text for its value.
TYPES = {
    "true": "true",
    "7::smallint": "7",
    "7::int": "7",
    "9007199254740993": "9007199254740993",
    "0.5::real": "0.5",
    "0.1::float8": "0.1",
    "19.90::decimal(4,2)": "19.90",
    "1234567890123456789012345678.5::decimal(38,10)": "1234567890123456789012345678.5000000000",
    "'Zoë'": "Zoë",
    "'ab'::bytea": "ab",
    "date '9999-12-31'": "9999-12-31",
    "timestamp '2024-03-01 10:00:00.000001'": "2024-03-01 10:00:00.000001",
    "timestamptz '2024-03-01 10:00:00+02'": "2024-03-01 08:00:00",
    "date_trunc('month', date '2024-03-15')": "2024-03-01 00:00:00",
    "to_timestamp(1709287200)": "2024-03-01 10:00:00",
    "to_timestamp('01.03.2024 10:00', '%d.%m.%Y %H:%M')": "2024-03-01 10:00:00",
    "array[1, null]": "[1, null]",
    "named_struct('a', 1)": "{1}",
}


def test_spark_reads_back_every_type_and_odd_partition_values(project):
    project.write("raw/1.csv", "id,city\n" + "".join(f"{n},{city or ''}\n" for n, city in enumerate(CITIES)))
    columns = ", ".join(f"{expression} as c{n}" for n, expression in enumerate(TYPES))
    outputs = folder("cities", "raw", by=["city"]), folder("types", "q")
    project.define(files(schema=SCHEMA), query("q", f"select {columns} from raw where id = 0"), *outputs, top="")
    project.run()
    command = [sys.executable, "-c", READ_BACK, project.root / "out/cities", project.root / "out/types"]
    env = os.environ | QUICK_JVM | {"LC_ALL": "C.UTF-8", "SPARK_LOCAL_IP": "127.0.0.1"}
    ended = subprocess.run(command, env=env, cwd=project.root, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    cities, (types,) = json.loads(ended.stdout.splitlines()[-1])
    assert {int(row["id"]): row["city"] for row in cities} == dict(enumerate(CITIES))
    assert list(types.values()) == list(TYPES.values())
    by_pyarrow = read_folder(project.root / "out/cities", "parquet").to_pylist()
    assert {row["id"]: row["city"] for row in by_pyarrow} == dict(enumerate(CITIES))
