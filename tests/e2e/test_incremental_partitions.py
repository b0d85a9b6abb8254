"""Incremental jobs rebuild the partitions that a change touches, or say why they cannot."""

import shutil

import pytest

from lab.command import ROOT
from lab.following import drop_file, following
from lab.project import Project, csv_text, files, folder, part, query, table
from lab.readers import sql

A, B, C = (1, "mon", "x", 10), (2, "tue", "y", 20), (3, "tue", "x", 5)
SUMS = "select day, sum(amount) as total from raw group by day"
SHOPS = files("shops", path="shops.csv", schema="shop text, region text", lookup=True)
BY_REGION = "select day, region, sum(amount) as total from raw join shops using (shop) group by day, region"


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.put("raw/a.csv", A)
    project.put("raw/b.csv", B)
    project.write("shops.csv", "shop,region\nx,north\ny,south\n")
    return project


def read(run):
    return run["counters"]["raw"]["files"]


def test_the_daily_totals_example_does_what_its_comment_says(fanfold, tmp_path):
    ignored = shutil.ignore_patterns("out", ".fanfold")
    project = Project(fanfold, shutil.copytree(ROOT / "examples/daily_totals", tmp_path / "example", ignore=ignored))
    assert project.run()["counters"]["sales"]["files"] == 3
    assert project.run()["outcome"] == "skipped"
    shutil.copy(project.root / "later/2026-03-04.csv", project.root / "sales")
    assert project.run()["counters"]["sales"]["files"] == 2
    (project.root / "sales/2026-03-01.csv").unlink()
    assert project.run()["counters"]["sales"]["files"] == 0
    found = [
        (str(day), region, str(revenue)) for day, region, revenue in project.in_folder("totals", "day, region, revenue")
    ]
    assert found == [
        ("2026-03-02", "north", "18.00"),
        ("2026-03-02", "south", "4.75"),
        ("2026-03-03", "north", "22.10"),
        ("2026-03-03", "south", "24.90"),
        ("2026-03-04", "north", "41.00"),
    ]
    assert sql(f"sqlite://{project.root}/out/report.db", "select line from quarantine") == [(3,)]
    project.verify()


@pytest.mark.parametrize(
    "text",
    [
        "select upper(day) as p, sum(amount) as v from raw group by upper(day) having sum(amount) > 22",
        "select day as p, amount * 100 / sum(amount) over (partition by day) as v from raw",
        "select distinct day as p, shop as v from raw",
        "select day as p, max(n) as v from (select day, shop, count(*) as n from raw group by day, shop) group by day",
        "select a.day as p, a.id + b.id as v from raw a join raw b on a.day = b.day",
        "select day as p, region as v from shops join raw using (shop)",
        "select day as p, id as v from raw where shop in (select shop from shops) union all select day, 0 from raw",
    ],
)
def test_a_query_that_keeps_to_its_partitions_is_rebuilt_from_their_files_alone(project, text):
    inputs = ["raw", "shops"] if "shops" in text else ["raw"]
    lookups = [SHOPS] if "shops" in text else []
    after = part("transforms", "kept", type="filter", inputs=["q"], where="p is not null")
    project.define(files(), *lookups, query("q", text, inputs), after, table("t", "kept", by=["p"]))
    project.run()
    project.put("raw/c.csv", C)
    assert read(project.run()) == 2
    reader = "with raw(id, day, shop, amount) as (values {}, {}, {}), shops(shop, region) as (values {}) {}"
    expected = sql(project.database, reader.format(A, B, C, "('x', 'north'), ('y', 'south')", text))
    assert project.in_table("t") == sorted(expected, key=repr)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([query("q", "select sum(amount) as total from raw"), table("t", "q", mode="replace")], "`replace` would"),
        ([query("q", SUMS), table("t", "q")], "depend on where runs are cut, since it groups"),
        ([query("q", SUMS), table("t", "q", mode="upsert", key=["day"])], "since it groups"),
        ([query("q", "select shop, max(day) as day from raw group by shop"), table("t", "q", by=["day"])], "group by"),
        ([query("q", "select * from raw order by id limit 1"), table("t", "q", by=["day"])], "`limit`"),
        (
            [query("q", "select * from raw where id > (select avg(id) from raw)"), table("t", "q", by=["day"])],
            "cannot be rebuilt one by one",
        ),
        (
            [query("q", "select day, sum(amount) over () as s from raw"), table("t", "q", by=["day"])],
            "window function",
        ),
        ([files("more", path="raw"), table("t", "raw", "more", mode="upsert", key=["id"])], "no such order"),
    ],
)
def test_check_explains_why_a_job_cannot_be_incremental(fanfold, project, parts, words):
    project.define(files(), *parts)
    for command in [["check"], ["check", "--offline"], ["run"]]:
        message = " ".join(fanfold(*command, project.job, status=2).stderr.split())
        assert "output `t`" in message and "cannot be incremental" in message and words in message
    assert not (project.root / ".fanfold").exists()


