from collections import Counter
from contextlib import ExitStack, closing
from uuid import uuid4

import pytest

from tests.helpers import slow, unavailable
from tests.servers import gcs, mariadb, opensearch, pgbouncer, postgres, web
from tests.servers.s3 import Bucket, moto

#: The fixtures of the servers that are slow to start. A test that takes one is slow.
SLOW_SERVERS = {"search_url", "dask_client", "postgres_url", "mariadb_url", "s3"}


def pytest_itemcollected(item):
    takes_slow_server = not SLOW_SERVERS.isdisjoint(getattr(item, "fixturenames", ()))
    if takes_slow_server or item.get_closest_marker("xdist_group"):
        item.add_marker(pytest.mark.slow)
    # One worker takes all the tests of a slow server, so that it starts once.
    for name in "search_url", "dask_client", "s3_client":
        if name in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.xdist_group(name))
            break


@pytest.fixture(autouse=True)
def own_home_and_short_waits(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setattr("datafun.concurrency.retry.FIRST_WAIT", 0.001)


@pytest.fixture
def serve():
    with ExitStack() as servers:
        yield lambda respond, **options: servers.enter_context(web.serving(respond, **options))


@pytest.fixture
def bucket(serve, monkeypatch):
    bucket = gcs.Bucket()
    bucket.server = serve(bucket)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", bucket.server.url)
    return bucket


@pytest.fixture(scope="session")
def emulator_url():
    with gcs.emulator() as url:
        yield url


@pytest.fixture
def emulator(emulator_url, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator_url)


@pytest.fixture(scope="session")
def s3_client():
    import boto3

    with moto() as url, closing(boto3.client("s3", endpoint_url=url)) as client:
        yield client


@pytest.fixture
def s3(s3_client, monkeypatch):
    """An empty bucket, on the server that `s3://` leads to."""
    for name in "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3":
        monkeypatch.setenv(name, s3_client.meta.endpoint_url)
    return Bucket(s3_client, uuid4().hex)


@pytest.fixture(scope="session")
def search_url():
    if not opensearch.HOME.exists():
        unavailable("OpenSearch is not installed: run `make servers`")
    with opensearch.opensearch() as url:
        yield url


@pytest.fixture(scope="session")
def dask_client():
    from dask.distributed import Client, LocalCluster

    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **quiet) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def postgres_url():
    if not postgres.INITDB.exists():
        unavailable("PostgreSQL is not installed: run `make servers`")
    with postgres.postgres() as url:
        yield url


@pytest.fixture(scope="session")
def mariadb_url():
    if not mariadb.SERVER:
        unavailable("MariaDB is not installed: run `make servers`")
    with mariadb.mariadb() as url:
        yield url


@pytest.fixture
def pooled(postgres_url):
    """The URL of an empty database behind PgBouncer."""
    if not pgbouncer.PROGRAM:
        unavailable("PgBouncer is not installed: run `make servers`")
    with pgbouncer.pgbouncer(postgres_url) as url:
        yield postgres.new_database(postgres_url).replace(postgres_url, url)


@pytest.fixture(params=["sqlite", slow("postgresql")])
def database(request, tmp_path):
    """The URL of an empty database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/runs.db"
    return postgres.new_database(request.getfixturevalue("postgres_url"))


def pytest_terminal_summary(terminalreporter):
    """A line for each reason, in place of pytest's line for each place."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    for reason, tests in reasons.most_common():
        terminalreporter.write_line(f"{tests} skipped: {reason}")
