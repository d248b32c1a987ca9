"""Every example in the README and the docs runs, but for two that need a cluster or a model."""

import doctest
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import datafun as dfn
from tests.helpers import ROOT
from tests.servers import example_api
from tests.servers.opensearch import fill

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SEARCH_HOST = "http://search.example.com"
searching = [pytest.mark.xdist_group("search_url")]
every_page = pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=searching * (SEARCH_HOST in page.read_text()))
        for page in PAGES
    ],
)


def test_the_commands():
    shutil.copytree(ROOT / "examples", "examples")
    commands = re.findall(r"^datafun .*", (ROOT / "docs/command-line.md").read_text(), re.MULTILINE)
    assert commands
    for command in commands:
        assert subprocess.check_output([sys.executable, "-m", *shlex.split(command)])


def with_local_servers(text, fixture):
    if "gs://" in text:
        fixture("emulator")
    if SEARCH_HOST in text:
        url, log = fixture("search_url"), {"id": 1, "level": "error", "@timestamp": "2024-05-02"}
        fill(url, "logs-2024", [log])
        text = text.replace(SEARCH_HOST, url)
    api = fixture("serve")(example_api.respond)
    return text.replace("http://api.example.com", api.url)


@every_page
def test_examples(page, request):
    shutil.copytree(ROOT / "examples", "examples")
    text, names = (
        with_local_servers(page.read_text(), request.getfixturevalue),
        {"dfn": dfn, "__name__": "example"},
    )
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
