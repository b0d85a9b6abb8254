"""The `window` transform through the real binary, against DuckDB."""

import random
import shutil
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from lab.following import drop_file, following
from lab.readers import read_folder

COLUMNS = {"id": "bigint", "happened": "timestamp", "shop": "text", "amount": "decimal(12,2)", "weight": "double"}
LATENESS = 120
# Each as fanfold and as DuckDB spell it.
AGGREGATES = {
    "n": ["count(*)"],
    "revenue": ["sum(amount)"],
    "mean": ["avg(weight)"],
    "spread": ["max(amount) - min(amount)"],
    "least_large": ["min(weight) filter (where amount > 45)"],
    "all_paid": ["bool_and(amount > 1)"],
    "prices": ["count(distinct amount)"],
    "middle": ["median(weight)"],
    "deviation": ["round(stddev(weight), 6)"],
    "opening": ["first_value(id)", "first(id order by happened, id)"],
    "dearest": ["last_value(id order by weight, id)", "last(id order by weight, id)"],
    "ids": ["string_agg(cast(id as text), ',' order by id desc)"],
}
COUNT = 'size = "10m"\naggregates = { n = "count(*)" }'


def write_job(folder, window, top="incremental = true", ports=("late",)):
    (folder / "in").mkdir(exist_ok=True)
    outputs = {"windows": "it"} | {port: f"it.{port}" for port in ports}
    job = folder / "job.toml"
    job.write_text(f"""
        name = "windows"
        parallelism = "${{TASKS:-2}}"
        {top}
        [sources.events]
        type = "file"
        path = "in/*.csv"
        schema = "{", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())}"
        [transforms.it]
        type = "window"
        inputs = ["events"]
        time = "happened"
        {window}
    """)
    with job.open("a") as file:
        for name, port in outputs.items():
            file.write(f'[outputs.{name}]\ntype = "file"\ninputs = ["{port}"]\npath = "{name}"\nformat = "parquet"\n')
    return job


def every_aggregate(size, slide):
    aggregates = ", ".join(f'{name} = "{spellings[0]}"' for name, spellings in AGGREGATES.items())
    times = f'size = "{size}s"\nslide = "{slide}s"\nlateness = "{LATENESS}s"'
    return f'{times}\nkey = ["shop"]\naggregates = {{ {aggregates} }}'


def random_lines(rng):
    """Events on both sides of 1970, many of them right on a bound, and none later than the lateness."""
    events = []
    for number in range(600):
        second = rng.randrange(-60, 120) * 30
        happened = datetime(1970, 1, 1) + timedelta(seconds=second)
        amount = f"{rng.randrange(100) / 2:.2f}" if rng.random() < 0.9 else ""
        line = f"{number},{happened},{rng.choice(['a', 'b', 'é', ''])},{amount},{rng.randrange(4000) / 8}"
        events.append((second + rng.choice([0, 45, LATENESS]), line))
    return [line for _, line in sorted(events)]


def arrive(folder, lines):
    drop_file(
        folder / "in" / f"{len(list((folder / 'in').iterdir())):04}.csv", "\n".join([",".join(COLUMNS), *lines, ""])
    )


def at(*minutes):
    return [f"{minute},2024-03-01 10:{minute:02}:00,a,1,1" for minute in minutes]


def written(folder, output="windows"):
    return Counter(tuple(row.values()) for row in read_folder(folder / output, "parquet").to_pylist())


def counts(folder):
    return sorted((f"{start:%H:%M}", f"{end:%H:%M}", n) for start, end, n in written(folder).elements())


def from_duckdb(folder, size, slide, closed_only):
    aggregates = ", ".join(spellings[-1] for spellings in AGGREGATES.values())
    closed = f"where stop <= (select max(happened) from events) - interval {LATENESS} second" if closed_only else ""
    query = f"""
        with events as (from read_csv('{folder}/in/*.csv', header = true, columns = {COLUMNS})),
        windows as (
            select make_timestamp(n * {slide} * 1000000) as start, start + interval {size} second as stop
            from range(-200, 200) as numbers(n)
        )
        select shop, start, stop, {aggregates} from events join windows on happened >= start and happened < stop
        {closed} group by all
    """
    rows = Counter(duckdb.sql(query).fetchall())
    assert len(rows) > 20
    return rows


SHAPES = pytest.mark.parametrize(("size", "slide"), [(600, 600), (600, 120), (420, 180)])


@SHAPES
def test_a_plain_run_closes_every_window(fanfold, tmp_path, size, slide):
    job = write_job(tmp_path, every_aggregate(size, slide), top="", ports=())
    lines = random_lines(random.Random(1))
    random.Random(2).shuffle(lines)
    for part in range(3):
        arrive(tmp_path, lines[part::3])
    fanfold("run", job, env={"TASKS": "3"})
    assert written(tmp_path) == from_duckdb(tmp_path, size, slide, closed_only=False)


