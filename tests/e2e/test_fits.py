"""Rows that a table would refuse go to the quarantine, and reach no output."""

import signal

import pytest

from lab.following import drop_file, following
from lab.project import Project, csv_text, files, folder, query, table, validate
from lab.readers import sql

QUARANTINE = folder("bad", "raw.rejected", "clean.rejected")
FULL = ""


@pytest.fixture
def project(fanfold, tmp_path):
    return Project(fanfold, tmp_path)


def create(url, *statements):
    for statement in statements:
        sql(url, statement)


def fitted(project, url, top=FULL, schema=None, **keys):
    source = files(schema=schema) if schema else files()
    project.define(source, validate(fits=["t"]), table("t", "clean", url=url, **keys), QUARANTINE, top=top)


def rejected(project):
    """Each rejected row's message, by its file's name and its line."""
    rows = project.in_folder("bad", "source, line, message")
    found = {(source.rsplit("/", 1)[1], line): message for source, line, message in rows}
    assert len(found) == len(rows)
    return found


def lines(project):
    return sorted(line for _, line in rejected(project))


def ids(url, name="t"):
    return [number for (number,) in sql(url, f"select id from {name} order by id")]


def test_one_row_of_each_violation_among_100_000_reaches_only_the_quarantine(project, database):
    is_sqlite = database.startswith("sqlite")
    create(
        database,
        "create table shops (code varchar(8) primary key)",
        "insert into shops values ('north'), ('south'), ('far')",
        f"""create table t (id bigint primary key, day varchar(10) not null, shop varchar(8), amount {
            "integer" if is_sqlite else "smallint"
        }, price decimal(6,2), receipt varchar(20), constraint positive check (amount > 0),
        constraint one_receipt unique (receipt), constraint known_shop foreign key (shop) references shops (code))""",
        "insert into t values (-1, 'before', 'far', 1, 1, 'taken')",
    )
    rows = [[n, f"day{n % 7}", ("north", "south")[n % 2], n % 90 + 1, f"{n % 50}.25", f"r{n}"] for n in range(100_000)]
    faults = {
        100: (1, None, "cannot be null"),
        20_000: (3, -5, "`positive`"),
        30_000: (2, "west", "`known_shop`"),
        40_000: (5, "taken", "`one_receipt`"),
        50_000: (5, "r7", "raw/a.csv, line 9"),
        60_000: (0, -1, "that it has"),
        99_999: (0, 12, "raw/a.csv, line 14"),
    }
    if not is_sqlite:
        faults |= {
            70_000: (1, "far too long", "would cut"),
            80_000: (3, 40_000, "out of its range"),
            90_000: (4, "1.234", "would round"),
            90_001: (4, "12345.00", "out of its range"),
        }
    for row, (column, value, _) in faults.items():
        rows[row][column] = value
    project.write("raw/a.csv", csv_text(rows, "id,day,shop,amount,price,receipt"))
    project.define(
        files(schema="id bigint, day text, shop text, amount bigint, price decimal(12,3), receipt text"),
        validate(fits=["t"]),
        query("sums", "select shop, count(*) as n, sum(amount) as amount from clean group by shop", ["clean"]),
        table("t", "clean", url=database),
        folder("lake", "clean"),
        folder("totals", "sums", mode="replace"),
        QUARANTINE,
        top='memory = "8MiB"',
    )

    report = project.run()

    good = sorted(tuple(row[:4]) for number, row in enumerate(rows) if number not in faults)
    assert sql(database, "select id, day, shop, amount from t where id >= 0 order by id") == good
    assert sorted(project.in_folder("lake")) == good
    assert project.in_folder("totals", "shop, n, amount") == [
        (shop, sum(row[2] == shop for row in good), sum(row[3] for row in good if row[2] == shop))
        for shop in ("north", "south")
    ]
    found = rejected(project)
    assert set(found) == {("a.csv", row + 2) for row in faults}
    assert all(words in found["a.csv", row + 2] for row, (_, _, words) in faults.items()), found
    assert report["counters"]["clean"]["reasons"] == {"refused": len(faults)}


def test_a_refused_row_is_in_no_later_rows_way(project, database):
    create(
        database, "create table t (id int primary key, day varchar(9) unique, shop text, amount int check (amount > 0))"
    )
    fitted(project, database)
    project.put(
        "raw/a.csv",
        (1, "a", "", -1),
        (1, "a", "", 1),
        (1, "b", "", 1),
        (2, "b", "", 1),
        (3, None, "", 1),
        (4, None, "", 1),
    )
    project.run()
    assert (ids(database), lines(project)) == ([1, 2, 3, 4], [2, 4])


