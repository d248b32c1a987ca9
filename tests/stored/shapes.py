"""Typed writes of records that are past today's limits, as a release began them."""

import os
from contextlib import chdir, suppress
from functools import reduce

import datafun as dfn
from tests.stored import stored

FORMATS = ["parquet", "arrow", "avro"]
ROWS = 1100


def deep(n):
    return {"n": n, "v": reduce(lambda inner, _: {"a": inner}, range(52), n)}


def new_keys(n):
    return {"n": n, "v": {f"k{n}": n}}


def new_fields(n):
    return {"n": n, f"k{n}": n}


#: How each case makes a record, and how many it has.
CASES = {"deep": (deep, 4), "new keys": (new_keys, ROWS), "new fields": (new_fields, ROWS)}


def write(name, format, watch):
    make, rows = CASES[name]
    records = dfn.load(range(rows)).tap(watch).map(make)
    return records.write("{part}." + format, resume=True, checkpoint_every=0)


def record():
    found = {}
    for name in CASES:
        for format in FORMATS:
            key = f"{name} {format}"
            os.mkdir(key)
            with chdir(key):
                with suppress(ZeroDivisionError):
                    write(name, format, lambda n: 1 / (2 - n))
                found[key] = stored.files_in(".")
    stored.save("shapes", found)
