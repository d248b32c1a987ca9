"""What a release cached is not fetched again."""

import pytest

from tests.stored import caches, inputs, stored


@pytest.mark.slow
@pytest.mark.parametrize("release", stored.RELEASES)
@pytest.mark.parametrize("name", caches.FROM_API)
def test_no_page_is_requested(name, release, serve):
    files, elements = stored.load("caches", name, release)
    stored.put_files(files)
    server = serve(inputs.answer)
    with inputs.session_to(server) as session:
        assert caches.read_api(name, session, folder=".") == elements
    assert server.requests == []


@pytest.mark.slow
@pytest.mark.parametrize("release", stored.RELEASES)
@pytest.mark.parametrize("name", caches.FROM_BUCKET)
def test_no_object_is_downloaded(name, release, bucket):
    files, elements = stored.load("caches", name, release)
    stored.put_files(files)
    inputs.fill_bucket(bucket)
    assert caches.read_bucket(name, folder=".") == elements
    assert [each.path for each in bucket.server.requests if "/download/" in each.path] == []
