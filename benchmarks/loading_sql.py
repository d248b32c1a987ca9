import sqlite3
from contextlib import closing
from itertools import count, islice
from operator import itemgetter

import datafun as dfn
from benchmarks import inputs
from tests.servers import postgres

COLUMNS = (
    'id bigint, "user" text, country text, status text, amount bigint, score double precision, '
    "time text, mobile boolean, text text"
)
TOTALS = "select count(*), sum(amount), sum(length(text)) from {}"
row_of = itemgetter(*next(inputs.events()))
tables = map("events_{}".format, count())


def size(bench):
    return bench.pick(500_000, quick=50_000)


def totals(connection, table):
    return list(map(int, connection.execute(TOTALS.format(table)).fetchone()))


def race_appends(bench, what, url, connect, insert):
    """Each turn fills a new table. The tables are compared afterwards, off the clock."""
    records, filled = list(islice(inputs.events(), size(bench))), []

    def bare():
        filled.append(table := next(tables))
        with closing(connect(url)) as connection:
            connection.execute(f"create table {table} ({COLUMNS})")
            insert(connection, table, map(row_of, records))
            connection.commit()

    def ours():
        filled.append(table := next(tables))
        dfn.load(records).write_sql(url, table, progress=False)

    theirs, seconds = bench.race(bare, ours)
    with closing(connect(url)) as connection:
        first, second = (f"select * from {table}" for table in filled[:2])
        assert not connection.execute(f"{first} except {second}").fetchone()
        assert len({tuple(totals(connection, table)) for table in filled}) == 1
    bench.cost(f"appending {len(records):,} records to {what}", seconds / theirs, at_most=1.5)


def to_sqlite(bench):
    def insert(connection, table, rows):
        connection.executemany(f"insert into {table} values ({', '.join('?' * 9)})", rows)

    path = bench.scratch / "events.db"
    race_appends(bench, "SQLite: time over executemany's", path, sqlite3.connect, insert)
    path.unlink()


def to_postgres(bench):
    import psycopg

    def insert(connection, table, rows):
        with connection.cursor().copy(f"copy {table} from stdin") as copy:
            for row in rows:
                copy.write_row(row)

    with postgres.postgres() as server:
        url = postgres.new_database(server)
        race_appends(bench, "PostgreSQL: time over COPY's", url, psycopg.connect, insert)


def events_file(bench, records):
    path = bench.data / f"events-{records}-records.jsonl"
    if not path.exists():
        dfn.load(inputs.events).limit(records).write(path, progress=False)
    return str(path)


def upserting(bench):
    """Into a table that holds every key already."""
    import psycopg

    path = events_file(bench, size(bench))
    with postgres.postgres() as server:
        url = postgres.new_database(server)

        def upsert():
            dfn.load(path).write_sql(url, "events", mode="upsert", key="id", progress=False)
            with psycopg.connect(url) as connection:
                return totals(connection, "events")

        upsert()
        [seconds] = bench.race(upsert, rounds=bench.pick(2, quick=1))
        what = "JSON Lines upserted into PostgreSQL"
        bench.speed(f"{what}: thousands of records a second", size(bench) / seconds / 1000)
        bench.beside(what, seconds, "dlt_merge", path, url, at_least=3)


def memory(bench):
    usual = bench.pick(500_000, quick=15_000)
    paths = [events_file(bench, records) for records in (usual, 10 * usual)]
    with postgres.postgres() as server:
        for what, url, options in [
            ("appending to SQLite", str(bench.scratch / "memory.db"), {}),
            ("upserting into PostgreSQL", f"{server}/postgres", {"mode": "upsert", "key": "id"}),
        ]:
            small, large = (
                bench.peak(f"dfn.load({path!r}).write_sql({url!r}, {next(tables)!r}, **{options})")[
                    0
                ]
                for path in paths
            )
            bench.cost(f"{what}: peak MB", small)
            bench.cost(f"{what}: peak memory at ten times the size", large / small, at_most=1.1)
    (bench.scratch / "memory.db").unlink()


PARTS = [to_sqlite, to_postgres, upserting, memory]
