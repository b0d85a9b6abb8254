"""What the page says while a job waits, fails, is killed or recovers, in a browser."""

import os
import pty
import subprocess
from contextlib import closing, contextmanager

import pytest

from lab.following import drop_file, following
from lab.monitor import Monitor, browser_page
from lab.project import Project, csv_text, files, folder, part, query, table, validate
from lab.readers import connect

TOP = 'epoch = "100ms"\nincremental = true'


@pytest.fixture
def project(fanfold, tmp_path):
    (tmp_path / "raw").mkdir()
    project = Project(fanfold, tmp_path)
    project.define(files(), folder("lake", "raw"), table("report", "raw"), top=TOP)
    return project


@contextmanager
def watched(project, *flags, width=1280):
    with browser_page(width) as page, following(project.fanfold, project.job, "--listen", "0", *flags) as process:
        process.until_said("the monitor is at")
        monitor = Monitor(process.stderr)
        page.goto(monitor.url)
        page.wait_for_selector(".node")
        yield process, monitor, page


def deliver(project, number, rows=((1, "mon", "north", 1),)):
    drop_file(project.root / f"raw/{number}.csv", csv_text(rows))


@contextmanager
def locked(url):
    with closing(connect(url)) as other:
        other.execute("begin immediate")
        yield


def shows(page, selector, text):
    page.locator(selector).filter(has_text=text).first.wait_for()


def test_a_locked_output_is_named_by_the_page_the_health_check_and_the_log(project):
    deliver(project, 1)
    with watched(project, "--stuck-after", "4s") as (process, monitor, page):
        process.until_rows("report", 1)
        with locked(project.database):
            deliver(project, 2, [(2, "mon", "north", 1)])
            shows(page, "#tiles", "waiting for output report")
            assert "input is not yet committed" in page.inner_text("#tiles")
            process.until_said("waiting for output `report`, for")
            shows(page, "#problem", "waiting for output report")
            assert "`" not in page.inner_text("body") and page.inner_text("#state") == "stuck"
            assert "waiting for output `report`" in monitor.get("/healthz").text
        process.until_rows("report", 2)
        assert monitor.status(until=lambda status: status["healthy"])["waiting_for"] == []


def test_the_progress_line_names_the_output_and_how_far_its_load_is(project, postgres):
    with closing(connect(postgres)) as connection:
        connection.execute("create table slow (id bigint, day text, shop text, amount bigint)")
        connection.execute("alter table slow add check (id % 20000 > 0 or pg_sleep(0.3) is not null)")
    deliver(project, 1, [(n, "mon", "x" * 200, 1) for n in range(200_000)])
    project.define(files(), table("slow", "raw", url=postgres, mode="replace"), top="")
    ours, theirs = pty.openpty()
    command = [project.fanfold.binary, "run", project.job]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        drawn = b""
        while b"committed" not in drawn and b"error" not in drawn:
            drawn += os.read(ours, 1 << 16)
    os.close(ours)
    shares = {piece.split(b"%")[0] for piece in drawn.split(b"preparing, waiting for output `slow` (")[1:]}
    assert process.returncode == 0 and len(shares) > 1 and all(0 <= int(share) <= 100 for share in shares)


@pytest.mark.parametrize("state", ["failed", "no answer", "ended"])
def test_a_process_that_has_gone_does_not_look_alive_and_a_failure_not_like_a_stop(project, state):
    deliver(project, 1)
    with watched(project) as (process, _, page):
        shows(page, "#tiles", " ago")
        if state == "failed":
            drop_file(project.root / "raw/2.csv", "other,columns\n1,2\n")
            assert process.wait().status == 1
        else:
            process.kill() if state == "no answer" else process.finish()
        page.locator("#offline").wait_for()
        assert page.inner_text("#state") == state and page.title().lower().startswith(state)
        assert ("exited with status 1: the job has failed at source raw" in page.inner_text("main")) == (
            state == "failed"
        )
        assert " ago" not in page.inner_text("#tiles") and "/s" not in page.inner_text("#graph")
        assert page.locator(".flowing").count() == 0


@pytest.mark.parametrize("use", ["join", "references"])
def test_the_share_of_rejected_rows_leaves_lookups_out(project, use):
    project.write("shops.csv", "code\n" + "".join(f"s{n}\n" for n in range(1000)))
    step = {
        "join": query("clean", "select raw.* from raw join shops on shop = code", ["raw", "shops"]),
        "references": validate(references={"shop": "shops.code"}),
    }
    shops = part("sources", "shops", type="file", path="shops.csv", lookup=True)
    rejects = ["raw.rejected", "shops.rejected", *["clean.rejected"] * (use == "references")]
    project.define(files(), shops, step[use], folder("lake", "clean"), folder("bad", *rejects), top=TOP)
    deliver(project, 1, [(n, "mon", "s1", "x" if n % 2 else 1) for n in range(30)])
    with watched(project) as (process, _, page):
        process.until_rows("lake", 15)
        shows(page, "#tiles", "50.00% of the rows read")
        assert page.locator('[title="shops to clean"]').count() == 1


@pytest.mark.parametrize("width", [1280, 390])
def test_long_names_and_every_count_of_a_large_job_are_in_view(project, width):
    steps = ["raw"] + [f"normalise_customer_addresses_step_{n:02}" for n in range(12)]
    outputs = [f"warehouse_european_reporting_copy_{n}" for n in range(8)]
    chain = [query(name, f"select * from {before}", [before]) for before, name in zip(steps, steps[1:], strict=False)]
    project.define(files(), *chain, *[folder(name, steps[-1]) for name in outputs], top=TOP)
    deliver(project, 1)
    with watched(project, width=width) as (_, _, page):
        shows(page, "#runs", "committed")
        assert page.locator(".node .name").all_inner_texts() == steps + outputs
        assert all(name in page.inner_text("#runs") for name in outputs)
        is_cut = "(it) => it.getBoundingClientRect().right > innerWidth || it.scrollWidth > it.clientWidth + 1"
        assert (
            page.evaluate(f"[...document.querySelectorAll('main *')].filter({is_cut}).map((it) => it.outerHTML)") == []
        )


def test_a_recovery_is_not_healthy_and_its_rows_are_counted(project):
    deliver(project, 1)
    project.run()
    deliver(project, 2, [(2, "mon", "north", 1), (3, "mon", "north", 1)])
    project.fanfold("run", project.job, status=None, env={"FANFOLD_FAIL_POINT": "kill@journal.outcome"})
    with closing(connect(project.database)) as other:
        other.execute("begin immediate")
        with watched(project) as (_, monitor, page):
            shows(page, "#state", "recovering")
            assert page.locator("#unfinished").is_visible() and monitor.get("/healthz").status == 503
            other.execute("rollback")
            shows(page, "#state", "healthy")
            assert page.locator("#unfinished").is_hidden()
            assert page.locator(".node.output .quiet").all_inner_texts() == ["2 committed"] * 2


def test_a_file_that_waits_is_not_denied_and_a_selection_stays(project):
    deliver(project, 1)
    with watched(project) as (process, monitor, page):
        shows(page, "#runs", "committed")
        for selector, text in [("#job", "sales"), (".node .name", "raw"), ("#runs td .pill", "committed")]:
            page.evaluate("(css) => getSelection().selectAllChildren(document.querySelector(css))", selector)
            for _ in range(2):
                page.wait_for_event("response")
            assert page.evaluate("getSelection().toString()") == text
        with (project.root / "raw/2.csv").open("w") as unfinished:
            unfinished.write("id,day,shop,amount\n2,mon,nor")
            unfinished.flush()
            shows(page, "#tiles", "still being written")
