"""A script that runs away on one row costs that row, and the others go on."""

import pytest

from lab.project import Project, files, folder, part


@pytest.mark.parametrize(
    "runaway",
    [
        "const big = 'x'.repeat(1 << 20); for (;;) Promise.reject(big);",
        "const fork = () => { Promise.resolve().then(fork); Promise.resolve().then(fork); }; fork();",
        "new Array(2 ** 32 - 1).join('');",
    ],
)
def test_a_runaway_row_is_rejected(fanfold, tmp_path, runaway):
    project = Project(fanfold, tmp_path)
    project.write("raw/1.csv", "id\n1\n2\n3\n")
    script = f"function transform(row, emit) {{ if (row.id == 2) {{ {runaway} }} emit(row); }}"
    transform = part("transforms", "js", type="javascript", inputs=["raw"], script=script)
    project.define(files(schema="id int"), transform, folder("rows", "js"), folder("bad", "js.rejected"), top="")
    project.run()
    assert project.in_folder("rows", "id") == [(1,), (3,)]
    assert project.in_folder("bad", "line, reason") in ([(3, "script_timeout")], [(3, "script_memory")])
