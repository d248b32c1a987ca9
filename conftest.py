"""Set-up that the doctests share with the tests."""

import atexit
import os
import shutil
import tempfile

import pytest
from hypothesis import settings

import datafun

# Google's client would otherwise look for a cloud metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["STORAGE_EMULATOR_HOST"] = "http://127.0.0.1:9"
# And so would Amazon's. Hugging Face's is to stay off the network too.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_ACCESS_KEY_ID"] = os.environ["AWS_SECRET_ACCESS_KEY"] = "testing"
os.environ["AWS_DEFAULT_REGION"] = "us-east-1"
os.environ["AWS_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL_S3"] = "http://127.0.0.1:9"
os.environ["HF_HUB_OFFLINE"] = "1"
# Where `make models` put them. Each test has another home folder.
_CACHES = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
os.environ.setdefault("HF_HUB_CACHE", os.environ.get("HF_HOME", f"{_CACHES}/huggingface") + "/hub")

# The lock on a remote output is in the temporary folder, and the workers' emulators use like URLs.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp()
    os.chmod(tempfile.tempdir, 0o1777)  # as /tmp is, for servers that run as other users
    atexit.register(shutil.rmtree, tempfile.tempdir, ignore_errors=True)

# They import torch, which `make test` does not install, and have no examples.
collect_ignore_glob = ["datafun/*/torch_*.py", "datafun/*/*/torch_*.py", "tests/*/train.py"]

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
