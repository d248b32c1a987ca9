"""What release 1.1 stored of files in Azure still matches them."""

import pytest

from tests.servers import azure
from tests.stored import services, stored


@pytest.mark.parametrize("name", services.CHAINS)
def test_a_run_resumes(name):
    state, rest = stored.load("services", name, "1.1")
    with azure.containers(services.FILES):
        assert list(services.CHAINS[name]().open(state)) == rest


def test_incremental_knows_its_files():
    stored.put_files({"files.state": stored.load("services", "incremental", "1.1")})
    with azure.containers(services.FILES | {"box/c.txt": b"4\n"}):
        assert [services.new_lines(), services.new_lines()] == [["4"], []]
