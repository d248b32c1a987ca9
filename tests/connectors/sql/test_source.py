import os

import pytest
import sqlalchemy

import datafun as dfn
from tests.helpers import message
from tests.servers import mariadb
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


def is_resumable(query):
    try:
        with dfn.load("sql", url="sqlite://", query=query).open() as run:
            return bool(run.state_dict())
    except dfn.CheckpointError:
        return False


@pytest.mark.parametrize(
    "query, expected",
    [
        ("select row_number() over (order by id) from t", False),
        ("select sum(n) over w from t window w as (order by id)", False),
        ("select array_agg(n order by id) from t group by k", False),
        ("select * from t where id in (select id from t order by n limit 3)", False),
        ("select 'order by' from t -- order by id", False),
        ("select rank() over (order by n), ')' from t ORDER /* ( */ BY id", True),
        ("select * from (select * from t order by id) sorted", True),
    ],
)
def test_only_an_order_of_the_rows_makes_a_query_resumable(query, expected):
    assert is_resumable(query) == expected


@pytest.mark.parametrize(
    "query",
    [
        "with old(id) as (select 1) delete from t where id in (select id from old) returning *",
        "/* tidy */ drop table t",
        "update t set name = 'x' returning id",
    ],
)
def test_a_statement_that_changes_the_database_is_refused(database, query):
    rows = dfn.load("sql", url=database, query="select * from t order by id")
    before = rows.collect()
    with pytest.raises(dfn.DataError, match="only reads"):
        dfn.load("sql", url=database, query=query).collect()
    assert rows.collect() == before


def test_a_colon_in_a_string_is_text(database):
    query = r"""with w as (select 1) select replace('{"a":1} \:b', 'a', :to) as "x :y" -- :z"""
    ds = dfn.load("sql", url=database, query=query, params={"to": "c"})
    assert ds.collect() == [{"x :y": '{"c":1} :b'}]


def test_casts_in_postgresql(postgres_url):
    query = """select '{"a":1}'::jsonb as j, :n::text as n, $$it's :x$$ as d"""
    ds = dfn.load("sql", url=f"{postgres_url}/postgres", query=query, params={"n": 7})
    assert ds.collect() == [{"j": {"a": 1}, "n": "7", "d": "it's :x"}]


def test_mariadb_is_not_drained(mariadb_url):
    query = r"select seq, 'it\'s :x' as note from seq_1_to_1000000000000"
    ds = dfn.load("sql", url=mariadb.new_database(mariadb_url), query=query)
    assert ds.take(3) == [{"seq": n, "note": "it's :x"} for n in (1, 2, 3)]


def test_brackets_quote_a_name_in_sqlite():
    query = "select 1 as [it's :a], :i as [it's]"
    ds = dfn.load("sql", url="sqlite://", query=query, params={"i": 2})
    assert ds.collect() == [{"it's :a": 1, "it's": 2}]


def test_comments_nest_in_postgresql(postgres_url):
    query = "/* a /* b */ delete, it's :x */ select (array[:i])[1] as i, 'c' as c"
    ds = dfn.load("sql", url=f"{postgres_url}/postgres", query=query, params={"i": 2})
    assert ds.collect() == [{"i": 2, "c": "c"}]


def test_mariadb_runs_some_comments(mariadb_url):
    url = mariadb.new_database(mariadb_url)
    query = "select 1 /*! + :i */ /*M!100000 + :i */ /* + :x */ as n"
    assert dfn.load("sql", url=url, query=query, params={"i": 2}).collect() == [{"n": 5}]
    with pytest.raises(dfn.DataError, match="only reads"):
        dfn.load("sql", url=url, query="/*!50000 drop table t */").collect()
