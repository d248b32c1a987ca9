"""Every example in the README and the docs runs."""

import doctest
import re
import shutil

import pytest

import datafun as dfn
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_examples(page):
    shutil.copytree(ROOT / "examples", "examples")
    text, names = page.read_text(), {"dfn": dfn, "__name__": "example"}
    for language, code in re.findall(r"```(python|pycon)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            test = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
            assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
            names = test.globs


@every_page
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
