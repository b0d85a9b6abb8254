"""Change data capture from PostgreSQL's log."""

import re
import signal
from contextlib import closing

import pytest

from lab.command import paused, wait
from lab.following import following
from lab.kills import is_certain, steps_of
from lab.mirror import CHANGES, LOG, Mirror, logged_database, script
from lab.monitor import Monitor
from lab.readers import connect, delta_rows, delta_table, sql

SHOP = """
create table orders (id int primary key, status text, body text);
create table items (id int primary key, order_id int references orders on delete cascade);
insert into orders values (1, 'paid', null), (2, 'open', null);
insert into items values (10, 1), (20, 2);
"""
LARGE = "(select string_agg(md5(random()::text), '') from generate_series(1, 400))"


@pytest.fixture
def shop(mirror):
    script(mirror.source, SHOP)
    mirror.define(LOG, CHANGES, 'epoch = "50ms"').run()
    return mirror


def operations(mirror, table, *columns):
    return [tuple(change[name] for name in ("_operation", *columns)) for change in mirror.changes(table)]


def slot(mirror):
    return sql(mirror.source, "select slot_name from pg_replication_slots")[0][0]


def test_every_kind_of_change_reaches_the_mirrors_and_an_append_gets_it_as_a_row(shop):
    assert shop.run().outcomes == ["skipped"]
    sql(shop.source, "insert into orders values (3, 'new'); update orders set status = 'sent' where id = 1")
    sql(shop.source, "update orders set id = 4 where id = 3; delete from orders where id = 2")
    assert shop.counts("orders") == {(2, 1)}
    shop.check()
    sql(shop.source, "truncate items; insert into items values (30, 4)")
    shop.run()
    shop.check()
    assert operations(shop, "orders", "id", "status") == [
        ("snapshot", 1, "paid"),
        ("snapshot", 2, "open"),
        ("insert", 3, "new"),
        ("update", 1, "sent"),
        ("delete", 3, None),
        ("insert", 4, "new"),
        ("delete", 2, None),
    ]
    assert operations(shop, "items", "id")[2:] == [("delete", 20), ("truncate", None), ("insert", 30)]
    assert all(change["_committed_at"].year >= 2025 for change in shop.changes("orders")[2:])
    shop.fanfold("verify", shop.job)


def test_large_and_generated_values_that_the_log_lacks_are_filled_in_or_named(shop):
    sql(shop.source, f"update orders set body = {LARGE}")
    sql(shop.source, "create table sums (id int primary key, a int, b int generated always as (a * 2) stored)")
    shop.run()
    (first,), _ = sql(shop.source, "select body from orders order by id")
    script(
        shop.source,
        f"""
        update orders set status = 'a';
        update orders set status = 'b' where id = 1;
        update orders set body = {LARGE} where id = 2;
        delete from items;
        update orders set id = 5 where id = 2;
        insert into sums values (1, 1), (2, 2);
        update sums set a = 3 where id = 2;
        """,
    )
    shop.run()
    shop.check()
    assert operations(shop, "orders", "id", "body", "_missing")[4:7] == [
        ("update", 1, first, None),
        ("update", 2, None, "body"),
        ("update", 1, first, None),
    ]
    assert operations(shop, "sums", "b", "_missing") == [
        ("insert", 2, None),
        ("insert", None, "b"),
        ("update", 6, None),
    ]


def test_what_is_committed_during_a_snapshot_comes_once_and_an_open_transaction_later(mirror):
    script(mirror.source, SHOP)
    with closing(connect(mirror.source)) as open_one:
        with paused(mirror.fanfold, mirror.define(LOG, CHANGES).job, "log.slot_created") as resume:
            sql(mirror.source, "insert into orders values (3, 'before the snapshot')")
            resume().expect(0)
        open_one.execute("begin; insert into orders values (4, 'open')")
        sql(mirror.source, "create table later (id int primary key); insert into later values (1)")
        with paused(mirror.fanfold, mirror.job, "journal.begin") as resume:
            sql(mirror.source, "insert into later values (2); insert into orders values (5, 'after the snapshot')")
            resume().expect(0)
        assert (len(mirror.lake("orders")[1]), len(mirror.lake("later")[1])) == (3, 1)
        open_one.execute("commit")
    mirror.run()
    mirror.check()
    assert operations(mirror, "orders", "id")[2:] == [("snapshot", 3), ("insert", 5), ("insert", 4)]
    assert operations(mirror, "later", "id") == [("snapshot", 1), ("insert", 2)]


