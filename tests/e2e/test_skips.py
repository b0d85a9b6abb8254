"""A run is skipped only if its outputs are current. Otherwise they are rebuilt, or the run is refused."""

import pytest

from lab.following import drop_file, following
from lab.project import Project, files, part, query, table
from lab.readers import sql

A, B, C = (1, "mon", "x", 10), (2, "tue", "y", 20), (3, "tue", "x", 5)
BAD = ("four", "wed", "x", 1)


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path / "job")
    project.put("raw/a.csv", A, B, C, BAD)
    return project


def cleansing(project, factor=1, least=0, source=None, **output):
    """Replaces a table, and appends to a quarantine."""
    project.define(
        source or files(),
        query("q", f"select id, amount * {factor} as amount from raw"),
        part("transforms", "clean", type="validate", inputs=["q"], rules={"large": f"amount > {least}"}),
        table("t", "clean", **{"mode": "replace", **output}),
        table("bad", "raw.rejected", "clean.rejected"),
        top="",
    )


@pytest.mark.parametrize("top", ["", "incremental = true"])
def test_key_whose_file_was_corrected_is_refused_by_that_file_and_new_files_do_not_stop_its_skip(project, top):
    project.define(files(), table("t", "raw"), table("bad", "raw.rejected"), top=top)
    project.run("--key", "d2")
    project.put("raw/b.csv", (5, "thu", "x", 1))
    assert project.run("--key", "d2")["outcome"] == "skipped"
    project.put("raw/a.csv", A, B, C, (4, "wed", "x", 1))
    assert "a.csv has changed since the key `d2`" in project.refused("--key", "d2")
    assert project.in_table("t") == [A, B, C]


def test_key_whose_query_was_edited_is_refused_and_forcing_appends_no_reject_twice(project):
    cleansing(project)
    project.run("--key", "d2")
    cleansing(project, factor=2)
    assert "transform `q` changed" in project.refused("--key", "d2")
    project.run("--key", "d2", "--force")
    assert project.run("--key", "d2")["outcome"] == "skipped"
    assert (project.in_table("t"), project.in_table("bad", "line")) == ([(1, 20), (2, 40), (3, 10)], [(5,)])


@pytest.mark.parametrize(
    "output", [{}, {"mode": "upsert", "key": ["id"]}, {"mode": "replace_partitions", "partition_by": ["id"]}]
)
def test_edited_query_rebuilds_the_output_and_appends_no_reject_twice(project, output):
    cleansing(project, least=6, **output)
    assert [project.run()["outcome"] for _ in range(2)] == ["committed", "skipped"]
    cleansing(project, factor=1.1, least=6, **output)
    assert [project.run()["outcome"] for _ in range(2)] == ["committed", "skipped"]
    assert (project.in_table("t"), project.in_table("bad", "line")) == ([(1, 11), (2, 22)], [(4,), (5,)])


def test_rows_that_a_stricter_rule_rejects_reach_the_quarantine_once(project):
    cleansing(project)
    project.run()
    cleansing(project, least=6)
    project.run()
    (project.root / "raw/a.csv").rename(project.root / "raw/renamed.csv")
    cleansing(project, least=7)
    project.run()
    assert (project.in_table("t"), project.in_table("bad", "line")) == ([(1, 10), (2, 20)], [(4,), (5,)])


@pytest.mark.parametrize("kind", ["file", "sql"])
def test_edited_lookup_rebuilds_the_output(project, kind):
    origin = f"sqlite://{project.root}/shops.db"
    sql(origin, "create table shops (shop text, size integer)")
    keys = {"type": "sql", "url": origin, "table": "shops"} if kind == "sql" else {"type": "file", "path": "shops.csv"}
    joined = query("q", "select id, size from raw join shops using (shop)", ["raw", "shops"])
    outputs = [table("t", "q", mode="replace"), table("bad", "raw.rejected")]
    project.define(files(), part("sources", "shops", lookup=True, **keys), joined, *outputs, top="")
    for size in (1, 2):
        project.write("shops.csv", f"shop,size\nx,{size}\n")
        sql(origin, "delete from shops")
        sql(origin, f"insert into shops values ('x', {size})")
        project.run()
        assert (project.in_table("t"), project.in_table("bad", "line")) == ([(1, size), (3, size)], [(5,)])