def test_a_row_that_one_table_refuses_takes_no_key_in_another(project, database):
    create(
        database,
        "create table t (id int primary key, day text, shop text, amount int)",
        "create table u (id int, day text, shop text, amount int check (amount > 0))",
    )
    outputs = [table(name, "clean", url=database) for name in "tu"]
    project.define(files(), validate(fits=["t", "u"]), *outputs, QUARANTINE, top=FULL)
    project.put("raw/a.csv", (1, "a", "x", -1), (1, "b", "x", 1), (1, "c", "x", 1))
    project.run()
    assert sql(database, "select day from t") == sql(database, "select day from u") == [("b",)]


def test_keys_are_compared_by_the_tables_collation(project, database):
    kind = {"sqli": "text collate nocase", "mysq": "varchar(9) collate utf8mb4_general_ci", "post": "text"}[
        database[:4]
    ]
    index = "lower(day)" if database.startswith("postgres") else "day"
    create(
        database,
        f"create table t (id int, day {kind}, shop text, amount int)",
        f"create unique index any_case on t ({index})",
        "insert into t (id, day) values (0, 'OLD')",
    )
    fitted(project, database)
    project.put("raw/a.csv", (1, "old", "", 1), (2, "new", "", 1), (3, "NEW", "", 1))
    project.run()
    assert (ids(database), lines(project)) == ([0, 2], [2, 4])
    assert all("`any_case`" in message for message in rejected(project).values())


@pytest.mark.parametrize("top", [FULL, "incremental = true"])
def test_an_upserts_own_key_is_no_conflict(project, database, top):
    create(
        database,
        "create table t (id int primary key, day varchar(9) unique, shop text, amount int)",
        "insert into t values (1, 'a', 'x', 0), (2, 'b', 'x', 0)",
    )
    fitted(project, database, top, mode="upsert", key=["id"])
    project.put("raw/a.csv", (1, "a", "x", 1), (3, "b", "x", 1), (4, "c", "x", 1), (4, "c", "x", 2), (5, "c", "x", 1))
    project.run()
    # Only a run that reads what is new lets the later of a key's rows win.
    assert sql(database, "select id, amount from t order by id") == [(1, 1), (2, 0), (4, 2 if top else 1)]
    assert lines(project) == ([3, 6] if top else [3, 5, 6])


@pytest.mark.parametrize(("keys", "kept"), [({"mode": "replace"}, [1, 2, 3]), ({"by": ["shop"]}, [1, 3, 8])])
def test_rows_that_are_replaced_are_no_conflict(project, database, keys, kept):
    create(
        database,
        "create table t (id int, day varchar(9) unique, shop varchar(9), amount int)",
        "insert into t values (7, 'a', 'x', 0), (8, 'b', 'y', 0)",
    )
    fitted(project, database, **keys)
    project.put("raw/a.csv", (1, "a", "x", 1), (2, "b", "x", 1), (3, "c", "x", 1))
    project.run()
    assert ids(database) == kept


def test_deletes_and_old_versions_are_judged_by_what_they_do(project, database):
    create(
        database,
        "create table t (id int primary key, version int, name varchar(9) not null unique check (name <> 'bad'))",
        "create table child (parent int, constraint held foreign key (parent) references t (id))",
        "insert into t values (1, 5, 'a'), (2, 5, 'b'), (3, 5, 'c')",
        "insert into child values (2)",
    )
    upsert = {"mode": "upsert", "key": ["id"], "latest_by": ["version"], "deleted_if": "gone"}
    fitted(project, database, schema="id bigint, version bigint, name text, gone boolean", **upsert)
    rows = [(1, 6, None, True), (4, 1, "a", False), (2, 6, None, True), (3, 1, "bad", False), (5, 1, None, False)]
    project.write("raw/a.csv", csv_text(rows, "id,version,name,gone"))
    project.run()
    assert sql(database, "select id, name from t order by id") == [(2, "b"), (3, "c"), (4, "a")]
    assert lines(project) == [4, 6]


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_parent_may_come_in_the_same_run_unless_it_is_refused_itself(project, database, mode):
    create(
        database,
        "create table shops (code varchar(9) primary key, size int check (size > 0))",
        "create table t (id int, day text, shop varchar(9), amount int, foreign key (shop) references shops (code))",
        "insert into shops values ('old', 1)",
    )
    project.define(
        files(),
        validate(fits=["t"]),
        files("listed", schema="code text, size bigint"),
        validate("open", ["listed"], fits=["shops"]),
        table("t", "clean", url=database, mode=mode),
        table("shops", "open", url=database, mode=mode),
        folder("bad", "clean.rejected", "open.rejected"),
        top=FULL,
    )
    project.write("listed/shops.csv", "code,size\nnew,1\nshut,0\nnext,2\n")
    project.put("raw/a.csv", *((n, "", shop, 1) for n, shop in enumerate(["old", "new", "shut", None, "next", "new"])))
    project.run()
    assert ids(database) == ([0, 1, 3, 4, 5] if mode == "append" else [1, 3, 4, 5])
    assert ("shops.csv", 3) in rejected(project)


