"""Outputs, inputs and earlier runs that could be mistaken for one another."""

import pytest

from lab.readers import read_folder, sql


def table(kind, name, **keys):
    return f"[{kind}.{name}]\n" + "".join(
        f"{key} = {str(value).lower() if value is True else repr(value)}\n" for key, value in keys.items()
    )


def csv(name):
    return table("sources", name, type="file", path=f"{name}.csv", schema="id int")


def folder(name, inputs, path, **keys):
    return table("outputs", name, type="file", inputs=inputs, path=path, format="parquet", **keys)


def write_job(place, *tables):
    place.mkdir(exist_ok=True)
    for name, number in (("a", 1), ("b", 2)):
        if not (place / f"{name}.csv").exists():
            (place / f"{name}.csv").write_text(f"id\n{number}\n")
    (place / "job.toml").write_text("name = 'overlaps'\n" + "".join(tables))
    return place / "job.toml"


def ids(path):
    return sorted(row["id"] for row in read_folder(path, "parquet").to_pylist())


REPLACING = folder("all", ["a"], "out", mode="replace", replace_foreign=True)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (folder("history", ["a"], "out/history"), "lies inside"),
        (table("outputs", "db", type="sql", inputs=["a"], url="sqlite://out/kept.db", table="t"), "at risk"),
        (table("sources", "db", type="sql", url="sqlite://out/kept.db", table="t"), "at risk"),
    ],
    ids=["folder", "database written", "database read"],
)
def test_replace_that_would_take_another_part_of_the_job_is_refused(fanfold, tmp_path, other, message):
    (tmp_path / "out").mkdir()
    url = f"sqlite://{tmp_path}/out/kept.db"
    sql(url, "create table t as select 7 as id")
    assert message in fanfold("run", write_job(tmp_path, csv("a"), REPLACING, other), status=2).stderr
    assert sql(url, "select id from t") == [(7,)]


def test_replacing_partitions_is_refused_where_it_could_cascade_into_other_partitions(fanfold, tmp_path, postgres):
    sql(
        postgres,
        "create table parents (id int primary key);"
        "create table children (id int, parent int references parents on delete cascade)",
    )
    sql(postgres, "insert into parents values (1); insert into children values (5, 1)")
    keys = {"type": "sql", "inputs": ["a"], "url": postgres, "mode": "replace_partitions", "partition_by": ["id"]}
    outputs = [table("outputs", name, table=name, **keys) for name in ("parents", "children")]
    assert "cascade" in fanfold("run", write_job(tmp_path, csv("a"), *outputs), status=1).stderr
    assert sql(postgres, "select * from children") == [(5, 1)]


def test_output_given_a_committed_file_that_it_never_got_is_refused(fanfold, tmp_path):
    fanfold("run", write_job(tmp_path, csv("a"), csv("b"), folder("x", ["a"], "x"), folder("y", ["b"], "y")))
    job = write_job(tmp_path, csv("a"), csv("b"), folder("x", ["a", "b"], "x"), folder("y", ["b"], "y"))
    assert "output `x`" in fanfold("run", job, status=1).stderr


def test_renaming_the_jobs_folder_doubles_nothing(fanfold, tmp_path):
    fanfold("run", write_job(tmp_path / "old", csv("a"), folder("x", ["a"], str(tmp_path / "x"))))
    job = (tmp_path / "old").rename(tmp_path / "new") / "job.toml"
    assert fanfold("run", job, "--json").outcomes == ["skipped"]
    job.with_name("a.csv").write_text("id\n3\n")
    fanfold("run", job)
    assert ids(tmp_path / "x") == [1, 3]


def test_replaced_output_follows_a_file_that_is_put_back_and_an_appended_one_does_not(fanfold, tmp_path):
    job = write_job(tmp_path, csv("a"), folder("latest", ["a"], "latest", mode="replace"), folder("log", ["a"], "log"))
    for number, outcome in [(1, "committed"), (1, "skipped"), (2, "committed"), (1, "committed")]:
        (tmp_path / "a.csv").write_text(f"id\n{number}\n")
        assert (fanfold("run", job, "--json").outcomes, ids(tmp_path / "latest")) == ([outcome], [number])
    assert ids(tmp_path / "log") == [1, 2]


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_output_that_its_source_would_read_is_refused_on_the_first_run(fanfold, tmp_path, bucket, mode):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("id\n1\n")
    bucket.client.put_object(Bucket=bucket.name, Key="in/a.csv", Body=b"id\n2\n")
    for base in ["in", f"{bucket.url}/in"]:
        for pattern, status in [("", 2), ("/**/*", 2), ("/**/*.csv", 0)]:
            source = table("sources", "a", type="file", path=base + pattern)
            job = write_job(tmp_path, source, folder("o", ["a"], f"{base}/out", mode=mode))
            assert ("as new input" in fanfold("run", job, status=status).stderr) == (status == 2)
