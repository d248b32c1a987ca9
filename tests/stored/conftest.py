from contextlib import chdir

import pytest

from tests.stored import inputs


@pytest.fixture(scope="package")
def input_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with chdir(folder):
        inputs.make_files()
    return folder


@pytest.fixture
def among_inputs(input_folder, monkeypatch):
    monkeypatch.chdir(input_folder)
