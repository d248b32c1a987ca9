from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def threads():
    """An executor that starts at once, and sees this process's `memory://`."""
    with ThreadPoolExecutor(2) as executor:
        yield executor
