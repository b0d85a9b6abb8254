"""An incremental job may stamp its rows with the time, but neither the time nor chance may decide where they go."""

import pytest

from lab.project import Project, files, part, query, table

SHOPS = files("shops", path="shops.csv", schema="shop text, since date", lookup=True)
STAMPED = query("stamped", "select *, now() as loaded_at, random() as luck from raw")
IS_PAST = "to_timestamp(amount) <= now()"
BY_DAY, APPEND, UPSERT = table("t", "q", by=["day"]), table("t", "q"), table("t", "q", mode="upsert", key=["id"])


def step(kind, source="raw", **keys):
    return part("transforms", "q", type=kind, inputs=[source], **keys)


def script(body, source="raw"):
    return step("javascript", source, script=f"function transform(row, emit) {{ {body} }}")


def route(where):
    return step("route") + f'routes = [{{ port = "a", where = "{where}" }}]\n'


def joined(text):
    return SHOPS + query("q", text, ["raw", "shops"])


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.put("raw/a.csv", (1, "mon", "x", 10))
    project.write("shops.csv", "shop,since\nx,2020-01-01\n")
    return project


@pytest.mark.parametrize(
    ("parts", "call"),
    [
        ([query("q", "select id, current_date as day from raw"), BY_DAY], "`current_date` in `q`"),
        ([query("q", "select id, left(uuid(), 1) as day from raw"), BY_DAY], "`uuid()` in `q`"),
        ([query("q", "select day from raw union all select cast(current_time as text) from raw"), BY_DAY], "_time`"),
        (
            [query("q", "with r as (select *, random() as x from raw) select * from r where x < 2"), BY_DAY],
            "`random()`",
        ),
        ([query("q", "select day from raw group by day having max(to_timestamp(id)) < now()"), BY_DAY], "`now()`"),
        ([query("q", "select * from raw where to_timestamp(id) < current_timestamp"), APPEND], "`now()` in `q`"),
        ([joined("select raw.* from raw join shops on since < current_date"), APPEND], "`current_date`"),
        ([joined("select * from raw where shop in (select shop from shops where since < now())"), BY_DAY], "`now()`"),
        ([joined("select id, since as day from raw left join shops on since < now()"), BY_DAY], "`now()`"),
        ([step("filter", where="random() < 0.5"), APPEND], "`random()` in `q`"),
        ([step("filter", where=IS_PAST), UPSERT], "`now()` in `q`"),
        ([step("validate", rules={"past": IS_PAST}), BY_DAY], "`now()` in `q`"),
        ([step("validate", rules={"past": IS_PAST}), table("t", "q.rejected", by=["source"])], "`now()` in `q`"),
        ([route(IS_PAST), table("t", "q.a", by=["day"])], "`now()` in `q`"),
        ([route(IS_PAST), table("t", "q.unmatched")], "`now()` in `q`"),
        ([STAMPED, step("filter", "stamped", where="luck < 0.5"), APPEND], "`random()` in `stamped`"),
        ([STAMPED, query("q", "select cast(loaded_at as date) as day from stamped", ["stamped"]), BY_DAY], "`stamped`"),
        ([STAMPED, step("command", "stamped", argv=["cat"]), table("t", "q", by=["luck"])], "in `stamped`"),
        ([STAMPED, step("row_id", "stamped", column="k", **{"from": "content"}), table("t", "q", by=["k"])], "`now()`"),
        ([STAMPED, script("if (row.luck < 0.5) emit(row)", "stamped"), APPEND], "`random()` in `stamped`"),
        ([script("row.day = String(Date.now()); emit(row)"), BY_DAY], "`Date.now()` in `q`"),
        ([script("if (Math.random() < 0.5) emit(row)"), APPEND], "`Math.random()` in `q`"),
    ],
)
def test_rows_that_are_placed_or_picked_by_the_time_or_chance_are_refused(fanfold, project, parts, call):
    project.define(files(), *parts)
    for command in [["check"], ["check", "--offline"], ["run"]]:
        message = " ".join(fanfold(*command, project.job, status=2).stderr.split())
        assert "output `t`" in message and "cannot be incremental" in message and call in message
    assert not (project.root / "out").exists()


def test_such_a_job_cannot_be_followed_but_runs_plainly(project):
    project.define(files(), step("filter", where=IS_PAST), BY_DAY, top="")
    assert "cannot be followed" in project.refused("--follow", status=2)
    project.run()
    assert project.in_table("t", "id") == [(1,)]


@pytest.mark.parametrize(
    "parts",
    [
        [STAMPED, step("filter", "stamped", where="amount > 0"), BY_DAY],
        [STAMPED, step("validate", "stamped", rules={"positive": "amount > 0"}), UPSERT],
        [query("q", "select day, max(id) as id, now() as loaded_at from raw group by day"), BY_DAY],
        [joined("select id, day, since from raw left join shops on since < current_date"), BY_DAY],
        [step("validate", rules={"past": IS_PAST}), APPEND, table("bad", "q.rejected")],
        [route("random() < 0.5"), table("t", "q.a", "q.unmatched")],
        [script("row.shop = new Date().toISOString(); if (row.amount > 0) emit(row)"), BY_DAY],
        [script("if (row.amount > Date.now()) throw new Error('future'); emit(row)"), APPEND],
        [
            query("q", "select id, current_date as day from raw"),
            APPEND,
            part("outputs", "lake", type="file", inputs=["q"], path="out/lake", format="csv", partition_by=["day"]),
        ],
    ],
)
def test_stamps_and_rules_that_keep_every_row_stay_allowed(project, parts):
    project.define(files(), *parts)
    project.run()
    project.put("raw/b.csv", (2, "tue", "x", 20))
    project.run()
    assert project.in_table("t", "id") == [(1,), (2,)]
