"""Sources of many tables, and mirrors that compare whole snapshots."""

from contextlib import closing

import pytest

from lab.command import paused
from lab.mirror import LOG, Mirror, script, table_rows
from lab.places import new_database, server
from lab.readers import connect, delta_rows, delta_table, read_folder, sql, tables
from lab.servers import pgbouncer

SHOP = """
create table orders (id int primary key, status varchar(10), total decimal(8,2));
create table items (order_id int, line int, sku varchar(20), primary key (order_id, line));
create table notes (body varchar(20));
insert into orders values (1, 'paid', 1.50), (2, 'open', null), (3, 'open', 3);
insert into items values (1, 1, 'a'), (1, 2, 'b'), (2, 1, 'c');
insert into notes values ('twice'), ('twice');
"""
BOTH = pytest.mark.parametrize("keys", ["", LOG], ids=["snapshot", "log"])


@pytest.fixture
def of_database(fanfold, tmp_path, database):
    """A mirror of each kind of database in turn, with a copy in each."""
    with new_database(server("FANFOLD_TEST_POSTGRES")) as pg, new_database(server("FANFOLD_TEST_MYSQL")) as maria:
        script(database, SHOP)
        copies = {"pg": pg, "maria": maria, "lite": f"sqlite://{tmp_path}/copy.db"}
        yield Mirror(fanfold, tmp_path, database, copies).define()


def test_each_run_writes_only_what_differs_and_deletes_the_rest(of_database):
    mirror = of_database
    assert mirror.counts("orders") == {(3, 0)}
    mirror.check()
    files = delta_table(mirror.folder / "lake/orders").file_uris()
    versions = sql(mirror.databases["pg"], "select xmin::text, xmax::text from orders")
    assert mirror.counts("orders") == {(0, 0)}
    assert delta_table(mirror.folder / "lake/orders").file_uris() == files
    assert sql(mirror.databases["pg"], "select xmin::text, xmax::text from orders") == versions

    script(mirror.source, "update orders set status = 'PAID' where id = 1;\ndelete from orders where id = 2;\n")
    script(mirror.source, "insert into orders values (4, null, 4);\ndelete from items;\ninsert into notes values ('x')")
    assert mirror.counts("orders") == {(2, 1)}
    mirror.check()
    mirror.fanfold("verify", mirror.job)


def test_a_new_column_and_table_are_taken_on_and_a_dropped_column_needs_a_reset(of_database):
    mirror = of_database
    mirror.run()
    sql(mirror.source, "alter table orders add note varchar(5) default 'none'")
    sql(mirror.source, "create table new (id int primary key)")
    mirror.run()
    mirror.check()
    sql(mirror.source, "alter table orders drop column status")
    assert "`--reset-state shop.orders`" in mirror.run(status=1).stderr
    assert "did you mean `shop.orders`" in mirror.run("--reset-state", "shop.order", status=2).stderr
    mirror.run("--reset-state", "shop.orders")
    mirror.check()


def test_a_source_whose_tables_are_all_empty_empties_no_copy_unless_allowed(of_database):
    mirror = of_database
    mirror.run()
    script(mirror.source, "delete from orders;\ndelete from items;\ndelete from notes")
    assert "allow_empty" in mirror.run(status=1).stderr
    assert len(mirror.lake("orders")[1]) == 3
    mirror.define("allow_empty = true").run()
    mirror.check()


@pytest.mark.parametrize("is_separate", [False, True], ids=["tables", "sources"])
def test_what_is_committed_between_two_tables_reads_is_in_neither(of_database, is_separate):
    mirror = of_database
    if mirror.source.startswith("sqlite"):
        sql(mirror.source, "pragma journal_mode = wal")
    mirror.define(top="parallelism = 1")
    if is_separate:
        subjects = {"orders": 'table = "orders"\ncursor = "id"', "items": 'query = "select * from items"'}
        mirror.job.write_text(
            'name = "copy"\nparallelism = 1\n'
            + "".join(
                f'[sources.{name}]\ntype = "sql"\nurl = "{mirror.source}"\n{subject}\n'
                f'[outputs.{name}]\ntype = "delta"\ninputs = ["{name}"]\npath = "lake/{name}"\n'
                for name, subject in subjects.items()
            )
        )
    with paused(mirror.fanfold, mirror.job, "task.closed") as resume:
        script(mirror.source, "insert into orders values (9, 'late', 9);\ninsert into items values (9, 1, 'late')")
        resume().expect(0)
    assert [len(mirror.lake(table)[1]) for table in ("orders", "items")] == [3, 3]