def test_a_commit_that_is_logged_and_not_yet_visible_waits_for_the_next_run(shop):
    def standbys(names):
        script(shop.source, f"alter system set synchronous_standby_names = '{names}';\nselect pg_reload_conf()")

    waiting = "select pid from pg_stat_activity where wait_event = 'SyncRep'"
    script(shop.source, f"alter database {shop.source.rpartition('/')[2]} set synchronous_commit = local")
    with closing(connect(shop.source)) as slow:
        standbys("absent")
        try:
            while sql(shop.source, "show synchronous_standby_names") != [("absent",)]:
                pass
            sql(shop.source, "checkpoint")
            slow.pgconn.send_query(b"set synchronous_commit = on; insert into orders values (3, 'slow')")
            while not sql(shop.source, waiting):
                pass
            sql(shop.source, "insert into orders values (4, 'quick')")
            shop.run("--force")
            assert delta_rows(shop.folder / "lake/orders", "id") == [(1,), (2,), (4,)]
        finally:
            standbys("")
        while sql(shop.source, waiting):
            pass
    shop.run()
    shop.check()
    assert sorted(operations(shop, "orders", "id")[2:]) == [("insert", 3), ("insert", 4)]


def test_a_new_table_waits_for_the_transactions_that_have_written_to_it(shop):
    sql(shop.source, "create table later (id int primary key)")
    with closing(connect(shop.source)) as open_one:
        open_one.execute("begin; insert into later values (1)")
        running = shop.fanfold.start("run", shop.job)
        while running.poll() is None and not sql(shop.source, "select 1 from pg_locks where not granted"):
            pass
        open_one.execute("commit")
    wait(running).expect(0)
    shop.run()
    shop.check()


@pytest.mark.parametrize(
    "change",
    [
        "alter table orders add note text",
        "alter table orders add n int not null default 7",
        "alter table orders add r float8 default random()",
        "alter table orders add t int; update orders set t = id; alter table orders rename t to n",
        "alter table orders add n int; update orders set n = 1; alter table orders drop n, add n int",
        """alter table items add k int; update items set k = 1;
        alter table items rename k to j; alter table items add k int""",
        """alter publication fanfold_copy_shop set (publish = 'insert'); delete from items;
        alter publication fanfold_copy_shop set (publish = 'insert, update, delete, truncate')""",
        "alter table orders alter status type text using upper(status)",
        "alter table items alter id type bigint; insert into items values (5000000000, 1)",
        "drop table items; create table items (id int primary key, order_id int); insert into items values (7, 7)",
        "alter publication fanfold_copy_shop drop table items; delete from items where id = 10",
    ],
)
def test_a_change_of_schema_between_other_changes_is_followed(shop, change):
    sql(shop.source, "insert into orders values (3, 'before')")
    sql(shop.source, change)
    sql(shop.source, "insert into orders values (4, 'after')")
    shop.run()
    shop.check()
    assert shop.run().outcomes == ["skipped"]


def test_an_empty_column_reaches_the_copies_without_a_reload(shop):
    sql(shop.source, "alter table orders add note text")
    assert shop.run().runs[0]["counters"]["shop.orders"]["rows"] == 0
    shop.check()


