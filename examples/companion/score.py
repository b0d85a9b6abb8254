"""A companion process: it reads an Arrow IPC stream on stdin and writes one on stdout, a batch at a time."""

import re
import sys

import pyarrow as pa

WEIGHTS = {"great": 2, "good": 1, "slow": -1, "broken": -2}


def score(text: str | None) -> int | None:
    if text is None:
        return None
    return sum(WEIGHTS.get(word, 0) for word in re.findall(r"\w+", text.lower()))


def main() -> None:
    reviews = pa.ipc.open_stream(sys.stdin.buffer)
    column = pa.field("score", pa.int32())
    with pa.ipc.new_stream(sys.stdout.buffer, reviews.schema.append(column)) as scored:
        for batch in reviews:
            scores = pa.array(map(score, batch["text"].to_pylist()), column.type)
            scored.write_batch(batch.append_column(column, scores))


if __name__ == "__main__":
    main()
