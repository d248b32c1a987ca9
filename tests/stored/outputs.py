"""Writes whose files are named or published otherwise today, as a release began them."""

import os
from contextlib import chdir, suppress

import datafun as dfn
from tests.stored import stored

CASES = {
    "shard": lambda ds: (ds.shard(2, 1), {}),
    "absent column": lambda ds: (ds, {"columns": ["n", "note"]}),
}


def write(name, watch):
    ds, options = CASES[name](dfn.load(range(8)).tap(watch).map(lambda n: {"n": n}))
    return ds.write("{part}.jsonl", rows_per_file=2, resume=True, checkpoint_every=0, **options)


def record():
    found = {}
    for name in CASES:
        os.mkdir(name)
        with chdir(name):
            with suppress(ZeroDivisionError):
                write(name, lambda n: 1 / (5 - n))
            found[name] = stored.files_in(".")
    stored.save("outputs", found)
