"""fanfold's benchmarks. Every result is checked against the generator's truth."""

import argparse
import statistics
from pathlib import Path

from chart import chart
from compare import JOBS, PEERS, compare
from convert import convert, wide_file
from delta import measure_epochs, measure_loads
from everyday import measure_everyday
from everyday_jobs import jobs
from follow import measure_following
from formats import measure_formats
from increments import measure_increments
from loads import measure_databases
from memory import measure_memory
from mirror import measure_mirrors
from module import measure_module
from quarantine import measure_fits, measure_verify
from serving import measure_drain, measure_load
from shapes import SHAPES, measure_shape
from spark import measure_on_spark
from windows import measure_windows

PARTS = [
    *JOBS,
    "convert",
    "everyday",
    *jobs(),
    "memory",
    "loads",
    "growth",
    "shapes",
    "follow",
    "incremental",
    "windows",
    "formats",
    "fits",
    "verify",
    "delta",
    "mirror",
    "kafka",
    "cassandra",
    "python",
    "spark",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all but python")
    parser.add_argument("--fanfold", type=Path, required=True, help="a release build")
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--csv", type=Path, help="the file to convert; default: a generated one of wide text")
    parser.add_argument("--epochs", type=int, default=10_000, help="for follow; delta runs half as many")
    parser.add_argument("--chart", type=Path, help="write the comparison to this SVG file")
    args = parser.parse_args()
    parts, fanfold = args.parts or [part for part in PARTS if part != "python"], args.fanfold.resolve()
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(unknown)}")

    results = {}
    for job in (job for job in [*JOBS, "convert"] if job in parts):
        if job == "convert":
            data = args.csv or wide_file(args.rows // 25)
            print(f"{job}, {data.stat().st_size / 1e6:.0f} MB of {data.name}")
            costs = results[job] = convert(data, fanfold, args.runs)
        else:
            print(f"{job}, {args.rows:,} rows")
            costs = results[job] = compare(job, fanfold, args.rows, args.runs)
        for tool, cost in costs.items():
            print(f"  {tool:8} {cost}, {cost.cpu_seconds / cost.seconds:.2f} cores")
        speedup = min(costs[peer].seconds for peer in PEERS) / costs["fanfold"].seconds
        print(f"  {speedup:.2f} times the faster peer's speed")
        if "copy" in costs:
            print(f"  {costs['fanfold'].seconds / costs['copy'].seconds:.2f} times the bare COPY's time")

    speeds = []
    for job in (job for job in jobs() if job in parts or "everyday" in parts):
        costs = results[job] = measure_everyday(job, fanfold, args.rows * 3 // 5, args.runs)
        speeds.append(min(cost.seconds for tool, cost in costs.items() if tool in PEERS) / costs["fanfold"].seconds)
        print(f"{job:10}", *(f"{tool} {cost};" for tool, cost in costs.items()), f"{speeds[-1]:.2f} times", flush=True)
    if speeds:
        print(f"their geometric mean: {statistics.geometric_mean(speeds):.2f} times the faster peer's speed")
    if "memory" in parts:
        measure_memory(fanfold)
    if "loads" in parts:
        measure_databases(fanfold, args.rows // 5, args.runs)
    if args.chart:
        args.chart.write_text(chart(results))

    for job in JOBS if "growth" in parts else []:
        sizes = args.rows // 10, args.rows
        small, large = (compare(job, fanfold, rows, args.runs, peers=[])["fanfold"] for rows in sizes)
        ratios = f"{large.seconds / small.seconds:.1f} times the time, {large.mib / small.mib:.2f} times the memory"
        print(f"{job}: {sizes[0]:,} rows {small}; {sizes[1]:,} rows {large}; {ratios}")

    for name, (_, few, many) in SHAPES.items() if "shapes" in parts else []:
        small, large = (measure_shape(name, size, fanfold, args.runs) for size in (few, many))
        ratio = f"{large.seconds / small.seconds:.1f} times the time for {many // few} times the work"
        print(f"{name}: {few:,} take {small}; {many:,} take {large}; {ratio}", flush=True)

    if "incremental" in parts:
        measure_increments(fanfold, args.rows, args.runs)

    if "windows" in parts:
        measure_windows(fanfold, args.rows, args.runs)

    if "formats" in parts:
        measure_formats(fanfold, args.runs)

    if "fits" in parts:
        measure_fits(fanfold, args.rows // 5, args.runs)

    if "verify" in parts:
        measure_verify(fanfold, args.rows, args.runs)

    if "delta" in parts:
        measure_loads(fanfold, args.rows, args.runs)
        measure_epochs(fanfold, args.epochs // 2)

    if "mirror" in parts:
        measure_mirrors(fanfold, args.rows // 5)

    if "kafka" in parts:
        measure_drain(fanfold, args.rows, args.runs)

    if "cassandra" in parts:
        measure_load(fanfold, args.rows // 25, args.runs)

    if "python" in parts:
        measure_module(args.rows, args.runs)

    if "spark" in parts:
        measure_on_spark(fanfold, args.rows, args.runs)

    if "follow" in parts:
        measure_following(fanfold, args.rows, args.runs, args.epochs)


if __name__ == "__main__":
    main()