def test_export_that_goes_back_to_an_earlier_content_replaces_the_output(project):
    cleansing(project)
    project.run()
    project.put("raw/a.csv", A)
    project.run()
    project.put("raw/a.csv", A, B, C, BAD)
    assert [project.run()["outcome"] for _ in range(2)] == ["committed", "skipped"]
    assert (project.in_table("t"), project.in_table("bad", "line")) == ([(1, 10), (2, 20), (3, 5)], [(5,)])


def test_edited_query_of_an_append_is_refused_until_its_files_are_moved_away(project):
    def define(factor):
        doubled = query("q", f"select id, amount * {factor} as amount from raw")
        project.define(files(), doubled, table("t", "q"), table("bad", "raw.rejected"), top="")

    define(1)
    project.run()
    define(2)
    assert "transform `q` changed" in project.refused()
    (project.root / "raw/a.csv").unlink()
    project.put("raw/b.csv", (5, "thu", "x", 1))
    assert [project.run()["outcome"] for _ in range(2)] == ["committed", "skipped"]
    assert project.in_table("t") == [(1, 10), (2, 20), (3, 5), (5, 2)]


class TestTableWithNoCursor:
    @pytest.fixture(autouse=True)
    def origin(self, project):
        self.url = f"sqlite://{project.root}/origin.db"
        sql(self.url, "create table sales (id integer, amount integer)")
        sql(self.url, "insert into sales values (1, 10), (2, 20), (3, -1)")

    def source(self, **keys):
        return part("sources", "raw", type="sql", url=self.url, **(keys or {"table": "sales"}))

    @pytest.mark.parametrize("keys", [{}, {"query": "select * from sales"}, {"table": "sales", "cursor": "id"}])
    def test_second_append_is_refused_unless_the_job_repeats(self, fanfold, project, keys):
        project.define(self.source(**keys), table("t", "raw"), top="")
        assert "warning" not in fanfold("run", project.job).stderr
        assert "repeat = true" in fanfold("check", project.job).stderr
        assert all("repeat = true" in project.refused() for _ in range(2))
        project.define(self.source(**keys), table("t", "raw"), top="repeat = true")
        project.run()
        assert project.in_table("t", "id") == [(1,), (1,), (2,), (2,), (3,), (3,)]

    def test_another_query_a_key_or_an_emptied_output_is_no_repeat(self, project):
        def load(id, *flags):
            project.define(self.source(query=f"select id from sales where id = {id}"), table("t", "raw"), top="")
            assert project.run(*flags)["outcome"] == "committed"

        load(1)
        load(2)
        load(2, "--key", "tuesday")
        assert project.in_table("t") == [(1,), (2,), (2,)]
        sql(project.database, "delete from t")
        load(1)
        assert project.in_table("t") == [(1,)]

    def test_copy_that_is_replaced_runs_again_and_quarantines_each_row_once(self, project):
        cleansing(project, source=self.source())
        project.run()
        sql(self.url, "insert into sales values (4, 40), (5, -5)")
        project.run()
        project.run()
        assert project.in_table("t") == [(1, 10), (2, 20), (4, 40)]
        assert project.in_table("bad", "record") == [('{"id":3,"amount":-1}',), ('{"id":5,"amount":-5}',)]


def test_following_job_does_not_append_a_changed_lookup_again(fanfold, project):
    shops = files("shops", path="shops.csv", schema="shop text", lookup=True)
    outputs = [table("t", "raw"), table("bad", "raw.rejected"), table("names", "shops")]
    project.define(files(), shops, *outputs, top='epoch = "50ms"')
    project.write("shops.csv", "shop\nx\n")
    with following(fanfold, project.job) as process:
        process.until_rows("names", 1)
        drop_file(project.root / "shops.csv", "shop\nx\ny\n")
        assert "lookup `shops` changed" in process.wait().expect(1).stderr
    assert project.in_table("names") == [("x",)]
