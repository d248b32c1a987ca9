"""A write that release 1.0 began is finished."""

import pytest

import datafun as dfn
from tests.compatibility import stored, writes


@pytest.mark.parametrize("name", writes.CASES)
def test_a_write_goes_on_where_it_stood(name):
    write, then = writes.CASES[name], stored.load("writes", name)
    writes.restore(then["files"])
    seen = []
    written = write.run(seen.append)

    elements = [write.element(n) for n in range(write.rows) if not write.fails(n)]
    assert seen == list(range(then["done"], write.rows))
    assert (written.rows, written.paths) == (len(elements), then["paths"])
    assert [each for path in written.paths for each in dfn.load(path, **write.reading)] == elements
    assert [name for name in stored.files_in(".") if "manifest" not in name] == then["left"]
    failed = list(filter(write.fails, range(write.rows)))
    assert dfn.DeadLetters("dead.jsonl").elements().collect() == failed