def test_a_parent_counts_though_its_source_is_joined_with_the_checked_rows(project, sqlite):
    create(
        sqlite,
        "create table shops (code text primary key)",
        "create table t (id int, day text, shop text references shops (code), amount int)",
    )
    project.define(
        files(),
        validate(fits=["t"]),
        files("listed", schema="code text"),
        query("sold", "select id, code from listed join clean on code = shop", ["listed", "clean"]),
        table("t", "clean", url=sqlite),
        table("shops", "listed", url=sqlite),
        folder("lake", "sold"),
        QUARANTINE,
        top=FULL,
    )
    project.write("listed/shops.csv", "code\n" + "".join(f"s{n}\n" for n in range(1000)))
    project.put("raw/a.csv", (1, "", "s1", 1), (2, "", "none", 1))
    project.run()
    assert (ids(sqlite), lines(project), project.in_folder("lake", "id, code")) == ([1], [3], [(1, "s1")])


def test_a_row_that_points_at_a_refused_row_of_its_own_table_is_refused(project, database):
    create(
        database,
        "create table t (id int primary key, boss int, pay int check (pay > 0), foreign key (boss) references t (id))",
        "insert into t values (0, null, 1)",
    )
    fitted(project, database, schema="id bigint, boss bigint, pay bigint")
    project.write("raw/a.csv", "id,boss,pay\n1,0,1\n2,1,1\n3,1,0\n4,3,1\n5,4,1\n6,6,1\n7,99,1\n8,9,1\n9,2,1\n")
    project.run()
    # MySQL checks each row as it comes.
    assert ids(database) == ([0, 1, 2, 6, 9] if database.startswith("mysql") else [0, 1, 2, 6, 8, 9])


def test_columns_that_the_rows_lack_count_with_their_default_or_computed_values(project, database):
    create(
        database,
        """create table t (id int, day text, shop text, amount int, region varchar(9) default 'it''s',
        vat int default 2, gross int generated always as (amount * vat) stored,
        check (gross < 100), unique (region, id))""",
    )
    fitted(project, database)
    project.put("raw/a.csv", (1, "", "", 49), (2, "", "", 50), (1, "", "", 1))
    project.run()
    assert (ids(database), lines(project)) == ([1], [3, 4])


def test_postgresql_judges_domains_parsed_types_partitions_and_checks_that_raise(project, postgres):
    create(
        postgres,
        "create domain short as text check (length(value) < 4)",
        """create table t (id int, day short, shop inet, amount int, constraint share check (10 / amount > 0),
        unique nulls not distinct (id, day)) partition by range (id)""",
        "create table low partition of t for values from (0) to (10)",
        "create unique index once on t (id) where amount = 2",
    )
    fitted(project, postgres)
    rows = [(1, "long", "::1", 1), (2, "a", "here", 1), (3, "a", "::1", 0), (10, "a", "::1", 1)]
    project.put("raw/a.csv", *rows, (4, None, None, 1), (4, None, None, 1), (4, "a", None, 2), (4, "b", None, 2))
    project.run()
    messages = [message for _, message in sorted(rejected(project).items())]
    words = ["short_check", "`inet`", "`share`", "partitioning", "unique key", "`once`"]
    assert all(word in message for word, message in zip(words, messages, strict=True)), messages
    assert ids(postgres) == [4, 4]


def test_mysql_judges_character_sets_prefixes_and_the_range_of_timestamps(project, mysql):
    create(
        mysql,
        r"""create table t (id int, name varchar(9) character set latin1, seen timestamp null, unique (name(2)),
        check (name <> 'a\'b\\c'))""",
    )
    fitted(project, mysql, schema="id bigint, name text, seen timestamp")
    project.write(
        "raw/a.csv", "id,name,seen\n1,été,2024-01-01 00:00\n2,😀,\n3,étain,\n4,,1960-01-01 00:00\n5,a'b\\c,\n"
    )
    project.run()
    assert (ids(mysql), lines(project)) == ([1], [3, 4, 5, 6])


