from contextlib import nullcontext

import pytest
from s3fs import S3FileSystem

import datafun as dfn
from tests.helpers import message
from tests.servers.s3 import Gate


@pytest.fixture
def gate(s3, serve, monkeypatch):
    gate = Gate(s3.client.meta.endpoint_url)
    url = serve(gate).url
    for name in "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3":
        monkeypatch.setenv(name, url)
    S3FileSystem.clear_instance_cache()  # an instance keeps the endpoint that it first saw
    yield gate
    S3FileSystem.clear_instance_cache()


def new_records(s3, state):
    with dfn.Incremental(f"{s3.url}/{state}") as new:
        return dfn.load(s3.url + "/team/in/*.jsonl").pipe(new).collect()


def test_a_state_that_cannot_be_read_is_no_first_run(s3, gate):
    s3.put("team/in/a.jsonl", "1\n")
    assert new_records(s3, "a.state") == [1]
    gate.denies = lambda request: request.path.endswith("/a.state") and request.method != "PUT"
    with pytest.raises(PermissionError, match=r"cannot read s3://.*a\.state"):
        new_records(s3, "a.state")


@pytest.mark.parametrize("path", ["in/b/x.jsonl", "in/b", "in/b/*.jsonl", "in/*/x.jsonl"])
def test_what_is_forbidden_is_not_missing(s3, gate, path):
    s3.put("in/a/x.jsonl", "1\n")
    s3.put("in/b/x.jsonl", "2\n")
    gate.denies = lambda request: "in/b" in request.path + request.query.get("prefix", "")
    with pytest.raises(PermissionError):
        dfn.load("jsonl", f"{s3.url}/{path}", missing_ok=True).collect()
    assert dfn.load(s3.url + "/in/a*/x.jsonl").collect() == [1]


def test_rights_to_a_prefix_are_enough(s3, gate):
    def denies(request):
        key = request.path.removeprefix(f"/{s3.name}").lstrip("/")
        if key:  # S3 does not tell such a user that a key is absent
            return request.method == "HEAD" and key not in s3.keys()  # noqa: SIM118
        return not request.query.get("prefix", "").startswith("team/")

    gate.denies = denies
    dfn.load([1, 2]).write(s3.url + "/team/in/{part}.jsonl", rows_per_file=1)
    assert dfn.load("jsonl", s3.url + "/team/in").collect() == [1, 2]
    assert [new_records(s3, "team/a.state") for _ in range(2)] == [[1, 2], []]


@pytest.mark.parametrize("resume", [False, True], ids=["plain", "resumable"])
def test_a_write_over_its_input_that_fails_among_its_renames_loses_nothing(s3, gate, resume):
    def write():
        ds = dfn.load(s3.url + "/*.jsonl").filter(lambda n: n < 4).sort(reverse=True)
        ds.write(s3.url + "/{part}.jsonl", rows_per_file=1, resume=resume)

    dfn.load([1, 2, 3, 4]).write(s3.url + "/{part}.jsonl", rows_per_file=1)
    gate.denies = lambda request: request.method == "PUT" and request.path.endswith("/000001.jsonl")
    with pytest.raises(dfn.ServiceError, match=r"may be a mix.*1 of its 3 renamed.*Mend the"):
        write()
    with pytest.raises(dfn.DatafunError, match="renamed"):
        write()
    gate.allow_all()
    with nullcontext() if resume else pytest.raises(dfn.RunError, match="now finished"):
        write()
    assert dfn.load(s3.url + "/*.jsonl").collect() == [3, 2, 1]
    assert [key for key in s3.keys() if key.startswith(".")] == [".datafun/part.jsonl.manifest"]  # noqa: SIM118


def test_without_the_right_to_delete_the_output_stays_as_it_was(s3, gate):
    dfn.load([1, 2]).write(s3.url + "/{part}.jsonl", rows_per_file=1)
    gate.denies = lambda request: request.method == "DELETE"
    with pytest.raises(PermissionError) as raised:
        dfn.load([7, 8]).write(s3.url + "/{part}.jsonl", rows_per_file=1)
    assert "is as it was" in message(raised)
    assert dfn.load(s3.url + "/*.jsonl").collect() == [1, 2]
