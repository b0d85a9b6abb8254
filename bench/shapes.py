"""Jobs of awkward shapes, each at two sizes, to show that no cost grows faster than its work."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from compare import total
from generate import orders_file
from lab import servers
from lab.readers import read_folder, sql
from measure import Cost, expect, put_aside, timed, typical

ORDERS = """order_id bigint, customer_id bigint, email text, country text, product text,
    quantity int, amount decimal(12,2), ordered_at timestamp, note text"""


@dataclass
class Case:
    """A job's text, a check of its result, and what must be undone before it runs again."""

    job: str
    check: Callable[[], None]
    reset: Callable[[], object] = lambda: None


def source(path: Path, schema: str, settings: str = "") -> str:
    top = f'name = "shape"\njournal = "out/journal"\n{settings}\n'
    return f'{top}[sources.raw]\ntype = "file"\npath = "{path}"\nschema = """{schema}"""\n'


def folder(name: str, inputs: str = "raw", settings: str = "") -> str:
    return (
        f'[outputs.{name}]\ntype = "file"\ninputs = ["{inputs}"]\npath = "out/{name}"\nformat = "parquet"\n{settings}\n'
    )


def write_numbers(path: Path, numbers: range, groups: int = 1) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text("id,part\n" + "".join(f"{number},{number % groups}\n" for number in numbers))


def expect_numbers(path: Path, count: int) -> None:
    expect(sorted(read_folder(path, "parquet")["id"].to_pylist()) == list(range(count)), True)


@contextmanager
def small_files(scratch: Path, files: int) -> Iterator[Case]:
    for file in range(files):
        write_numbers(scratch / f"in/{file:05}.csv", range(file * 100, file * 100 + 100))
    job = source(scratch / "in", "id bigint, part int") + folder("all")
    yield Case(job, lambda: expect_numbers(scratch / "out/all", files * 100))


@contextmanager
def partitions(scratch: Path, count: int) -> Iterator[Case]:
    write_numbers(scratch / "in.csv", range(count * 200), groups=count)
    job = source(scratch / "in.csv", "id bigint, part int") + folder("all", settings='partition_by = ["part"]')
    yield Case(job, lambda: expect_numbers(scratch / "out/all", count * 200))


@contextmanager
def outputs(scratch: Path, count: int) -> Iterator[Case]:
    def check() -> None:
        for number in range(count):
            expect_numbers(scratch / f"out/copy{number}", 100)

    write_numbers(scratch / "in.csv", range(100))
    yield Case(
        source(scratch / "in.csv", "id bigint, part int") + "".join(folder(f"copy{n}") for n in range(count)), check
    )


def load(url: str, rows: int) -> Case:
    data, truth = orders_file(rows)
    rules = """rules = { positive = "quantity > 0", email = "email like '%@%'" }"""
    job = source(data, ORDERS) + f'[transforms.clean]\ntype = "validate"\ninputs = ["raw"]\n{rules}\n'
    job += f'[outputs.table]\ntype = "sql"\ninputs = ["clean"]\nurl = "{url}"\ntable = "orders"\n'
    job += folder("quarantine", 'raw.rejected", "clean.rejected')
    return Case(
        job,
        lambda: expect(
            sql(url, "select count(*), sum(order_id) from orders"), [(truth["clean"], truth["clean_id_sum"])]
        ),
    )


@contextmanager
def sqlite_load(scratch: Path, rows: int) -> Iterator[Case]:
    yield load(f"sqlite://{scratch}/out/orders.db", rows)


@contextmanager
def mariadb_load(scratch: Path, rows: int) -> Iterator[Case]:
    with servers.mariadb() as url:
        case = load(url, rows)
        yield Case(case.job, case.check, lambda: sql(url, "drop table if exists orders"))


@contextmanager
def large_group_by(scratch: Path, rows: int) -> Iterator[Case]:
    def check() -> None:
        groups = read_folder(scratch / "out/groups", "parquet")
        expect(
            (len(groups), total(groups, "order_id"), total(groups, "copies")),
            (truth["clean"], truth["clean_id_sum"], truth["clean"]),
        )

    data, truth = orders_file(rows)
    query = "select order_id, email, count(*) as copies from raw where quantity > 0 and email like '%@%' group by 1, 2"
    job = (
        source(data, ORDERS, 'memory = "16MiB"')
        + f'[transforms.grouped]\ntype = "sql"\ninputs = ["raw"]\nquery = "{query}"\n'
    )
    yield Case(job + folder("groups", "grouped") + folder("quarantine", "raw.rejected"), check)


SHAPES = {
    "input files of 100 rows": (small_files, 1_000, 10_000),
    "partitions of 200 rows": (partitions, 500, 5_000),
    "outputs of 100 rows": (outputs, 1, 50),
    "rows into SQLite": (sqlite_load, 100_000, 1_000_000),
    "rows into MariaDB": (mariadb_load, 100_000, 1_000_000),
    "groups in 16 MiB": (large_group_by, 500_000, 5_000_000),
}


def measure_shape(name: str, size: int, fanfold: Path, runs: int) -> Cost:
    costs = []
    with tempfile.TemporaryDirectory() as path, SHAPES[name][0](Path(path), size) as case:
        job = Path(path) / "job.toml"
        job.write_text(case.job)
        for _ in range(runs):
            put_aside(job.with_name("out"))
            case.reset()
            os.sync()
            costs.append(timed([fanfold, "run", job], {}))
            case.check()
    return typical(costs)
