"""A CSV output marks as text what a spreadsheet would run, and says how often."""

import csv

import pytest

from lab.project import Project, files, folder

CALLS = ["=SUM(A1)", '@HYPERLINK("http://127.0.0.1/",A1)', "-1+cmd|' /C calc'!A0"]
HARMLESS = ["-5", "+1 (555) 0100", "@ann"]
PLAIN = ["north", "f(x)"]


@pytest.fixture
def project(fanfold, tmp_path):
    (tmp_path / "raw").mkdir()
    with (tmp_path / "raw/1.csv").open("w", newline="") as file:
        good = [(-number, text) for number, text in enumerate(CALLS + HARMLESS + PLAIN, start=1)]
        csv.writer(file).writerows([("id", "text"), *good, ("=1+1", "bad")])
    return Project(fanfold, tmp_path)


def define(project, **keys):
    outputs = folder("good", "raw", format="csv", **keys), folder("bad", "raw.rejected", format="csv", **keys)
    project.define(files(schema="id bigint, text text"), *outputs, top="")


def column(project, output, name):
    parts = sorted(project.root.glob(f"out/{output}/*.csv"))
    return [row[name] for part in parts for row in csv.DictReader(part.read_text().splitlines())]


@pytest.mark.parametrize(("setting", "marked"), [(None, CALLS), (True, CALLS + HARMLESS), (False, [])])
def test_formulas_are_marked_as_the_setting_says(project, setting, marked):
    define(project, spreadsheet_safe=setting)
    outputs = project.run()["outputs"]
    assert column(project, "good", "text") == [
        f"'{text}" if text in marked else text for text in CALLS + HARMLESS + PLAIN
    ]
    assert column(project, "good", "id") == [str(-number) for number in range(1, 9)]
    assert column(project, "bad", "record") == ["=1+1,bad" if setting is False else "'=1+1,bad"]
    assert (outputs["good"]["marked_cells"], outputs["bad"]["marked_cells"]) == (len(marked), int(setting is not False))


def test_the_summary_and_the_journal_count_the_marked_cells_of_every_file(project):
    define(project, file_size="1B")
    for flags in (["--dry-run"], []):
        ended = project.fanfold("run", project.job, *flags)
        assert "3 cells marked as text" in ended.stdout + ended.stderr
    assert project.fanfold("status", project.job, "--json").runs[-1]["outputs"]["good"]["marked_cells"] == 3