def test_partitions_enum_labels_and_tables_without_a_key_are_followed(mirror):
    script(
        mirror.source,
        """
        create type mood as enum ('ok');
        create table parts (id int primary key, m mood default 'ok') partition by range (id);
        create table low partition of parts for values from (0) to (10);
        create table high partition of parts for values from (10) to (20);
        create table notes (body text);
        alter table notes replica identity full;
        """,
    )
    mirror.define(LOG)
    for change in [
        "insert into parts values (1), (2), (11); insert into notes values ('a'), ('a')",
        "update parts set id = 12 where id = 2; insert into notes values ('a'), ('b')",
        "truncate low; delete from notes where ctid = (select min(ctid) from notes)",
        "alter type mood rename value 'ok' to 'fine'; update notes set body = 'c' where body = 'b'",
        "create table t partition of parts for values from (20) to (30); insert into parts values (21); drop table t",
        """alter table parts detach partition high; delete from high where id = 11;
        alter table parts attach partition high for values from (10) to (20)""",
        "alter table parts detach partition high; drop table high",
    ]:
        sql(mirror.source, change)
        mirror.run()
        mirror.check("parts", "notes")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("alter table orders drop status", "`status` was dropped or renamed"),
        ("alter table orders rename status to state", "`status` was dropped or renamed"),
        ("alter table orders alter status type int using length(status)", "`status` has changed from text to int"),
    ],
)
def test_a_change_that_cannot_be_followed_names_its_table_which_is_reloaded_alone(shop, change, cause):
    shop.define(LOG, CHANGES.replace("shop.*", "shop.items").replace("{table}", "items")).run()
    sql(shop.source, f"{change}; insert into items values (11, 1)")
    refusal = shop.run(status=1).stderr
    assert "public.orders" in refusal and cause in refusal and "--reset-state shop.orders" in refusal
    shop.fanfold("run", "--reset-state", "shop.orders", shop.job)
    shop.check()
    assert operations(shop, "items", "id") == [("snapshot", 10), ("snapshot", 20), ("insert", 11)]
    assert shop.run().outcomes == ["skipped"]


def test_a_table_that_was_left_out_for_a_while_starts_again_after_a_truncate_row(shop):
    assert "`items` is gone or no longer matches" in shop.define(LOG + '\nexclude = ["items"]', CHANGES).run().stderr
    sql(shop.source, "delete from items where id = 10; insert into orders values (3)")
    assert "is gone" not in shop.run().stderr
    shop.define(LOG, CHANGES).run()
    shop.check()
    assert operations(shop, "items", "id")[2:] == [("truncate", None), ("snapshot", 20)]


def test_a_copy_that_was_added_dropped_or_left_out_is_loaded_whole(shop):
    fewer = {name: url for name, url in shop.databases.items() if name != "maria"}
    sql(shop.source, "insert into orders values (3)")
    Mirror(shop.fanfold, shop.folder, shop.source, fewer).define(LOG, CHANGES).run()
    sql(shop.databases["pg"], "drop table items")
    shop.define(LOG, CHANGES).run()
    shop.check()
    assert len(shop.changes("orders")) == 3


@pytest.mark.parametrize("harm", ["delete from items", "alter table items drop column order_id"])
def test_a_copy_that_others_have_emptied_or_altered_is_loaded_whole(shop, harm):
    for url in shop.databases.values():
        sql(url, harm)
    delta_table(shop.folder / "lake/items").delete("id = 10")
    sql(shop.source, "insert into items values (30, 1)")
    shop.run()
    shop.check()
    assert shop.run().outcomes == ["skipped"]


def test_a_backlog_is_cut_at_transactions_and_a_large_one_spills(mirror):
    script(mirror.source, SHOP)
    mirror.databases = {"lite": mirror.databases["lite"]}
    mirror.define(LOG, top='memory = "16MiB"').run()
    for start in range(100, 25_000, 2_500):
        numbers = f"from generate_series({start}, {start + 2_499}) n"
        sql(mirror.source, f"insert into orders select n {numbers}; insert into items select n, n {numbers}")
    sql(mirror.source, "update orders set status = repeat('x', 200)")
    with following(mirror.fanfold, mirror.job) as running:
        running.until(lambda: sum(run["counters"]["shop.orders"]["rows"] for run in running.commits) > 50_000)
        running.finish()
    counts = [
        [run["counters"].get(f"shop.{table}", {}).get("rows", 0) for table in ("orders", "items")]
        for run in running.commits
    ]
    assert len(counts) > 3 and all(orders == items and items % 2_500 == 0 for orders, items in counts[:-1])
    mirror.check()


