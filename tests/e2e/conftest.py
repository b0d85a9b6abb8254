"""Fixtures for the tests that run the real binary. They fail, and never skip, when a server is missing."""

import pytest

from lab.command import ROOT, Fanfold
from lab.keyspaces import new_keyspace
from lab.mirror import Mirror, logged_database
from lab.places import Bucket, Container, new_database, server
from lab.servers import postgres as postgres_server
from lab.topics import Topic
from lab.trial import new_trial


def pytest_collection_modifyitems(config, items):
    """Each worker gets one block of the tests. Slow ones go to the blocks' heads, so that none is left for the end."""
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    slow = [item for item in items if item.get_closest_marker("slow")]
    ordered = [item for item in items if item not in slow]
    for worker in range(workers):
        head = len(items) * worker // workers
        ordered[head:head] = slow[worker::workers]
    items[:] = ordered


@pytest.fixture
def fanfold():
    return Fanfold()


@pytest.fixture
def postgres():
    with new_database(server("FANFOLD_TEST_POSTGRES")) as url:
        yield url


@pytest.fixture
def mysql():
    with new_database(server("FANFOLD_TEST_MYSQL")) as url:
        yield url


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite://{tmp_path}/test.db"


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def database(request):
    """The URL of an empty database of each kind in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def bucket(fanfold):
    """A new bucket, which the `fanfold` fixture is then set up to reach."""
    bucket = Bucket(server("FANFOLD_TEST_S3"))
    fanfold.env |= bucket.aws
    return bucket


@pytest.fixture
def container(fanfold):
    """A new container, which the `fanfold` fixture is then set up to reach."""
    container = Container()
    fanfold.env |= container.variables
    return container


@pytest.fixture
def topic():
    """An empty Kafka topic of three partitions."""
    return Topic()


@pytest.fixture
def keyspace():
    with new_keyspace() as keyspace:
        yield keyspace


@pytest.fixture
def shared():
    """The folder of other people's data sets, which the project does not hold."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("needs the data sets in ../shared")
    return folder


@pytest.fixture
def trial():
    """A job with an output of each kind, and none of them written yet."""
    with new_trial() as trial:
        yield trial


@pytest.fixture(scope="session")
def logging_server():
    """Each worker has its own, since making a slot waits for every open transaction of its server."""
    with postgres_server(wal_level="logical") as own:
        yield own.url


@pytest.fixture
def mirror(fanfold, tmp_path, logging_server, postgres, mysql, sqlite):
    """An empty PostgreSQL database whose log can be read, and a place for each kind of copy."""
    with logged_database(logging_server) as source:
        yield Mirror(fanfold, tmp_path, source, {"pg": postgres, "maria": mysql, "lite": sqlite})
