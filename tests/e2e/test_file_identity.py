"""A file is known by its content: moving it, linking it or sending it twice loads nothing twice."""

import os
import shutil

import pytest

from lab.project import Project, csv_text, files, folder, table

A, B, C, D = (1, "mon", "x", 10), (2, "tue", "y", 20), (3, "tue", "x", 5), (4, "wed", "x", 1)
OUTPUTS = [folder("lake", "raw"), table("t", "raw"), table("bad", "raw.rejected")]
KINDS = pytest.mark.parametrize("top", ["", "incremental = true"], ids=["plain", "incremental"])


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path / "job")
    project.define(files(), *OUTPUTS)
    project.put("raw/a.csv", A, B)
    return project


def assert_loaded(project, *rows, duplicates=()):
    assert project.in_folder("lake") == project.in_table("t") == list(rows)
    rejected = [(os.path.basename(source), reason) for source, reason in project.in_table("bad", "source, reason")]
    assert rejected == [(name, "duplicate_file") for name in duplicates]


def grow(path, *rows):
    with path.open("a") as file:
        file.write(csv_text(rows).partition("\n")[2])


def archive(path):
    (path.parent / "archive").mkdir()
    path.rename(path.parent / "archive" / path.name)


def swap_for_link(path):
    path.with_name("0.csv").symlink_to(path.rename(path.parent.parent / "kept.csv"))


MOVES = {
    "renamed": lambda path: path.rename(path.with_name("z.csv")),
    "archived": archive,
    "symbolic link": lambda path: path.with_name("0.csv").symlink_to(path),
    "hard link": lambda path: path.with_name("0.csv").hardlink_to(path),
    "swapped for a link": swap_for_link,
}


@KINDS
@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("policy", ["reject", "load"])
def test_moved_or_linked_file_is_the_same_file(project, top, move, policy):
    project.define(files(duplicate_files=policy), *OUTPUTS, top=top)
    project.run()
    MOVES[move](project.root / "raw/a.csv")
    assert project.run()["outcome"] == "skipped"
    project.put("raw/c.csv", C)
    if top:
        project.run()
        assert project.run()["outcome"] == "skipped"
        assert_loaded(project, A, B, C)
    else:
        assert "already committed" in project.refused()


def test_renamed_file_does_not_put_its_old_values_back_into_an_upsert(project):
    project.define(files(), table("t", "raw", mode="upsert", key=["id"]))
    project.run()
    project.put("raw/b.csv", (1, "mon", "x", 99))
    project.run()
    (project.root / "raw/a.csv").rename(project.root / "raw/z.csv")
    project.run()
    assert project.in_table("t") == [(1, "mon", "x", 99), B]


@KINDS
@pytest.mark.parametrize("original", ["stays", "was archived elsewhere"])
def test_copy_gives_one_rejected_row_that_names_both_files(project, top, original):
    project.define(files(), *OUTPUTS, top=top)
    project.run()
    shutil.copy(project.root / "raw/a.csv", project.root / "raw/a (1).csv")
    if original != "stays":
        (project.root / "raw/a.csv").rename(project.root / "a.csv")
    assert [project.run()["outcome"] for _ in range(2)] == ["committed", "skipped"]
    assert_loaded(project, A, B, duplicates=["a (1).csv"])
    [(message,)] = project.in_table("bad", "message")
    assert "/a.csv" in message and "/a (1).csv" in message


@KINDS
def test_file_that_is_sent_twice_in_one_delivery_is_loaded_once(project, top):
    project.define(files(), *OUTPUTS, top=top)
    project.put("raw/a (1).csv", A, B)
    assert [project.run()["outcome"] for _ in range(2)] == ["committed", "skipped"]
    assert_loaded(project, A, B, duplicates=["a (1).csv"])


@KINDS
def test_duplicates_can_be_skipped_or_loaded(project, top):
    project.define(files(duplicate_files="skip"), *OUTPUTS, top=top)
    project.run()
    (project.root / "raw/a.csv").unlink()
    project.put("raw/b.csv", A, B)
    assert project.run()["outcome"] == "skipped"
    project.define(files(), *OUTPUTS, top=top)
    project.run()
    project.define(files(duplicate_files="load"), *OUTPUTS, top=top)
    assert [project.run()["outcome"] for _ in range(2)] == ["committed", "skipped"]
    assert_loaded(project, A, A, B, B, duplicates=["b.csv"])


