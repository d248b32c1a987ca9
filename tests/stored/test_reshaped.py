"""What a release stored is not read in another shape without a word."""

import json
from pathlib import Path

import pytest

import datafun as dfn
from tests.stored import reshaped, stored
from tests.stored.reshaped import AFFECTED, FORMATS, UNAFFECTED, lake, night

LAKES = [(release, format) for release in stored.RELEASES for format in FORMATS]


@pytest.fixture(autouse=True)
def among_files():
    reshaped.put_files()


def put_state(name):
    stored.put_files({"a.state": stored.load("reshaped", ("state", name), "1.1")})


def format_of_state():
    return json.loads(Path("a.state").read_text())["incremental"]


class TestIncremental:
    @pytest.mark.parametrize("name", AFFECTED)
    def test_reshaped_records_are_refused_and_the_remedies_work(self, name):
        make, remedy = AFFECTED[name]
        [(option, value)] = remedy.items()
        put_state(name)
        delivered = []
        refused = pytest.raises(dfn.CheckpointError, match=f"{option}={value}.*start=1")
        with refused, dfn.Incremental("a.state", by=reshaped.number) as new:
            dfn.load([{"n": 9}]).concat(make()).pipe(new).tap(delivered.append).count()
        assert (delivered, format_of_state()) == ([], 1)
        assert night(make(), "other.state", start=1) == make().collect()
        assert night(make(**remedy)) == []
        assert format_of_state() == 2

    @pytest.mark.parametrize("name", UNAFFECTED)
    def test_other_chains_give_what_is_new(self, name):
        put_state(name)
        late = [{"n": 1, "v": "late"}, {"n": 2, "v": "tie"}]
        found = night(UNAFFECTED[name]().concat(late))
        assert found == (late[1:] if name == "Parquet lake" else late)
        assert format_of_state() == 2

    def test_functions_run_once_if_the_files_are_read_as_before(self):
        put_state("plain")
        calls = []
        assert night(dfn.load("plain.csv").tap(calls.append)) == []
        assert len(calls) == 2

    def test_a_state_of_today_is_not_checked(self):
        night(lake("csv", hive=False))
        assert len(night(lake("csv"))) == 2

    def test_a_night_that_the_release_began_leaves_a_state_to_be_checked(self):
        checkpoint = stored.with_folder(stored.load("reshaped", "amid a night", "1.1"))
        assert night(lake("csv"), checkpoint=checkpoint) == [{"n": "1", "v": "b"}]
        with pytest.raises(dfn.CheckpointError, match="hive=False"):
            night(lake("csv"))
        assert night(lake("csv", hive=False)) == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("release", "name"), [*LAKES, ("1.1", "tar")])
def test_a_pickle_gives_what_it_gave(release, name):
    source, chain, then = stored.load("reshaped", ("pickles", name), release)
    assert source.collect() == chain.collect() == then


@pytest.mark.parametrize(("release", "format"), LAKES)
def test_a_run_resumes_with_hive_false_if_its_folders_gave_no_fields(release, format):
    state, rest = stored.with_folder(stored.load("reshaped", ("run", format), release))
    ds = lake(format, hive=False)
    if (release, format) == ("1.1", "parquet"):
        with pytest.raises(dfn.CheckpointError, match="hive"):
            ds.open(state)
        return
    with ds.open(state) as run:
        later = run.state_dict()
        assert list(run) == list(ds.open(later)) == rest
