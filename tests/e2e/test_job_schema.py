"""`fanfold schema`, under a validator as an editor has one."""

import json
import re
import tomllib

import pytest
from jsonschema import Draft7Validator

from lab.command import ROOT, Fanfold
from lab.readers import sql

JOB = """
name = "a"
sources.raw = { type = "sql", url = "sqlite://a.db", table = "t" }
outputs.out = { type = "file", inputs = ["raw"], path = "out", format = "csv" }
"""


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(Fanfold()("schema").stdout)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def job_files():
    """The examples', the benchmarks' and the manual's, where fragments count too."""
    for path in [*ROOT.glob("examples/*/*.toml"), *ROOT.glob("bench/**/*.toml")]:
        if path.name != "Cargo.toml":
            yield path, tomllib.loads(path.read_text())
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL):
            if re.search(r"^\[(sources|transforms|outputs)\.\w+\]", block, re.MULTILINE):
                yield page, {"name": "fragment"} | tomllib.loads(block)


def test_every_job_file_in_the_project_is_valid(validator):
    jobs = list(job_files())
    assert len(jobs) > 10
    assert [(path.name, error.message) for path, job in jobs for error in validator.iter_errors(job)] == []


@pytest.mark.parametrize(
    ("old", "new", "is_valid"),
    [
        ('"csv"', '"${FORMAT:-csv}"', True),
        ('name = "a"', 'name = "a"\nmax_attempts = "${TRIES:-2}"', True),
        ('name = "a"', 'name = "a"\nmax_attempts = "2"', False),
        ('name = "a"', "", False),
        ("path", "pth", False),
        ('"csv"', '"xml"', False),
        ('"file"', '"folder"', False),
        ('["raw"]', '"raw"', False),
        (', table = "t"', "", False),
        ('table = "t"', 'table = "t", query = "select 1"', False),
    ],
)
def test_schema_and_check_give_the_same_verdict(validator, fanfold, tmp_path, old, new, is_valid):
    sql(f"sqlite://{tmp_path}/a.db", "create table t (id integer)")
    job = tmp_path / "job.toml"
    job.write_text(JOB.replace(old, new))
    assert validator.is_valid(tomllib.loads(job.read_text())) == is_valid
    fanfold("check", "--offline", job, status=0 if is_valid else 2)
