import psycopg
import pytest

import datafun as dfn


class Double(dfn.Job):
    key = "n"

    def process(self, item):
        yield 2 * item["n"]


def numbers(count):
    return [{"n": n} for n in range(count)]


def test_a_job_runs_again_and_again(pooled):
    for count in range(1, 9):
        assert Double(pooled).run(numbers(300 * count)).processed == 300
    assert Double(pooled).results().count() == 2400


def test_never_two_runs_at_once(pooled):
    def items():
        for _ in range(3):
            with pytest.raises(dfn.RunError, match="running already"):
                Double(pooled).run([])
        assert Double(pooled).status()["state"] == "running"
        yield {"n": 1}

    assert Double(pooled).run(items).processed == 1
    assert Double(pooled).run(numbers(2)).processed == 1


def test_a_run_that_has_lost_its_lock_commits_no_more(pooled):
    def items():
        with psycopg.connect(pooled) as connection:
            connection.execute(
                "select pg_terminate_backend(pid, 5000) from pg_locks where locktype = 'advisory' "
                "and database = (select oid from pg_database where datname = current_database())"
            )
        yield {"n": 1}

    with pytest.raises(dfn.RunError, match=r"lock.*was lost"):
        Double(pooled).run(items)
    assert Double(pooled).results().count() == 0


@pytest.mark.parametrize("resume", [False, True])
def test_a_table_is_written_and_read(pooled, resume):
    for _ in range(2):
        options = {"mode": "upsert", "key": "n", "resume": resume, "checkpoint_every": 0}
        dfn.load(numbers(3000)).write_sql(pooled, "t", **options)
    assert dfn.load("sql", url=pooled, query="select n from t order by n").collect() == numbers(
        3000
    )
