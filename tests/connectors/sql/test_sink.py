import json
from threading import Thread

import pytest
import sqlalchemy
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

import datafun as dfn
from tests.connectors.sql.databases import only
from tests.helpers import jsonl, message, put
from tests.servers.web import free_port

TEN = [{"id": n} for n in range(10)]
MODES = {"append": {}, "replace": {"mode": "replace"}, "upsert": {"mode": "upsert", "key": "id"}}
every_mode = pytest.mark.parametrize("options", MODES.values(), ids=MODES)


def test_append_makes_the_table_and_adds_to_it(db):
    assert db.write(TEN).rows == 10
    db.write([{"id": 10, "late": "x"}])
    assert db.rows() == [*({"id": n, "late": None} for n in range(10)), {"id": 10, "late": "x"}]
    assert db.tables() == ["t"]


def test_a_missing_field_gets_the_default_and_none_does_not(db):
    db.run("create table t (id int, n int default 7)")
    db.write([{"id": 1}, {"id": 2, "n": None}, {"id": 3, "n": 3}, {"id": 4}])
    assert db.column("n") == [7, None, 3, 7]


@every_mode
def test_names_and_values_stay_text(db, options):
    odd = ["a\"b`c'd", "100%s %(x)s ?", ":x; drop table t --", "back\\slash\t\\N\n", "é"]
    records = [{"id": n, **dict.fromkeys([name.strip() for name in odd], odd[n])} for n in range(5)]
    for _ in range(2):
        db.write(records, odd[0] + "%;", **options)
    name = db.engine.dialect.identifier_preparer.quote(odd[0] + "%;").replace("%%", "%")
    assert db.query(f"select distinct * from {name} order by 1").collect() == records


@only("postgresql", "maria")
def test_a_table_in_another_schema(db):
    schema = "other_" + db.url[-12:]
    db.run(f"create schema {schema}")
    db.write(TEN, f"{schema}.t", mode="upsert", key="id", resume=True)
    assert db.rows(f"{schema}.t") == TEN
    assert db.tables() == []


@every_mode
@pytest.mark.parametrize("exists", [True, False], ids=["old table", "no table"])
def test_a_failed_write_leaves_nothing(db, options, exists):
    if exists:
        db.write([{"id": 0}])
    with pytest.raises(dfn.DataError):
        db.write([*TEN, {"id": 10, "late": 1}, *TEN, {"id": "bad"}], **options)
    assert db.tables() == ["t"] * exists
    if exists:
        assert db.rows() == [{"id": 0}]
        assert sqlalchemy.inspect(db.engine).get_indexes("t") == []


def test_replace_makes_a_bare_table_anew(db):
    db.write(TEN)
    db.write([{"id": "a", "b": 1}], mode="replace")
    assert db.rows() == [{"id": "a", "b": 1}]
    assert db.tables() == ["t"]


@pytest.mark.parametrize("resume", [False, True], ids=["plain", "resumable"])
def test_readers_see_the_old_table_until_replace_ends(db, resume):
    db.write([{"id": -1}])
    seen = []

    def look(record):
        reader = Thread(target=lambda: seen.append(db.rows()))
        reader.start()
        reader.join()
        return {**record, "large": "x" * 500_000}

    ds = dfn.load(TEN).map(look)
    ds.write_sql(db.url, "t", mode="replace", resume=resume, checkpoint_every=0)
    assert seen == [[{"id": -1}]] * 10
    assert db.column("id") == list(range(10))


def test_replace_keeps_views(db):
    db.write([{"id": -1, "old": 1}])
    db.run("create view v as select id, old from t")
    db.write([{"id": 1, "late": 2}], mode="replace")
    assert db.rows("v") == [{"id": 1, "old": None}]


def test_replace_keeps_indexes(db):
    db.write(TEN)
    db.run("create unique index own on t (id)")
    with pytest.raises(dfn.DataError, match="refuses the row"):
        db.write(TEN * 2, mode="replace")


@only("postgresql")
def test_replace_keeps_grants(db):
    db.write(TEN)
    db.run("grant select on t to public")
    db.write(TEN, mode="replace")
    assert db.query("select has_table_privilege('public', 't', 'select') as may").take(1)[0]["may"]


@only("postgresql", "maria")
def test_replace_deletes_no_rows_of_other_tables(db):
    db.run(
        "create table t (id int primary key)",
        "create table child (id int, foreign key (id) references t (id) on delete cascade)",
    )
    with pytest.raises(dfn.DataError, match="'child'"):
        db.write(TEN, mode="replace")


