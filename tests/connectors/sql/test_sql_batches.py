"""Every way to write, with more rows than one batch holds."""

import pytest

import datafun as dfn
from tests.connectors.sql.test_sink import every_mode
from tests.helpers import jsonl, put, slow

COUNT = 900


@every_mode
@pytest.mark.parametrize("resume", [False, True], ids=["plain", "resumable"])
@pytest.mark.parametrize("bad", [(), (5, 450)], ids=["raise", "on_error"])
@pytest.mark.parametrize("workers", [0, slow(2)], ids=["serial", "parallel"])
def test_each_row_arrives_once(db, options, resume, bad, workers):
    """The driver hands on at most 256 rows at a time, and here each lot is a batch."""
    db.run("create table t (id int primary key, n int check (n >= 0))")
    records = [{"id": n, "n": -1 if n in bad else n} for n in range(COUNT)]
    for part in range(3):
        put(f"in-{part}.jsonl", jsonl(records[part::3]))
    ds = dfn.load("in-*.jsonl").map(dict)
    failures = []
    written = (ds.parallel(workers) if workers else ds).write_sql(
        db.url, "t", resume=resume, on_error=failures.append if bad else "raise", **options
    )
    assert written.rows == COUNT - len(bad)
    assert db.rows() == [record for record in records if record["id"] not in bad]
    assert sorted(failure.element["id"] for failure in failures) == list(bad)