def test_a_following_job_commits_only_the_tables_that_changed_and_shows_its_lag(shop):
    with following(shop.fanfold, shop.job, "--listen", "0") as running:
        for number in range(1, 4):
            sql(shop.source, f"set synchronous_commit = off; insert into items values ({number}, 1)")
            running.until_rows("lake.items", number)
        assert {name.partition(".")[2] for name in running.commits[-1]["outputs"]} == {"items"}
        sql(shop.source, "create table later (id int primary key); insert into later values (1)")
        running.until_rows("lake.later", 1)
        sql(shop.databases["lite"], "drop table orders")
        sql(shop.source, "insert into orders values (3)")
        running.until_rows("lite.orders", 3)
        metrics = Monitor(running.stderr).get("/metrics").text
        running.finish()
    shop.check()
    assert 'fanfold_slot_lag_bytes{job_name="copy",source="shop"}' in metrics
    assert 'fanfold_output_rows_total{job_name="copy",output="pg"} 5' in metrics


def test_log_that_concerns_no_table_is_let_go(shop):
    behind = "select pg_current_wal_lsn() - confirmed_flush_lsn from pg_replication_slots"
    sql(
        shop.source,
        "create schema other; create table other.t as select md5(n::text)::char(900) from generate_series(1, 20000) n",
    )
    assert re.search(
        r"the lag of slot `fanfold_copy_shop_\w+` is \d\d\.\d+ MiB", shop.fanfold("status", shop.job).stdout
    )
    version = delta_table(shop.folder / "lake/orders").version()
    assert shop.run().outcomes == ["committed"]
    assert sql(shop.source, behind)[0][0] < 1 << 20
    assert delta_table(shop.folder / "lake/orders").version() == version


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("select pg_drop_replication_slot('{}')", "is gone"),
        ("select pg_replication_slot_advance('{}', pg_current_wal_lsn())", "another reader has advanced it"),
        ("drop publication fanfold_copy_shop", "the publication `fanfold_copy_shop` is gone"),
    ],
)
def test_a_lost_or_advanced_slot_is_refused_until_the_state_is_reset(shop, harm, cause):
    shop.define(LOG)
    sql(shop.source, "delete from orders where id = 1")
    sql(shop.source, harm.format(slot(shop)))
    sql(shop.source, "insert into orders values (3)")
    for command in [["run"], ["run", "--force"], ["run", "--follow"], ["check"], ["status"]]:
        assert cause in shop.fanfold(*command, shop.job, status=1).stderr
    shop.fanfold("run", "--reset-state", shop.job)
    sql(shop.source, "insert into orders values (4)")
    shop.run()
    shop.check()


def test_another_database_of_the_server_gets_its_own_slot(shop, logging_server):
    with logged_database(logging_server) as other:
        script(other, SHOP + "delete from items where id = 10")
        shop.source = other
        assert "this is another server or database" in shop.define(LOG).run(status=1).stderr
        shop.run("--reset-state")
        shop.check()


def test_a_second_journal_has_its_own_slot_and_names_the_first(shop):
    first = slot(shop)
    (shop.folder / ".fanfold").rename(shop.folder / "lost")
    assert f"pg_drop_replication_slot('{first}')" in shop.define(LOG).run().stderr
    assert len(sql(shop.source, "select 1 from pg_replication_slots")) == 2