def test_replacing_with_nothing_empties_the_table(db):
    db.write(TEN)
    assert db.write([], mode="replace").rows == 0
    assert db.rows() == []


def test_upsert_keeps_the_last_value_of_each_field(db):
    db.run("create table t (id int primary key, a int not null, b int)")
    db.write([{"id": n, "a": n, "b": n} for n in range(4)])
    changes = [{"id": 0, "b": 5}, {"id": 1, "b": None}, {"id": 9, "a": 1}, {"id": 9, "b": 2}]
    changes += [{"id": 2}, {"id": 0, "a": 6}, {"id": 0, "a": 7}]
    assert db.write(changes, mode="upsert", key="id").rows == 7
    expected = [(0, 7, 5), (1, 1, None), (2, 2, 2), (3, 3, 3), (9, 1, 2)]
    assert [tuple(row.values()) for row in db.rows()] == expected


def test_keys_of_several_fields_are_compared_exactly(db):
    keys = [(name, n) for name in ("a", "A", "a ", "á", "x" * 300, "x" * 301) for n in (1, 2)]
    for value in 1, 2:
        records = [{"name": name, "n": n, "value": value} for name, n in keys]
        db.write(records, mode="upsert", key=["name", "n"])
    assert db.column("value") == [2] * len(keys)


@only("sqlite", "maria")
def test_a_key_that_only_the_collation_matches_is_refused(db):
    collation = "collate nocase" * (db.kind == "sqlite")
    db.run(f"create table t (id varchar(5) {collation} primary key, n int)")
    with pytest.warns(dfn.DatafunWarning, match="skipped 1"):
        records = [{"id": "a", "n": 1}, {"id": "A", "n": 2}]
        db.write(records, mode="upsert", key="id", on_error="skip")
    assert db.rows() == [{"id": "a", "n": 1}]


@pytest.mark.parametrize("record", [{"n": 1}, {"id": None}, {"id": float("nan")}], ids=str)
def test_a_record_needs_its_key(sqlite, record):
    with pytest.raises(dfn.DataError, match="no value for the key 'id'"):
        sqlite.write([record], mode="upsert", key="id")


def test_upsert_gives_a_table_its_unique_index(db):
    db.write(TEN)
    db.write([{"id": 1, "n": 1}], mode="upsert", key="id")
    with pytest.raises(dfn.DataError, match="refuses the row"):
        db.write([{"id": 1}])


def test_upsert_into_duplicates_is_refused(db):
    db.write(TEN * 2)
    with pytest.raises(dfn.DataError, match="Remove its duplicates"):
        db.write(TEN, mode="upsert", key="id", on_error="skip")


@every_mode
def test_a_refused_row_costs_only_itself(db, options):
    db.run("create table t (id int primary key, n int not null check (n < 5))")
    values = [0, 9, 1, None, "x", 2, "\ud800", 3]
    put("in.jsonl", jsonl([*({"id": n, "n": v} for n, v in enumerate(values)), 7]))
    failures = []
    written = dfn.load("in.jsonl").write_sql(db.url, "t", on_error=failures.append, **options)
    assert written.rows == 4
    assert db.column("n") == [0, 1, 2, 3]
    assert [(each.path, each.line) for each in failures] == [
        ("in.jsonl", n) for n in (2, 4, 5, 7, 9)
    ]
    assert failures[0].element == {"id": 1, "n": 9}


def test_the_error_names_the_row(db):
    db.run("create table t (id int check (id < 8))")
    with pytest.raises(dfn.DataError) as raised:
        dfn.load(put("in.jsonl", jsonl(TEN))).write_sql(db.url, "t")
    assert "{'id': 8}, from in.jsonl, line 9" in message(raised)


def test_a_refusal_in_an_early_chunk_is_noticed(db):
    db.run("create table t (id int check (id not in (1, 9)))")
    failures = []
    assert db.write(TEN, on_error=failures.append).rows == 8
    assert [failure.element["id"] for failure in failures] == [1, 9]
    assert db.column("id") == [0, *range(2, 9)]


def test_an_error_in_the_chain_leaves_nothing(db):
    with pytest.raises(ZeroDivisionError):
        dfn.load(TEN).map(lambda record: {"n": 1 / (9 - record["id"])}).write_sql(db.url, "t")
    assert db.tables() == []