@SHAPES
def test_any_cut_gives_the_same_windows_across_kills_and_changes_of_parallelism(fanfold, tmp_path, size, slide):
    job = write_job(tmp_path, every_aggregate(size, slide), ports=())
    rng = random.Random(slide)
    lines, statuses = random_lines(rng), []
    while lines:
        cut = rng.choice([1, 10, 60, 120])
        arrive(tmp_path, lines[:cut])
        lines = lines[cut:]
        kill = {"FANFOLD_FAIL_POINT": f"kill@*#{rng.randint(1, 35)}"} if len(statuses) % 3 else {}
        env = {"TASKS": str(rng.randint(1, 5))} | kill
        statuses.append(fanfold("run", job, status=None, env=env).status)
    fanfold("run", job)
    assert set(statuses) == {0, -signal.SIGKILL}
    assert written(tmp_path) == from_duckdb(tmp_path, size, slide, closed_only=True)


def test_a_following_job_gives_the_same_windows_across_kills_and_changes_of_parallelism(fanfold, tmp_path):
    job = write_job(tmp_path, every_aggregate(600, 120), top='epoch = "20ms"', ports=())
    lines = random_lines(random.Random(3))
    for start, tasks in [(0, 1), (200, 4), (400, 2)]:
        with following(fanfold, job, TASKS=str(tasks)) as process:
            for epoch in range(4):
                process.until(lambda epoch=epoch: len(process.commits) >= epoch)
                arrive(tmp_path, lines[start + 50 * epoch :][:50])
            process.kill()
    expected = from_duckdb(tmp_path, 600, 120, closed_only=True)
    with following(fanfold, job) as process:
        process.until(lambda: written(tmp_path).total() >= expected.total(), every=0.1)
        process.finish()
    assert written(tmp_path) == expected


def test_a_window_closes_with_the_rows_that_move_the_watermark_and_later_rows_are_late(fanfold, tmp_path):
    job = write_job(tmp_path, f'{COUNT}\nlateness = "2m"')
    arrive(tmp_path, at(1, 11))
    fanfold("run", job)
    assert counts(tmp_path) == []
    # Rows are judged by the committed watermark, so their order within a run does not matter.
    arrive(tmp_path, at(12, 2))
    fanfold("run", job)
    assert counts(tmp_path) == [("10:00", "10:10", 2)]
    assert fanfold("run", job, "--json").outcomes == ["skipped"]
    arrive(tmp_path, at(9, 10, 35))
    fanfold("run", job)
    # This is behind the watermark, but its window is open.
    arrive(tmp_path, at(30, 29, 50))
    fanfold("run", job)
    assert counts(tmp_path) == [("10:00", "10:10", 2), ("10:10", "10:20", 3), ("10:30", "10:40", 2)]
    assert sorted(row[0] for row in written(tmp_path, "late")) == [9, 29]


def test_a_row_counts_in_all_of_its_sliding_windows_or_in_none(fanfold, tmp_path):
    job = write_job(tmp_path, f'{COUNT}\nslide = "5m"')
    for minutes in [(11,), (7, 10), (40,)]:
        arrive(tmp_path, at(*minutes))
        fanfold("run", job)
    assert counts(tmp_path) == [("10:05", "10:15", 2), ("10:10", "10:20", 2)]
    assert [row[0] for row in written(tmp_path, "late")] == [7]


def test_a_late_row_fails_the_job_if_nothing_reads_the_port(fanfold, tmp_path):
    job = write_job(tmp_path, COUNT, ports=())
    arrive(tmp_path, at(1, 25))
    fanfold("run", job)
    arrive(tmp_path, at(45, 3))
    said = fanfold("run", job, status=1).stderr
    assert "it.late" in said
    assert "0001.csv" in said
    assert counts(tmp_path) == [("10:00", "10:10", 1)]


def test_a_row_with_no_time_is_rejected(fanfold, tmp_path):
    job = write_job(tmp_path, COUNT, top="", ports=("rejected",))
    arrive(tmp_path, [*at(1), "2,,a,1,1"])
    fanfold("run", job)
    assert counts(tmp_path) == [("10:00", "10:10", 1)]
    assert [row[3:6] for row in written(tmp_path, "rejected")] == [(3, "happened", "no_event_time")]


def test_a_window_that_a_plain_run_closed_is_not_emitted_again(fanfold, tmp_path):
    job = write_job(tmp_path, COUNT, top="")
    arrive(tmp_path, at(1))
    fanfold("run", job)
    write_job(tmp_path, COUNT)
    arrive(tmp_path, at(9, 10, 20))
    fanfold("run", job)
    assert counts(tmp_path) == [("10:00", "10:10", 1), ("10:10", "10:20", 1)]
    assert [row[0] for row in written(tmp_path, "late")] == [9]


