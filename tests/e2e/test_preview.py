"""`preview`, `graph`, and the variables that every command takes."""

import json
import sys

import pytest

from lab.project import Project, files, folder, part, query


@pytest.fixture
def project(fanfold, tmp_path):
    project = Project(fanfold, tmp_path)
    project.put("raw/1.csv", *[(n, "mon", f"s{n % 3}", "bad" if n == 2 else n) for n in range(100_000)])
    return project


def previewed(project, *arguments):
    return [
        json.loads(line) for line in project.fanfold("preview", project.job, "--json", *arguments).stdout.splitlines()
    ]


def test_first_rows_and_their_rejects_need_no_output_and_change_nothing(project):
    project.define(files())
    before = project.stored("")
    ended = project.fanfold("preview", project.job, "raw", "--limit", "3")
    assert [line.split("|")[1].strip() for line in ended.stdout.splitlines() if "mon" in line] == ["0", "1", "3"]
    assert "`bad` is not a valid bigint" in ended.stderr
    assert [row["line"] for row in previewed(project, "raw.rejected")] == [4]
    assert project.stored("") == before


def test_rare_rows_and_totals_are_those_of_a_full_run(project):
    rare, totals = (
        query("rare", "select id from raw where id > 99997"),
        query("totals", "select count(*) as n from raw"),
    )
    project.define(files(), rare, totals, folder("f", "totals", path="${UNSET}"))
    assert previewed(project, "rare") == [{"id": 99998}, {"id": 99999}]
    assert previewed(project, "totals") == [{"n": 99_999}]


def test_a_later_file_is_not_read(project):
    project.define(files(schema="id bigint"))
    project.write("raw/2.json", "[" + '{"id": 1},' * 10)
    assert previewed(project, "raw", "--limit", "1") == [{"id": 0}]


@pytest.mark.parametrize("name", ["rwa", "raw.rejectd"])
def test_an_unknown_name_gets_a_suggestion(project, name):
    project.define(files())
    assert "did you mean" in project.fanfold("preview", project.job, name, status=2).stderr


def test_a_flag_beats_a_file_which_beats_the_environment(project):
    project.define(files(), query("q", "select '${A}${B}${C}' as v from raw"))
    project.write("vars", "# note\nexport A=file\nB='b $1'\n")
    project.fanfold.env |= dict.fromkeys("ABC", "env")
    assert previewed(project, "q", "--limit", "1", "--var", "A=x=", "--env-file", project.root / "vars") == [
        {"v": "x=b $1env"}
    ]


def test_a_bad_line_of_an_env_file_is_not_shown(project):
    project.define(files())
    project.write("vars", "PASSWORD hunter2\n")
    assert "hunter2" not in project.fanfold("check", project.job, "--env-file", project.root / "vars", status=2).stderr


def test_graph_shows_stages_only_on_request(project):
    project.define(
        files(), query("totals", "select shop, count(*) as n from raw group by shop"), folder("f", "totals"), top=""
    )
    plain, staged = (project.fanfold("graph", project.job, *flags).stdout for flags in ([], ["--stages"]))
    assert "<- raw" in plain and "stage" not in plain and "stage" in staged


def test_a_commands_standard_error_reaches_the_log(project):
    program = "import sys; print('warming up', file=sys.stderr); sys.stdout.buffer.write(sys.stdin.buffer.read())"
    command = part(
        "transforms",
        "same",
        type="command",
        inputs=["raw"],
        argv=[sys.executable, "-c", program],
        schema="id bigint not null",
    )
    project.define(files(schema="id bigint not null"), command, folder("f", "same"))
    assert "transform `same`: warming up" in project.fanfold("run", project.job).stderr