@only("sqlite")
def test_a_tables_own_conflict_clause_drops_no_row_in_silence(db):
    db.run("create table t (id int unique on conflict ignore)")
    with pytest.raises(dfn.DataError, match="UNIQUE"):
        db.write(TEN * 2)


@only("maria")
def test_a_table_without_transactions_is_refused(db):
    db.run("create table t (id int) engine=MyISAM")
    with pytest.raises(dfn.DataError, match="InnoDB"):
        db.write(TEN)


@pytest.mark.parametrize("resume", [False, True], ids=["plain", "resumable"])
def test_a_table_is_read_and_written_in_one_chain(db, resume, monkeypatch):
    monkeypatch.setattr("datafun.connectors.sql.source._ROWS", 2)
    db.write([{"id": n, "tags": [n]} for n in range(10)])
    before = db.rows()
    ds = db.query("select * from t order by id").map(lambda row: {**row, "late": 1})
    ds.write_sql(db.url, "t", mode="upsert", key="id", resume=resume, checkpoint_every=0)
    assert db.rows() == [{**row, "late": 1} for row in before]


def test_two_branches_write_to_one_database(db):
    records = [{"id": n} for n in range(20)]
    dfn.load(records).fork(
        a=lambda ds: ds.write_sql(db.url, "a"), b=lambda ds: ds.write_sql(db.url, "b")
    )
    assert db.rows("a") == db.rows("b") == records


def test_an_empty_query_still_makes_its_table(db):
    db.write([{"id": 1, "price": 1.5}])
    db.query("select * from t where id < 0").write_sql(db.url, "copy")
    db.write([{"id": 2, "price": 2.5}], "copy")
    assert db.rows("copy") == [{"id": 2, "price": 2.5}]


def test_no_record_and_no_columns_is_a_warning(sqlite):
    with pytest.warns(dfn.DatafunWarning, match="was not made"):
        assert sqlite.write([]).rows == 0


def test_reused_records_are_written_as_a_loop_sees_them(sqlite):
    def reusing():
        record = {"seen": []}
        for n in range(3):
            record["seen"].append(n)
            yield record

    sqlite.write(reusing)
    assert list(map(json.loads, sqlite.column("seen"))) == [[0, 1, 2], [0, 1], [0]]


class Stranger(PGDialect_psycopg):
    """A database that datafun does not know."""

    name, supports_statement_cache = "stranger", True


@pytest.fixture
def stranger(postgresql):
    sqlalchemy.dialects.registry.register("stranger", __name__, "Stranger")
    return postgresql.url.replace("postgresql", "stranger")


def test_another_database_appends_and_replaces(stranger, postgresql):
    dfn.load([{"id": 1, "a%": "x"}]).write_sql(stranger, "t")
    with pytest.warns(dfn.DatafunWarning, match="skipped 1"):
        records = [{"id": 2, "late": 1}, {"id": 2.5}, {"id": 3, "late": 1.5}]
        dfn.load(records).write_sql(stranger, "t", on_error="skip")
    assert postgresql.column("late") == [None, 1, 1.5]
    dfn.load([{"id": 4}]).write_sql(stranger, "t", mode="replace")
    assert postgresql.rows() == [{"id": 4, "a%": None, "late": None}]


def test_another_database_does_not_upsert(stranger):
    with pytest.raises(ValueError, match="can append and replace"):
        dfn.load(TEN).write_sql(stranger, "t", mode="upsert", key="id")


@pytest.mark.parametrize("scheme", ["postgresql", "mariadb"])
@pytest.mark.parametrize("password", ["hush", "a@hush"])
def test_no_password_is_shown(scheme, password):
    with pytest.raises(dfn.DatafunError) as raised:
        dfn.load(TEN).write_sql(f"{scheme}://me:{password}@127.0.0.1:{free_port()}/a", "t")
    assert "hush" not in message(raised)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"mode": "merge"}, "upsert"),
        ({"mode": "upsert"}, "needs key="),
        ({"key": "id"}, "would ignore it"),
        ({"table": "a."}, "table must be"),
        ({"table": "a.b"}, "no schema 'a'"),
        ({"schema": {"id": object}}, "schema must be"),
        ({"url": "sqlite://"}, "in memory"),
    ],
    ids=str,
)
def test_bad_arguments(options, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        dfn.load(TEN).write_sql(**{"url": "a.db", "table": "t", **options})
