"""The name that release 1.1 gave to the cache on disk of each stored chain.

A name hashes the fields of the steps, the names of the classes that they hold, and the module,
name and bytecode of datafun's own functions in them. If it changes, users' caches are made again.
"""

import json
import platform
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.stored import chains, inputs, stored
from tests.stored.datasets import CASES_1_1

FIXTURE = stored.folder("1.1") / "cache-keys.json"
#: Their names hold the version of another package.
_LEFT_OUT = {"pandas", "polars", "arrow", "arrow batch", "merge with a table"}
#: Their functions name the module `dfn`, which 1.1 hashes another way when it is not installed.
_LEFT_OUT |= {"then", "then with state", "a node with an argument"}
_LEFT_OUT |= {"an object that holds its datasets"}
#: `load` refuses a dict.
_LEFT_OUT |= {"keys of a dict"}
#: A path alone now gives the items of a JSON array, so their caches must be made again.
_LEFT_OUT |= {"json", "json files"}
#: Their lines are no longer stripped.
_LEFT_OUT |= {"text", "subclass of text", "long text", "folder", "list of paths", "parallel folder"}
CASES = [name for name in CASES_1_1 if name not in _LEFT_OUT]


def name_of_cache(name, given):
    with (
        TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        stored.in_one_place(),
        inputs.at_one_address(given.search_url) as url,
    ):
        ds = CASES_1_1[name](replace(given, failures=[], search_url=url))
        ds.cache(path=folder, version=1).count()
        [file] = Path(folder).glob("*.cache")
        return file.name


def record():
    with chains.served() as given:
        names = {name: name_of_cache(name, given) for name in CASES}
    recorded = {"python": platform.python_version(), "names": names}
    FIXTURE.write_text(json.dumps(recorded, indent=1) + "\n")
