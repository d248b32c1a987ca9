"""An empty database of each kind, and a second connection to look into it."""

import pytest
import sqlalchemy

import datafun as dfn
from tests.helpers import slow


class Database:
    def __init__(self, kind, url):
        self.kind, self.url = kind, url
        own = url.replace("postgresql:", "postgresql+psycopg:").replace("db:/", "db+pymysql:/")
        self.engine = sqlalchemy.create_engine(own, poolclass=sqlalchemy.NullPool)

    def run(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def query(self, text):
        return dfn.load("sql", url=self.url, query=text)

    def rows(self, table="t"):
        return self.query(f"select * from {table} order by 1").collect()

    def column(self, name, table="t"):
        return [row[name] for row in self.rows(table)]

    def tables(self):
        return sorted(sqlalchemy.inspect(self.engine).get_table_names())

    def write(self, records, table="t", **options):
        return dfn.load(records).write_sql(self.url, table, **options)


def only(*kinds):
    cases = [kind if kind == "sqlite" else slow(kind) for kind in kinds]
    return pytest.mark.parametrize("db", cases, indirect=True)
