import os
import subprocess
import sys

import pytest

import datafun as dfn
from tests.helpers import put, python

pytestmark = pytest.mark.slow


def script(code):
    done = subprocess.run(
        [sys.executable, put("script.py", code)], capture_output=True, text=True, timeout=90
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.parametrize(
    "again", ["importlib.reload(mylib)", "del sys.modules['mylib']; import mylib"]
)
def test_workers_run_the_new_code_of_a_reloaded_module(again):
    put("mylib.py", "def f(n): return 'old'")
    code = f"""
import importlib, sys, datafun as dfn, mylib
def run():
    return dfn.load([1]).map(mylib.f).parallel(1).collect()
first = run()
open("mylib.py", "w").write("def f(n): return 'newer'")
{again}
print(first + run())
"""
    assert python(code) == "['old', 'newer']"


def test_a_later_run_reuses_the_processes():
    ds = dfn.load([1]).map(lambda _: os.getpid()).parallel(1)
    ds.collect()
    assert ds.collect() == ds.collect()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_that_ran_parallel_exits(method):
    code = f"""
import multiprocessing, datafun as dfn
def work():
    print(dfn.load([1, 2]).map(abs).parallel(1).collect())
if __name__ == "__main__":
    child = multiprocessing.get_context({method!r}).Process(target=work)
    child.start()
    child.join()
"""
    assert script(code) == "[1, 2]"


def test_a_daemonic_process_is_told_the_remedy():
    code = """
import multiprocessing, datafun as dfn
def work(_):
    try:
        dfn.load([1]).map(abs, using="processes").collect()
    except dfn.RunError as error:
        return str(error)
if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        print(pool.map(work, [0]))
"""
    assert "DataLoader" in script(code)


def test_a_cached_function_of_the_script_works():
    code = """
import functools, datafun as dfn
@functools.cache
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
@functools.lru_cache(maxsize=2)
def double(n):
    return 2 * n
ds = dfn.load([80]).map(fib, workers=1, using="processes")
print(ds.collect(), dfn.load([2]).map(lambda n: double(n)).parallel(1).collect())
"""
    assert script(code) == ("[23416728348467685] [4]")


def test_a_function_that_a_worker_cannot_import_is_named():
    put("mine.py", "def f(n): return n")
    code = """
import os, datafun as dfn, mine
os.remove("mine.py")
try:
    dfn.load([1]).map(mine.f).parallel(1).collect()
except dfn.RunError as error:
    print(error)
"""
    assert "No module named 'mine'" in python(code)


@pytest.mark.filterwarnings("ignore")
def test_work_that_kills_each_dask_worker_gives_our_error():
    import dask
    from dask.distributed import Client, LocalCluster

    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=1, **quiet) as cluster,
        Client(cluster, set_as_default=False) as client,
        pytest.raises(dfn.RunError, match="died each time"),
    ):
        dfn.load([1]).map(os._exit).parallel(executor=client).collect()