def test_a_definition_that_does_not_fit_the_state_is_refused(fanfold, tmp_path):
    job = write_job(tmp_path, COUNT)
    arrive(tmp_path, at(1))
    fanfold("run", job)
    arrive(tmp_path, at(2, 31))
    for changed in [
        COUNT.replace("10m", "15m"),
        COUNT.replace("*", "amount"),
        f'{COUNT}\nslide = "5m"',
        f'{COUNT}\nkey = ["shop"]',
    ]:
        write_job(tmp_path, changed)
        assert "does not fit its state" in fanfold("run", job, status=2).stderr
        assert "does not fit its state" in fanfold("check", job, status=2).stderr
    write_job(tmp_path, f'{COUNT}\nlateness = "5m"')
    fanfold("run", job)
    assert counts(tmp_path) == [("10:00", "10:10", 2)]

    shutil.rmtree(tmp_path / "windows")
    write_job(tmp_path, COUNT.replace("10m", "15m"))
    fanfold("run", job, "--reset-state")
    assert counts(tmp_path) == [("10:00", "10:15", 2)]


def test_a_plain_run_of_earlier_rows_does_not_open_closed_windows_again(fanfold, tmp_path):
    job = write_job(tmp_path, COUNT, top="")
    for minute in (31, 1):
        (tmp_path / f"in/{minute}.csv").write_text("\n".join([",".join(COLUMNS), *at(minute), ""]))
        fanfold("run", job)
        (tmp_path / f"in/{minute}.csv").unlink()
    write_job(tmp_path, COUNT)
    arrive(tmp_path, at(32, 41, 55))
    fanfold("run", job)
    assert counts(tmp_path) == [("10:00", "10:10", 1), ("10:30", "10:40", 1), ("10:40", "10:50", 1)]
    assert [row[0] for row in written(tmp_path, "late")] == [32]


def test_a_secret_in_an_aggregate_is_neither_stored_nor_shown(fanfold, tmp_path):
    job = write_job(tmp_path, COUNT.replace("*", "nullif(shop, '${API_TOKEN}')"))
    arrive(tmp_path, at(1))
    fanfold("run", job, env={"API_TOKEN": "hunter2"})
    assert not [path for path in tmp_path.glob(".fanfold/*/*/*") if b"hunter2" in path.read_bytes()]
    assert "hunter2" not in fanfold("run", job, status=2, env={"API_TOKEN": "rotated"}).stderr


def test_an_expression_that_fails_for_an_open_window_can_be_mended(fanfold, tmp_path):
    job = write_job(tmp_path, 'size = "10m"\naggregates = { n = "count(*) / sum(id)" }')
    arrive(tmp_path, at(0))
    fanfold("run", job)
    arrive(tmp_path, at(30))
    assert "division by zero" in fanfold("run", job, status=1).stderr
    write_job(tmp_path, 'size = "10m"\naggregates = { n = "count(*) / greatest(sum(id), 1)" }')
    fanfold("run", job)
    assert counts(tmp_path) == [("10:00", "10:10", 1)]


def test_a_reload_that_does_not_fit_the_state_keeps_the_old_windows(fanfold, tmp_path):
    job = write_job(tmp_path, COUNT, top='epoch = "20ms"')
    arrive(tmp_path, at(1))
    with following(fanfold, job) as process:
        process.until(lambda: process.commits)
        write_job(tmp_path, COUNT.replace("10m", "15m"), top='epoch = "20ms"')
        process.reload()
        process.until_said("does not fit its state")
        arrive(tmp_path, at(2, 31))
        process.until_rows("windows", 1)
        process.finish()
    assert counts(tmp_path) == [("10:00", "10:10", 2)]


def test_an_open_window_keeps_partial_aggregates_and_not_rows(fanfold, tmp_path):
    sums = 'a = "sum(amount)", b = "avg(amount)", c = "avg(weight)", d = "max(shop)", e = "last_value(id)"'
    job = write_job(tmp_path, f'size = "1h"\nslide = "30m"\naggregates = {{ {sums} }}')
    arrive(tmp_path, [f"{n},2024-03-01 10:{n % 60:02}:00,s{n},{n}.5,{n}.1" for n in range(5000)])
    fanfold("run", job)
    assert sum(file.stat().st_size for file in (tmp_path / ".fanfold/windows/state").iterdir()) < 5000


def test_bounds_keep_the_time_zone(fanfold, tmp_path):
    job = write_job(tmp_path, 'size = "1d"\naggregates = { n = "count(*)" }', top="")
    job.write_text(job.read_text().replace("timestamp", "timestamptz"))
    arrive(tmp_path, ["1,2024-03-01T01:00:00+02:00,a,1,1"])
    fanfold("run", job)
    assert list(written(tmp_path)) == [(datetime(2024, 2, 29, tzinfo=UTC), datetime(2024, 3, 1, tzinfo=UTC), 1)]
