"""The journal and the outputs check each other, so losing or restoring either never doubles or loses a row."""

import shutil

import pytest

from lab.following import drop_file, following
from lab.project import Project, csv_text, files, folder, part, table
from lab.readers import sql

A, B, C = (1, "mon", "x", 10), (2, "tue", "y", 20), (3, "tue", "x", 5)
KINDS = pytest.mark.parametrize("top", ["", "incremental = true"], ids=["plain", "incremental"])


class Site(Project):
    """A job that appends each delivery to a folder and a table."""

    url, is_plain = None, False

    def appends(self, top, url=None):
        self.url, self.is_plain = url or self.database, not top
        self.define(files(), folder("lake", "raw"), table("t", "raw", url=self.url), top=top)

    def deliver(self, name, *rows):
        if self.is_plain:
            shutil.rmtree(self.root / "raw", ignore_errors=True)
        self.put(f"raw/{name}.csv", *rows)

    def load(self, name, *rows):
        self.deliver(name, *rows)
        assert self.run()["outcome"] == "committed"

    def back_up(self, name):
        shutil.copytree(self.root / name, self.root / "backup" / name)

    def restore(self, name):
        shutil.rmtree(self.root / name)
        shutil.copytree(self.root / "backup" / name, self.root / name)

    def back_up_table(self):
        for name in ("t", "_fanfold_commits"):
            sql(self.url, f"create table saved{name} as select * from {name}")

    def restore_table(self):
        for name in ("t", "_fanfold_commits"):
            sql(self.url, f"delete from {name}")
            sql(self.url, f"insert into {name} select * from saved{name}")

    def holds(self, *rows):
        assert self.in_folder("lake") == sorted(sql(self.url, "select * from t")) == list(rows)


@pytest.fixture
def site(fanfold, tmp_path):
    return Site(fanfold, tmp_path / "job")


def test_plain_append_with_a_lost_journal_is_refused_until_the_outputs_are_emptied(fanfold, site, database):
    site.appends("", database)
    site.load("a", A)
    shutil.rmtree(site.root / ".fanfold")
    assert "earlier rows" in fanfold("check", site.job).stderr
    for _ in range(2):
        assert all(words in site.refused() for words in ["output `lake`:", "output `t`:", "earlier rows"])
    site.holds(A)
    shutil.rmtree(site.root / "out/lake")
    sql(database, "delete from t")
    site.run()
    site.holds(A)


@KINDS
def test_two_checkouts_that_take_turns_are_refused(site, top):
    site.appends(top)
    site.load("a", A)
    site.back_up(".fanfold")
    shutil.rmtree(site.root / ".fanfold")
    (site.root / "raw/a.csv").unlink()
    site.deliver("b", B)
    site.run("--force")
    assert site.run()["outcome"] == "skipped"
    site.restore(".fanfold")
    assert "another journal" in site.refused()
    site.holds(A, B)


@KINDS
def test_older_journal_is_refused_on_every_retry_and_the_way_out_loads_each_row_once(site, top, database):
    site.appends(top, database)
    site.load("a", A)
    site.back_up(".fanfold")
    site.load("b", B)
    site.load("c", C)
    site.restore(".fanfold")
    for flags in [[], [], ["--dry-run"], [], [], []]:
        assert all(words in site.refused(*flags) for words in ["output `lake`:", "output `t`:", "older copy"])
    site.holds(A, B, C)

    shutil.rmtree(site.root / "out/lake")
    sql(database, "delete from t")
    site.put("raw/a.csv", A)
    site.put("raw/b.csv", B)
    site.run("--reset-state")
    assert site.run()["outcome"] == "skipped"
    site.holds(A, B, C)


def test_job_that_only_replaces_goes_on_from_an_older_journal_through_pruning(site, database):
    site.url, site.is_plain = database, True
    site.define(files(), folder("lake", "raw", mode="replace"), table("t", "raw", url=database, mode="replace"), top="")
    site.load("a", A)
    site.back_up(".fanfold")
    for _ in range(3):
        site.load("b", B)
    site.restore(".fanfold")
    site.deliver("c", C)
    assert [site.run()["sequence"] for _ in range(21)] == list(range(5, 26))
    site.holds(C)


@KINDS
@pytest.mark.parametrize("harm", ["table restored", "folder restored"])
def test_restored_output_is_refused_and_forcing_gives_it_just_what_it_lacks(fanfold, site, top, database, harm):
    site.appends(top, database)
    site.load("a", A)
    site.back_up("out/lake")
    site.back_up_table()
    site.load("b", B)
    site.restore_table() if harm == "table restored" else site.restore("out/lake")
    assert "b.csv" in fanfold("check", site.job).stderr
    for _ in range(2):
        message = site.refused()
        assert ("output `t`:" in message, "output `lake`:" in message) == ("table" in harm, "folder" in harm)
        assert "b.csv" in message and "--force" in message
    site.run("--force")
    site.holds(A, B)
    site.load("c", C)
    site.holds(A, B, C)


@KINDS
@pytest.mark.parametrize("harm", ["table dropped", "folder deleted", "folder made again"])
def test_dropped_output_is_refused_and_forcing_reloads_it_alone(site, top, database, harm):
    site.appends(top, database)
    site.load("a", A, B)
    sql(database, "drop table t") if harm == "table dropped" else shutil.rmtree(site.root / "out/lake")
    if harm == "folder made again":
        (site.root / "out/lake").mkdir()
    for _ in range(2):
        assert ("output `t`:" if "table" in harm else "output `lake`:") in site.refused()
    site.run("--force")
    site.load("c", C)
    site.holds(A, B, C)


