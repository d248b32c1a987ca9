import pytest

import datafun as dfn
from tests.helpers import put
from tests.servers.web import Reply


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("s{008..010}", ["s008", "s009", "s010"]),
        ("s{8..10}", ["s8", "s9", "s10"]),
        ("s{0..10}", [f"s{n}" for n in range(11)]),
        ("s{2..01}", ["s02", "s01"]),
        ("{1..2}/{3..4}", ["1/3", "1/4", "2/3", "2/4"]),
    ],
)
@pytest.mark.parametrize("root", ["", "local://"])
def test_a_range_expands_as_in_a_shell(root, pattern, names):
    for name in [*names, "s11"]:
        put(f"{name}.txt", name)
    assert dfn.load(f"{root}{pattern}.txt").collect() == names


def test_a_range_goes_with_wildcards_folders_and_buckets(bucket):
    for n in range(3):
        put(f"d{n}/a.txt", str(n))
        bucket.put(f"{n}.txt", str(n))
    for path in "d{1..2}/*.txt", "d{1..2}/", "gs://data/{1..2}.txt":
        assert dfn.load(path).collect() == ["1", "2"]


def test_a_missing_one_raises_before_any_is_read():
    put("0.txt", "a"), put("2.txt", "c")
    with pytest.raises(dfn.NoFilesError, match=r"No file matches 1\.txt"):
        dfn.load("{0..2}.txt").take(1)
    assert dfn.load("{0..2}.txt", missing_ok=True).collect() == ["a", "c"]


def test_a_file_of_that_very_name_wins():
    put("0.txt", "a"), put("1.txt", "b")
    assert dfn.load(put("{0..1}.txt", "own")).collect() == ["own"]


@pytest.mark.parametrize("pattern", ["{0..99999999999999999999}", "{0..999}{0..1000}"])
def test_a_huge_range_is_refused(pattern):
    with pytest.raises(ValueError, match="over 1,000,000 paths"):
        dfn.load(f"{pattern}.txt", missing_ok=True).collect()


def test_a_web_address_expands(serve):
    server = serve(
        lambda request: Reply(request.path.encode(), 404 if "3" in request.path else 200)
    )
    assert dfn.load(server.url + "/{01..02}.txt?a=b").collect() == ["/01.txt", "/02.txt"]
    with pytest.raises(dfn.NoFilesError, match=r"/3\.txt"):
        dfn.load(server.url + "/{2..3}.txt").collect()
