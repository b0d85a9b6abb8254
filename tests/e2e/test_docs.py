"""The manual's job files run, and its links lead somewhere. A part of a job is completed from BASE."""

import csv
import gzip
import json
import re
import shutil
import subprocess
import sys
import tomllib

import deltalake
import pyarrow as pa
import pytest

from lab.command import ROOT
from lab.places import server
from lab.readers import read_folder, sql
from lab.streams import Stream

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
ORDERS = """order_id,email,country,status,amount,ordered_at
1,ada@example.com,GB,paid,12.50,2026-03-02 09:10:00
2,bruno@example.com,DE,open,1800.00,2026-03-02 11:20:00
"""
FURTHER = {"sku": "A-1", "updated_at": "2026-03-02 12:00:00Z", "is_deleted": "false"}
BASE = {
    "raw": '[sources.raw]\ntype = "file"\npath = "incoming"\n',
    "clean": '[sources.clean]\ntype = "file"\npath = "incoming"\n',
    "countries": '[sources.countries]\ntype = "file"\npath = "countries.csv"\nlookup = true\n',
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def completed(text):
    job = tomllib.loads(text)
    vertices = job.get("sources", {}) | job.get("transforms", {})
    readers = job.get("transforms", {}) | job.get("outputs", {})
    inputs = {name.partition(".")[0] for reader in readers.values() for name in reader["inputs"]}
    if not vertices and not readers:
        vertices, text = {"raw": {}}, text + BASE["raw"]
    parts = ["" if "name" in job else 'name = "manual"\n', text, *(BASE[name] for name in inputs - vertices.keys())]
    for name in vertices.keys() - inputs:
        routes = [route["port"] for route in vertices[name].get("routes", [])]
        ports = [f"{name}.{port}" for port in [*routes, "unmatched"]] if routes else [name]
        ports += [f"{name}.{port}" for port in vertices[name].get("ports", [])]
        parts.append(f'[outputs.{name}_rows]\ntype = "file"\ninputs = {json.dumps(ports)}\npath = "{name}_rows"\n')
        parts.append('format = "jsonl"\n')
    return "".join(parts)


def lay_out_modules(folder, page):
    """An example is the file that its first line names, if it names one."""
    examples = enumerate(blocks(page, "python"))
    files = {folder / (re.findall(r"\A# (\w+\.py)", code) or [f"{page.stem}_{n}.py"])[0]: code for n, code in examples}
    for file, code in files.items():
        file.write_text(code)
    return list(files)


def lay_out_inputs(folder, page, job):
    for name in ("incoming", "sales"):
        (folder / name).mkdir()
    shutil.copy(ROOT / "examples/cleanse/orders.csv", folder)
    (folder / "incoming/orders.csv").write_text("".join(blocks(page, "csv")) or ORDERS)
    (folder / "sales/1.csv").write_text("sold_at,amount\n2026-03-02 09:10:00,12.50\n")
    (folder / "countries.csv").write_text("country,name\nGB,Britain\nDE,Germany\n")
    (folder / "score.py").write_text("".join(blocks(page, "python")))
    lay_out_modules(folder, page)
    for source in tomllib.loads(job)["sources"].values():
        if source["type"] == "file" and "schema" in source and source["path"].startswith("incoming"):
            names = re.findall(r"(?:^|, )(\w+) ", source["schema"])
            orders = [FURTHER | order for order in csv.DictReader(ORDERS.splitlines())]
            if not blocks(page, "csv"):
                rows = [names, *([order[name] for name in names] for order in orders)]
                (folder / "incoming/orders.csv").write_text("".join(",".join(row) + "\n" for row in rows))


JOBS = [
    pytest.param(page, text, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, text in enumerate(blocks(page, "toml"), start=1)
    if "dependencies" not in tomllib.loads(text)
]


@pytest.mark.parametrize(("page", "text"), JOBS)
def test_a_job_file_of_the_manual_commits_rows(fanfold, tmp_path, bucket, postgres, page, text, request):
    job = completed(text).replace("s3://lake", bucket.url)
    lay_out_inputs(tmp_path, page, job)
    sql(postgres, "create schema sales")
    if "SHOP_URL" in job:
        sql(postgres, "create table sales.orders as select 1 as id, now() as updated_at")
    if 'changes = "log"' in job:
        postgres = request.getfixturevalue("mirror").source
        sql(postgres, "create table orders (id int primary key); insert into orders values (1)")
    if ".jsonl.gz" in job:
        bucket.client.put_object(Bucket=bucket.name, Key="events/1.jsonl.gz", Body=gzip.compress(b'{"id": 1}\n'))
    if '[sources.orders]\ntype = "delta"' in job:
        deltalake.write_deltalake(tmp_path / "orders", pa.table({"id": [1]}))
        job = job.replace(f"{bucket.url}/orders", "orders").replace("version = 12", "version = 0")
    if '"nats"' in job:
        stream = Stream(server("FANFOLD_TEST_NATS"))
        stream.publish([{"id": 1}], "orders.new")
        job = job.replace('"SHOP"', f'"{stream.name}"').replace('"shop.', f'"{stream.name}.')
    variables = {"DATABASE_URL": postgres, "SHOP_URL": postgres, "NATS_URL": server("FANFOLD_TEST_NATS")}
    if '"kafka"' in job:
        topic = request.getfixturevalue("topic")
        topic.send([{"order_id": 1}])
        job, variables["BROKERS"] = job.replace('topic = "orders"', f'topic = "{topic.name}"'), topic.brokers
    if '"cassandra"' in job:
        variables["CASSANDRA_URL"] = request.getfixturevalue("keyspace").url
    (tmp_path / "job.toml").write_text(job)
    (run,) = fanfold("run", tmp_path / "job.toml", "--json", env=variables).runs
    assert run["outcome"] == "committed"
    assert all(output["rows"] > 0 for name, output in run["outputs"].items() if name != "quarantine")


def test_the_tutorial_gives_its_rows_locally_and_on_servers(fanfold, tmp_path, bucket, postgres):
    page = ROOT / "docs/tutorial.md"
    (tmp_path / "incoming").mkdir()
    (tmp_path / "incoming/march.csv").write_text(blocks(page, "csv")[0])
    (tmp_path / "job.toml").write_text(blocks(page, "toml")[0])
    detected, summary, skipped = blocks(page, "text")
    assert detected in fanfold("init", tmp_path / "incoming/march.csv").stdout

    def steady(output):
        return re.sub(r"run \w{16}| in [\d.]+ s|\$ fanfold .*\n", "", output.replace(str(tmp_path), "…"))

    for shown in (summary, skipped):
        assert steady(fanfold("run", tmp_path / "job.toml", env={"DATABASE_URL": ""}).stderr) == steady(shown)
    assert sorted(read_folder(tmp_path / "out/orders", "parquet")["order_id"].to_pylist()) == [1001, 1002, 1006]

    fanfold.env |= {"DATABASE_URL": postgres, "LAKE": bucket.url, "JOURNAL": f"{bucket.url}/journal"}
    assert fanfold("run", tmp_path / "job.toml", "--dry-run", "--json").outcomes == ["dry_run"]
    fanfold("run", tmp_path / "job.toml")
    assert sql(postgres, "select order_id, amount::text, ordered::text from orders order by 1") == [
        (1001, "120.50", "2026-03-02"),
        (1002, "1035.00", "2026-03-03"),
        (1006, "310.40", "2026-03-30"),
    ]
    assert sorted(bucket.read("quarantine", "jsonl")["line"].to_pylist()) == [4, 5, 6]


def test_the_readme_shows_the_rust_example_that_runs(fanfold, tmp_path):
    assert (ROOT / "sinks/file/examples/two_outputs.rs").read_text().endswith(*blocks(ROOT / "README.md", "rust"))
    (tmp_path / "orders.csv").write_text("id,shop\n1,north\n2,south,extra\n3,west\n")
    for outcome in ("Committed\n", "Skipped\n"):
        assert (
            subprocess.check_output(fanfold.binary.parent / "examples/two_outputs", cwd=tmp_path, text=True) == outcome
        )
    assert read_folder(tmp_path / "out/orders", "parquet")["shop"].to_pylist() == ["north", "west"]
    assert read_folder(tmp_path / "out/bad", "jsonl")["record"].to_pylist() == ["2,south,extra"]


AIRFLOW = """
from collections.abc import Callable
from typing import TypeVar

F = TypeVar("F")

def task(retries: int, max_active_tis_per_dag: int) -> Callable[[F], F]:
    return lambda function: function
"""


def test_the_python_examples_run_and_have_the_right_types(tmp_path):
    def python(*words):
        done = subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pages = [ROOT / "README.md", ROOT / "docs/python.md", ROOT / "docs/operations.md"]
    readme, first, _, test, recipe = files = [file for page in pages for file in lay_out_modules(tmp_path, page)]
    shutil.copytree(ROOT / "examples/cleanse", tmp_path / "examples/cleanse", ignore=lambda *_: ["out", ".fanfold"])
    assert python(readme) == "committed 3\n"
    python(first)
    assert sql(f"sqlite://{tmp_path}/out/shop.db", "select order_id, cast(amount as real) from orders") == [(1, 11.9)]

    job = completed(*blocks(pages[1], "toml")).replace("tidy_rows", "lake")
    job += '[outputs.bad]\ntype = "file"\ninputs = ["tidy.rejected"]\npath = "bad"\nformat = "jsonl"\n'
    (tmp_path / "job.toml").write_text(job.replace('"incoming"', '"${DAY}.csv"'))
    assert "1 passed" in python("-m", "pytest", "-p", "no:cacheprovider", test)

    # Airflow's decorator alone is stood in for.
    (tmp_path / "airflow").mkdir()
    (tmp_path / "airflow/sdk.py").write_text(AIRFLOW)
    (tmp_path / "2026-03-02.csv").write_text(ORDERS)
    recipe.write_text(
        recipe.read_text().replace("/opt/jobs/orders.toml", "job.toml") + "print(load_orders('2026-03-02'))"
    )
    assert [python(recipe), python(recipe)] == ["{'lake': 2, 'bad': 0}\n", "{'lake': 0, 'bad': 0}\n"]

    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = true\n[mypy-pyarrow]\nignore_missing_imports = true\n")
    python("-m", "mypy", *files)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_its_target():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}
