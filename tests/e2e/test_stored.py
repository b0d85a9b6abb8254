"""What each release stored still opens, recovers and goes on. lab/freeze.py says how the fixtures were written."""

import shutil
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal

import pytest

from lab.command import ROOT
from lab.freeze import add_batch, compile_tiles
from lab.readers import delta_rows, read_folder, sql, tables
from lab.stored import HOME, JOURNAL, new_site, unpack

SALES = [(1, "north", "1.10"), (2, "south", "2.20"), (3, "north", "3.30"), (4, "west", "4.40")]
LATER_SALES = [(5, "north", "5.50"), (6, "east", "6.60")]
SQLITE = f"sqlite://{HOME}/out/sales.db"


@pytest.fixture(params=["v1", "v2"])
def stored(request):
    @contextmanager
    def restored(case):
        with new_site(case) as site:
            unpack(ROOT / f"tests/stored/{request.param}/{case}.zip", site)
            yield site

    return restored


def in_files(table, columns="id, shop, amount"):
    rows = ([row[name] for name in columns.split(", ")] for row in table.to_pylist())
    return sorted(tuple(str(value) if isinstance(value, Decimal) else value for value in row) for row in rows)


def in_folder(columns="id, shop, amount"):
    return in_files(read_folder(HOME / "out/sales", "parquet"), columns)


def in_table(url):
    rows = sql(url, "select id, shop, amount from sales order by id")
    return [(number, shop, f"{Decimal(str(amount)):.2f}") for number, shop, amount in rows]


def test_a_pruned_journal_remembers_its_keys_and_files(stored):
    with stored("finished") as site:
        last = site("status").runs[-1]
        assert (last["outcome"], last["sequence"], last["outputs"]["table"]["rows"]) == ("committed", 22, 2)
        assert site("run").outcomes == ["skipped"]
        (HOME / "in/2.csv").unlink()
        add_batch(1)
        assert site("run").outcomes == ["skipped"]
        (HOME / "in/1.csv").unlink()
        add_batch(3)
        assert site("run", "--key", "first").outcomes == ["skipped"]
        assert site("run").outcomes == ["committed"]
        assert in_folder() == in_table(SQLITE) == SALES + LATER_SALES


def test_history_starts_from_what_a_pruned_journal_still_holds(stored):
    with stored("finished") as site:
        held = [run["sequence"] for run in site("status").runs if run["outcome"] == "committed"]
        past = site("history").runs
        assert [commit["sequence"] for commit in past] == held and held[0] > 1
        assert past[-1]["files"] == [f"{HOME}/in/2.csv"]
        (HOME / "in/2.csv").unlink()
        add_batch(3)
        site("run")
        assert site("history").runs[:-1] == past
        assert "differs" not in {check["result"] for check in site("verify").runs}


def test_an_unfinished_delta_upsert_is_finished():
    with new_site("unfinished-delta") as site:
        unpack(ROOT / "tests/stored/v2/unfinished-delta.zip", site)
        assert site("recover").outcomes == ["committed"]
        assert [
            (n, shop, str(amount)) for n, shop, amount in delta_rows(HOME / "out/sales", "id, shop, amount")
        ] == SALES


def test_an_unfinished_mirror_is_finished():
    with new_site("unfinished-mirror") as site:
        unpack(ROOT / "tests/stored/v2/unfinished-mirror.zip", site)
        assert in_table(SQLITE) == SALES[:2]
        assert site("recover").outcomes == ["committed"]
        assert in_table(SQLITE) == SALES[2:]


def test_a_run_with_no_outcome_is_undone(stored):
    with stored("undecided") as site:
        assert site("recover").outcomes == ["aborted"]
        assert in_folder() == SALES[:2]
        assert [path.name for path in (HOME / "out").iterdir()] == ["sales"]
        assert site("run").outcomes == ["committed"]
        assert in_folder() == SALES


