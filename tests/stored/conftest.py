import os
from contextlib import chdir

import pytest

from tests.stored import inputs
from tests.stored.chains import Given, fill_index


@pytest.fixture(scope="package")
def input_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with chdir(folder):
        inputs.make_files()
    return folder


@pytest.fixture
def among_inputs(input_folder, monkeypatch):
    monkeypatch.chdir(input_folder)


@pytest.fixture
def with_one_pool(among_inputs, monkeypatch):
    """A pool of processes is used again only in the same folder and environment."""
    monkeypatch.setenv("HOME", os.getcwd())
    monkeypatch.delenv("PYTEST_CURRENT_TEST")


@pytest.fixture
def local(among_inputs):
    return Given()


@pytest.fixture
def with_bucket(among_inputs, bucket):
    inputs.fill_bucket(bucket)
    return Given()


@pytest.fixture
def with_api(among_inputs, serve):
    with inputs.session_to(serve(inputs.answer)) as session:
        yield Given(session=session)


@pytest.fixture
def with_index(among_inputs, search_url):
    fill_index(search_url)
    return Given(search_url=search_url)
