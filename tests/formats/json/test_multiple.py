import json
import subprocess
import sys

import pytest

import datafun as dfn
from tests.helpers import put

VALUES = [{"a": [n, n], "text": "}{" * 20} for n in range(2000)]


@pytest.fixture(params=[None, 2], ids=["compact", "indented"])
def path(request):
    return put("a.json", "".join(json.dumps(value, indent=request.param) for value in VALUES))


@pytest.mark.parametrize("items", [None, "a"])
@pytest.mark.parametrize("taken", [0, 1, 1999])
def test_values_stream_and_resume(path, items, taken):
    ds = dfn.load(path, multiple=True, items=items)
    with ds.open() as run:
        first = [next(run) for _ in range(taken)]
        state = run.state_dict()
    with ds.open(state) as run:
        assert [*first, *run] == ([n for each in VALUES for n in each["a"]] if items else VALUES)


@pytest.mark.parametrize("format", ["json", "jsonl"])
def test_both_readers_name_the_option(path, format):
    with pytest.raises(dfn.DatafunError, match="multiple=True"):
        dfn.load(format, path).collect()


def test_a_cut_last_value_raises():
    with pytest.raises(dfn.DatafunError, match="truncated"):
        dfn.load(put("a.json", '{"a":1}{"a":'), multiple=True).collect()


def test_the_flag():
    command = [sys.executable, "-m", "datafun", "count", put("a.json", "{}{} 3"), "--multiple"]
    assert subprocess.check_output(command) == b"3\n"


@pytest.mark.parametrize(
    "text", ['{"a":{"b":[1],"b":[2]}}', '{"a":{"b":[]},"x":1,"a":2}'], ids=["last", "outer"]
)
def test_a_repeated_key_on_the_way_to_items_raises(text):
    with pytest.raises(dfn.DatafunError, match="twice"):
        dfn.load(put("a.json", text), items="a.b").collect()
