"""The cleanse job on one standalone Spark cluster: with `--engine spark`, and written in plain PySpark."""

import sys
import tempfile
from pathlib import Path

from compare import check, reset
from generate import orders_file
from lab.spark.cluster import spark_home, standalone
from measure import Cost, timed, typical

HERE = Path(__file__).resolve().parent


def compare_on_spark(fanfold: Path, rows: int, runs: int) -> dict[str, Cost]:
    """Whole commands, each starting its own application. Only the times mean anything: the work is the executors'."""
    data, truth = orders_file(rows)
    costs: dict[str, list[Cost]] = {}
    with tempfile.TemporaryDirectory() as scratch, standalone({}) as cluster:
        env = {
            "INPUT": str(data),
            "OUT": f"{scratch}/out",
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PYSPARK_PYTHON": sys.executable,
        }
        master, memory = ["--master", cluster.url], "spark.executor.memory=3g"
        submit = spark_home() / "bin/spark-submit"
        commands: dict[str, list[str | Path]] = {
            "pyspark": [submit, *master, "--conf", memory, HERE / "pyspark_cleanse.py"],
            "fanfold": [fanfold, "run", HERE / "cleanse.toml", "--engine", "spark", *master, "--spark-conf", memory],
        }
        for _ in range(runs):
            for name, command in commands.items():
                reset("cleanse", env)
                costs.setdefault(name, []).append(timed(command, env))
                for part in Path(scratch).glob("out/quarantine/*.json"):
                    part.rename(part.with_suffix(".jsonl"))
                check("cleanse", env, truth)
    return {name: typical(samples) for name, samples in costs.items()}


def measure_on_spark(fanfold: Path, rows: int, runs: int) -> None:
    print(f"cleanse on Spark, {rows:,} rows, two workers of one core")
    costs = compare_on_spark(fanfold, rows, runs)
    for tool, cost in costs.items():
        print(f"  {tool:8} {cost.seconds:.1f} s")
    print(f"  {costs['pyspark'].seconds / costs['fanfold'].seconds:.2f} times plain PySpark's speed")
