"""`--engine spark` with the real application and real task processes, but a stand-in for Spark itself."""

import ast
import json
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from lab.command import ROOT, paused, wait
from lab.mirror import LOG
from lab.readers import read_folder, sql
from lab.spark.attempts import Attempts
from lab.spark.cluster import wait_until
from spark_jobs import PASSWORD, SHUFFLE, Shuffle, StandIn, on_spark

SPARK = on_spark("local[3]")
# The stand-in makes no connection, whatever the master.
REMOTE = on_spark("yarn")


@pytest.fixture
def spark(fanfold, tmp_path):
    return StandIn(fanfold, tmp_path)


@pytest.fixture
def attempts(fanfold, tmp_path):
    return Attempts(tmp_path / "attempts", fanfold.binary)


@pytest.fixture
def shuffle(tmp_path):
    return Shuffle(tmp_path)


def write_job(folder, transform, top=""):
    (folder / "in").mkdir()
    for part in range(3):
        (folder / f"in/{part}.csv").write_text("id,name\n" + "".join(f"{part}{n},n{n}\n" for n in range(10, 60)))
    (folder / "job.toml").write_text(f"""
        name = "one"
        {top}
        sources.raw = {{ type = "file", path = "in" }}
        outputs.out = {{ type = "file", inputs = ["it"], path = "out", format = "parquet", mode = "replace" }}
        [transforms.it]
        inputs = ["raw"]
        {transform}
    """)
    return folder / "job.toml"


def rows_of(folder):
    return Counter(tuple(row.values()) for row in read_folder(folder, "parquet").to_pylist())


def test_every_kind_of_output_gets_one_copy_although_attempts_are_killed_or_doubled(trial, tmp_path):
    StandIn(trial.fanfold, tmp_path, trial.bucket.aws)
    attempts = Attempts(tmp_path / "attempts", trial.fanfold.binary)
    trial.reset(journal_on_s3=True)
    trial.use_batch(0)
    attempts.plan({"0.0#1": "kill@task.wrote#3", "0.1#1": "kill@task.committed#6", "0.1#2": "kill@exchange.confirmed"})
    trial.run(*SPARK, *attempts.flags, LEASE="5s")
    assert attempts.started() == ["0.0#1", "0.0#2", "0.1#1", "0.1#2", "0.1#3"]
    trial.use_batch(1)
    (run,) = trial.run(*on_spark("local[3]", "spark.speculation=true"), LEASE="5s").runs
    assert run["counters"]["raw"]["rows"] + run["counters"]["raw"]["rejected"] == 80
    trial.check([0, 1])
    trial.check_nothing_left_over()


