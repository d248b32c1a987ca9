"""A run goes on reading and writing tables by the rules that it began with."""

from pathlib import Path

import pytest

from tests.stored import stored, tables


@pytest.mark.parametrize("name", tables.CASES)
def test_a_run_gives_the_remainder_that_it_would_have(name):
    files, state, rest = stored.load("tables", name, "1.1")
    stored.put_files(files)
    with tables.dataset(name).open(stored.with_folder(state)) as run:
        assert list(run) == rest


def test_a_csv_write_goes_on_raw():
    files = stored.load("tables", "write", "1.1")
    stored.put_files({f"out/{name}": content for name, content in files.items()})
    tables.write(fails=False)
    assert Path("out/a.csv").read_text().split() == ["a,b", *(f"=1,{n}" for n in range(2500))]