def test_sqlite_judges_whatever_its_create_statements_say(project, sqlite):
    create(
        sqlite,
        """create table t ( -- check (no)
        id integer primary key, "day" text collate nocase constraint [a, (b] check (t.day <> 'x)''y'),
        shop check(json_extract(shop, '$.a')>=1e-1) /* , unique (shop) */, amount int)""",
        "create unique index tens on t (amount / 10 desc) where id>0",
    )
    fitted(project, sqlite)
    project.put(
        "raw/a.csv",
        (1, "X)'Y", None, 1),
        (2, "a", "no json", 1),
        (3, "a", "{}", 11),
        (4, "a", None, 12),
        (0, "a", None, 13),
    )
    project.run()
    assert (ids(sqlite), lines(project)) == ([0, 3], [2, 3, 5])
    assert "`a, (b`" in rejected(project)["a.csv", 2]


def test_the_key_of_a_table_that_the_run_creates_is_judged(project, database):
    fitted(project, database, key=["id"])
    project.put("raw/a.csv", (1, "a", "", 1), (2, "a", "", 1), (1, "b", "", 1))
    project.run()
    assert (ids(database), lines(project)) == ([1, 2], [4])


@pytest.mark.parametrize(
    "bad", [(3, "a", "x", -5), (1, "a", "x", 1), (9, "a", "x", 1), (3, None, "x", 1), (3, "a", "nowhere", 1)]
)
def test_without_fits_a_refusal_names_the_file_and_line_and_suggests_it(project, database, bad):
    create(
        database,
        "create table shops (code varchar(9) primary key)",
        "insert into shops values ('x')",
        """create table t (id int primary key, day text not null, shop varchar(9), amount int check (amount > 0),
        foreign key (shop) references shops (code))""",
        "insert into t values (9, 'a', 'x', 1)",
    )
    project.define(files(), table("t", "raw", url=database), folder("bad", "raw.rejected"), top=FULL)
    project.put("raw/a.csv", (1, "a", "x", 1))
    project.put("raw/b.csv", (2, "a", "x", 1), ("n/a", "a", "x", 1), bad, (4, "a", "x", 1))
    message = project.refused()
    assert "b.csv, line 4" in message
    assert 'fits = ["t"]' in message
    assert b"nowhere" not in b"".join(project.stored(".fanfold").values())


def test_a_row_that_a_postgresql_trigger_refuses_is_named(project, postgres):
    create(
        postgres,
        "create table t (id int, day text, shop text, amount int)",
        """create function no() returns trigger language plpgsql as
        $$ begin if new.id = 2 then raise 'not this one'; end if; return new; end $$""",
        "create trigger no before insert on t for each row execute function no()",
    )
    fitted(project, postgres)
    project.put("raw/a.csv", (1, "a", "x", 1), (2, "a", "x", 1))
    assert "a.csv, line 3" in project.refused()


def test_a_following_job_carries_on_and_its_rebuilt_totals_count_only_the_tables_rows(project, database):
    create(database, "create table t (id int primary key, day text, shop text, amount int check (amount > 0))")
    project.define(
        files(),
        validate(fits=["t"]),
        query("sums", "select day, sum(amount) as amount from clean group by day", ["clean"]),
        table("t", "clean", url=database),
        folder("totals", "sums", by=["day"]),
        QUARANTINE,
        top='epoch = "50ms"',
    )
    deliveries = [
        [(1, "a", "", 1), (2, "a", "", -1), (3, "a", "", 2)],
        [(1, "a", "", 4), (2, "a", "", 8), (4, "b", "", 16)],
    ]
    with following(project.fanfold, project.job) as job:
        for number, rows in enumerate(deliveries):
            drop_file(project.root / f"raw/{number}.csv", csv_text(rows))
            job.until_rows("t", 2 * number + 2)
        (project.root / "raw/0.csv").rename(project.root / "raw/moved.csv")
        with (project.root / "raw/1.csv").open("a") as grown:
            grown.write("3,a,,32\n5,a,,64\n")
        job.until_rows("t", 5)
        drop_file(project.root / "raw/2.csv", csv_text([(6, "a", "", 128)]))
        job.until_rows("t", 6)
        job.process.send_signal(signal.SIGTERM)
        job.wait().expect(0)
    assert ids(database) == [1, 2, 3, 4, 5, 6]
    assert project.in_folder("totals", "day, amount") == [("a", 203), ("b", 16)]
    assert set(rejected(project)) == {("0.csv", 3), ("1.csv", 2), ("1.csv", 5)}


