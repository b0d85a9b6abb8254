"""The csv-spectrum files, against the rows that come with them."""

import json

import pyarrow.dataset
import pytest

NAMES = [
    "comma_in_quotes",
    "empty",
    "empty_crlf",
    "escaped_quotes",
    "json",
    "newlines",
    "newlines_crlf",
    "quotes_and_newlines",
    "simple",
    "simple_crlf",
    "utf8",
]

JOB = """
name = "spectrum"

[sources.raw]
type = "file"
path = {path}
{schema}

[outputs.rows]
type = "file"
inputs = ["raw"]
path = "rows"
format = "parquet"
"""


@pytest.mark.parametrize("schema", ["declared", "inferred"])
@pytest.mark.parametrize("name", NAMES)
def test_each_file_gives_its_expected_rows(fanfold, shared, tmp_path, name, schema):
    folder = shared / "formats/csv-spectrum"
    expected = json.loads((folder / f"json/{name}.json").read_text(encoding="utf-8"))
    columns = ", ".join(f"{column} text" for column in expected[0])
    job = tmp_path / "job.toml"
    path = json.dumps(str(folder / f"csvs/{name}.csv"))
    job.write_text(JOB.format(path=path, schema=f'schema = "{columns}"' if schema == "declared" else ""))

    fanfold("run", job)

    rows = pyarrow.dataset.dataset(tmp_path / "rows").to_table().to_pylist()
    if schema == "inferred":
        # The expected values are all text, and `""` in a column of numbers is null.
        rows = [{column: "" if value is None else str(value) for column, value in row.items()} for row in rows]
    assert rows == expected
