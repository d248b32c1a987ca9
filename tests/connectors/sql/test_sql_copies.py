"""From a query into a table."""

import json
from datetime import timedelta

import pytest

import datafun as dfn
from tests.connectors.sql.databases import only

DOCUMENTS = ['{"a": 0.1234567890123456789012}', "null", "12", "true", '"12"', '"[1]"', None]


def fill(db, kind, texts):
    db.run(f"create table t (id int, v {kind})")
    for n, text in enumerate(texts):
        db.run(f"insert into t values ({n}, {'null' if text is None else repr(text)})")


@pytest.mark.parametrize(
    ("kind", "text", "problem"),
    [
        ("jsonb", DOCUMENTS[0], "would be read as 0.12345678901234568"),
        ("json", "[1e400]", "would be read as inf"),
        ("interval", "1 mon", "no months"),
        ("interval[]", "{1 year}", "no months"),
    ],
)
def test_a_value_that_python_would_change_is_refused(postgresql, kind, text, problem):
    fill(postgresql, kind, [text])
    with pytest.raises(dfn.DataError, match=f"{problem}.*::text"):
        postgresql.rows()
    [row] = postgresql.query("select v::text from t")
    assert text.strip("{}") in row["v"]


def test_other_values_are_copied(postgresql):
    document = {"a": [0.1 + 0.2, 10**40, None, "0.1234567890123456789012"]}
    fill(postgresql, "jsonb", [json.dumps(document)])
    postgresql.query("select v, interval '40 days' as i from t").write_sql(postgresql.url, "copy")
    assert postgresql.rows("copy") == [{"v": document, "i": timedelta(40)}]


def test_a_json_null_is_refused_only_in_a_copy(postgresql):
    fill(postgresql, "jsonb", ["null"])
    assert postgresql.column("v") == [None]
    with pytest.raises(dfn.DataError, match="JSON null"):
        postgresql.query("select * from t").write_sql(postgresql.url, "copy")


@pytest.mark.parametrize("is_there", [True, False], ids=["old table", "schema"])
def test_json_that_is_read_as_text_stays_json(db, postgresql, is_there):
    fill(db, {"sqlite": "json text", "postgresql": "jsonb", "maria": "json"}[db.kind], DOCUMENTS)
    if is_there:
        postgresql.run("create table copy (id int, v jsonb)")
    ds = db.query(f"select id, v{'::text' * (db.kind == 'postgresql')} from t")
    ds.write_sql(postgresql.url, "copy", schema={"v": dict})
    assert postgresql.column("v", "(select id, v::text from copy) c") == DOCUMENTS


@only("maria")
def test_json_is_copied_within_mariadb(db):
    fill(db, "json", DOCUMENTS)
    db.run("create table copy like t")
    db.query("select * from t").write_sql(db.url, "copy")
    assert db.column("v", "copy") == DOCUMENTS


def test_after_a_map_only_documents_are_taken_for_json(sqlite, postgresql):
    fill(sqlite, "text", ["[1]", "12"])
    postgresql.run("create table t (id int, v jsonb)")
    sqlite.query("select * from t").map(dict).write_sql(postgresql.url, "t")
    assert postgresql.column("v") == [[1], "12"]


def test_a_decoded_json_string_stays_a_string(postgresql, maria):
    fill(postgresql, "jsonb", ['"[1]"'])
    maria.run("create table t (id int, v json)")
    postgresql.query("select * from t").write_sql(maria.url, "t")
    assert maria.column("v") == ['"[1]"']


def test_a_float_of_mariadb_is_refused_in_a_copy(maria):
    fill(maria, "float", ["16777216"])
    with pytest.raises(dfn.DataError, match="'v' may differ"):
        maria.query("select * from t").write_sql(maria.url, "short")
    maria.query("select cast(v as double) as v from t").write_sql(maria.url, "copy")
    assert maria.column("v", "copy") == [16777216]