@KINDS
def test_files_that_were_archived_are_named_and_can_be_reloaded_later(fanfold, site, top):
    site.appends(top)
    site.load("a", A)
    (site.root / "raw/a.csv").rename(site.root / "a.csv")
    shutil.rmtree(site.root / "out/lake")
    site.deliver("b", B)
    assert "a.csv" in site.refused()
    assert "a.csv" in fanfold("run", site.job, "--force").stderr
    (site.root / "raw/b.csv").unlink()
    (site.root / "a.csv").rename(site.root / "raw/a.csv")
    assert "output `lake`" in site.refused()
    site.run("--force")
    site.holds(A, B)


def test_database_that_is_restored_under_a_new_identity_gets_just_what_it_lacks(site, postgres):
    admin, _, name = postgres.rpartition("/")
    site.appends("incremental = true", postgres)
    site.load("a", A)
    sql(f"{admin}/postgres", f"create database {name}_saved template {name}")
    site.load("b", B)
    sql(f"{admin}/postgres", f"drop database {name} with (force)")
    sql(f"{admin}/postgres", f"alter database {name}_saved rename to {name}")
    assert "b.csv" in site.refused()
    site.run("--force")
    site.load("c", C)
    site.holds(A, B, C)


def test_output_that_was_restored_midway_through_a_growing_file_gets_the_rest_of_it(site):
    site.appends("incremental = true")
    site.load("a", A)
    site.back_up_table()
    site.load("a", A, B)
    site.restore_table()
    site.deliver("a", A, B, C)
    site.refused()
    site.run("--force")
    site.holds(A, B, C)


@KINDS
@pytest.mark.parametrize("pattern", ["*.parquet", "*"])
def test_removing_rows_from_an_output_stays_the_users_right(site, top, pattern):
    site.appends(top)
    site.load("a", A)
    sql(site.url, "delete from t")
    for path in (site.root / "out/lake").glob(pattern):
        path.unlink()
    assert site.run()["outcome"] == "skipped"
    site.load("b", B)
    site.holds(B)


def test_deleted_partitions_are_refused_and_rebuilt_when_forced(site):
    site.define(files(), folder("lake", "raw", by=["day"]))
    site.load("a", A)
    shutil.rmtree(site.root / "out/lake")
    site.deliver("b", B)
    assert "output `lake`" in site.refused()
    site.run("--force")
    assert site.in_folder("lake") == [A, B]


def test_deleted_replace_output_is_built_again_rather_than_skipped(site):
    site.url = site.database
    site.define(files(), folder("lake", "raw", mode="replace"), table("t", "raw"), top="")
    site.load("a", A)
    shutil.rmtree(site.root / "out/lake")
    site.run()
    site.holds(A)


def test_deleted_prefix_on_s3_is_refused(site, bucket):
    site.define(files(), folder("lake", "raw", path=f"{bucket.url}/lake"))
    site.load("a", A)
    for key in bucket.keys():
        bucket.client.delete_object(Bucket=bucket.name, Key=key)
    site.deliver("b", B)
    assert "is gone" in site.refused()
    site.run("--force")
    assert sorted(row["id"] for row in bucket.read("lake", "parquet").to_pylist()) == [1, 2]


def test_dropped_copy_of_a_table_with_a_cursor_is_read_from_the_start_when_forced(site):
    origin = f"sqlite://{site.root}/origin.db"
    site.define(part("sources", "raw", type="sql", url=origin, table="people", cursor="id"), table("t", "raw"))
    sql(origin, "create table people (id integer primary key)")
    sql(origin, "insert into people values (1)")
    site.run()
    sql(site.database, "drop table t")
    sql(origin, "insert into people values (2)")
    assert "--reset-state" in site.refused()
    site.run("--force")
    assert (site.run()["outcome"], site.in_table("t")) == ("skipped", [(1,), (2,)])


def test_backup_from_before_a_reload_gets_just_what_it_lacks(site):
    site.appends("incremental = true")
    site.load("a", A)
    site.back_up("out/lake")
    shutil.rmtree(site.root / "out/lake")
    site.deliver("b", B)
    site.run("--force")
    site.restore("out/lake")
    site.run("--force")
    site.holds(A, B)


def test_backup_from_before_a_reset_is_refused_even_when_forced_until_it_is_emptied(site):
    site.appends("incremental = true")
    site.load("a", A)
    site.back_up_table()
    shutil.rmtree(site.root / "out/lake")
    sql(site.url, "delete from t")
    site.deliver("b", B)
    site.run("--reset-state")
    site.restore_table()
    assert all("empty the output" in site.refused(*flags) for flags in [[], ["--force"]])
    sql(site.url, "delete from t")
    site.run("--force")
    site.holds(A, B)


@pytest.mark.parametrize("output", ["t", "lake"])
def test_following_job_stops_at_an_output_that_was_restored_under_it(fanfold, site, postgres, output):
    site.appends('epoch = "50ms"', postgres)
    with following(fanfold, site.job) as process:
        drop_file(site.root / "raw/a.csv", csv_text([A]))
        process.until_rows("t", 1)
        site.back_up_table()
        site.back_up("out/lake")
        drop_file(site.root / "raw/b.csv", csv_text([B]))
        process.until_rows("t", 2)
        site.restore_table() if output == "t" else site.restore("out/lake")
        drop_file(site.root / "raw/c.csv", csv_text([C]))
        assert f"output `{output}`" in process.wait().expect(1).stderr
    with following(fanfold, site.job, "--force") as process:
        process.until_rows(output, 2)
        process.finish()
    site.holds(A, B, C)
