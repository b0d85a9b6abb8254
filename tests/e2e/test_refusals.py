"""A run that anything refuses names the place, and changes nothing anywhere."""

from decimal import Decimal

import pytest

from lab.readers import read_folder, sql, tables
from lab.servers import free_port

ROWS = 500
SOURCE = """
name = "refusals"
journal = "journal"
parallelism = 2

[sources.raw]
type = "file"
path = "${INPUT}"
schema = "id bigint not null, amount decimal(10,2)"
"""
FILE_OUTPUTS = """
[outputs.folder]
type = "file"
inputs = ["raw"]
path = "out/folder"
format = "parquet"
mode = "MODE"

[outputs.lake]
type = "file"
inputs = ["raw"]
path = "${LAKE}"
format = "csv"
mode = "MODE"
"""
SQL_OUTPUT = """
[outputs.NAME]
type = "sql"
inputs = ["raw"]
url = "${NAME}"
table = "sales"
mode = "MODE"
"""


class FourOutputs:
    """A folder and an S3 prefix between the outputs `first` and `last`, which are tables."""

    def __init__(self, fanfold, folder, bucket, first, last, mode="append"):
        self.fanfold, self.folder, self.bucket, self.databases = fanfold, folder, bucket, {"first": first, "last": last}
        self.job = folder / "job.toml"
        outputs = SQL_OUTPUT.replace("NAME", "first") + FILE_OUTPUTS + SQL_OUTPUT.replace("NAME", "last")
        self.job.write_text(SOURCE + outputs.replace("MODE", mode))
        fanfold.env |= self.databases | {"LAKE": f"{bucket.url}/sales"}

    def run(self, first_id, last_amount="1.00", status=0, **env):
        amounts = ["1.00"] * (ROWS - 1) + [last_amount]
        path = self.folder / f"{first_id}.csv"
        path.write_text("id,amount\n" + "".join(f"{first_id + n},{amount}\n" for n, amount in enumerate(amounts)))
        return self.fanfold("run", self.job, "--json", status=status, env={"INPUT": str(path)} | env)

    def everything(self):
        """All that a reader could see, and all that could be left over."""
        files = {str(path): path.is_file() and path.read_bytes() for path in (self.folder / "out").rglob("*")}
        objects = {key: self.bucket.get(key) for key in self.bucket.keys()}
        rows = {
            name: (tables(url), sql(url, "select * from sales order by id")) for name, url in self.databases.items()
        }
        journal = [path.name for path in self.folder.glob("journal/*/staging/*")]
        return files, objects, rows, journal, self.bucket.pending_uploads()


CONSTRAINTS = {
    "check": ["create table sales (id bigint, amount decimal(10,2) constraint positive check (amount > 0))"],
    "deferred": [
        "create table prices (amount decimal(10,2) primary key)",
        "insert into prices values (1.00)",
        "create table sales (id bigint, amount decimal(10,2) references prices deferrable initially deferred)",
    ],
}


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize("constraint", CONSTRAINTS)
@pytest.mark.parametrize("failing", ["first", "last"])
@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_constraint_failing_on_the_last_row_leaves_all_four_outputs_as_they_were(
    fanfold, tmp_path, bucket, postgres, sqlite, kind, failing, constraint, mode
):
    strict, other = (postgres, sqlite) if kind == "postgres" else (sqlite, postgres)
    for statement in CONSTRAINTS[constraint]:
        sql(strict, statement)
    job = FourOutputs(fanfold, tmp_path, bucket, *((strict, other) if failing == "first" else (other, strict)), mode)
    job.run(first_id=0)
    rows = [{"id": n, "amount": Decimal("1.00")} for n in range(ROWS)]
    assert read_folder(tmp_path / "out/folder", "parquet").sort_by("id").to_pylist() == rows
    before = job.everything()

    ended = job.run(first_id=ROWS, last_amount="-1.00", status=1)

    assert ended.outcomes == ["aborted"]
    assert f"output `{failing}`" in ended.stderr
    assert job.everything() == before
    assert before[-2:] == ([], [])


@pytest.fixture
def loaded(fanfold, tmp_path, bucket, postgres, sqlite):
    job = FourOutputs(fanfold, tmp_path, bucket, sqlite, postgres)
    job.run(first_id=0)
    return job


def refused(job, place, last_amount="1.00", before_reading=True, **env):
    before = job.everything()
    ended = job.run(first_id=ROWS, last_amount=last_amount, status=1, **env)
    assert place in ended.stderr
    assert job.everything() == before
    begun = list(job.folder.glob("journal/*/records/*2.begin.json"))
    assert bool(begun) != before_reading
    return ended.stdout + ended.stderr


def test_missing_file_is_refused(loaded):
    assert "nowhere.csv" in refused(loaded, "source `raw`", INPUT="nowhere.csv")


def test_unreachable_database_is_refused(loaded):
    refused(loaded, "output `last`", last=f"postgres://postgres@127.0.0.1:{free_port()}/postgres")


def test_unreachable_s3_is_refused(loaded):
    refused(loaded, "output `lake`", AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}")


def test_missing_bucket_is_refused(loaded):
    assert "no-such-bucket" in refused(loaded, "output `lake`", LAKE="s3://no-such-bucket/sales")


def test_wrong_password_is_refused_and_not_shown(loaded, postgres):
    assert "hunter2" not in refused(loaded, "output `last`", last=postgres.replace("//postgres@", "//nobody:hunter2@"))


def test_wrong_s3_secret_is_refused_and_not_shown(loaded):
    assert "hunter2" not in refused(loaded, "output `lake`", AWS_SECRET_ACCESS_KEY="hunter2hunter2")


def test_column_that_the_table_lacks_is_refused(loaded, postgres):
    sql(postgres, "alter table sales drop column amount")
    assert "amount" in refused(loaded, "output `last`")


def test_value_that_the_table_would_round_is_refused(loaded, postgres):
    sql(postgres, "alter table sales alter column amount type numeric(10,1)")
    assert "1.25" in refused(loaded, "output `last`", last_amount="1.25", before_reading=False)


def test_bad_row_that_nothing_quarantines_is_refused_with_its_line(loaded):
    assert f"line {ROWS + 1}" in refused(loaded, "source `raw`", last_amount="free", before_reading=False)


def test_secret_in_a_failing_query_reaches_neither_the_error_nor_the_journal(fanfold, tmp_path):
    (tmp_path / "in.csv").write_text("id,amount\n1,1.00\n")
    query = "select cast(concat('${SALT}', id) as int) as salted from raw"
    transform = f'[transforms.salted]\ntype = "sql"\ninputs = ["raw"]\nquery = "{query}"\n'
    output = '[outputs.out]\ntype = "file"\ninputs = ["salted"]\npath = "out"\nformat = "csv"\n'
    (tmp_path / "job.toml").write_text(SOURCE + transform + output)

    ended = fanfold("run", tmp_path / "job.toml", "--json", status=1, env={"INPUT": "in.csv", "SALT": "hunter2"})

    records = "".join(path.read_text() for path in tmp_path.glob("journal/*/records/*.json"))
    assert "transform `salted` failed" in records
    assert "hunter2" not in ended.stdout + ended.stderr + records