@pytest.mark.parametrize("change", ["truncate orders", "drop table orders; create table orders (like items)"])
def test_a_table_that_is_emptied_after_the_snapshot_fails_the_run(mirror, change):
    script(mirror.source, SHOP)
    with paused(mirror.fanfold, mirror.define(top="parallelism = 1").job, "task.closed") as resume:
        sql(mirror.source, change)
        assert "orders" in resume().expect(1).stderr
    assert not (mirror.folder / "lake").exists()


@BOTH
def test_a_large_table_is_read_in_ranges_also_through_a_pooler(mirror, keys):
    sql(
        mirror.source,
        "create table big as select n as id, md5(n::text)::char(900) as pad from generate_series(1, 36000) n",
    )
    sql(mirror.source, "alter table big add primary key (id)")
    with pgbouncer(mirror.source) as pooled:
        own = Mirror(mirror.fanfold, mirror.folder, pooled).define(keys, top="parallelism = 4")
        own.run()
        assert len(delta_table(mirror.folder / "lake/big").file_uris()) == 2
        sql(mirror.source, "delete from big where id % 3 = 0")
        assert own.counts("big") == {(0, 12000)}
        own.check()


@BOTH
def test_postgres_types_stay_what_they_are_and_reach_every_copy(mirror, keys):
    script(
        mirror.source,
        """
        create type mood as enum ('ok', 'sad');
        create domain code as varchar(8);
        create table t (id uuid primary key, a numeric, b numeric(10,3), c jsonb, d json, e varchar(7), f char(3),
            g timestamptz(3), h time, i bytea, j int[], k uuid[], l inet, m bit(3), n mood, o code, p bool, q date);
        """,
    )
    insert = """insert into t values (gen_random_uuid(), 1.10, 2.5, '{"b": [1e3], "a": null}', '{"z":  1}', 'é''\\',
        'x', '2026-03-02 09:10:00.123+05', '23:59:59.5', '\\x00ff', '{1,NULL}', array[gen_random_uuid()], '10.0.0.1',
        '101', 'sad', 'c', true, '2026-03-02')"""
    mirror.define(keys)
    for statement in [insert, insert, "update t set a = 1.100", "insert into t (id) values (gen_random_uuid())"]:
        sql(mirror.source, statement)
        mirror.run()
        mirror.check()
        texts = "select t::text from t order by id"
        assert sql(mirror.databases["pg"], texts) == sql(mirror.source, texts)
    types = """select format_type(atttypid, atttypmod) from pg_attribute
        where attrelid = 't'::regclass and attnum > 0 order by attnum"""
    stand_ins = {("mood",): ("text",), ("code",): ("character varying(8)",)}
    assert sql(mirror.databases["pg"], types) == [stand_ins.get(own, own) for own in sql(mirror.source, types)]
    mirror.fanfold("verify", mirror.job)
    sql(mirror.source, "alter table t alter e type varchar(30), alter b type numeric(14,4)")
    sql(mirror.source, "update t set e = repeat('x', 30), b = 1234567890.1234")
    mirror.run()
    mirror.check()


def test_mariadb_types_and_keys_that_differ_in_case_stay(fanfold, tmp_path, mysql):
    columns = "a tinyint unsigned, b enum('x','y'), c varchar(9), d datetime(3), e decimal(7,1), g timestamp null"
    sql(mysql, f"create table t (id varchar(5) collate utf8mb4_bin primary key, {columns})")
    sql(mysql, "insert into t (id, a, b, g) values ('a', 255, 'x', null), ('A', 0, 'y', '2026-03-02')")
    with new_database(server("FANFOLD_TEST_MYSQL")) as copy:
        mirror = Mirror(fanfold, tmp_path, mysql, {"maria": copy}).define()
        mirror.run()
        script(
            mysql,
            "alter table t modify b enum('x','y','z'), modify c varchar(20);\nupdate t set b = 'z', c = 'twelve chars'",
        )
        assert mirror.counts("t") == {(2, 0)}
        mirror.check()
        assert sql(copy, "show columns from t") == sql(mysql, "show columns from t")


