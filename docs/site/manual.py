"""The pages of docs/, which are plain Markdown, with what the site needs besides.

An index.md is also the site's navigation: each of its sections is a group of the pages that it
links to. Sphinx refuses a page that is in no group.
"""

import re
from collections.abc import Iterable
from os.path import relpath
from pathlib import Path

_LINK = re.compile(r"\[([^][]*)\]\((\.\./[^)#]*)(#[^)]*)?\)")
_PAGE_BELOW = re.compile(r"\]\((\w[\w/-]*)\.md\)")


def toctree(names: Iterable[str], caption: str = "", hidden: bool = False) -> str:
    options = [":titlesonly:", ":maxdepth: 1"]
    if caption:
        options.append(f":caption: {caption}")
    if hidden:
        options.append(":hidden:")
    return "\n".join(["", "```{toctree}", *options, "", *names, "```", ""])


def _navigation(index: str) -> str:
    """A page belongs to the first section that links to it, and else to the introduction."""
    introduction, *sections = re.split(r"(?m)^## ", index)
    group_of: dict[str, str] = {}
    for section in sections:
        for name in _PAGE_BELOW.findall(section):
            group_of.setdefault(name, section.partition("\n")[0])
    groups = {"": [name for name in _PAGE_BELOW.findall(introduction) if name not in group_of]}
    for name, caption in group_of.items():
        groups.setdefault(caption, []).append(name)
    return "".join(
        toctree(dict.fromkeys(names), caption, hidden=True)
        for caption, names in groups.items()
        if names
    )


def _with_links_of_the_site(text: str, page: Path, root: Path) -> str:
    """A link out of docs/ leads to the page that stands for its target, or else is plain text."""
    docs = root / "docs"

    def relink(link: re.Match[str]) -> str:
        target = (page.parent / link[2]).resolve()
        if target.is_relative_to(docs) or not target.exists():  # Sphinx checks these
            return link[0]
        if target == root / "notebooks":
            stand_in = docs / "notebooks.md"
        elif target.suffix == ".ipynb":
            stand_in = docs / "notebooks" / f"{target.stem}.md"
        else:
            return link[1]
        return f"[{link[1]}]({relpath(stand_in, page.parent)}{link[3] or ''})"

    return _LINK.sub(relink, text)


def pages(root: Path) -> dict[str, str]:
    found = {}
    for page in sorted(root.glob("docs/**/*.md")):
        text = _with_links_of_the_site(page.read_text(encoding="utf-8"), page, root)
        text = text.replace("```python notest\n", "```python\n")
        if page.name == "index.md":
            text += _navigation(text)
        found[page.relative_to(root / "docs").as_posix()] = text
    return found
