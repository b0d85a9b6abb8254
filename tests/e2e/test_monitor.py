"""`--listen` on a batch run, which a companion process holds open until the test lets it go."""

import itertools
import json
import socket
from contextlib import ExitStack, contextmanager

import pytest

from lab.command import wait
from lab.monitor import Monitor, browser_page

MARKUP = '<img src=x onerror="window.ran=1"> \\ </script>'

JOB = f"""
name = "orders"

[sources.raw]
type = "file"
path = "orders.csv"
schema = "id bigint, name text"

[transforms.clean]
type = "validate"
inputs = ["raw"]
rules = {{ {json.dumps(MARKUP)} = "id > 0", known = "name <> '${{BANNED}}'" }}

[transforms.split]
type = "route"
inputs = ["clean"]
routes = [{{ port = "small", where = "id < 3" }}]

[transforms.held]
type = "command"
inputs = ["split.small"]
argv = ["sh", "-c", "cat; while [ -e gate ]; do sleep 0.05; done"]

[outputs.held]
type = "file"
inputs = ["held", "split.unmatched"]
path = "out/good"
format = "jsonl"
mode = "replace"

[outputs."<b>bad</b>"]
type = "file"
inputs = ["raw.rejected", "clean.rejected"]
path = "out/bad"
format = "jsonl"
mode = "replace"
"""
ORDERS = "id,name\n1,private\n2,private\n3,private\n4,private\n5,private\n-1,private\n-2,private\nprivate,x\n"
EDGES = {
    "raw to clean": 7,
    "clean to split": 5,
    "split.small to held": 2,
    "split.unmatched to held": 3,
    "raw.rejected to <b>bad</b>": 1,
    "clean.rejected to <b>bad</b>": 2,
}


@pytest.fixture
def job(tmp_path, fanfold):
    fanfold.env["BANNED"] = "hunter2-hunter2"
    (tmp_path / "orders.csv").write_text(ORDERS)
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


def edges(status):
    return {".".join(filter(None, [e["from"], e["port"]])) + f" to {e['to']}": e["rows"] for e in status["edges"]}


@contextmanager
def held(fanfold, job, *flags, status=0, says="committed"):
    """Yield the monitor of a run that has read all its rows, and what lets that run end."""
    gate = job.with_name("gate")
    gate.touch()
    process = fanfold.start("run", job, "--listen", "0", *flags)
    try:
        monitor = Monitor(process.stderr.readline())
        monitor.status(until=lambda status: EDGES.items() <= edges(status).items())
        yield monitor, gate.unlink
    finally:
        gate.unlink(missing_ok=True)
        ended = wait(process)
    assert says in ended.expect(status).stderr


def test_json_and_metrics_show_a_run_under_way_and_the_one_before(fanfold, job):
    (earlier,) = fanfold("run", job, "--json", "--key", "private").runs
    with held(fanfold, job) as (monitor, _):
        status, metrics = monitor.status(), monitor.metrics()
        assert monitor.host == "127.0.0.1"
        assert (status["job"], status["phase"], status["following"]) == ("orders", "running", False)
        assert (status["healthy"], status["unfinished"], status["lag_seconds"]) == (True, None, None)
        reasons = {vertex["name"]: vertex["reasons"] for vertex in status["vertices"] if vertex["rejected"]}
        assert reasons == {"raw": {"invalid_value": 1}, "clean": {MARKUP: 2}}
        (listed,) = status["runs"]
        assert (listed["run"], listed["outcome"], listed["rejected"]) == (earlier["run"], "committed", 3)
        assert listed["outputs"]["held"] == {"rows": 5, "deleted": 0, "abandoned": False}

        assert all(name.startswith("fanfold_") for name, *_ in metrics)
        assert (metrics["fanfold_run_rows", "clean"], metrics["fanfold_rows_total", "clean"]) == (5, 0)
        assert monitor.get("/healthz").status == 200
        assert not any(text in monitor.everything() for text in ["private", "hunter2"])