@BOTH
@pytest.mark.parametrize("action", ["", "on delete cascade"], ids=["restricting", "cascading"])
def test_copies_with_foreign_keys_and_unique_columns_of_their_own_follow(mirror, keys, action):
    schema = f"""
        create table a (id int primary key);
        create table b (id int primary key, a int, foreign key (a) references a (id) {action});
        create table c (id int primary key, b int, mail varchar(9) unique, foreign key (b) references b (id) {action});
    """
    for url in [mirror.source, *mirror.databases.values()]:
        script(url, schema)
    sql(mirror.source, "insert into a values (1), (2); insert into b values (1, 1), (2, 2)")
    sql(mirror.source, "insert into c values (1, 1, 'stays'), (2, 2, 'reused')")
    mirror.define(keys).run()
    sql(mirror.source, "delete from c where id = 2; delete from b where id = 2; insert into a values (3)")
    sql(mirror.source, "update b set a = 3; delete from a where id < 3; insert into c values (3, 1, 'reused')")
    mirror.run()
    mirror.check()


@BOTH
@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        ("date", "timestamp", "2026-03-02 09:10:00"),
        ("timestamp(0)", "timestamp(6)", "2026-03-02 09:10:00.5"),
        ("int[]", "bigint[]", "{5000000000}"),
        ("numeric(6,2)", "numeric", "1.2345678901234567890"),
        ("uuid", "text", "ABCDEF00-0000-0000-0000-000000000000"),
        ("char(3)", "varchar(3)", "a"),
    ],
)
def test_another_type_is_refused_until_a_reset_gives_it_to_the_copies(mirror, keys, old, new, value):
    sql(mirror.source, f"create table t (id int primary key, c {old}); insert into t values (1)")
    mirror.define(keys).run()
    sql(mirror.source, f"alter table t alter c type {new}; update t set c = '{value}'")
    assert "--reset-state shop.t" in mirror.run(status=1).stderr
    mirror.run("--reset-state", "shop.t")
    mirror.check()


@pytest.mark.parametrize(
    ("in_copy", "cause"),
    [
        ("create table child () inherits (t)", "NO INHERIT"),
        ("create table child (code text references t (code) on delete cascade)", "drop that foreign key"),
        ("alter table t drop n, add n int generated always as (id) stored", "DROP EXPRESSION"),
        ("alter table t rename id to pk", "drop the copy's table"),
        ("alter table t add check (n > 5)", "drop that constraint"),
        (
            """create function touch() returns trigger language plpgsql as 'begin new.n = 0; return new; end';
            create trigger touch before insert on t for each row execute function touch()""",
            "disable the triggers",
        ),
    ],
)
def test_a_table_of_the_users_that_could_not_be_a_true_copy_is_refused(mirror, in_copy, cause):
    for url in (mirror.source, mirror.databases["pg"]):
        sql(url, "create table t (id int primary key, code text unique, n int)")
    sql(mirror.source, "insert into t values (1, 'a', 1)")
    sql(mirror.databases["pg"], in_copy)
    assert cause in mirror.define().run(status=1).stderr


def test_odd_names_stay_text_in_sql_and_in_paths(mirror):
    names = ["../up", 'a"; drop table b; --', "Ünï code", "rejected", "v1.2", "{table}"]
    for name in names:
        quoted = name.replace('"', '""')
        sql(mirror.source, f'create table "{quoted}" ("the ""id" int primary key); insert into "{quoted}" values (1)')
    mirror.define(LOG).run()
    for url in mirror.databases.values():
        assert [table_rows(url, name)[1] for name in names] == [[{'the "id': 1}]] * len(names)
    assert len(list((mirror.folder / "lake").glob("*/_delta_log"))) == len(names)
    assert not (mirror.folder / "up").exists()


