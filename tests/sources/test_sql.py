import os

import pytest
import sqlalchemy

import datafun as dfn
from tests.helpers import message
from tests.servers.web import free_port

ENDLESS = "with recursive c(n) as (select 1 union all select n + 1 from c) select n from c"


@pytest.fixture
def database(database):
    engine = sqlalchemy.create_engine(database.replace("postgresql", "postgresql+psycopg"))
    with engine.begin() as connection:
        connection.exec_driver_sql("create table t (id int, name text)")
        connection.exec_driver_sql("insert into t values (1, '007'), (2, 'a'' or 1=1 --'), (3, '')")
    engine.dispose()
    return database


def test_rows_and_bound_parameters(database):
    query = "select * from t where name = :name or id in :ids or name like '0%' order by id"
    ds = dfn.load("sql", url=database, query=query, params={"name": "a' or 1=1 --", "ids": [9]})
    assert ds.collect() == [{"id": 1, "name": "007"}, {"id": 2, "name": "a' or 1=1 --"}]


def test_it_streams(database):
    assert dfn.load("sql", url=database, query=ENDLESS).skip(2500).take(1) == [{"n": 2501}]


def test_errors(database):
    for url, query, problem in [
        (database, "select * from absent", "absent"),
        (database, "select 1 as a, 2 as a", "'a' twice"),
        (database, "select :day", "day"),
        ("absent.db", "select 1", "no database at"),
        (f"postgres://me:hush@127.0.0.1:{free_port()}/a", "select 1", "refused"),
    ]:
        ds = dfn.load("sql", url=url, query=query)
        with pytest.raises(dfn.DatafunError, match=problem) as raised:
            ds.collect()
        assert "hush" not in message(raised) + repr(ds) + repr(ds.config)
    assert not os.path.exists("absent.db")
    with (
        pytest.raises(dfn.DatafunError, match="ORDER BY"),
        dfn.load("sql", url=database, query="select 1").open() as run,
    ):
        run.state_dict()


def test_an_empty_result_has_its_columns(database):
    dfn.load("sql", url=database, query="select * from t where id < 0").write_sql("copy.db", "t")
    columns = dfn.load("sql", url="copy.db", query="select name from pragma_table_info('t')")
    assert columns.collect() == [{"name": "id"}, {"name": "name"}]
