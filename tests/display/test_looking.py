import time
from datetime import date
from itertools import combinations
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import pytest

import datafun as dfn
from tests.helpers import put, traced_bytes

HOSTILE = '<script>"$a$" --> ]'


def texts(path):
    return [each.text for each in ElementTree.parse(path).iterfind(".//{*}text")]


def test_a_group_is_one_box_until_it_is_opened():
    def tidy(ds):
        return ds.map(str.strip).filter(bool, name=HOSTILE)

    ds = dfn.load("absent.txt").pipe(tidy).zip(range(3))
    ds.visualize("a.svg")
    assert texts("a.svg") == ["text(absent.txt)", "tidy", "iterable(range)", "zip"]
    full = ds.visualize("a.svg", full=True)
    assert f"{HOSTILE}(bool)" in texts("a.svg")
    assert "subgraph" in full.mermaid
    assert "<script" not in full.mermaid + full._repr_html_()
    flow = dfn.Flow("A --[x]--> B --> [y]", {"A": ds})
    assert flow.visualize("a.html").mermaid.split("\n    ")[-2:] == [
        'n0 -->|"x"| n1',
        "n1 --> n2\n",
    ]
    assert "http" not in Path("a.html").read_text().replace("http://www.w3.org/2000/svg", "")
    assert "zip" in flow.visualize(full=True).mermaid
    with pytest.raises(ValueError, match=r"\.svg or \.html"):
        ds.visualize("a.png")


@pytest.mark.parametrize("seed", range(10))
def test_nothing_in_a_diagram_overlaps(seed):
    chance = Random(seed)
    names = [f"{'step' * chance.randint(1, 5)}{n}" for n in range(15)]
    arrows = ["-->", "--[a_long_label]-->"]
    text = " ".join(
        f"{chance.choice(names[:n])} {chance.choice(arrows)} {names[n]}"
        for n in [*range(1, 15)] * 2
    )
    dfn.Flow(text).visualize("a.svg")
    spans = [
        (float(each.get("x")), float(each.get("y")), len(each.text) * 4)
        for each in ElementTree.parse("a.svg").iterfind(".//{*}text")
    ]
    assert len(spans) > 15
    for (x1, y1, half1), (x2, y2, half2) in combinations(spans, 2):
        assert abs(y1 - y2) >= 30 or abs(x1 - x2) >= half1 + half2 + 12


def test_profile_gives_each_step_its_own_counts_and_time(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("datafun.engine.observers.perf_counter", lambda: clock[0])

    def taking(seconds):
        return lambda n: clock.append(clock.pop() + seconds)

    ds = (
        dfn.load(range(10))
        .tap(taking(1), "quick")
        .map(lambda n: 1 // (n % 5), on_error=bool)
        .parallel(2)
    )
    report = ds.repeat(2).tap(taking(5), "slow").batch(4).profile()
    assert [
        (row["step"], row["in"], row["out"], row["failures"], row["share"]) for row in report
    ] == [
        ("iterable", 20, 20, 0, 0),
        ("quick", 20, 20, 0, 0.2),
        ("map", 20, 16, 4, 0),
        ("parallel", 16, 16, 0, 0),
        ("repeat", 16, 16, 0, 0),
        ("slow", 16, 16, 0, 0.8),
        ("batch", 16, 4, 0, 0),
    ]
    assert "80%" in str(report)
    assert dfn.load(range(10**9)).profile(3)[0]["out"] == 3


def test_describe():
    rows = [
        {"n": 1, "t": HOSTILE, "d": date(2024, 1, 2)},
        {"n": 2.5, "t": HOSTILE},
        {"n": "x", "t": None},
        7,
    ]
    described = dfn.load(rows).describe()
    n = described["n"]
    assert (n["types"], n["missing"], n["min"], n["max"], n["mean"]) == (
        {"int": 1, "float": 1, "str": 1},
        1,
        1,
        2.5,
        1.75,
    )
    assert (described["t"]["missing"], described["t"]["most_common"]) == (2, [(HOSTILE, 2)])
    assert described["d"]["max"] == date(2024, 1, 2)
    assert described["(element)"]["mean"] == 7
    assert "<script" not in described._repr_html_()
    assert list(dfn.load(rows).describe(1)) == ["n", "t", "d"]


def test_describe_is_bounded():
    code = "dfn.load(range({})).map(lambda n: str(n if n % 10 else 0).zfill(100)).describe()"
    _, peak = traced_bytes(code.format(10), code.format(40_000))  # the first one imports
    assert peak < 2e6
    described = eval(code.format(40_000))
    assert described["(element)"]["most_common"][0] == ("0" * 100, 4000)
    assert "at least" in str(described)


@pytest.mark.parametrize(
    "source", [lambda: range(4), lambda: put("a.txt", ("x" * 65535 + "\n") * 4)]
)
def test_progress_in_a_loop_shows_the_share_read(source, capsys):
    for n, _ in enumerate(dfn.load(source()).filter(str).progress()):
        if n == 1:
            time.sleep(0.05)
            break
    last = capsys.readouterr().err.strip().split("\r")[-1]
    assert " 50%" in last
    assert "2 elements" in last
