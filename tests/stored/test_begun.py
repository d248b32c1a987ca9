"""One output does not hold records of two shapes."""

import pytest

from tests.stored import begun, stored


@pytest.mark.parametrize("name", begun.CASES)
def test_a_run_goes_on_with_the_records_that_it_began_with(name):
    state, then = stored.load("begun", name)
    assert begun.rest(name, state) == then


def test_a_new_run_has_todays_records():
    assert begun.lake().take(1) == [{"n": 5, "m": 0, "day": "1"}]
    assert begun.frame().collect()[-1] == {"n": 2, "x": None}
