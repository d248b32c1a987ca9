"""A run finishes with the files, and the records, that its release found."""

import pytest

from tests.stored import found, stored


@pytest.mark.parametrize("name", found.CASES)
def test_a_run_gives_the_rest_that_its_release_gave(name):
    state, then = stored.load("found", name, "1.1")
    assert then
    assert found.rest(name, state) == then