def test_a_file_that_is_read_again_reaches_no_append_even_through_a_join(project):
    joined = query("joined", "select raw.*, region from raw join shops using (shop)", ["raw", "shops"])
    sums = query("sums", SUMS.replace("raw", "joined"), ["joined"])
    outputs = [table("t", "sums", by=["day"]), table("rows", "joined"), table("bad", "raw.rejected", "shops.rejected")]
    project.define(files(), SHOPS, joined, sums, *outputs)
    project.put("raw/b.csv", B, (9, "tue", "y", "much"))
    project.write("shops.csv", "shop,region\nx,north\ny,south\nz,far,away\n")
    project.run()
    project.put("raw/c.csv", C)
    assert read(project.run()) == 2
    assert project.in_table("t") == [("mon", 10), ("tue", 25)]
    assert project.in_table("rows", "id") == [(1,), (2,), (3,)]
    assert project.in_table("bad", "vertex, line") == [("raw", 3), ("shops", 4)]


def test_half_a_group_of_another_partition_causes_no_error(project):
    shares = query("q", "select day, 100 / sum(amount) as share from raw group by day")
    project.define(files(), shares, table("t", "q", by=["day"]))
    project.put("raw/b.csv", B, (4, "mon", "x", 0))
    project.run()
    project.put("raw/c.csv", C)
    assert read(project.run()) == 2
    assert project.in_table("t") == [("mon", 10), ("tue", 4)]


@pytest.mark.parametrize("kind", ["file", "sql"])
def test_a_changed_lookup_or_query_rebuilds_every_partition(project, kind):
    origin = f"sqlite://{project.root}/origin.db"
    sql(origin, "create table shops (shop text, region text)")

    def move(region):
        project.write("shops.csv", f"shop,region\nx,{region}\ny,south\n")
        sql(origin, "delete from shops")
        sql(origin, f"insert into shops values ('x', '{region}'), ('y', 'south')")

    shops = SHOPS if kind == "file" else part("sources", "shops", type="sql", url=origin, table="shops", lookup=True)
    for region, text, outcome, rows in [
        ("north", BY_REGION, "committed", [("mon", "north", 10), ("tue", "south", 20)]),
        ("north", BY_REGION, "skipped", [("mon", "north", 10), ("tue", "south", 20)]),
        ("east", BY_REGION, "committed", [("mon", "east", 10), ("tue", "south", 20)]),
        ("east", BY_REGION + " having sum(amount) > 10", "committed", [("tue", "south", 20)]),
    ]:
        move(region)
        project.define(files(), shops, query("q", text, ["raw", "shops"]), table("t", "q", by=["day"]))
        assert (project.run()["outcome"], project.in_table("t")) == (outcome, rows)


def test_rows_that_show_no_file_rebuild_everything_with_a_warning(fanfold, project):
    joined = query("q", "select id, region from raw join shops using (shop)", ["raw", "shops"])
    project.define(files(), SHOPS, joined, table("t", "q", by=["region"]))
    assert "any change rebuilds all" in fanfold("run", project.job).stderr
    project.put("raw/b.csv", C)
    assert read(project.run()) == 2
    assert project.in_table("t") == [(1, "north"), (3, "north")]


