"""Turns any CSV file into Parquet, with inferred types, to show that no speed depends on the orders' shape."""

import csv
import random
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from compare import HERE, PEERS
from lab.readers import read_folder
from measure import Cost, expect, timed, typical

LETTERS = "etaoinshrdlucmfwypvbgkqjxzéñ"


def wide_file(rows: int) -> Path:
    """An id, 20 labels, 16 phrases and 4 paragraphs with quotes and line ends: about 2 KB a row."""
    path = Path(tempfile.gettempdir()) / f"fanfold-wide-{rows}.csv"
    if path.exists():
        return path
    rng = random.Random(1)
    words = ["".join(rng.choices(LETTERS, range(len(LETTERS), 0, -1), k=rng.randint(3, 9))) for _ in range(20_000)]
    prose = words + ["so,", '"well"', "end.\n"] * 300
    unfinished = path.with_suffix(".part")
    with open(unfinished, "w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(["id", *(f"text_{column}" for column in range(40))])
        for row in range(rows):
            labels = (words[rng.randrange(3 + column**3)] for column in range(20))
            phrases = (" ".join(rng.choices(words, k=rng.randint(2, 8))) for _ in range(16))
            paragraphs = (" ".join(rng.choices(prose, k=rng.randint(10, 80))) for _ in range(4))
            writer.writerow([row, *labels, *phrases, *paragraphs])
    return unfinished.rename(path)


def in_order(table: Any) -> Any:
    return table.sort_by([(name, "ascending") for name in table.column_names])


def convert(data: Path, fanfold: Path, runs: int) -> dict[str, Cost]:
    """The cost of each tool. fanfold's rows must be those that pyarrow reads, and the peers' as many."""
    import pyarrow.csv

    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    nulls = pyarrow.csv.ConvertOptions(null_values=["", "NA"], strings_can_be_null=True)
    truth = in_order(pyarrow.csv.read_csv(data, parse_options=parsing, convert_options=nulls))
    commands: dict[str, list[str | Path]] = {
        peer: [sys.executable, HERE / "peers.py", peer, "convert"] for peer in PEERS
    }
    commands["fanfold"] = [fanfold, "run", HERE / "convert.toml"]
    costs: dict[str, list[Cost]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "out"
        for run in range(runs):
            for name, command in commands.items():
                shutil.rmtree(out, ignore_errors=True)
                costs.setdefault(name, []).append(timed(command, {"INPUT": str(data.resolve()), "OUT": str(out)}))
                rows = read_folder(out / "rows", "parquet")
                expect(len(rows), len(truth))
                if name == "fanfold":
                    expect(in_order(rows.cast(truth.schema)).equals(truth), True)
                if run == 0:
                    size = sum(part.stat().st_size for part in out.glob("rows/*.parquet"))
                    print(f"  {name} wrote {size / 1e6:.1f} MB of Parquet")
    return {name: typical(samples) for name, samples in costs.items()}
