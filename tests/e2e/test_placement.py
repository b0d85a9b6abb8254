"""`separate` and `cpus` in a job file."""

from collections import Counter

import pytest

from lab.readers import read_folder

ROWS = [(n, n % 7, f"name {n % 3}") for n in range(300)]
QUERIES = {
    "select key, count(*) from kept group by key": Counter(key for n, key, _ in ROWS if n).items(),
    "select distinct name from kept": {(name,) for *_, name in ROWS},
    "select id from kept order by id desc limit 2": [(298,), (299,)],
    "select id, label from kept join labels using (key)": [(n, "two") for n, key, _ in ROWS if key == 2],
    "select id + 1 from kept": [(n + 1,) for n, *_ in ROWS if n],
}


@pytest.mark.parametrize("query", QUERIES)
def test_a_separate_query_has_no_part_in_its_inputs_stage_and_gives_the_same_rows(fanfold, tmp_path, query):
    for part in range(3):
        (tmp_path / f"{part}.csv").write_text(
            "id,key,name\n" + "".join("{},{},{}\n".format(*row) for row in ROWS[part::3])
        )
    (tmp_path / "labels.txt").write_text("key,label\n2,two\n")
    inputs = ["kept", "labels"] if "labels" in query else ["kept"]
    labels = 'sources.labels = { type = "file", path = "labels.txt", lookup = true }' if "labels" in query else ""
    (tmp_path / "job.toml").write_text(f"""
        name = "placed"
        sources.raw = {{ type = "file", path = "*.csv" }}
        {labels}
        transforms.kept = {{ type = "filter", inputs = ["raw"], where = "id > 0" }}
        transforms.heavy = {{ type = "sql", inputs = {inputs}, query = "{query}", separate = true, cpus = 2 }}
        outputs.out = {{ type = "file", inputs = ["heavy"], path = "out", format = "parquet" }}
    """)
    stages = ("\n" + fanfold("graph", tmp_path / "job.toml", "--stages").stdout).split("\nstage ")[1:]
    assert {"cpus 2" in stage for stage in stages if "source" in stage} == {False}
    assert "cpus 2" in stages[-1]
    (run,) = fanfold("run", tmp_path / "job.toml", "--json").runs
    rows = [tuple(row.values()) for row in read_folder(tmp_path / "out", "parquet").to_pylist()]
    assert sorted(rows) == sorted(QUERIES[query])
    assert run["counters"]["heavy"]["read"] == 299 + len(inputs) - 1