def test_a_partition_that_the_job_never_wrote_is_left_alone(project):
    project.define(files(), query("q", SUMS.replace("group", "where day <> 'sun' group")), table("t", "q", by=["day"]))
    project.run()
    sql(project.database, "insert into t values ('sun', 7)")
    project.put("raw/c.csv", (3, "sun", "x", 1))
    project.run()
    assert project.in_table("t") == [("mon", 10), ("sun", 7), ("tue", 20)]


def test_plain_runs_a_reset_and_an_added_output_leave_no_stale_partition(project):
    job = [files(), query("q", SUMS), folder("t", "q", by=["day"])]
    project.define(*job)
    project.run()
    project.put("raw/b.csv", C)
    project.define(*job, top="")
    project.run()
    project.put("raw/b.csv", B)
    project.define(*job, table("added", "q", by=["day"]))
    project.run()
    assert project.in_folder("t", "day, total") == project.in_table("added") == [("mon", 10), ("tue", 20)]
    (project.root / "raw/a.csv").unlink()
    project.run("--reset-state")
    assert project.in_folder("t", "day, total") == project.in_table("added") == [("tue", 20)]


def test_an_output_that_appended_is_built_whole_once_it_replaces_partitions(project):
    for mode in ["append", "replace_partitions"]:
        project.define(files(), table("t", "raw", by=["day"]), folder("lake", "raw", by=["day"], mode=mode))
        project.run()
        project.put("raw/c.csv", C)
    assert project.in_folder("lake") == [A, B, C]


def test_partitions_are_traced_through_a_script_an_unnest_and_a_route(project):
    script = "function transform(row, emit) { row.day = row.day + '!'; emit(row) }"
    project.define(
        files(),
        part("transforms", "js", type="javascript", inputs=["raw"], script=script),
        query("q", "select day, unnest(a) as n from (select day, array_agg(amount) as a from js group by day)", ["js"]),
        part("transforms", "split", type="route", inputs=["q"]) + 'routes = [{port = "big", where = "n > 5"}]',
        table("t", "split.big", "split.unmatched", by=["day"]),
    )
    project.run()
    project.put("raw/c.csv", C)
    assert read(project.run()) == 2
    assert project.in_table("t") == [("mon!", 10), ("tue!", 20), ("tue!", 5)]


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([table("t", "raw", mode="replace")], "only the rows of the latest epoch"),
        ([query("q", SUMS), table("t", "q")], "depend on where epochs are cut"),
    ],
)
def test_following_refuses_what_would_depend_on_its_epochs(project, parts, words):
    project.define(files(), *parts, top="")
    message = project.refused("--follow", status=2)
    assert "cannot be followed" in message and words in message


def test_a_following_job_rebuilds_partitions_too(fanfold, project):
    project.define(files(), query("q", SUMS), table("t", "q", by=["day"]), top='epoch = "50ms"')
    with following(fanfold, project.job) as job:
        job.until_rows("t", 2)
        drop_file(project.root / "raw/c.csv", csv_text([C]))
        job.until_rows("t", 3)
        assert [read(run) for run in job.finish().runs] == [2, 2]
    assert project.in_table("t") == [("mon", 10), ("tue", 25)]


def test_a_partition_that_a_plain_run_added_goes_with_its_file(project):
    job = [files(), table("t", "raw", by=["day"])]
    project.define(*job)
    project.run()
    project.put("raw/c.csv", (3, "wed", "x", 1))
    project.define(*job, top="")
    project.run()
    (project.root / "raw/c.csv").unlink()
    project.define(*job)
    project.run()
    assert project.in_table("t") == [A, B]


def test_a_partition_whose_removal_was_abandoned_goes_with_the_next_run(fanfold, project):
    project.define(files(), table("t", "raw", by=["day"]))
    project.run()
    (project.root / "raw/a.csv").unlink()
    fanfold("run", project.job, env={"FANFOLD_FAIL_POINT": "kill@journal.outcome"}, status=-9)
    sql(project.database, "alter table t rename to away")
    fanfold("recover", project.job, "--abandon", "t")
    sql(project.database, "alter table away rename to t")
    assert project.in_table("t") == [A, B]
    project.run()
    assert project.in_table("t") == [B]


