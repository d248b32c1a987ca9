"""What release 1.0 cached is not fetched again."""

import pytest

from tests.stored import caches, inputs, stored


@pytest.mark.parametrize("name", caches.FROM_API)
def test_no_page_is_requested(name, serve):
    files, elements = stored.load("caches", name)
    stored.put_files(files)
    server = serve(inputs.answer)
    with inputs.session_to(server) as session:
        assert caches.read_api(name, session, folder=".") == elements
    assert server.requests == []


@pytest.mark.parametrize("name", caches.FROM_BUCKET)
def test_no_object_is_downloaded(name, bucket):
    files, elements = stored.load("caches", name)
    stored.put_files(files)
    inputs.fill_bucket(bucket)
    assert caches.read_bucket(name, folder=".") == elements
    assert [each.path for each in bucket.server.requests if "/download/" in each.path] == []
