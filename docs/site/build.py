"""Builds the site: gathers its pages in build/site-source, and has Sphinx write build/site.

Any warning fails the build, and so does a public name that the reference lacks.
"""

import shutil
import sys
from pathlib import Path

from sphinx.cmd.build import main as sphinx_build

from docs.site import manual, notebooks, reference

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
SOURCE, SITE = ROOT / "build/site-source", ROOT / "build/site"


def main() -> int:
    for folder in SOURCE, SITE:
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "docs", SOURCE, ignore=shutil.ignore_patterns(HERE.name))
    pages = manual.pages(ROOT) | notebooks.pages(ROOT) | reference.pages()
    pages["reference.md"] += manual.toctree(reference.PAGES)
    for name, text in pages.items():
        (SOURCE / name).parent.mkdir(exist_ok=True)
        (SOURCE / name).write_text(text, encoding="utf-8")
    options = [
        "--quiet",
        "--fail-on-warning",
        "--conf-dir",
        HERE,
        "--doctree-dir",
        SOURCE / ".cache",
    ]
    status = sphinx_build([*map(str, [*options, SOURCE, SITE])])
    if status == 0:
        print(f"Open {SITE / 'index.html'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