def test_a_shuffle_on_s3_writes_a_file_per_producer_and_tells_no_secret(fanfold, tmp_path, bucket, postgres, attempts):
    keys = {name: bucket.aws[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL")}
    spark, shuffle = StandIn(fanfold, tmp_path, keys), Shuffle(tmp_path, bucket, postgres)
    shuffle.job.write_text(f"# {PASSWORD}\n{SHUFFLE}")
    attempts.plan({"1.0#1": "stop@task.wrote"})
    process = fanfold.start("run", shuffle.job, "-vv", *SPARK, *attempts.flags, env=shuffle.env)
    wait_until(lambda: attempts.paused() or process.poll() is not None, "the second stage")
    exchanged = [key for key in bucket.keys("journal/shuffle/staging/1/exchanges") if key.endswith(".rows")]
    attempts.resume()
    ended = wait(process).expect(0)

    assert len(exchanged) == 4 and len(attempts.started()) == 8
    shuffle.check()
    assert shuffle.leftovers() == []
    assert spark.facts("job") == ["shuffle run 1: raw, totals", "shuffle run 1: totals"]
    told = json.dumps([attempts.descriptions(), spark.facts("arguments"), ended.stderr])
    assert PASSWORD not in told and keys["AWS_SECRET_ACCESS_KEY"] not in told


@pytest.mark.parametrize(
    "transform",
    [
        'type = "sql"\nquery = "select a.id, b.name from raw a join raw b using (id) order by a.id limit 70"',
        'type = "row_id"\ncolumn = "row"\nparallelism = 2',
        'type = "javascript"\nfile = "twice.js"',
        f'type = "command"\nargv = ["{shutil.which("cat")}"]',
        "type = \"filter\"\nwhere = \"id > ${LEAST} and name <> '$${\\u007f\\n' and name <> '${SKIP:-n11}'\"",
    ],
    ids=["join", "row_id", "javascript", "command", "variables"],
)
def test_a_transform_gives_the_local_rows(fanfold, tmp_path, transform):
    StandIn(fanfold, tmp_path, {"SKIP": "n12"})
    job = write_job(tmp_path, transform)
    (tmp_path / "twice.js").write_text("function transform(row, emit) { emit(row); emit({...row, name: `${row.id}`}) }")
    (local,) = fanfold("run", job, "--json", env={"LEAST": "00120"}).runs
    expected = rows_of(tmp_path / "out")
    (remote,) = fanfold("run", job, "--json", *SPARK, env={"LEAST": "00120"}).runs
    assert expected and rows_of(tmp_path / "out") == expected
    assert remote["counters"] == local["counters"]


def test_batches_larger_than_a_block_and_than_memory_cross_an_exchange(fanfold, tmp_path, spark):
    job = write_job(
        tmp_path, 'type = "sql"\nquery = "select id, repeat(name, 20000) as name from raw"', 'memory = "32MiB"'
    )
    text = job.read_text().replace('["it"]', '["spread"]')
    job.write_text(text + '[transforms.spread]\ntype = "filter"\ninputs = ["it"]\nwhere = "true"\nparallelism = 2')
    fanfold("run", job, *SPARK)
    assert rows_of(tmp_path / "out") == Counter((f"{p}{n}", f"n{n}" * 20000) for p in range(3) for n in range(10, 60))
    assert len(spark.facts("job")) == 2


def test_every_task_has_the_same_now_and_the_cluster_sets_the_parallelism(fanfold, tmp_path, spark):
    fanfold("run", write_job(tmp_path, 'type = "sql"\nquery = "select cast(now() as text) from raw"'), *SPARK)
    assert list(rows_of(tmp_path / "out").values()) == [150]
    assert spark.facts("tasks") == [3]


def test_bad_data_is_not_retried_and_reads_as_it_does_locally(fanfold, tmp_path, spark, attempts):
    job = write_job(tmp_path, 'type = "validate"\nrules = { small = "id <> \'233\'" }')
    local = fanfold("run", job, status=1)
    # A task that is still at work is stopped, which says nothing of its data: Spark may start that one again.
    assert fanfold("run", job, *SPARK, *attempts.flags, status=1).stderr == local.stderr
    assert [told["attempt"] for told in attempts.descriptions() if told["task"]["index"] == 2] == [1]
    assert not (tmp_path / "out").exists()


def test_executors_read_tables_in_the_drivers_snapshot_and_never_a_log(mirror, spark):
    sql(mirror.source, "create table a as select 1 as id; create table b as select 2 as id")
    sql(mirror.source, "alter table a add primary key (id); alter table b add primary key (id)")
    with paused(mirror.fanfold, mirror.define().job, "journal.begin", "run", *SPARK) as resume:
        sql(mirror.source, "insert into b values (3)")
        resume().expect(0)
    mirror.check("a")
    assert mirror.lake("b")[1] == [{"id": 2}]
    assert "only the driver reads the log" in mirror.define(LOG).run(*SPARK, status=2).stderr


def test_a_task_that_is_always_killed_fails_the_run_in_plain_words(fanfold, shuffle, spark, attempts):
    attempts.plan({f"1.2#{number}": "kill@task.wrote" for number in (1, 2, 3)})
    stderr = fanfold("run", shuffle.job, *SPARK, *attempts.flags, status=1).stderr
    assert 'gave up on "shuffle run 1: totals": `fanfold task` was killed by signal 9' in stderr
    wait_until(attempts.have_ended, "the other tasks")
    assert (shuffle.written_orders(), shuffle.leftovers()) == ([], [])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_attempt_that_outlives_its_run_leaves_nothing(fanfold, shuffle, spark, attempts, ending):
    attempts.plan({"0.1#1": "stop@task.wrote"})
    process = fanfold.start("run", shuffle.job, *SPARK, *attempts.flags)
    wait_until(attempts.paused, "a task")
    process.send_signal(ending)
    wait(process).expect(1 if ending == signal.SIGINT else -9)
    wait_until(lambda: spark.facts("stopped"), "the application to stop")
    if ending == signal.SIGINT:
        assert spark.facts("cancelled")
    else:
        assert fanfold("recover", shuffle.job, "--json").outcomes == ["aborted"]
    attempts.resume()
    wait_until(attempts.have_ended, "the late attempt")
    assert (shuffle.written_orders(), shuffle.leftovers()) == ([], [])


def test_a_run_with_nothing_to_do_starts_no_application(fanfold, shuffle, spark):
    outcomes = [fanfold("run", shuffle.job, "--json", *SPARK).outcomes for _ in range(2)]
    assert outcomes == [["committed"], ["skipped"]]
    shuffle.check()
    assert len(spark.facts("arguments")) == 1


def test_executors_take_secrets_from_their_own_environment(fanfold, tmp_path, postgres, attempts):
    sql(postgres, "create table people as select generate_series(1, 5) as id")
    url = postgres.replace("postgres@", f"postgres:{PASSWORD}@")
    text = """
        name = "people"
        sources.raw = { type = "sql", url = "${SOURCE}", table = "${TABLE}" }
        transforms.it = { type = "sql", inputs = ["raw"], query = "select id, length('${SALT}') from raw" }
        outputs.out = { type = "file", inputs = ["it"], path = "out", format = "parquet" }
    """
    job, secret = tmp_path / "job.toml", {"SOURCE": url, "SALT": "coarse-sea-salt"}
    job.write_text(text)
    fanfold.env |= secret | {"TABLE": "people"}
    StandIn(fanfold, tmp_path, {"SALT": secret["SALT"]})
    assert "the variable `SOURCE` is not set on an executor" in fanfold("run", job, *SPARK, status=1).stderr
    StandIn(fanfold, tmp_path, secret | {"SALT": "other-salt"})
    assert "plans the job differently" in fanfold("run", job, *SPARK, status=1).stderr
    StandIn(fanfold, tmp_path, secret | {"SOURCE": url.rpartition("/")[0] + "/template1"})
    assert "reaches another database" in fanfold("run", job, *SPARK, status=1).stderr
    spark = StandIn(fanfold, tmp_path, secret)
    fanfold("run", job, *SPARK, *attempts.flags)
    assert rows_of(tmp_path / "out") == Counter((n, 15) for n in range(1, 6))
    told = json.dumps([attempts.descriptions(), spark.facts("arguments")])
    assert PASSWORD not in told and secret["SALT"] not in told

    job.write_text(text.replace("${SOURCE}", url))
    stderr = fanfold("run", job, *SPARK, status=2).stderr
    assert "`url` spells out a password" in stderr and PASSWORD not in stderr


def test_a_remote_master_refuses_folders_that_are_not_declared_shared(fanfold, tmp_path, shuffle, spark):
    stderr = fanfold("run", shuffle.job, *REMOTE, "--shared-folder", tmp_path / "input", status=2).stderr
    refused = [line.rpartition(str(tmp_path))[2] for line in stderr.splitlines() if "cannot share" in line]
    assert refused == ["/journal", "/out/orders", "/out/quarantine"]
    assert not spark.facts("arguments") and not (tmp_path / "journal").exists()

    fanfold("run", shuffle.job, *REMOTE, "--shared-folder", tmp_path)
    shuffle.check()
    (shipped,) = tmp_path.glob("shipped-*")
    shipped.unlink()


def test_a_task_refuses_another_version_and_a_journal_that_it_cannot_see(fanfold, shuffle, spark, attempts):
    fanfold("run", shuffle.job, *SPARK, *attempts.flags)

    def task(description):
        return subprocess.run([fanfold.binary, "task"], input=json.dumps(description), capture_output=True, text=True)

    description = attempts.descriptions()[0]
    for other in (description | {"version": "0.0.1"}, {"version": 999}):
        ended = task(other)
        assert ended.returncode == 2 and "the task is described by fanfold version" in ended.stderr
    assert task("nonsense").returncode == 2
    ended = task(description)
    assert ended.returncode == 1 and "an executor does not see this run" in ended.stderr
    shuffle.check()
    assert shuffle.leftovers() == []


def test_without_spark_or_java_the_error_says_what_to_install(fanfold, shuffle, tmp_path):
    env = {"PATH": str(tmp_path), "SPARK_HOME": "", "JAVA_HOME": ""}
    stderr = fanfold("run", shuffle.job, *SPARK, env=env, status=1).stderr
    assert "pip install pyspark" in stderr and "install Java 17" in stderr
    assert not (tmp_path / "journal").exists()


@pytest.mark.parametrize("flags", [["--engine", "spark"], ["--master", "local"], ["--spark-conf", "a=b"]])
def test_the_spark_flags_go_together(fanfold, shuffle, flags):
    assert "--engine spark" in fanfold("run", shuffle.job, *flags, status=2).stderr


def test_the_program_for_spark_needs_no_python_newer_than_3_8():
    tree = ast.parse((ROOT / "cli/src/spark/program.py").read_text(), feature_version=(3, 8))
    # Python before 3.10 cannot evaluate `int | None`, and 3.8 not even `dict[str, int]`.
    assert ast.unparse(tree.body[1]) == "from __future__ import annotations"
    aliases = [node for node in tree.body if isinstance(node, ast.Assign) and isinstance(node.value, ast.Subscript)]
    assert aliases == []
