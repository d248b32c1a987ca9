import asyncio
import threading
import time
from contextlib import aclosing

import pytest

import datafun as dfn
from tests.helpers import Spy, python

CLIENTS = {
    "aiohttp": """
import aiohttp
client = None
async def fetch(n):
    global client
    client = client or aiohttp.ClientSession()
    async with client.get(f"{url}/{n}") as response:
        return await response.json()
async def close(_):
    await client.close()
""",
    "httpx2": """
import httpx2
client = httpx2.AsyncClient(trust_env=False)
async def fetch(n):
    return (await client.get(f"{url}/{n}")).json()
async def close(_):
    await client.aclose()
""",
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_modules_client_serves_later_passes_and_forked_children(client, serve):
    pytest.importorskip(client)
    server = serve(lambda request: int(request.path[1:]))
    code = f"""
import multiprocessing, sys, warnings, datafun as dfn
warnings.filterwarnings("ignore", ".*fork")
sys.stderr, url = sys.stdout, sys.argv[1]
{CLIENTS[client]}
def check():
    assert dfn.load(range(8)).map(fetch, workers=4, retries=2).collect() == list(range(8))
def in_child():
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    assert child.exitcode == 0
check(), check(), in_child(), check()
async def same(n):
    return n
with dfn.load([1]).map(same).open():  # so the loop is running
    in_child(), check()
dfn.load([1]).map(close).collect()
"""
    assert python(code, server.url, timeout=120) == ""
    assert len(server.requests) == 6 * 8


async def loop_of(_):
    return asyncio.get_running_loop()


async def numbers():
    for n in range(3):
        await asyncio.sleep(0)
        yield n


def test_a_coroutine_may_run_a_dataset_with_async_steps():
    async def outer(n):
        return dfn.load(numbers).map(loop_of).count() + n

    assert dfn.load(numbers).map(outer, workers=2).collect() == [3, 4, 5]


def test_async_for_runs_coroutines_on_the_callers_loop_and_does_not_block_it():
    gate = threading.Event()

    async def source():
        yield asyncio.get_running_loop()

    async def main():
        loop = asyncio.get_running_loop()
        loop.call_later(0.05, gate.set)
        assert [each async for each in dfn.load([30]).map(gate.wait)] == [True]
        ds = dfn.load(source).concat(dfn.load([1]).map(loop_of).prefetch(1))
        assert [each async for each in ds] == [loop, loop]
        with pytest.raises(ZeroDivisionError):
            [each async for each in dfn.load([0]).map(lambda n: 1 / n)]

    asyncio.run(main())


@pytest.mark.parametrize("ending", ["break", "aclosing", "cancel"])
def test_async_for_cleans_up(ending):
    log = []

    async def source():
        try:
            for n in range(100):
                yield n
        finally:
            await asyncio.sleep(0)
            log.append("source")

    class Client:
        async def __call__(self, n):
            await asyncio.sleep(600 * n)

        async def aclose(self):
            log.append("client")

    ds = dfn.load(source).map(dfn.per_worker(Client), workers=2)

    async def read(has_one):
        async for _ in ds:
            has_one.set()
            if ending == "break":
                break

    async def main():
        has_one = asyncio.Event()
        if ending == "aclosing":
            async with aclosing(aiter(ds)) as elements:
                await anext(elements)
            assert sorted(log) == ["client", "source"]
        elif ending == "break":
            await read(has_one)
        else:
            task = asyncio.create_task(read(has_one))
            await has_one.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    asyncio.run(main())
    assert sorted(log) == ["client", "source"]


def test_an_async_generator_is_read_lazily_by_one_task():
    spy = Spy()

    async def source():
        for _ in range(100):
            yield spy(asyncio.current_task())

    assert len(set(dfn.load(source).take(3))) == 1
    assert len(spy.seen) == 3


def test_an_async_iterator_is_read_once():
    ds = dfn.load(numbers())
    assert ds.collect() == [0, 1, 2]
    with pytest.raises(dfn.RunError, match="one-shot"):
        ds.collect()


def test_an_idle_async_source_holds_nothing_back():
    async def source():
        yield 0.02
        await asyncio.sleep(600)

    ds = dfn.load(source).map(time.sleep, workers=2).batch(9, timeout=0.01)
    assert ds.take(1) == [[None]]
