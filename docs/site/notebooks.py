"""Each notebook as a page, with the outputs that it is stored with. None is run."""

import json
import re
from pathlib import Path
from typing import Any

from docs.site.manual import toctree

_INTRODUCTION = """# Notebooks

Each notebook works through a task, and is shown here with its outputs. To run them, install the
`dev` extra in a clone, and open them in its `notebooks` folder. They need no network.
"""


def _fenced(kind: str, text: str) -> str:
    return f"`````{kind}\n{text.rstrip()}\n`````"


def _output(output: dict[str, Any]) -> str:
    data = {kind: "".join(lines) for kind, lines in output.get("data", {}).items()}
    if "text/html" in data:
        return _fenced("{raw} html", f'<div class="cell-output">{data["text/html"]}</div>')
    if output["output_type"] == "error":
        text = f"{output['ename']}: {output['evalue']}"
    else:
        text = data.get("text/plain") or "".join(output["text"])
    return _fenced("{code-block} text", f":class: cell-output\n\n{text}")


def _page(notebook: Path) -> str:
    parts = []
    for cell in json.loads(notebook.read_text(encoding="utf-8"))["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "code":
            parts += [_fenced("python", source), *map(_output, cell["outputs"])]
        else:
            source = source.replace("](../docs/", "](../")
            parts.append(re.sub(r"\.ipynb(?=[)#])", ".md", source))
    return "\n\n".join(parts) + "\n"


def pages(root: Path) -> dict[str, str]:
    paths = sorted(root.glob("notebooks/*.ipynb"))
    found = {f"notebooks/{path.stem}.md": _page(path) for path in paths}
    return {**found, "notebooks.md": _INTRODUCTION + toctree(found)}
