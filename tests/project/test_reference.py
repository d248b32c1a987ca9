"""Each public class, function and method has a summary, an example and all its arguments.

pytest runs the examples as doctests. Those that it skips, since they need torch or a server, are
run here. They may name gs://, http://search.example.com and http://api.example.com.
"""

import doctest
import re
from dataclasses import dataclass
from typing import TypedDict, Unpack

import pytest

import datafun as dfn
from tests.project.reference import docstring, examples, gaps, subjects
from tests.project.test_docs import with_local_servers

SUBJECTS = subjects()
SKIPPED = [
    name
    for name, subject in SUBJECTS.items()
    if any(example.options.get(doctest.SKIP) for example in examples(subject))
]


def run_examples(name, text):
    text = re.sub(r" *# doctest: \+SKIP", "", text)
    test = doctest.DocTestParser().get_doctest(
        text, {"dfn": dfn, "__name__": "example"}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert attempted and not failed


@pytest.mark.parametrize("name", SUBJECTS)
def test_the_docstring_is_complete(name):
    assert list(gaps(SUBJECTS[name])) == []


def test_the_whole_surface_is_looked_at():
    of_each_kind = {
        "load",
        "Dataset.map",
        "DatasetSource._generate_examples",
        "Cursor",
        "CSVDatasetConfig",
        "SQLDatasetConfig",
        "DataError",
        "Run.state_dict",
        "<group_by>.pivot",
        "<Job.run>",
    }
    assert of_each_kind <= set(SUBJECTS)


@pytest.mark.slow
@pytest.mark.xdist_group("search_url")
@pytest.mark.parametrize("name", SKIPPED)
def test_an_example_that_doctest_skips(name, request):
    text = docstring(SUBJECTS[name])
    if "torch" in text:
        pytest.importorskip("torch")
    run_examples(name, with_local_servers(text, request.getfixturevalue))


@pytest.mark.slow
def test_what_to_torch_gives():
    pytest.importorskip("torch")
    found = subjects([("<to_torch>", type(dfn.load([]).to_torch()))])
    assert "<to_torch>.set_epoch" in found
    for name, subject in found.items():
        assert list(gaps(subject)) == [], name
        run_examples(name, docstring(subject))


class Options(TypedDict, total=False):
    workers: int


COMPLETE = """Do something.

Args:
    size: How many.
    workers:
        How many at once.

Example:
    >>> 1 + 1
    2
"""


def function_with(text):
    def function(size, **options: Unpack[Options]): ...

    function.__doc__ = text
    return function


def config_with(text):
    @dataclass
    class Base:
        size: int

    @dataclass
    class Config(Base):
        __doc__ = text
        workers: int

    return Config


@pytest.mark.parametrize("make", [function_with, config_with])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (COMPLETE, []),
        (None, ["no summary", "no example", "leaves out size", "leaves out workers"]),
        (COMPLETE.replace("Do something.", ">>> pass"), ["no summary"]),
        (COMPLETE.replace("Do some", "Do\nsome"), ["a summary of more than one line"]),
        (COMPLETE.replace(">>> ", ""), ["no example"]),
        (COMPLETE.replace(" How many.", ""), ["leaves out size"]),
        (COMPLETE.replace("workers", "pool"), ["leaves out workers", "has no such name as pool"]),
    ],
    ids=["complete", "none", "summary", "long summary", "example", "empty entry", "wrong name"],
)
def test_a_gap_is_found(make, text, expected):
    assert list(gaps(make(text))) == expected


def test_an_attribute_that_is_left_out_is_found():
    class Result:
        __doc__ = COMPLETE
        size = workers = rows = 0

        def __init__(self):
            self.paths = []

    assert list(gaps(Result)) == ["leaves out paths", "leaves out rows"]


def test_a_wrong_example_fails_even_if_doctest_skips_it():
    with pytest.raises(AssertionError):
        run_examples("wrong", ">>> 1 + 1  # doctest: +SKIP\n3")