def test_other_partition_columns_need_a_reset(project):
    project.define(files(), table("t", "raw", by=["day"]))
    project.run()
    project.define(files(), table("t", "raw", by=["id", "shop"]))
    assert "partitioned by `day`" in project.refused()
    project.run("--reset-state")
    assert project.in_table("t") == [A, B]


def test_another_type_of_a_partition_column_is_refused_but_not_a_wider_integer(project):
    def define(kind):
        project.define(
            files(), query("q", f"select cast(id as {kind}) as p, amount from raw"), folder("f", "q", by=["p"])
        )

    define("int")
    project.run()
    for wider in ["bigint", "decimal(20,0)"]:
        define(wider)
        project.run()
    define("double")
    assert "partitioned by `p`, as bigint" in project.refused("--force")
    assert project.in_folder("f", "amount") == [(A[3],), (B[3],)]


def test_rows_that_drift_to_another_partition_are_refused_and_not_lost(project):
    # The script reaches the clock in a way that no check can follow.
    script = "function transform(row, emit) { if (row.id == 1) row.day = String(Date['n' + 'ow']()); emit(row) }"
    stamped = part("transforms", "q", type="javascript", inputs=["raw"], script=script)
    project.put("raw/a.csv", A, (3, "wed", "x", 1))
    project.define(files(), stamped, table("t", "q", by=["day"]))
    project.run()
    project.put("raw/c.csv", (4, "wed", "x", 1))
    assert "a.csv no longer fall in the same partitions" in project.refused()
    project.run("--force")
    assert project.in_table("t", "id") == [(1,), (2,), (3,), (4,)]


def test_a_file_that_becomes_new_to_a_second_source_has_not_drifted(project):
    def define(glob):
        by_day, by_shop = "select day as p, id from raw", "select shop as p, id from more"
        parts = files(), files("more", path=glob), query("q", by_day), query("r", by_shop, ["more"])
        project.define(*parts, table("t", "q", "r", by=["p"]))

    define("raw/b.csv")
    project.run()
    define("raw/*.csv")
    project.run()
    assert project.in_table("t", "p, id") == [("mon", 1), ("tue", 2), ("x", 1), ("y", 2)]


def test_a_lookup_changes_when_its_partition_folder_is_renamed(project):
    project.write("tiers/tier=gold/a.csv", "shop,size\nx,1\n")
    tiers = files("tiers", schema="shop text, size bigint, tier text", lookup=True)
    joined = query("q", "select day, tier from raw join tiers using (shop)", ["raw", "tiers"])
    project.define(files(), tiers, joined, table("t", "q", by=["day"]))
    project.run()
    (project.root / "tiers/tier=gold").rename(project.root / "tiers/tier=iron")
    project.run()
    assert project.in_table("t") == [("mon", "iron")]


def test_objects_on_s3_are_added_changed_touched_and_removed(project, bucket, postgres):
    def put(name, *rows):
        bucket.client.put_object(Bucket=bucket.name, Key=f"raw/{name}.csv", Body=csv_text(rows).encode())

    def step():
        run, totals = project.run(), sorted(sql(postgres, "select day, total from t"))
        assert sorted((row["day"], row["total"]) for row in bucket.read("lake", "parquet").to_pylist()) == totals
        return read(run) if run["outcome"] == "committed" else None, totals

    outputs = [folder("lake", "q", by=["day"], path=f"{bucket.url}/lake"), table("t", "q", by=["day"], url=postgres)]
    top = f'incremental = true\njournal = "{bucket.url}/journal"'
    project.define(files(path=f"{bucket.url}/raw/"), query("q", SUMS), *outputs, top=top)
    put("a", A)
    put("b", B)
    assert step() == (2, [("mon", 10), ("tue", 20)])
    put("a", A)
    assert step() == (None, [("mon", 10), ("tue", 20)])
    put("b", C)
    assert step() == (1, [("mon", 10), ("tue", 5)])
    bucket.client.delete_object(Bucket=bucket.name, Key="raw/a.csv")
    assert step() == (0, [("tue", 5)])
