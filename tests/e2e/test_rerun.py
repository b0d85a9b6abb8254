"""Running a job again never doubles a row by accident."""

import os

import pytest

from lab.readers import read_folder, sql

FILES = """
[sources.raw]
type = "file"
path = "in/*.csv"
schema = "id bigint, name text"
"""
WITH_LOOKUP = """
[sources.people]
type = "file"
path = "in/*.csv"
schema = "id bigint, name text"

[sources.names]
type = "file"
path = "names.csv"
schema = "name text, full_name text"
lookup = LOOKUP

[transforms.raw]
type = "sql"
inputs = ["people", "names"]
query = "select id, full_name as name from people join names using (name)"
"""
A, B = [(1, "ada"), (2, "bo")], [(3, "cy")]


def folder_output(name="folder", path="out/folder", mode="append"):
    return f'[outputs.{name}]\ntype = "file"\ninputs = ["raw"]\npath = "{path}"\nformat = "parquet"\nmode = "{mode}"\n'


def table_output(mode="append", table="people"):
    key = 'key = ["id"]\n' if mode == "upsert" else ""
    return (
        f'[outputs.table]\ntype = "sql"\ninputs = ["raw"]\nurl = "sqlite://out/people.db"\n'
        f'table = "{table}"\nmode = "{mode}"\n{key}'
    )


class Job:
    """By default it appends the files of `in/` to a folder and a table."""

    def __init__(self, fanfold, folder):
        self.fanfold, self.folder, self.path = fanfold, folder, folder / "job.toml"
        (folder / "in").mkdir()
        self.put("a.csv", A)
        self.define()

    def define(self, source=FILES, outputs=None):
        self.path.write_text('name = "rerun"\n' + source + (outputs or folder_output() + table_output()))

    def put(self, name, rows):
        (self.folder / "in" / name).write_text("id,name\n" + "".join(f"{id},{name}\n" for id, name in rows))

    def remove(self, name):
        (self.folder / "in" / name).unlink()

    def run(self, outcome, *flags):
        ended = self.fanfold("run", self.path, "--json", *flags, status=1 if outcome == "aborted" else 0)
        assert ended.outcomes == [outcome]
        return ended.stderr

    def folder_rows(self, path="out/folder"):
        return sorted((row["id"], row["name"]) for row in read_folder(self.folder / path, "parquet").to_pylist())

    def holds(self, rows):
        table = sql(f"sqlite://{self.folder}/out/people.db", "select id, name from people order by id, name")
        assert (self.folder_rows(), table) == (sorted(rows), sorted(rows))

    def files(self):
        return {path: path.read_bytes() for path in (self.folder / "out").rglob("*") if path.is_file()}


@pytest.fixture
def job(fanfold, tmp_path):
    return Job(fanfold, tmp_path)


def test_committed_key_is_skipped_whatever_the_input(job):
    job.run("committed", "--key", "monday")
    job.remove("a.csv")
    job.put("b.csv", B)
    before = job.files()
    assert "monday" in job.run("skipped", "--key", "monday")
    assert job.files() == before
    job.run("committed", "--key", "tuesday")
    job.holds(A + B)


def test_committed_key_is_skipped_also_by_a_job_that_replaces(job):
    job.define(outputs=folder_output(mode="replace") + table_output("replace"))
    job.run("committed", "--key", "monday")
    job.run("skipped", "--key", "monday")
    job.put("a.csv", B)
    assert "a.csv has changed" in job.run("aborted", "--key", "monday")
    job.holds(A)
    job.run("committed", "--key", "monday", "--force")
    job.run("skipped", "--key", "monday")
    job.holds(B)


def test_failed_run_and_dry_run_use_up_neither_key_nor_file(job):
    job.put("b.csv", [("three", "cy")])
    job.run("aborted", "--key", "monday")
    job.put("b.csv", B)
    job.run("dry_run", "--key", "monday", "--dry-run")
    assert job.folder_rows() == []
    job.run("committed", "--key", "monday")
    job.holds(A + B)