def test_check_gives_the_statements_that_let_a_plain_role_run_and_changes_nothing(mirror, postgres):
    script(mirror.source, SHOP + "create table notes (body text);\ncreate role reader login password 'hunter22'")
    try:
        own = Mirror(mirror.fanfold, mirror.folder, mirror.source.replace("postgres@", "reader:hunter22@")).define(LOG)
        refusal = mirror.fanfold("check", own.job, status=1).stderr
        statements = re.findall(r"run\s+`([^`]+)`", refusal)
        assert sorted(statement.split()[0] for statement in statements) == ["ALTER"] * 2 + ["CREATE"] + ["GRANT"] * 3
        for statement in sorted(statements):
            sql(mirror.source, statement)
        mirror.fanfold("check", own.job)
        own.run("--dry-run")
        assert sql(mirror.source, "select * from pg_replication_slots") == []
        own.run()
        sql(mirror.source, "delete from orders where id = 1")
        own.run()
        own.check()
    finally:
        script(mirror.source, "drop owned by reader;\ndrop role reader")
    script(postgres, SHOP)
    unlogged = Mirror(mirror.fanfold, mirror.folder, postgres).define(LOG, top='journal = "other"')
    assert "ALTER SYSTEM SET wal_level = logical;" in mirror.fanfold("check", unlogged.job, status=1).stderr


def test_a_table_without_a_replica_identity_is_never_published(shop):
    sql(shop.source, "create table notes (body text); insert into notes values ('a')")
    assert "ALTER TABLE notes REPLICA IDENTITY FULL;" in shop.run(status=1).stderr
    sql(shop.source, "delete from notes")


def test_changes_reach_a_mirror_only_as_they_are_and_an_upsert_only_through_a_transform(shop):
    live = """
        [transforms.live]
        type = "sql"
        inputs = ["shop.orders"]
        query = "select id, upper(status) as status, _operation = 'delete' as gone from shop.orders where id > 0"
        [outputs.live]
        type = "delta"
        inputs = ["live"]
        path = "live"
        key = ["id"]
    """
    assert "feed it straight" in shop.define(LOG, live + 'mode = "mirror"').run(status=2).stderr
    direct = live.replace('["live"]', '["shop.orders"]') + 'mode = "upsert"'
    assert "use mode `mirror`" in shop.define(LOG, direct).run(status=2).stderr
    shop.define(LOG, live + 'mode = "upsert"\ndeleted_if = "gone"').run("--reset-state", "shop.orders")
    sql(shop.source, "delete from orders where id = 1")
    shop.run()
    assert delta_rows(shop.folder / "live", "id, status") == [(2, "OPEN")]
    assert "would not delete the rows that have gone" in shop.run("--reset-state", status=1).stderr


@pytest.mark.slow
def test_a_kill_at_every_step_leaves_each_change_once(shop):
    def change(number):
        sql(shop.source, f"insert into orders values ({number}); delete from orders where id = {number - 1}")

    change(100)
    change(101)
    shop.run()
    change(102)
    steps = [step for step in steps_of(shop.run(FANFOLD_FAIL_POINT="list")) if is_certain(step) or "committed" in step]
    assert {"sql.keys_deleted#1", "delta.committed#1", "log.advanced#1"} <= set(steps)
    for number, step in enumerate(steps, start=103):
        change(number)
        shop.run(status=-signal.SIGKILL, FANFOLD_FAIL_POINT=f"kill@{step}")
        shop.run()
        shop.check("orders")
    assert len(shop.changes("orders")) == 3 + 2 * (len(steps) + 2)


def test_init_prints_a_job_that_mirrors_the_database_and_hides_its_password(mirror, postgres):
    script(mirror.source, SHOP)
    printed = mirror.fanfold("init", mirror.source.replace("postgres@", "postgres:hunter22@")).stdout
    assert "hunter22" not in printed and '\nchanges = "log"' in printed and len(printed.splitlines()) <= 20
    mirror.job.write_text(printed)
    mirror.run(DB_PASSWORD="hunter22")
    assert delta_rows(next(mirror.folder.glob("out/*/items")), "id") == [(10,), (20,)]
    script(postgres, SHOP)
    printed = mirror.fanfold("init", postgres).stdout
    assert '# changes = "log"' in printed and "wal_level = logical" in printed
