import datafun as dfn
from tests.formats.memory import peak_memory
from tests.helpers import put


def test_a_crlf_across_two_blocks_is_one_line_end():
    assert dfn.load(put("a.txt", "x" * 65535 + "\r\ny")).map(len).collect() == [65535, 1]


def test_only_the_line_end_goes_unless_asked():
    path = put("a.txt", "  a \r\n\tb\n")
    assert dfn.load(path).collect() == ["  a ", "\tb"]
    assert dfn.load(path, strip=True).collect() == ["a", "b"]


def test_an_oversize_line_is_not_held_and_costs_only_itself():
    put("a.txt", "a\n" + "x" * 20_000_000 + "\r\nb\n")
    failures = []
    ds = dfn.load("a.txt", max_record_bytes=100_000, on_error=failures.append)
    assert ds.collect() == ["a", "b"]
    assert [failure.line for failure in failures] == [2]
    assert peak_memory(ds.count) < 2_000_000