def test_patterns_pick_tables_and_a_table_is_a_port(mirror):
    script(mirror.source, SHOP + "create schema old;\ncreate table old.orders (id int);\ncreate view v as select 1")
    more = """
        [transforms.open]
        type = "sql"
        inputs = ["shop.orders", "shop.items"]
        query = "select id, sku from shop.orders join shop.items on order_id = id where status = 'open'"
        [outputs.open]
        type = "delta"
        inputs = ["open"]
        path = "open"
        mode = "mirror"
        key = ["id"]
    """
    refusal = mirror.define(patterns='["*.*"]').run(status=1).stderr
    assert "old.orders and public.orders" in refusal and "`exclude`" in refusal
    assert "no table matches `Public.*`" in mirror.define(patterns='["Public.*"]').run(status=1).stderr
    mirror.define('exclude = ["old.*", "no*"]', more, patterns='["*.*"]').run()
    assert tables(mirror.databases["lite"]) == {"orders", "items", "_fanfold_commits"}
    assert delta_rows(mirror.folder / "open", "id, sku") == [(2, "c")]
    assert len(mirror.fanfold("preview", mirror.job, "shop.items", "--json").runs) == 3
    assert "lake.orders" in mirror.fanfold("graph", mirror.job).stdout


def test_a_copy_that_its_own_source_would_read_or_that_lacks_the_placeholder_is_refused(mirror):
    script(mirror.source, SHOP)
    inside = Mirror(mirror.fanfold, mirror.folder, mirror.source, {"pg": mirror.source}).define()
    assert "would read the rows written to" in inside.run(status=2).stderr
    mirror.job.write_text(mirror.job.read_text().replace("lake/{table}", "lake"))
    assert "its `path` needs `{table}`" in mirror.run(status=2).stderr


@BOTH
def test_a_value_that_does_not_fit_goes_to_the_quarantine_and_its_row_leaves_the_copies(mirror, keys):
    sql(
        mirror.source,
        "create table t (id int primary key, day date); insert into t select n from generate_series(1, 3) n",
    )
    mirror.define(keys).run()
    sql(mirror.source, "update t set day = 'infinity' where id = 2")
    assert 'add "shop.rejected"' in mirror.run(status=1).stderr
    quarantine = '[outputs.bad]\ntype = "file"\ninputs = ["shop.rejected"]\npath = "bad"\nformat = "parquet"\n'
    assert mirror.define(keys, quarantine).counts("t") == {(0, 1)}
    sql(mirror.source, "create table later (id int primary key)")
    mirror.run()
    (row,) = read_folder(mirror.folder / "bad", "parquet").to_pylist()
    assert (row["source"], row["column"]) == ("public.t", "day")


def test_one_table_gives_its_key_and_a_file_needs_one(fanfold, tmp_path, postgres, sqlite):
    script(postgres, SHOP)
    output = f'[outputs.copy]\ntype = "sql"\ninputs = ["it"]\nurl = "{sqlite}"\ntable = "t"\nmode = "mirror"\n'
    job = tmp_path / "job.toml"
    job.write_text(f'name = "one"\n[sources.it]\ntype = "sql"\nurl = "{postgres}"\ntable = "items"\n{output}')
    fanfold("run", job)
    assert sql(sqlite, "select name from pragma_table_info('t') where pk order by pk") == [("order_id",), ("line",)]
    job.write_text(f'name = "two"\n[sources.it]\ntype = "file"\npath = "in.csv"\n{output}')
    (tmp_path / "in.csv").write_text("order_id,line,sku\n1,1,a\n5,1,z\n")
    assert "needs `key`" in fanfold("run", job, status=2).stderr
    job.write_text(job.read_text() + 'key = ["order_id", "line"]\n')
    fanfold("run", job)
    assert sql(sqlite, "select * from t") == [(1, 1, "a"), (5, 1, "z")]
    (tmp_path / "in.csv").write_text("order_id,line,sku\n1,1,a\n1,1,b\n")
    assert "two rows have the same key" in fanfold("run", job, status=1).stderr


def test_a_sqlite_source_lets_go_of_its_file_before_an_output_writes_to_it(fanfold, tmp_path, sqlite):
    script(sqlite, SHOP)
    mirror = Mirror(fanfold, tmp_path, sqlite, {"own": sqlite}).define('exclude = ["copy_*"]')
    mirror.job.write_text(mirror.job.read_text().replace('"{table}"', '"copy_{table}"'))
    mirror.run()
    with closing(connect(sqlite)) as connection:
        assert connection.execute("select * from copy_items").fetchall() == sql(sqlite, "select * from items")
