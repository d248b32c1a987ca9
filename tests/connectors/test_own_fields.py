"""A config class of the user's may have a field that is named like a built-in option."""

from dataclasses import dataclass, field, make_dataclass

import pytest

import datafun as dfn
from tests.helpers import put

ROWS = {
    "text": ("a\n", "a"),
    "csv": ("n\n'1'\n", {"n": "'1'"}),
    "json": ("[1]", [1]),
    "jsonl": ("1\n", 1),
}
TAKEN = [
    *((id, name, "EU") for id in ROWS for name in ["where", "hive"]),
    ("text", "types", ("click",)),
    ("jsonl", "types", ("click",)),
    ("jsonl", "where", lambda record: False),
    ("json", "multiple", 3),
    ("csv", "quotechar", "'"),
    ("csv", "escapechar", "1"),
    ("csv", "skip_footer", 1),
]


def with_field(base, name, value):
    return make_dataclass(
        "Mine", [(name, object, field(default=value))], bases=(base,), kw_only=True
    )


@pytest.mark.parametrize(("id", "name", "value"), TAKEN)
def test_it_stays_the_users(id, name, value):
    text, element = ROWS[id]
    config = with_field(dfn.CONFIGS[id], name, value)(put("a", text))
    with pytest.warns(dfn.DatafunWarning, match=f"Mine declares '{name}'") as warned:
        ds = dfn.DATASETS[id](config=config)
        assert ds.collect() == [element]
    assert len(warned) == 1
    assert getattr(ds.config, name) == value


@pytest.mark.parametrize("is_dataclass", [False, True])
def test_so_does_an_attribute_a_method_or_a_property(is_dataclass):
    class Mine(dfn.CSVDatasetConfig):
        skip_footer = 1
        hive = property(lambda self: "warehouse")

        def where(self):
            return "EU"

    config = (dataclass(Mine) if is_dataclass else Mine)(put("a", "n\n1\n"))
    with pytest.warns(dfn.DatafunWarning, match="Mine declares"):
        assert dfn.CSVDataset(config).collect() == [{"n": "1"}]
    assert (config.skip_footer, config.hive, config.where()) == (1, "warehouse", "EU")
    config.skip_footer = 2
    config.skip_footer = 0
    assert config.skip_footer == 0


def test_in_a_class_that_has_no_built_in_base():
    config = with_field(dfn.Config, "where", "EU")(path=put("a", "1\n"))
    with pytest.warns(dfn.DatafunWarning, match="'where'"):
        assert dfn.JSONLinesDataset(config).collect() == [1]


def test_of_an_index():
    config = with_field(dfn.ELKDatasetConfig, "auth", "basic")(host="127.0.0.1", index="a")
    with pytest.warns(dfn.DatafunWarning, match="'auth'"):
        assert dfn.ELKDataset(config).config.auth == "basic"


def test_an_option_of_the_first_release_can_be_given_a_default():
    config = with_field(dfn.CSVDatasetConfig, "types", "infer")(put("a", "n\n1\n"))
    assert dfn.CSVDataset(config).collect() == [{"n": 1}]


def test_a_later_one_gets_its_default_as_the_warning_says():
    @dataclass
    class Totalled(dfn.CSVDatasetConfig):
        def __post_init__(self):
            self.skip_footer = 1

    assert dfn.CSVDataset(Totalled(put("a", "n\n1\ntotal\n"))).collect() == [{"n": "1"}]
