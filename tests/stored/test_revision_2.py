import pickle

import pytest

import datafun as dfn
from tests.stored import revision_2, stored

ENTRIES = pickle.loads(revision_2.FIXTURE.read_bytes())


@pytest.mark.parametrize("name", revision_2.CHAINS)
def test_a_checkpoint_gives_the_remainder(name):
    stored.put_files(ENTRIES["inputs"])
    state, heard_before = ENTRIES[name]
    whole, rest = [], []
    elements = revision_2.CHAINS[name](whole.append).collect()
    assert list(revision_2.CHAINS[name](rest.append).open(state)) == elements[2:]
    places = [[(each.step, each.path, each.line) for each in heard] for heard in (whole, rest)]
    assert places[1] == places[0][heard_before:]


@pytest.mark.parametrize("name", revision_2.WRITES)
def test_a_write_goes_on_where_it_stood(name):
    stored.put_files(ENTRIES[name])
    revision_2.write(name, revision_2.written_chain(name, seen := [], stops=False), resume=True)
    assert seen[0] > 2
    revision_2.write(f"plain/{name}", revision_2.written_chain(name, [], stops=False))
    assert dfn.load(name).collect() == dfn.load(f"plain/{name}").collect() != []


def test_an_incremental_run_goes_on_where_it_stood():
    rest, _ = revision_2.incremental(ENTRIES["incremental"])
    assert rest == [{"at": n} for n in (2, 3, 4)]
    assert dfn.Incremental("a.state", by="at", key="at").since == 4
