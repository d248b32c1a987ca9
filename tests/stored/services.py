"""Runs over files in Azure, whose names lacked their container in release 1.1."""

from itertools import islice
from pathlib import Path

import datafun as dfn
from tests.servers import azure
from tests.stored import stored

FILES = {"box/a.txt": b"1\n2\n", "box/b.txt": b"3\n"}
URL = "abfss://box@account/*.txt"
CHAINS = {
    "records": lambda: dfn.load("jsonl", URL, allowed_extensions=[".txt"]),
    "whole files": lambda: dfn.load("files", URL),
}


def new_lines():
    with dfn.Incremental("files.state") as new:
        return dfn.load(URL).pipe(new).collect()


def record():
    found = {}
    with azure.containers(FILES):
        for name, make in CHAINS.items():
            with make().open() as run:
                list(islice(run, 1))
                found[name] = run.state_dict(), list(run)
        new_lines()
    stored.save("services", found | {"incremental": Path("files.state").read_bytes()})