def test_files_with_no_rows_or_in_other_partition_folders_are_no_duplicates(project):
    schema = "id bigint, day text, shop text, amount bigint"
    project.define(files(schema=schema), *OUTPUTS)
    (project.root / "raw/a.csv").unlink()
    for day in ("mon", "tue"):
        project.write(f"raw/day={day}/a.csv", "id,shop,amount\n1,x,10\n")
        project.write(f"raw/day=mon/none on {day}.csv", "id,shop,amount\n")
        project.run()
    assert_loaded(project, A, (1, "tue", "x", 10))


def test_grown_file_gives_only_its_new_rows_with_their_lines(project):
    project.run()
    grow(project.root / "raw/a.csv", C, ("four", "wed", "x", 1))
    assert project.run()["counters"]["raw"]["rows"] == 1
    grow(project.root / "raw/a.csv", D)
    assert [project.run()["outcome"] for _ in range(2)] == ["committed", "skipped"]
    assert project.in_folder("lake") == project.in_table("t") == [A, B, C, D]
    assert project.in_table("bad", "line") == [(5,)]


def test_file_whose_last_row_has_grown_is_refused(project):
    project.write("raw/a.csv", "id,day,shop,amount\n1,mon,x,1")
    project.run()
    project.put("raw/a.csv", A, B)
    assert "has changed since it was committed" in project.refused()


def test_rotated_log_gives_the_rest_of_the_old_file_and_all_of_the_new(project):
    project.run()
    grow(project.root / "raw/a.csv", C)
    (project.root / "raw/a.csv").rename(project.root / "raw/a.1.csv")
    project.put("raw/a.csv", D)
    assert [project.run()["outcome"] for _ in range(2)] == ["committed", "skipped"]
    assert_loaded(project, A, B, C, D)


@pytest.mark.parametrize("filler", [0, 3000])
def test_longer_resend_under_another_name_gives_only_its_new_rows(project, filler):
    rows = sorted([(100 + id, "mon", "x", 1) for id in range(filler)] + [A], key=repr)
    project.put("raw/a.csv", *rows)
    project.run()
    project.put("raw/b.csv", *rows, B)
    project.run()
    assert_loaded(project, *sorted([*rows, B], key=repr), duplicates=["b.csv"])


def test_rebuilt_partitions_hold_a_copys_rows_once_even_when_the_original_goes(project):
    project.define(files(), *OUTPUTS, folder("days", "raw", by=["day"]))
    project.run()
    project.put("raw/b.csv", A, B, C)
    project.run()
    assert project.in_folder("days") == [A, B, C]
    (project.root / "raw/a.csv").unlink()
    project.run()
    assert project.in_folder("days") == [A, B, C]
    assert_loaded(project, A, B, C, duplicates=["b.csv"])


def test_file_that_is_being_written_waits_while_the_others_are_loaded(fanfold, project):
    with (project.root / "raw/b.csv").open("w") as file:
        print("id,day,shop,amount\n3,tue,x,1", end="", file=file, flush=True)
        assert "b.csv" in fanfold("run", project.job).stderr
        waiting = project.run()
        assert (waiting["outcome"], "b.csv" in waiting["note"]) == ("skipped", True)
        assert_loaded(project, A, B)
        print("2345", file=file)
    project.run()
    assert_loaded(project, A, B, (3, "tue", "x", 12345))


def test_object_that_is_moved_on_s3_is_the_same_file(project, bucket):
    def put(key):
        bucket.client.put_object(Bucket=bucket.name, Key=f"raw/{key}", Body=csv_text([A]).encode())

    project.define(files(path=f"{bucket.url}/raw"), *OUTPUTS)
    put("a.csv")
    project.run()
    put("done/b.csv")
    bucket.client.delete_object(Bucket=bucket.name, Key="raw/a.csv")
    assert project.run()["outcome"] == "skipped"
    put("done/b (1).csv")
    project.run()
    assert_loaded(project, A, duplicates=["b (1).csv"])
