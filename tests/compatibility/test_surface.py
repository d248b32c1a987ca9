"""The public names and signatures can only grow."""

import re
from importlib.util import find_spec

import pytest

from tests.compatibility import surface
from tests.helpers import unavailable


@pytest.fixture(scope="module")
def today():
    return surface.entries()


def recorded(of_torch=False):
    return [entry for entry in surface.recorded() if entry.startswith(surface.TORCH) == of_torch]


def is_in_order(names, among):
    rest = iter(among)
    return all(name in rest for name in names)


def still_holds(entry, today):
    if entry in today:
        return True
    # New fields may stand between the recorded ones. The parameters' lines hold the positions.
    if found := re.fullmatch(r"(.* has the fields )(.*)", entry):
        now = (each.removeprefix(found[1]) for each in today if each.startswith(found[1]))
        return is_in_order(found[2].split(), next(now, "").split())
    # One of `**options` may become a parameter of its own.
    if found := re.fullmatch(r"(.* keyword, )optional", entry):
        return any(each.startswith(f"{found[1]}default") for each in today)
    if found := re.fullmatch(r"(.* keyword, )required", entry):
        return any(each.startswith(f"{found[1]}default") for each in today)
    return False


def subject(entry):
    return re.split(r"\(| is | has | takes ", entry)[0]


def check_compatible(listed, today):
    lost = [entry for entry in listed if not still_holds(entry, today)]
    assert not lost, "Users rely on these:\n" + "\n".join(lost)

    subjects = set(map(subject, listed))
    new = [entry for entry in today if entry not in listed and subject(entry) in subjects]
    required = [entry for entry in new if re.search(r", required$| at position \d+$", entry)]
    assert not required, "A new parameter needs a default:\n" + "\n".join(required)


def test_what_was_public_still_is(today):
    assert recorded()
    check_compatible(recorded(), today)


@pytest.mark.xdist_group("torch")
def test_the_dataset_for_torch_keeps_its_methods():
    if not find_spec("torch"):
        unavailable("torch is not installed")
    assert recorded(of_torch=True)
    check_compatible(recorded(of_torch=True), surface.torch_entries())


def test_nothing_becomes_public_unrecorded(today):
    names = [entry for entry in today if re.match(r"\S+ exports |Dataset\.\w+ is ", entry)]
    unlisted = sorted(set(names) - set(recorded()))
    assert not unlisted, (
        "These are public, but not in the recorded list. Make them private or, to keep them for "
        "good, run `python -m tests.compatibility.make_fixtures --append`:\n" + "\n".join(unlisted)
    )
