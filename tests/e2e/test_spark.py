"""The short form of the tests on real Spark. Each application costs many seconds; long_spark.py has the rest."""

import json
from importlib.util import find_spec
from pathlib import Path

from lab.spark.attempts import Attempts
from lab.spark.cluster import QUICK_JVM, standalone
from spark_jobs import PASSWORD, Shuffle, on_spark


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


def test_a_local_cluster_runs_a_shuffle_on_folders(fanfold, tmp_path, tmp_path_factory):
    # Its workers write inside Spark's home, which may be another user's.
    home = tmp_path_factory.mktemp("spark")
    for part in Path(find_spec("pyspark").origin).parent.iterdir():
        if part.name != "work":
            (home / part.name).symlink_to(part)
    shuffle = Shuffle(tmp_path)
    fanfold("run", shuffle.job, *on_spark("local-cluster[2,1,1024]"), env=QUICK_JVM | {"SPARK_HOME": str(home)})
    shuffle.check()
    assert shuffle.leftovers() == []
