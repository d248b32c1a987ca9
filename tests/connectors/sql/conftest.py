import pytest

from tests.connectors.sql.databases import Database
from tests.helpers import slow
from tests.servers import mariadb, postgres


@pytest.fixture
def sqlite(tmp_path):
    return Database("sqlite", f"sqlite:///{tmp_path}/test.db")


@pytest.fixture(scope="session")
def one_postgres_database(postgres_url):
    """Emptying one is much quicker than making another."""
    return Database("postgresql", postgres.new_database(postgres_url))


@pytest.fixture
def postgresql(one_postgres_database):
    one_postgres_database.run("drop schema public cascade", "create schema public")
    return one_postgres_database


@pytest.fixture
def maria(mariadb_url):
    return Database("maria", mariadb.new_database(mariadb_url))


@pytest.fixture(params=["sqlite", slow("postgresql"), slow("maria")])
def db(request, small_chunks):
    return request.getfixturevalue(request.param)


@pytest.fixture
def small_chunks(monkeypatch):
    """So that a late record reaches a table that holds rows already."""
    monkeypatch.setattr("datafun.connectors.sql.writer._CHUNK_RECORDS", 3)
