"""Every notebook runs from top to bottom."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import ROOT, unavailable
from tests.servers import opensearch

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
assert NOTEBOOKS


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_it_runs(path):
    if "opensearch" in path.read_text() and not opensearch.HOME.exists():
        unavailable("OpenSearch is not installed: run `make servers`")
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": path.parent}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("text/html" in output.get("data", ()) for output in outputs)