@pytest.mark.parametrize("sink", ["folder", "s3", "sqlite", "postgres", "mysql"])
def test_a_committed_run_is_published(stored, sink):
    with stored(f"unfinished-{sink}") as site:

        def rows():
            if site.bucket:
                return in_files(site.bucket.read("sales", "parquet"))
            return in_folder() if sink == "folder" else in_table(site.database or SQLITE)

        assert rows() == SALES[:2]
        assert site("status").outcomes == ["committed", "unfinished"]
        assert site("recover").outcomes == ["committed"]
        assert rows() == SALES
        assert not list(JOURNAL.glob("staging/*"))
        if site.database:
            assert tables(site.database) == {"sales", "_fanfold_commits"}
            assert sql(site.database, "select job, sequence from _fanfold_commits") == [("stored", 2)]


def test_the_dependency_graph_still_picks_what_to_rebuild(stored):
    with stored("incremental") as site:
        assert site("run").outcomes == ["skipped"]
        untouched = sorted(HOME.glob("out/sales/shop=west/*"))
        add_batch(3)
        site("run")
        assert in_table(SQLITE) == SALES + LATER_SALES
        assert in_folder("shop, revenue") == [("east", "6.60"), ("north", "9.90"), ("south", "2.20"), ("west", "4.40")]
        assert sorted(HOME.glob("out/sales/shop=west/*")) == untouched


def test_open_windows_close_with_their_earlier_rows(stored):
    def at(hour, minute=0):
        return datetime(2026, 1, 5, hour, minute)

    with stored("window") as site:
        add_batch(3)
        site("run")
        assert in_folder("window_start, shop, sales, revenue, mean, last") == [
            (at(9), "north", 1, "1.10", "1.100000", at(9, 10)),
            (at(9), "south", 1, "2.20", "2.200000", at(9, 50)),
            (at(10), "north", 2, "8.80", "4.400000", at(10, 45)),
            (at(10), "west", 1, "4.40", "4.400000", at(10, 40)),
        ]


def test_a_cursor_resumes_among_equal_values(stored):
    with stored("cursor") as site:
        assert site("run").outcomes == ["skipped"]
        sql(f"sqlite://{HOME}/shop.db", "insert into sales values (4, 20), (5, 30)")
        site("run")
        assert in_folder("id, version") == [(1, 10), (2, 20), (3, 20), (4, 20), (5, 30)]


def test_a_compilers_graph_still_finds_the_neighbours_of_a_change(stored):
    with stored("compiler") as site:
        untouched = sorted(HOME.glob("tiles/x=9/y=9/*"))
        assert "surveys compiled: 2," in compile_tiles(site, farm="silo,110,10\n")
        tiles = in_files(read_folder(HOME / "tiles", "csv"), "name, nearest")
        assert [(name, nearest or None) for name, nearest in tiles] == [
            ("mill", "silo"),
            ("pier", None),
            ("silo", "mill"),
        ]
        assert sorted(HOME.glob("tiles/x=9/y=9/*")) == untouched != []


def test_committed_files_are_known_under_other_names_and_when_grown(stored):
    with stored("incremental") as site:
        (HOME / "in/1.csv").rename(HOME / "in/renamed.csv")
        with (HOME / "in/2.csv").open("a") as file:
            file.write("5,north,5.50,2026-01-05 10:45:00\n")
        job = HOME / "job.toml"
        job.write_text(job.read_text().replace('path = "in"', 'path = "in"\nduplicate_files = "skip"'))
        site("run")
        shutil.copy(HOME / "in/renamed.csv", HOME / "in/copy.csv")
        site("run")
        assert in_table(SQLITE) == SALES + LATER_SALES[:1]
        assert in_folder("shop, revenue") == [("north", "9.90"), ("south", "2.20"), ("west", "4.40")]


@pytest.mark.parametrize("output", ["sales", "sales.db"])
def test_an_output_that_is_gone_is_refused_and_reloaded(stored, output):
    with stored("finished") as site:
        (HOME / "out" / output).rename(HOME / "gone")
        site("run", status=1)
        add_batch(1)
        site("run", "--force")
        assert in_folder() == in_table(SQLITE) == SALES
