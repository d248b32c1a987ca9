"""Tables that someone else has made."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
import sqlalchemy

import datafun as dfn
from tests.connectors.sql.databases import Database, only
from tests.connectors.sql.test_sink import TEN, every_mode

NOON = datetime(2024, 5, 1, 12)
ID = UUID(int=0xABC << 100)
UPSERT = {"mode": "upsert", "key": "id"}


@pytest.mark.parametrize(
    ("declared", "stored", "key"),
    [
        ("datetime", "2024-05-01 12:00:00.000000", NOON),
        ("datetime", "2024-05-01 12:00:00.000000", "2024-05-01T12:00"),
        ("datetime", "2024-05-01 00:00:00.000000", date(2024, 5, 1)),
        ("text", "2024-05-01T14:00:00+02:00", NOON.replace(tzinfo=UTC)),
        ("time", "12:00:00.000000", time(12)),
        ("char(32)", ID.hex, ID),
        ("text", str(ID).upper(), ID),
        ("text", "1.0", Decimal("1.00")),
    ],
)
def test_sqlite_finds_a_key_however_it_is_spelled(sqlite, declared, stored, key):
    sqlite.run(
        f"create table t (id {declared}, part int, n int, primary key (id, part))",
        f"insert into t values ('{stored}', 1, 0), ('{stored}', 2, 0)",
    )
    sqlite.write([{"id": key, "part": 1, "n": 1}], mode="upsert", key=["id", "part"])
    assert [tuple(row.values()) for row in sqlite.rows()] == [(stored, 1, 1), (stored, 2, 0)]


@pytest.mark.parametrize(
    "keys",
    [
        [Decimal("1.0"), Decimal("1.00"), Decimal(1)],
        [NOON.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=n))) for n in range(3)],
    ],
    ids=["decimals", "times"],
)
def test_equal_keys_are_one_row(db, keys):
    for _ in range(2):
        db.write([{"id": key, "n": n} for n, key in enumerate(keys * 3)], **UPSERT)
        keys = keys[::-1]
    assert db.column("n") == [8]


def test_text_keys_keep_their_spelling(sqlite):
    keys = ["1.0", "1.00", "2024-05-01 12:00", "2024-05-01T12:00"]
    sqlite.write([{"id": key} for key in keys], **UPSERT)
    assert sqlite.column("id") == keys


def test_sqlalchemy_finds_a_uuid_that_was_added(sqlite):
    column = sqlalchemy.Column("id", sqlalchemy.Uuid, primary_key=True)
    table = sqlalchemy.Table("t", sqlalchemy.MetaData(), column)
    table.create(sqlite.engine)
    sqlite.write([{"id": ID}])
    with sqlite.engine.connect() as connection:
        assert connection.execute(table.select().where(column == ID)).all() == [(ID,)]


def test_keys_that_cannot_be_told_apart_are_refused(sqlite):
    sqlite.write([{"id": NOON}])
    with pytest.raises(dfn.DataError, match="has an offset"):
        sqlite.write([{"id": NOON.replace(tzinfo=UTC)}], **UPSERT)
    sqlite.run("insert into t values ('2024-05-01T12:00')")
    with pytest.raises(dfn.DataError, match="Remove its duplicates"):
        sqlite.write([{"id": NOON}], **UPSERT)


@pytest.mark.parametrize("keys", [["a", "A", "a ", "á"], ["A", "a ", "á", "a"]], ids=str)
@pytest.mark.parametrize("more", [{}, {"n": 1}], ids=["only keys", "values"])
def test_no_key_hides_behind_another_of_its_batch(maria, keys, more):
    maria.run("create table t (id varchar(5) primary key, n int)", "insert into t values ('a', 0)")
    failures = []
    records = [{"id": key, **more} for key in keys]
    assert maria.write(records, on_error=failures.append, **UPSERT).rows == 1
    assert [failure.element["id"] for failure in failures] == ["A", "a ", "á"]
    assert maria.rows() == [{"id": "a", "n": 0, **more}]


@only("sqlite")
@every_mode
def test_a_strict_table_gains_columns(db, options):
    db.run("create table t (id integer primary key, v any) strict")
    late = {"flag": True, "day": date(2024, 5, 1), "tags": [1], "none": None}
    db.write([{"id": n, "v": "7", "x": n if n < 8 else 0.5, **late} for n in range(9)], **options)
    db.write([{"id": 9, "v": "007", "flag": False, "none": 1.5}])
    first = {"id": 0, "v": "7", "x": 0, "flag": 1, "day": "2024-05-01", "tags": "[1]", "none": None}
    assert db.rows()[0] == first
    assert [db.rows()[9][name] for name in ("v", "flag", "none")] == ["007", 0, 1.5]


def test_replace_spares_tables_that_inherit(postgresql):
    postgresql.run("create table t (id int)", "create table heir () inherits (t)")
    postgresql.write(TEN, "heir")
    with pytest.raises(dfn.DataError, match="'heir'"):
        postgresql.write([{"id": -1}], mode="replace")
    assert postgresql.rows("heir") == TEN


def test_replace_empties_partitions(postgresql):
    postgresql.run(
        "create table t (id int) partition by range (id)", "create table p partition of t default"
    )
    for _ in range(2):
        postgresql.write(TEN, mode="replace")
    assert postgresql.rows() == TEN


def test_rules_and_views_are_followed(postgresql):
    postgresql.run(
        "create table t (id int)",
        "create table log (id int)",
        "create rule logged as on insert to t do also insert into log values (new.id)",
        "create view v as select * from t",
    )
    assert postgresql.write(TEN[:5]).rows == postgresql.write(TEN[5:], "v").rows == 5
    assert postgresql.rows() == postgresql.rows("log") == TEN


@pytest.fixture
def guest(postgresql):
    """A user who may change the rows of tables, and make none."""
    name = f"guest_{uuid4().hex}"
    postgresql.run(
        f"create role {name} login",
        f"grant usage on schema public to {name}",
        f"alter default privileges in schema public grant all on tables to {name}",
    )
    return Database("postgresql", postgresql.url.replace("tester", name))


@every_mode
def test_a_policy_refuses_only_its_rows(postgresql, guest, options):
    postgresql.run(
        "create table t (id int primary key)",
        "alter table t enable row level security",
        "create policy low on t using (id < 9)",
    )
    failures = []
    assert guest.write(TEN, on_error=failures.append, **options).rows == 9
    assert [failure.element for failure in failures] == TEN[9:]
    assert postgresql.rows() == TEN[:9]


def test_the_remedy_for_a_missing_checkpoint_table_works(postgresql, guest):
    postgresql.run("create table t (id int)")
    with pytest.raises(dfn.ServiceError, match="permission denied") as raised:
        guest.write(TEN, resume=True)
    postgresql.run(str(raised.value).partition(" run ")[2].partition(", and grant")[0])
    assert guest.write(TEN, resume=True).rows == 10


def test_upsert_on_an_identity(postgresql):
    postgresql.run("create table t (id int generated always as identity primary key, n int)")
    postgresql.write([{"n": 0}])
    records = [{"id": 1, "n": 1}, {"id": 7, "n": 7}]
    postgresql.write(records, **UPSERT)
    assert postgresql.rows() == records


def test_replace_of_rows_that_refer_to_each_other(maria):
    maria.run(
        "create table t (id int primary key, boss int, foreign key (boss) references t (id))",
        "create table other (id int, foreign key (id) references t (id))",
    )
    records = [{"id": 1, "boss": None}, {"id": 2, "boss": 1}]
    for _ in range(2):
        maria.write(records, mode="replace")
    with pytest.raises(dfn.DataError, match="refuses the row"):
        maria.write([{"id": 3, "boss": 9}], mode="replace")
    maria.run("insert into other values (2)")
    with pytest.raises(dfn.DataError, match="'other' refer"):
        maria.write(records[:1], mode="replace")
    assert maria.rows() == records


SKIP_ODD = {
    "sqlite": [
        "create trigger s before insert on t when new.id % 2 begin select raise(ignore); end"
    ],
    "postgresql": [
        "create function skip() returns trigger language plpgsql as 'begin return null; end'",
        "create trigger s before insert on t for each row when (new.id % 2 = 1) "
        "execute function skip()",
    ],
}


@only("sqlite", "postgresql")
@every_mode
def test_rows_that_a_trigger_skips_are_not_counted(db, options):
    db.run("create table t (id int primary key)", *SKIP_ODD[db.kind])
    with pytest.warns(dfn.DatafunWarning, match="has skipped rows"):
        assert db.write(TEN, **options).rows == 5
    assert db.rows() == TEN[::2]


def test_rows_that_a_view_hands_on_are_counted(sqlite):
    sqlite.run(
        "create table t (id int)",
        "create view v as select * from t",
        "create trigger s instead of insert on v begin insert into t values (new.id); end",
    )
    assert sqlite.write(TEN, "v").rows == 10
    assert sqlite.rows() == TEN