@pytest.mark.parametrize("top", [FULL, "incremental = true"])
def test_an_output_that_is_added_later_gets_the_rows_that_the_table_has(project, sqlite, top):
    create(sqlite, "create table t (id int primary key, day text, shop text, amount int)")
    parts = [files(), validate(fits=["t"]), table("t", "clean", url=sqlite), QUARANTINE]
    project.define(*parts, top=top)
    project.put("raw/a.csv", (1, "a", "x", 1), (1, "b", "x", 1), (2, "c", "x", 1))
    project.run()
    project.define(*parts, folder("lake", "clean"), top=top)
    project.run("--force")
    assert project.in_folder("lake") == sql(sqlite, "select * from t") == [(1, "a", "x", 1), (2, "c", "x", 1)]
    assert lines(project) == [3]


def test_unique_passes_the_first_row_in_source_order_whatever_the_tasks(project):
    rows = [(n, f"d{n * 7919 % 150_001}", None if n % 1000 == 0 else "x", n % 5) for n in range(200_000)]
    for number in range(4):
        project.put(f"raw/{number}.csv", *rows[number * 50_000 : (number + 1) * 50_000])
    checks = validate(rules={"some": "amount > 0"}, unique=["day", "shop"])
    project.define(files(), checks, folder("lake", "clean"), QUARANTINE, top='memory = "4MiB"')
    report = project.run()
    seen, expected = set(), []
    for row in rows:
        if row[3] > 0 and (row[2] is None or row[1] not in seen):
            seen.add(row[1] if row[2] else None)
            expected.append(row)
    assert sorted(project.in_folder("lake")) == expected
    assert report["counters"]["clean"]["reasons"] == {"some": 40_000, "duplicate": 160_000 - len(expected)}


def test_unique_remembers_the_keys_of_earlier_runs(project):
    parts = [files(), validate(unique=["id"]), folder("lake", "clean"), QUARANTINE]
    for number in range(12):
        project.define(*parts, top="incremental = true" if number else FULL)
        project.put(f"raw/{number:02}.csv", *((n, str(number), "x", 1) for n in (number // 2, 100 + number)))
        project.run()
    assert sorted(row[:2] for row in project.in_folder("lake") if row[0] < 100) == [(n, str(2 * n)) for n in range(6)]
    assert set(rejected(project)) == {(f"{number:02}.csv", 2) for number in range(1, 12, 2)}


def test_references_rejects_values_that_the_other_vertex_lacks(project):
    checks = validate(references={"shop": "shops.code", "amount": "shops.size"})
    project.define(
        files(), files("shops", schema="code text, size int", lookup=True), checks, folder("lake", "clean"), QUARANTINE
    )
    project.write("shops/all.csv", "code,size\nx,1\ny,2\n")
    project.put("raw/a.csv", (1, "a", "x", 2), (2, "a", "z", 1), (3, "a", None, None), (4, "a", "y", 3))
    project.run()
    assert [row[0] for row in project.in_folder("lake")] == [1, 3]
    assert project.in_folder("bad", "line, column, reason, message") == [
        (3, "shop", "no_reference", "`z` is not in `shops.code`"),
        (5, "amount", "no_reference", "`3` is not in `shops.size`"),
    ]


def test_references_may_name_the_checked_input(project):
    project.define(files(), validate(references={"amount": "raw.id"}), folder("lake", "clean"), QUARANTINE, top=FULL)
    project.put("raw/a.csv", (1, "a", "x", 3), (2, "a", "x", 4), (3, "a", "x", 1))
    project.run()
    assert [row[0] for row in project.in_folder("lake")] == [1, 3]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"fits": ["tt"]}, "unknown output `tt`"),
        ({"fits": ["other"]}, "does not take the rows of `clean`"),
        ({"fits": ["parts"]}, "is rebuilt from rows"),
        ({"unique": ["idd"]}, "did you mean `id`"),
        ({"references": {"shop": "raw"}}, "names no column"),
        ({"references": {"shop": "raw.id"}}, "`shop` is text, and `raw.id` is bigint"),
        ({"references": {"shop": "shops.code"}}, "unknown input `shops`"),
        ({}, "it has no rules"),
    ],
)
def test_a_check_that_cannot_be_made_is_a_mistake_in_the_job(project, keys, words):
    outputs = [table("t", "clean"), table("other", "raw"), table("parts", "clean", by=["day"])]
    project.define(files(), validate(**keys), *outputs, QUARANTINE)
    project.put("raw/a.csv", (1, "a", "x", 1))
    assert words in project.refused(status=2)