def test_it_is_read_only_and_answers_on_loopback_to_no_other_name(fanfold, job):
    with held(fanfold, job) as (monitor, _):
        for path in ["/", "/api/status", "/metrics", "/healthz"]:
            assert monitor.get(path, Host="localhost:9000").status == 200
            assert monitor.get(path, Host=f"rebound.test:{monitor.port}").status == 403
            assert {monitor.get(path, method).status for method in ["POST", "PUT", "DELETE"]} == {405}
        assert monitor.get("/job.toml").status == 404
        policy = monitor.get("/").headers["content-security-policy"]
        assert policy.startswith("default-src 'none';") and "unsafe" not in policy

        with ExitStack() as stack:
            idle = [stack.enter_context(socket.create_connection((monitor.host, monitor.port), 30)) for _ in range(70)]
            assert monitor.get("/healthz").status == 200
            assert idle[0].recv(1) == b"", "the oldest idle connection is closed to make room"


def test_health_fails_once_a_run_has_stalled(fanfold, job):
    with held(fanfold, job, "--stuck-after", "300ms") as (monitor, _):
        status = monitor.status(until=lambda status: (status["problem"] or {}).get("seconds", 0) > 2)
        assert (status["healthy"], status["problem"]["reason"]) == (False, "stalled")
        reply = monitor.get("/healthz")
        assert (reply.status, reply.text) == (503, "stuck: the job has made no progress for over 300ms\n")
        assert monitor.metrics()["fanfold_healthy",] == 0


def test_a_failure_shows_its_place_but_not_the_row_that_its_message_quotes(fanfold, job):
    job.write_text(
        JOB.replace("done", "done; echo bad row: private >&2; exit 1").replace("\n\n", "\nmax_attempts = 1\n", 1)
    )
    with held(fanfold, job, status=1, says="bad row: private") as (monitor, release):
        release()
        status = monitor.status(until=lambda status: status["runs"])
    assert (status["runs"][0]["outcome"], status["runs"][0]["error"]["place"]) == ("aborted", "transform `held`")
    assert set(edges(status).values()) == {0} and "private" not in json.dumps(status)


def test_a_port_in_use_runs_nothing_and_a_second_process_is_still_busy(fanfold, job):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = fanfold("run", job, "--listen", str(taken.getsockname()[1]), status=1)
    assert "cannot listen on 127.0.0.1:" in ended.stderr and not job.with_name("out").exists()
    fanfold("run", job, "--listen", "http://localhost", status=2)
    with held(fanfold, job) as (monitor, _):
        fanfold("run", job, "--listen", str(monitor.port), status=4)


def test_page_draws_the_dag_keeps_names_as_text_and_sees_the_commit(fanfold, job):
    with browser_page() as page, held(fanfold, job) as (monitor, release):
        complaints, requests = [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(monitor.url)
        page.wait_for_selector(".node")

        def read(selector, what):
            return page.evaluate(f"(css) => [...document.querySelectorAll(css)].map((it) => {what})", selector)

        assert read(".node .name", "it.textContent") == ["raw", "clean", "split", "held", "held", "<b>bad</b>"]
        assert EDGES.items() <= dict(read(".label", "[it.title, +it.querySelector('.rows').textContent]")).items()
        assert read("#rejects tbody td", "it.textContent")[:3] == [MARKUP, "clean", "2"]
        assert read("img, b", "it.tagName") == [] and page.evaluate("window.ran") is None
        for one, other in itertools.combinations(read("foreignObject", "it.getBoundingClientRect().toJSON()"), 2):
            across = one["left"] < other["right"] and other["left"] < one["right"]
            assert not (across and one["top"] < other["bottom"] and other["top"] < one["bottom"])
        assert complaints == [] and set(requests) == {monitor.url, f"{monitor.url}api/status"}

        release()
        page.get_by_text("This is its final state").wait_for()
        cells = read("#runs tbody td", "it.textContent")
        assert (cells[0], cells[2], cells[4:]) == ("1", "committed", ["5", "3"])
