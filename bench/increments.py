"""Incremental runs: the cost of one changed file among many, and of finding that nothing is new."""

import json
import subprocess
import tempfile
from pathlib import Path

from lab.readers import read_folder
from measure import expect, put_aside, timed, typical

SHOPS = 20
JOB = """
name = "totals"
incremental = true
journal = "out/journal"

[sources.raw]
type = "file"
path = "in"
schema = "id bigint, day date, shop int, email text, amount bigint"

[transforms.sums]
type = "sql"
inputs = ["raw"]
query = "select day, shop, sum(amount) as total from raw group by day, shop"

[outputs.totals]
type = "file"
inputs = ["sums"]
path = "out/totals"
format = "parquet"
partition_by = ["day"]
mode = "replace_partitions"
"""


def write_day(folder: Path, file: int, day: int, rows: int, amount: int = 1) -> None:
    date = f"{2000 + day // 336}-{day // 28 % 12 + 1:02}-{day % 28 + 1:02}"
    lines = (f"{file * rows + row},{date},{row % SHOPS},user{row}@example.com,{amount}\n" for row in range(rows))
    (folder / f"{file:06}.csv").write_text("id,day,shop,email,amount\n" + "".join(lines))


def new_job(scratch: Path, files: int, days: int, rows: int) -> Path:
    (scratch / "in").mkdir()
    for file in range(files):
        write_day(scratch / "in", file, file % days, rows)
    (scratch / "job.toml").write_text(JOB)
    (scratch / "full.toml").write_text(JOB.replace("incremental = true\n", ""))
    return scratch / "job.toml"


def expect_total(scratch: Path, total: int) -> None:
    expect(sum(read_folder(scratch / "out/totals", "parquet")["total"].to_pylist()), total)


def one_changed(fanfold: Path, files: int, rows: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, each = Path(name), rows // files
        job, full, changed = new_job(scratch, files, files, each), [], []
        for _ in range(runs):
            full.append(timed([fanfold, "run", scratch / "full.toml"], {}))
            expect_total(scratch, files * each)
            put_aside(scratch / "out")
        first = timed([fanfold, "run", job], {})
        for amount in range(2, runs + 2):
            write_day(scratch / "in", files // 2, files // 2, each, amount)
            changed.append(timed([fanfold, "run", job], {}))
            expect_total(scratch, (files - 1 + amount) * each)
    whole, part = typical(full), typical(changed)
    print(f"incremental, {files:,} files of {each:,} rows: a full run {whole}; the first incremental one {first}")
    print(f"  one changed file: {part.seconds * 1000:.0f} ms, 1/{whole.seconds / part.seconds:.0f} of the full run")


def nothing_new(fanfold: Path, files: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        job = new_job(scratch, files, 100, 1)
        timed([fanfold, "run", job], {})
        expect_total(scratch, files)
        idle = typical([timed([fanfold, "run", job], {}) for _ in range(runs)])
        listing: list[str | Path] = ["find", scratch / "in", "-type", "f", "-printf", "%p %s %T@\\n"]
        listed = typical([timed(listing, {}) for _ in range(runs)])
        last = subprocess.run([fanfold, "run", job, "--json"], capture_output=True, check=True)
        expect(json.loads(last.stdout)["outcome"], "skipped")
    ratio = idle.seconds / listed.seconds
    print(
        f"incremental, nothing new in {files:,} files: {idle}; {ratio:.1f} times the {listed.seconds:.2f} s of `find`"
    )


def measure_increments(fanfold: Path, rows: int, runs: int) -> None:
    """The default number of rows gives 1,000 and 100,000 files."""
    one_changed(fanfold, min(1000, max(rows // 1000, 2)), 4 * rows, runs)
    nothing_new(fanfold, max(rows // 50, 1), runs)
