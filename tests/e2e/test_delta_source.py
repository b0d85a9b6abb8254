"""The `delta` source, on tables that `deltalake` wrote, or that are spelled out as the protocol says."""

import json
import shutil
import struct
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest
from deltalake import DeltaTable, write_deltalake

from lab.following import following
from lab.project import Project, delta, files, folder, part
from lab.readers import read_folder


@pytest.fixture
def project(fanfold, tmp_path):
    return Project(fanfold, tmp_path)


@pytest.fixture
def path(project):
    return project.root / "in"


def define(project, *outputs, top="incremental = true", **keys):
    project.define(
        part("sources", "raw", **{"type": "delta", "path": "in", **keys}), *outputs or [folder("lake", "raw")], top=top
    )


def append(path, *ids, **columns):
    write_deltalake(path, pyarrow.table({"id": list(ids)} | columns), mode="append", schema_mode="merge")


def ids(project):
    return sorted(number for (number,) in project.in_folder("lake", "id"))


def test_a_snapshot_has_every_type_and_a_version_its_own_rows(project, path):
    rows = {
        "id": [1, 2],
        "day": [date(2026, 1, 2), None],
        "city": ["a b/c%=é", None],
        "money": [Decimal("1.10"), None],
        "at": [datetime(2026, 1, 2, 3, 4, 5, 6, UTC), None],
        "plain": [datetime(2026, 1, 2), None],
        "nested": [{"tags": ["a"]}, None],
    }
    write_deltalake(path, pyarrow.table(rows), partition_by=["day", "city"])
    DeltaTable(path).delete("id = 2")
    DeltaTable(path).create_checkpoint()
    for version, expected in [(None, 1), (0, 2)]:
        define(project, folder("lake", "raw", mode="replace"), version=version, top="")
        project.run()
        assert (
            read_folder(project.root / "out/lake", "parquet").sort_by("id").to_pylist()
            == pyarrow.table(rows).to_pylist()[:expected]
        )
    define(project, version=9, top="")
    assert "has no version 9; its latest is 1" in project.refused()
    define(project, path="out/lake", top="")
    assert "is not a Delta table" in project.refused()
    project.define(files(path="in", schema=None), folder("other", "raw"))
    assert 'type = "delta"' in project.refused()


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_deletion_vectors_and_column_mapping_are_followed_and_a_vector_survives_an_upsert(project, path, mapping):
    def column(name, physical, number, kind):
        metadata = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": physical}
        return {"name": name, "type": kind, "nullable": True, "metadata": metadata}

    def stored(name, number, kind):
        return pyarrow.field(name, kind, metadata={"PARQUET:field_id": str(number)})

    def write_log(fields, configuration, partitions):
        features = ["deletionVectors", "columnMapping"]
        protocol = {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": features,
            "writerFeatures": features,
        }
        metadata = {"id": "t", "format": {"provider": "parquet", "options": {}}, "configuration": configuration}
        metadata |= {
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": [fields[-1]["name"]],
        }
        add = {
            "path": "a.parquet",
            "size": (path / "a.parquet").stat().st_size,
            "modificationTime": 0,
            "dataChange": True,
        }
        add |= {"partitionValues": partitions, "deletionVector": vector, "stats": '{"numRecords":20000}'}
        lines = [{"protocol": protocol}, {"metaData": metadata}, {"add": add}]
        (path / f"_delta_log/{0:020}.json").write_text("\n".join(map(json.dumps, lines)))

    (path / "_delta_log").mkdir(parents=True)
    deleted = [0, 8191, 8192, 19_999]
    # A portable RoaringBitmapArray with one container, in a file that is named by the UUID of zeros.
    bitmap = struct.pack(f"<IQI II HH I {len(deleted)}H", 1681511377, 1, 0, 12346, 1, 0, len(deleted) - 1, 16, *deleted)
    name = "deletion_vector_00000000-0000-0000-0000-000000000000.bin"
    (path / name).write_bytes(b"\x01" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": len(bitmap), "cardinality": 4}
    pair = pyarrow.struct([stored("a", 3, pyarrow.int64()), stored("b", 4, pyarrow.int64())])
    schema = pyarrow.schema([stored("col-1", 1, pyarrow.int64()), stored("col-2", 2, pair)])
    rows = pyarrow.table([range(20_000), [{"a": 1, "b": 2}] * 20_000], schema=schema)
    pyarrow.parquet.write_table(rows, path / "a.parquet", row_group_size=7000)
    swapped = {"type": "struct", "fields": [column("b", "a", 3, "long"), column("a", "b", 4, "long")]}
    fields = [
        column("id", "col-1", 1, "long"),
        column("the pair", "col-2", 2, swapped),
        column("p", "col-5", 5, "string"),
    ]
    write_log(fields, {"delta.columnMapping.mode": mapping, "delta.columnMapping.maxColumnId": "5"}, {"col-5": "x"})
    define(project)
    project.run()
    kept = [number for number in range(20_000) if number not in deleted]
    assert ids(project) == kept
    assert project.in_folder("lake", "the pair, p")[0] == ({"b": 1, "a": 2}, "x")

    project.write("raw/a.csv", "id,p\n8192,x\n8193,x\n")
    project.define(
        files(schema="id bigint, p text"),
        delta("t", "raw", path="in", mode="upsert", key=["id"]),
        top='journal = "other"',
    )
    assert "column mapping" in project.refused()
    pyarrow.parquet.write_table(rows.select([0]).rename_columns(["id"]), path / "a.parquet")
    write_log([{**fields[index], "metadata": {}} for index in (0, 2)], {}, {"p": "x"})
    project.run()
    found = [
        number for file in DeltaTable(path).file_uris() for number in pyarrow.parquet.read_table(file)["id"].to_pylist()
    ]
    assert sorted(found) == sorted([*kept, 8192])


def test_an_incremental_job_reads_appended_rows_once_and_passes_over_compactions(project, path):
    append(path, 1, 2)
    define(project, folder("lake", "raw", format="jsonl", new_columns="add"))
    project.run()
    assert project.run()["outcome"] == "skipped"
    append(path, 3)
    DeltaTable(path).optimize.compact()
    append(path, 4, note=["new"])
    assert project.run()["outputs"]["lake"]["rows"] == 2
    lines = [line for file in (project.root / "out/lake").glob("part-*") for line in file.read_text().splitlines()]
    assert sorted((row["id"], row.get("note")) for row in map(json.loads, lines)) == [
        (1, None),
        (2, None),
        (3, None),
        (4, "new"),
    ]


@pytest.mark.parametrize(
    ("harm", "words"),
    [("delete", "changes or deletes rows"), ("recreate", "is not the table that was read"), ("vacuum", "vacuumed")],
)
def test_an_incremental_job_refuses_what_it_cannot_follow(project, path, harm, words):
    append(path, 1, 2)
    define(project)
    project.run()
    if harm == "recreate":
        shutil.rmtree(path)
    append(path, 3)
    if harm == "delete":
        DeltaTable(path).delete("id = 1")
    elif harm == "vacuum":
        DeltaTable(path).optimize.compact()
        DeltaTable(path).vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    assert words in project.refused()


def test_a_full_run_does_not_append_the_table_twice_or_write_to_it(project, path):
    append(path, 1)
    define(project, top="")
    project.run()
    assert "repeat = true" in project.refused()
    define(project, delta("t", "raw", path="in"), top='journal = "other"')
    assert "as new input" in project.refused(status=2) and DeltaTable(path).version() == 0


def test_a_following_job_waits_for_a_table_on_s3_that_another_job_fills(project, bucket):
    define(project, path=f"{bucket.url}/t", top='epoch = "50ms"')
    feeder = Project(project.fanfold, project.root / "feeder")
    feeder.define(files(), delta("t", "raw", path=f"{bucket.url}/t"))
    with following(project.fanfold, project.job) as process:
        process.until_said("waiting for a Delta table")
        for number in range(3):
            feeder.put(f"raw/{number}.csv", (number, "mon", "north", 1))
            feeder.run()
            feeder.compact()
            process.until_rows("lake", number + 1)
        process.finish()
    assert ids(project) == [0, 1, 2]
