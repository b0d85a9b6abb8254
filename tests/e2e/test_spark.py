"""The short form of the tests on real Spark. Each application costs many seconds; long_spark.py has the rest."""

import json
from importlib.util import find_spec
from pathlib import Path

from lab.spark.attempts import Attempts
from lab.spark.cluster import QUICK_JVM, standalone
from spark_jobs import PASSWORD, SHUFFLE, Shuffle, on_spark


def test_a_standalone_cluster_commits_one_copy_although_a_task_is_killed(fanfold, tmp_path, bucket, postgres):
    shuffle, attempts = Shuffle(tmp_path, bucket, postgres), Attempts(tmp_path / "attempts", fanfold.binary)
    attempts.plan({"0.1#1": "kill@exchange.written"})
    with standalone(QUICK_JVM | bucket.aws) as cluster:
        flags = [*on_spark(cluster.url), *attempts.flags]
        ended = fanfold("run", shuffle.job, "-vv", *flags, env=QUICK_JVM | shuffle.env)
        (application,) = cluster.status()["completedapps"]
        told = cluster.logs() + ended.stderr + json.dumps(attempts.descriptions())

    shuffle.check()
    assert shuffle.leftovers() == []
    assert application["name"] == "fanfold shuffle"
    assert len(attempts.started()) == 9 and "0.1#2" in attempts.started()
    assert "warning: a task's attempt failed: `fanfold task` was killed by signal 9" in ended.stderr
    assert "Running task" in told and PASSWORD not in told and bucket.aws["AWS_SECRET_ACCESS_KEY"] not in told


def test_a_local_cluster_runs_a_shuffle_on_folders_with_the_cpus_that_it_has(fanfold, tmp_path, tmp_path_factory):
    # Its workers write inside Spark's home, which may be another user's.
    home = tmp_path_factory.mktemp("spark")
    for part in Path(find_spec("pyspark").origin).parent.iterdir():
        if part.name != "work":
            (home / part.name).symlink_to(part)
    shuffle = Shuffle(tmp_path)
    shuffle.job.write_text(SHUFFLE.replace('type = "sql"', 'cpus = 3\nseparate = true\ntype = "sql"', 1))
    (tmp_path / "events").mkdir()
    logged = ["enabled=true", "compress=false", "rolling.enabled=false", f"dir={tmp_path}/events"]
    flags = on_spark("local-cluster[2,2,1024]", *(f"spark.eventLog.{setting}" for setting in logged))
    fanfold("run", shuffle.job, *flags, env=QUICK_JVM | {"SPARK_HOME": str(home)})
    events = [json.loads(line) for log in tmp_path.glob("events/app-*") for line in log.read_text().splitlines()]
    cpus = {
        event["Resource Profile Id"]: event["Task Resource Requests"]["cpus"]["Amount"]
        for event in events
        if event["Event"] == "SparkListenerResourceProfileAdded"
    }
    stages = [event["Stage Info"] for event in events if event["Event"] == "SparkListenerStageCompleted"]
    assert [cpus[stage["Resource Profile Id"]] for stage in stages if stage["Number of Tasks"] == 4] == [1, 2, 2]
    shuffle.check()
    assert shuffle.leftovers() == []
