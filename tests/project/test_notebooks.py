"""Every notebook runs from top to bottom, and is stored with the outputs that it gives."""

import json
import re

import nbformat
import pytest

from tests.helpers import unavailable
from tests.project.notebooks import NOTEBOOKS, executed
from tests.servers import opensearch

assert NOTEBOOKS
pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)

#: A profile's seconds, shares and bars.
TIMING = re.compile(r"\d+\.\d{3}|\d+%|width:\d+px")
#: The last digits of a sum differ between versions of Python.
LONG_FLOAT = re.compile(r"\d+\.\d{10,}")
#: An absolute path, a port, an object's address or a progress bar.
OF_THE_MACHINE = re.compile(r"""(?<![\w/<*:.}])/\w+/|(127\.0\.0\.1|localhost):|0x[0-9a-f]{6}|\\r""")


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def comparable(cell):
    """Give a cell that shows a profile the tag `timings`."""
    if "timings" in cell.metadata.get("tags", ()):
        return [TIMING.sub("", output.data["text/html"]) for output in cell.outputs]
    text = json.dumps(cell.outputs, indent=1, sort_keys=True)
    return LONG_FLOAT.sub(lambda found: f"{float(found[0]):.9g}", text)


def test_it_is_stored_as_run_from_top_to_bottom(path):
    cells = code_cells(nbformat.read(path, 4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [each for each in outputs if "ename" in each or each.get("name") == "stderr"]
    assert any("text/html" in output.get("data", ()) for output in outputs)


def test_it_is_small_and_holds_nothing_of_the_machine(path):
    assert path.stat().st_size < 50_000
    for cell in code_cells(nbformat.read(path, 4)):
        assert "execution" not in cell.metadata
        assert not OF_THE_MACHINE.search(json.dumps(cell.outputs))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.slow
def test_a_fresh_run_gives_the_stored_outputs(path):
    if "opensearch" in path.read_text(encoding="utf-8") and not opensearch.HOME.exists():
        unavailable("OpenSearch is not installed: run `make servers`")
    stored, fresh = code_cells(nbformat.read(path, 4)), code_cells(executed(path))
    for then, now in zip(stored, fresh, strict=True):
        assert comparable(then) == comparable(now), f"Run `make notebooks`, for:\n{now.source}"
