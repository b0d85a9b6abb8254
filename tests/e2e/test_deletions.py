"""No empty or mostly rejected delivery replaces good rows, and every deletion is counted."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lab.following import drop_file, following
from lab.project import Project, csv_text, files, folder, part, query, table
from lab.readers import sql

MON = [(1, "mon", "x", 10), (2, "mon", "y", 20)]
TUE = [(3, "tue", "x", 5)]
MANY = [(number, "mon", "x", 1) for number in range(10, 30)]
REPLACED = [folder("lake", "raw", mode="replace"), table("t", "raw", mode="replace")]
BY_DAY = [folder("lake", "raw", by=["day"]), table("t", "raw", by=["day"])]
SHOPS = {"path": "shops.csv", "schema": "shop text, region text", "lookup": True}
BAD_ROWS = folder("bad", "raw.rejected")


@pytest.fixture
def project(fanfold, tmp_path):
    return Project(fanfold, tmp_path)


def priced(rows):
    return [(*row[:3], "$1.50") for row in rows]


def negative(rows):
    return [(*row[:3], -1) for row in rows]


def positive(**keys):
    return part("transforms", "clean", type="validate", inputs=["raw"], rules={"positive": "amount > 0"}, **keys)


def deleted(run):
    return {name: output["deleted"] for name, output in run["outputs"].items()}


def holds(project, rows):
    return project.in_folder("lake") == project.in_table("t") == sorted(rows, key=repr)


def test_the_summary_the_dry_run_the_json_and_the_status_count_what_is_deleted(fanfold, project):
    project.define(files(), *BY_DAY, folder("all", "raw", mode="replace"), folder("log", "raw"), top="")
    project.put("raw/a.csv", *MON, *TUE)
    assert deleted(project.run()) == {"lake": 0, "t": 0, "all": 0, "log": 0}
    project.put("raw/a.csv", (4, "mon", "x", 1))

    dry = fanfold("run", project.job, "--dry-run", "--json")
    assert deleted(dry.runs[0]) == {"lake": 2, "t": 2, "all": 3, "log": 0}
    assert "2 rows would be deleted, in 1 file of 1 partition" in dry.stderr
    assert holds(project, MON + TUE)

    ended = fanfold("run", project.job, "--json")
    lake = ended.runs[0]["outputs"]["lake"]
    assert deleted(ended.runs[0]) == deleted(dry.runs[0])
    assert (lake["deleted_files"], lake["deleted_partitions"]) == (1, 1)
    assert ended.stderr.count(" deleted") == 3 and "3 rows deleted, in 1 file" in ended.stderr
    assert holds(project, [(4, "mon", "x", 1), *TUE])

    assert fanfold("status", project.job, "--json").runs[-1]["outputs"] == ended.runs[0]["outputs"]
    assert "2 rows deleted, in 1 file of 1 partition" in fanfold("status", project.job).stdout


def test_a_recovered_run_says_what_it_deleted(fanfold, project):
    project.define(files(), *REPLACED, top="")
    project.put("raw/a.csv", *MON)
    project.run()
    project.put("raw/a.csv", *TUE)
    fanfold("run", project.job, status=-9, env={"FANFOLD_FAIL_POINT": "kill@output.published"})
    assert "2 rows to be deleted" in fanfold("status", project.job).stdout
    ended = fanfold("recover", project.job, "--json")
    assert deleted(ended.runs[0]) == {"lake": 2, "t": 2} and "2 rows deleted" in ended.stderr
    assert holds(project, TUE)


def test_a_following_job_totals_what_it_deletes(fanfold, project):
    project.define(files(), *BY_DAY, top='epoch = "50ms"')
    project.put("raw/a.csv", *MON)
    with following(fanfold, project.job) as job:
        job.until_rows("lake", 2)
        drop_file(project.root / "raw/a.csv", csv_text(TUE))
        job.until_rows("lake", 3)
        assert "1 row to `lake` (2 deleted)" in job.finish().stderr
    assert holds(project, TUE)


def write_delivery(path, rows):
    names = ["id", "day", "shop", "amount"]
    schema = pa.schema(zip(names, [pa.int64(), pa.string(), pa.string(), pa.int64()], strict=True))
    records = [dict(zip(names, row, strict=True)) for row in rows]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records, schema), path)
    elif path.suffix == ".json":
        path.write_text(str(records).replace("'", '"'))
    else:
        path.write_text(csv_text(rows) if rows or path.stem == "header" else "\n")


@pytest.mark.parametrize("name", ["header.csv", "line_end.csv", "a.json", "a.parquet"])
def test_a_file_with_no_rows_empties_no_output_unless_allowed(project, name):
    project.define(files(path=name), *REPLACED, top="")
    write_delivery(project.root / name, MON)
    project.run()
    write_delivery(project.root / name, [])
    for flags in [[], ["--dry-run"], ["--force"]]:
        message = project.refused(*flags)
        assert "source `raw`: it has no rows" in message and "allow_empty = true" in message
        assert "2 rows from output `lake`, 2 rows from output `t`" in message
    assert holds(project, MON)

    project.define(files(path=name, allow_empty=True), *REPLACED, top="")
    assert deleted(project.run()) == {"lake": 2, "t": 2}
    assert holds(project, [])


@pytest.mark.parametrize("subject", [{"table": "orders"}, {"query": "select * from orders where id > 0"}])
def test_an_empty_table_or_query_empties_no_output_unless_allowed(project, database, subject):
    sql(database, "create table orders (id bigint, day text, shop text, amount bigint)")
    sql(database, f"insert into orders values {MON[0]}, {MON[1]}")
    project.define(part("sources", "raw", type="sql", url=database, **subject), *REPLACED, top="")
    project.run()
    sql(database, "delete from orders")
    assert "source `raw`: it has no rows" in project.refused()
    assert holds(project, MON)

    project.define(part("sources", "raw", type="sql", url=database, allow_empty=True, **subject), *REPLACED, top="")
    project.run()
    assert holds(project, [])


def test_an_empty_source_is_no_error_while_the_outputs_are_empty(project):
    project.define(files(), *REPLACED, top="")
    project.put("raw/a.csv")
    for _ in range(2):
        assert deleted(project.run()) == {"lake": 0, "t": 0}
    sql(project.database, f"insert into t values {TUE[0]}")
    assert "1 row from output `t`" in project.refused()


@pytest.mark.parametrize("join", ["join", "left join"])
@pytest.mark.parametrize("is_incremental", [False, True])
def test_an_empty_lookup_neither_empties_nor_blanks_a_join(project, join, is_incremental):
    joined = query("q", f"select id, day, region from raw {join} shops using (shop)", ["raw", "shops"])
    output = table("t", "q", by=["day"]) if is_incremental else table("t", "q", mode="replace")
    project.define(files(), files("shops", **SHOPS), joined, output, top=f"incremental = {is_incremental}".lower())
    project.put("raw/a.csv", *TUE)
    project.write("shops.csv", "shop,region\nx,north\n")
    project.run()
    project.write("shops.csv", "shop,region\n")
    assert "source `shops`: it has no rows" in project.refused()
    assert project.in_table("t") == [(3, "tue", "north")]


@pytest.mark.parametrize("is_incremental", [False, True])
def test_a_list_of_exceptions_may_stay_empty(project, is_incremental):
    kept = query("q", "select raw.* from raw left join shops using (shop) where region is null", ["raw", "shops"])
    output = table("t", "q", by=["day"]) if is_incremental else table("t", "q", mode="replace")
    project.define(files(), files("shops", **SHOPS), kept, output, top=f"incremental = {is_incremental}".lower())
    project.write("shops.csv", "shop,region\n")
    for rows in [MON, TUE]:
        project.put("raw/a.csv", *rows)
        project.run()
        assert project.in_table("t") == rows


def test_an_empty_source_takes_no_rows_out_of_a_union_or_a_total(project):
    total = query("total", "select count(*) as n from more", ["more"])
    outputs = [table("t", "raw", "more", mode="replace"), table("n", "total", mode="replace")]
    project.define(files(), files("more"), total, *outputs, top="")
    project.put("raw/a.csv", *MON)
    project.put("more/a.csv", *TUE)
    project.run()
    project.put("more/a.csv")
    message = project.refused()
    assert "source `more`: it has no rows" in message and "3 rows from output `t`, 1 row from output `n`" in message


def test_a_filter_may_pass_nothing_and_a_quarantine_may_become_empty(project):
    large = part("transforms", "large", type="filter", inputs=["raw"], where="amount > 15")
    project.define(
        files(), large, table("t", "large", mode="replace"), table("bad", "raw.rejected", mode="replace"), top=""
    )
    project.put("raw/a.csv", *MON, *priced(TUE))
    project.run()
    project.put("raw/a.csv", *TUE)
    assert deleted(project.run()) == {"t": 1, "bad": 1}
    assert project.in_table("t") == project.in_table("bad") == []


@pytest.mark.parametrize("text", [csv_text([]), ""], ids=["header", "no_bytes"])
def test_a_file_sent_again_with_no_rows_wipes_no_partition_but_removing_it_does(project, text):
    project.define(files(), *BY_DAY)
    project.put("raw/a.csv", *MON)
    project.put("raw/b.csv", *TUE)
    project.run()
    project.write("raw/a.csv", text)
    project.put("raw/c.csv", (4, "wed", "x", 1))
    assert "a.csv now has no rows, and the run would delete 2 rows from output `lake`" in project.refused()

    (project.root / "raw/a.csv").unlink()
    assert deleted(project.run()) == {"lake": 2, "t": 2}
    assert holds(project, [*TUE, (4, "wed", "x", 1)])


def test_an_incremental_job_takes_a_new_empty_file_and_an_allowed_emptied_one(project):
    project.define(files(), *BY_DAY)
    project.put("raw/a.csv", *MON)
    project.put("raw/b.csv", *TUE)
    project.run()
    project.put("raw/c.csv")
    project.put("raw/a.csv", MON[0])
    project.run()
    assert holds(project, [MON[0], *TUE])

    project.define(files(allow_empty=True), *BY_DAY)
    project.put("raw/a.csv")
    project.run()
    assert holds(project, TUE)


def test_an_incremental_source_left_with_only_a_header_empties_no_output(project):
    project.define(files(), *BY_DAY)
    project.put("raw/a.csv", *MON)
    project.run()
    (project.root / "raw/a.csv").unlink()
    project.put("raw/b.csv")
    assert "source `raw`: it has no rows" in project.refused()
    assert holds(project, MON)


def test_removing_the_only_file_that_passed_a_filter_empties_the_output(project):
    large = part("transforms", "large", type="filter", inputs=["raw"], where="amount > 15")
    project.define(files(), large, table("t", "large", by=["day"]))
    project.put("raw/a.csv", *MON)
    project.put("raw/b.csv", *TUE)
    project.run()
    (project.root / "raw/a.csv").unlink()
    assert deleted(project.run()) == {"t": 1}
    assert project.in_table("t") == []


def test_a_delivery_that_is_mostly_rejected_replaces_nothing_unless_a_limit_allows_it(project):
    project.define(files(), *REPLACED, BAD_ROWS, top="")
    project.put("raw/a.csv", MON[0], *priced(TUE))
    project.run()
    project.put("raw/a.csv", *priced(MON), *TUE)
    message = project.refused()
    assert "it rejected 2 of 3 rows, and max_rejected is 50% by default" in message
    assert "output `lake`" in message and "$1.50" in message and 'max_rejected = "100%"' in message
    assert holds(project, MON[:1])

    project.define(files(max_rejected="100%"), *REPLACED, BAD_ROWS, top="")
    project.put("raw/a.csv", *priced(MON))
    project.run()
    assert holds(project, [])


def test_a_replaced_quarantine_sets_no_limit_on_rejects(project):
    bad = table("bad", "raw.rejected", "clean.rejected", mode="replace")
    project.define(files(), positive(), table("t", "clean"), bad, top="")
    for rows in [priced(MON), priced(MANY) + negative(MON) + TUE]:
        project.put("raw/a.csv", *rows)
        project.run()
    assert project.in_table("t") == TUE
    assert project.in_table("bad", "line") == sorted(((line,) for line in range(2, 24)), key=repr)


def test_rejects_of_successive_vertices_count_together(project):
    outputs = [table("t", "clean", mode="replace"), folder("bad", "raw.rejected", "clean.rejected")]
    project.define(files(), positive(), *outputs, top="")
    project.put("raw/a.csv", *priced(MANY[:5]), *negative(MANY[5:10]), *MANY[10:])
    project.run()
    project.put("raw/a.csv", *priced(MANY[:8]), *negative(MANY[8:13]), *MANY[13:])
    message = project.refused()
    assert "it rejected 8 of 20 rows, then `clean` rejected 5 of 12, and max_rejected is 50% in all" in message

    project.define(files(max_rejected="40%"), positive(), *outputs, top="")
    project.run()
    assert project.in_table("t") == MANY[13:]


@pytest.mark.parametrize("spoil", [priced, negative])
def test_a_bad_changed_file_is_not_hidden_by_the_good_ones_beside_it(project, spoil):
    project.define(
        files(),
        positive(),
        table("t", "clean", by=["day"]),
        table("bad", "raw.rejected", "clean.rejected", by=["source"]),
    )
    project.put("raw/a.csv", *MON)
    project.run()
    project.put("raw/a.csv", *spoil(MON))
    project.put("raw/b.csv", *MANY)
    message = project.refused()
    assert "it rejected 2 of 2 rows of" in message and "a.csv, and max_rejected is 50% by default" in message
    assert project.in_table("t") == MON


@pytest.mark.parametrize("limit", [None, "5%"])
def test_a_small_bad_epoch_wipes_no_partition(fanfold, project, limit):
    project.define(
        files(max_rejected=limit), *BY_DAY, table("bad", "raw.rejected", by=["source"]), top='epoch = "50ms"'
    )
    project.put("raw/a.csv", *MON)
    with following(fanfold, project.job) as job:
        job.until_rows("lake", 2)
        drop_file(project.root / "raw/b.csv", csv_text(priced(TUE)))
        job.until_rows("bad", 1)
        drop_file(project.root / "raw/a.csv", csv_text(priced(MON)))
        assert "it rejected 2 of 2 rows" in job.wait().expect(1).stderr
    assert holds(project, MON)
