"""MySQL itself, which CI leaves to MariaDB. With conda-forge's mysql-server in PREFIX:

FANFOLD_TEST_MYSQL_BIN=PREFIX/bin scripts/test pytest tests/e2e/long_mysql.py
"""

from decimal import Decimal
from pathlib import Path

import pytest

from lab import servers
from lab.places import new_database, server
from lab.project import Copying, Project, files, table
from lab.readers import sql


@pytest.fixture(scope="module")
def strict_server():
    with servers.mysql(Path(server("FANFOLD_TEST_MYSQL_BIN")), "--sql-require-primary-key=ON") as url:
        yield url


@pytest.fixture
def url(strict_server):
    with new_database(strict_server) as url:
        yield url


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ({"mode": "append"}, [(1, "a"), (2, "b"), (2, "c")]),
        ({"mode": "replace"}, [(2, "c")]),
        ({"mode": "upsert", "key": ["id"]}, [(1, "a"), (2, "c")]),
        ({"by": ["id"]}, [(1, "a"), (2, "c")]),
    ],
)
def test_every_mode_works_where_a_primary_key_is_required(fanfold, tmp_path, url, keys, kept):
    project = Project(fanfold, tmp_path)
    project.define(files(schema="id int, note text"), table("t", "raw", url=url, **keys), top="")
    for name, rows in [("1.csv", "1,a\n2,b\n"), ("2.csv", "2,c\n")]:
        for old in tmp_path.glob("raw/*"):
            old.unlink()
        project.write(f"raw/{name}", f"id,note\n{rows}")
        project.run()
    assert sql(url, "select * from t order by 1, 2") == kept


def test_a_decimal_with_more_than_30_places_loads_if_nothing_is_lost(fanfold, tmp_path, url):
    project = Project(fanfold, tmp_path)
    project.define(files(schema="x decimal(38,35)"), table("t", "raw", url=url), top="")
    project.write("raw/1.csv", "x\n1.25\n")
    project.run()
    assert sql(url, "select * from t") == [(Decimal("1.25"),)]


def test_a_cursor_reads_each_row_once(fanfold, tmp_path, url):
    sql(url, "create table t (id int primary key auto_increment, note text invisible)")
    job = Copying(fanfold, tmp_path, type="sql", url=url, table="t", cursor="id")
    for note in "ab":
        sql(url, f"insert into t (note) values ('{note}')")
        job.run()
    assert job.count("id", "note") == {(1, "a"): 1, (2, "b"): 1}