def test_keys_and_files_are_remembered_after_their_runs_are_pruned(job):
    for batch in range(22):
        job.put("a.csv", [(batch, "ada")])
        job.run("committed", "--key", f"batch-{batch}")
    assert "batch-0" not in [run["key"] for run in job.fanfold("status", job.path, "--json").runs]
    job.run("skipped", "--key", "batch-0")
    job.put("a.csv", [(0, "ada")])
    job.run("skipped")
    job.holds([(batch, "ada") for batch in range(22)])


@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_job_that_only_replaces_or_upserts_runs_again_with_the_same_result(job, mode):
    job.define(outputs=folder_output(mode="replace") + table_output(mode))
    job.run("committed")
    job.run("committed")
    job.holds(A)


def test_committed_files_are_skipped_even_when_touched_or_written_anew(job):
    job.run("committed")
    before = job.files()
    job.run("skipped")
    os.utime(job.folder / "in/a.csv", (1, 1))
    job.run("skipped")
    job.remove("a.csv")
    job.put("a.csv", A)
    job.run("skipped")
    job.run("skipped", "--key", "a key does not make them new")
    assert job.files() == before
    job.holds(A)


def test_one_appending_output_is_enough_for_a_skip(job):
    job.define(outputs=folder_output(mode="replace") + table_output())
    job.run("committed")
    job.run("skipped")
    job.holds(A)


def test_some_committed_files_are_refused_with_the_ways_out(job):
    job.run("committed")
    job.put("b.csv", B)
    message = job.run("aborted")
    assert all(word in message for word in ["a.csv", "incremental", "lookup", "--force"])
    job.holds(A)
    job.remove("a.csv")
    job.run("committed")
    job.holds(A + B)


def test_file_that_has_only_grown_is_refused(job):
    job.run("committed")
    job.put("a.csv", A + B)
    assert "grown" in job.run("aborted")
    job.holds(A)


def test_other_content_of_the_same_size_and_time_is_a_new_file(job):
    job.run("committed")
    stamp = (job.folder / "in/a.csv").stat()
    other = [(8, "eve"), (9, "fo")]
    job.put("a.csv", other)
    os.utime(job.folder / "in/a.csv", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    job.run("committed")
    job.holds(A + other)


def test_force_overrides_a_skip_and_a_refusal(job):
    job.run("committed")
    job.run("committed", "--force")
    job.put("b.csv", B)
    job.run("committed", "--force")
    job.holds(3 * A + B)


@pytest.mark.parametrize("lookup", ["true", "false"])
def test_reference_data_may_be_read_again_only_as_a_lookup(job, lookup):
    (job.folder / "names.csv").write_text("name,full_name\nada,Ada\nbo,Bo\ncy,Cy\n")
    job.define(WITH_LOOKUP.replace("LOOKUP", lookup))
    job.run("committed")
    job.run("skipped")
    job.remove("a.csv")
    job.put("b.csv", B)
    job.run("committed" if lookup == "true" else "aborted")
    job.holds([(1, "Ada"), (2, "Bo")] + [(3, "Cy")] * (lookup == "true"))


@pytest.mark.parametrize("flags", [[], ["--key", "monday"]])
@pytest.mark.parametrize(
    ("outputs", "named"),
    [
        (folder_output() + table_output() + folder_output("added", "out/added"), "added"),
        (folder_output(path="out/moved") + table_output(), "folder"),
        (folder_output() + table_output(table="moved"), "table"),
    ],
    ids=["added", "folder moved", "table moved"],
)
def test_skip_that_would_leave_an_output_without_the_rows_is_refused_by_name(job, flags, outputs, named):
    job.run("committed", *flags)
    before = job.files()
    job.define(outputs=outputs)
    assert f"output `{named}`" in job.run("aborted", *flags)
    assert job.files() == before
    job.run("committed", "--force", *flags)
    job.run("skipped", *flags)
    assert job.folder_rows() == A


def test_renamed_or_removed_output_is_still_skipped(job):
    job.run("committed")
    job.define(outputs=folder_output("renamed"))
    job.run("skipped")
    job.holds(A)
