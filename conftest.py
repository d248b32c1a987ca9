"""Set-up that the doctests share with the tests."""

import os

import pytest
from hypothesis import settings

import datafun

# Google's client would otherwise look for a cloud metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["STORAGE_EMULATOR_HOST"] = "http://127.0.0.1:9"

collect_ignore = ["datafun/outputs/torch_dataset.py"]  # it imports torch, and has no examples

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch, doctest_namespace):
    monkeypatch.chdir(tmp_path)
    doctest_namespace["dfn"] = datafun
    ids = set(datafun.DATASETS)
    yield
    for added in set(datafun.DATASETS) - ids:
        del datafun.DATASETS[added]
