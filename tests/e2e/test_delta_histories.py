"""Over random histories, a Delta table equals a PostgreSQL table that is fed alike."""

import os
import random

import polars
import pyarrow
import pytest
from deltalake import DeltaTable, write_deltalake

from lab.command import paused
from lab.project import Project, csv_text, delta, files, table
from lab.readers import sql

KEYS = {"mode": "upsert", "key": ["id"], "latest_by": ["at"], "deleted_if": "gone", "new_columns": "add"}


@pytest.mark.parametrize("seed", range(int(os.environ.get("FANFOLD_DELTA_SEEDS", 4))))
def test_upserts_deletes_new_columns_compactions_and_a_second_writer(fanfold, tmp_path, postgres, seed):
    rng, project, path = random.Random(seed), Project(fanfold, tmp_path), tmp_path / "out/t"
    by = {"partition_by": ["shop"]} if seed % 2 else {}
    columns, theirs = ["id", "at", "shop", "note"], iter(range(1000, 2000))

    def deliver(step):
        if rng.random() < 0.15:
            columns.append(f"extra{step}")
        rows = [
            [rng.randrange(60), rng.randrange(step * 2, step * 2 + 9), rng.choice(["n", "s", None])]
            + [
                rng.choice([None, "é" * rng.randrange(1, 40), f"z{step}"]),
                *[step] * (len(columns) - 4),
                rng.random() < 0.2,
            ]
            for _ in range(rng.randrange(1, 25))
        ]
        project.write(f"raw/{step:03}.csv", csv_text(rows, ",".join([*columns, "gone"])))
        source = files(schema="id bigint, at bigint, shop text, note text, gone boolean", new_columns="add")
        project.define(
            source, delta("t", "raw", retain="0s", **KEYS, **by), table("t_sql", "raw", url=postgres, **KEYS)
        )

    def other_writer(may_wait):
        # A paused run holds PostgreSQL's row locks, so then only rows of their own are touched.
        choice, number = rng.choice(["append", "optimize", *["delete", "update"] * may_wait]), rng.randrange(60)
        if choice == "append":
            row = {"id": [next(theirs)], "at": [0], "shop": ["n"], "note": ["theirs"]}
            write_deltalake(path, pyarrow.table(row), mode="append", schema_mode="merge")
            return f"insert into t_sql (id, at, shop, note) values ({row['id'][0]}, 0, 'n', 'theirs')"
        if choice == "delete":
            DeltaTable(path).delete(f"id = {number}")
            return f"delete from t_sql where id = {number}"
        if choice == "update":
            DeltaTable(path).update({"note": "'edited'"}, predicate=f"id = {number}")
            return f"update t_sql set note = 'edited' where id = {number}"
        DeltaTable(path).optimize.compact()
        return "select 1"

    for step in range(24):
        action = rng.choice(["run", "run", "race", "other", "compact"]) if step else "run"
        if action in ("run", "race"):
            deliver(step)
        if action == "run":
            project.run()
        elif action == "race":
            with paused(fanfold, project.job, "journal.outcome") as resume:
                statement = other_writer(may_wait=False)
                resume().expect(0)
            sql(postgres, statement)
        elif action == "other":
            sql(postgres, other_writer(may_wait=True))
        else:
            project.compact()

        listed, low = ", ".join(columns), rng.randrange(60)
        assert project.in_delta("t", listed) == sorted(sql(postgres, f"select {listed} from t_sql"), key=repr), step
        expected = sorted(sql(postgres, f"select id from t_sql where id >= {low} and id < {low + 9} and note >= 'z'"))
        wanted = polars.col("id").is_between(low, low + 8) & (polars.col("note") >= "z")
        assert sorted(polars.scan_delta(str(path)).filter(wanted).select("id").collect().rows()) == expected
        filters = [("id", ">=", low), ("id", "<", low + 9), ("note", ">=", "z")]
        found = DeltaTable(path).to_pyarrow_table(columns=["id"], filters=filters)["id"].to_pylist()
        assert [(number,) for number in sorted(found)] == expected
    project.verify()
