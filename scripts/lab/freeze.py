"""Has the binary write a release's fixtures. Usage: scripts/test python -m lab.freeze tests/stored/VERSION

Fixtures that exist are left alone: they stand for what users have stored.
"""

import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lab.readers import sql
from lab.stored import HOME, Site, new_site, pack

SALES = """
[sources.raw]
type = "file"
path = "in"
schema = "id bigint not null, shop text, amount decimal(10,2), at timestamp"
"""
FOLDER = 'type = "file"\npath = "out/sales"\nformat = "parquet"\n'
SQLITE = 'type = "sql"\nurl = "sqlite://out/sales.db"\ntable = "sales"\n'
SERVER = 'type = "sql"\nurl = "${DATABASE_URL}"\ntable = "sales"\n'
S3 = 'type = "file"\npath = "${LAKE}/sales"\nformat = "parquet"\n'

DELTA = 'type = "delta"\npath = "out/sales"\nmode = "upsert"\nkey = ["id"]\n'

BATCHES = {
    1: ["1,north,1.10,2026-01-05 09:10:00", "2,south,2.20,2026-01-05 09:50:00"],
    2: ["3,north,3.30,2026-01-05 10:20:00", "4,west,4.40,2026-01-05 10:40:00"],
    3: ["5,north,5.50,2026-01-05 10:45:00", "6,east,6.60,2026-01-05 12:00:00"],
}


def add_batch(number: int) -> None:
    (HOME / "in").mkdir(exist_ok=True)
    (HOME / f"in/{number}.csv").write_text("\n".join(["id,shop,amount,at", *BATCHES[number], ""]))


def write_job(top: str, **outputs: str) -> None:
    sections = (f"\n[outputs.{name}]\n{keys}" for name, keys in outputs.items())
    (HOME / "job.toml").write_text(f'name = "stored"\n{top}' + "".join(sections))


def reading(vertex: str, output: str) -> str:
    return f'inputs = ["{vertex}"]\n{output}'


def finished(site: Site) -> None:
    """Enough runs for the journal to have been pruned."""
    write_job(SALES, folder=reading("raw", FOLDER), table=reading("raw", SQLITE))
    add_batch(1)
    site("run", "--key", "first")
    (HOME / "in/1.csv").unlink()
    add_batch(2)
    for _ in range(20):
        site("run", "--dry-run")
    site("run")


def killed(output: str, step: str, site: Site) -> None:
    write_job(SALES, sales=reading("raw", output))
    add_batch(1)
    site("run")
    (HOME / "in/1.csv").unlink()
    add_batch(2)
    site("run", status=-signal.SIGKILL, FANFOLD_FAIL_POINT=f"kill@{step}")


def two_increments(transform: str, totals: str, site: Site) -> None:
    top = f'incremental = true\n{SALES}\n[transforms.totals]\ninputs = ["raw"]\n{transform}'
    write_job(top, sales=reading("raw", SQLITE), totals=reading("totals", totals))
    for batch in (1, 2):
        add_batch(batch)
        site("run")


def cursor(site: Site) -> None:
    sql(f"sqlite://{HOME}/shop.db", "create table sales (id integer, version integer not null)")
    sql(f"sqlite://{HOME}/shop.db", "insert into sales values (1, 10), (2, 20), (3, 20)")
    source = '[sources.raw]\ntype = "sql"\nurl = "sqlite://shop.db"\ntable = "sales"\ncursor = "version"\n'
    write_job(f"incremental = true\n\n{source}", sales=reading("raw", FOLDER))
    site("run")


def compile_tiles(site: Site, **surveys: str) -> str:
    """Runs the library's example after writing these surveys, and gives what it prints."""
    (HOME / "surveys").mkdir(exist_ok=True)
    for name, places in surveys.items():
        (HOME / f"surveys/{name}").write_text(places)
    return subprocess.check_output([site.fanfold.binary.parent / "examples/tiles", HOME], text=True)


def compiler(site: Site) -> None:
    compile_tiles(site, town="mill,95,10\n", farm="barn,105,10\n", coast="pier,900,900\n")


BY_SHOP = 'type = "sql"\nquery = "select shop, sum(amount) as revenue from raw group by shop"\n'
HOURLY = """type = "window"
time = "at"
size = "1h"
lateness = "10m"
key = ["shop"]
aggregates = { sales = "count(*)", revenue = "sum(amount)", mean = "avg(amount)", last = "max(at)" }
"""
CASES: dict[str, Callable[[Site], None]] = {
    "finished": finished,
    "undecided": partial(killed, FOLDER, "output.prepared"),
    "unfinished-delta": partial(killed, DELTA, "journal.outcome"),
    "unfinished-mirror": partial(killed, SQLITE + 'mode = "mirror"\nkey = ["id"]\n', "journal.outcome"),
    "unfinished-folder": partial(killed, FOLDER, "journal.outcome"),
    "unfinished-s3": partial(killed, S3, "journal.outcome"),
    "unfinished-sqlite": partial(killed, SQLITE, "journal.outcome"),
    "unfinished-postgres": partial(killed, SERVER, "journal.outcome"),
    "unfinished-mysql": partial(killed, SERVER, "journal.outcome"),
    "incremental": partial(two_increments, BY_SHOP, FOLDER + 'partition_by = ["shop"]\nmode = "replace_partitions"\n'),
    "window": partial(two_increments, HOURLY, FOLDER),
    "cursor": cursor,
    "compiler": compiler,
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for case, write in CASES.items():
        archive = folder / f"{case}.zip"
        if not archive.exists():
            with new_site(case) as site:
                write(site)
                pack(site, archive)
            print(archive)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
