"""Runs the notebooks. As a program, it stores their fresh outputs in them: see `make notebooks`."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.helpers import ROOT

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
#: Progress shows after a second, so whether it does would depend on the machine.
_NO_PROGRESS = (
    "__import__('unittest.mock').mock.patch('datafun.concurrency.progress._DELAY', 600).start()"
)


def executed(path):
    notebook = nbformat.read(path, 4)
    metadata = dict(notebook.metadata)
    NotebookClient(
        notebook,
        timeout=200,
        record_timing=False,
        coalesce_streams=True,
        extra_arguments=[f"--IPKernelApp.exec_lines={_NO_PROGRESS}"],
        resources={"metadata": {"path": path.parent}},
    ).execute()
    notebook.metadata = metadata  # without this machine's version of Python
    return notebook


if __name__ == "__main__":
    for path in [Path(name).absolute() for name in sys.argv[1:]] or NOTEBOOKS:
        nbformat.write(executed(path), path)
        print(path.name)
