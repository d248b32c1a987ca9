"""A run that release 1.1 began compares and pairs its elements as it did."""

import pytest

from tests.stored import comparing, stored


@pytest.mark.parametrize("name", comparing.CASES)
def test_it_gives_the_rest_that_it_would_have_given(name):
    state, rest = stored.load("comparing", name, "1.1")
    assert rest
    assert list(comparing.CASES[name]().open(state)) == rest
