import argparse
import compileall
import json
import os
import platform
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import datafun as dfn
from benchmarks import chart
from benchmarks.comparing import compare
from benchmarks.harness import Bench, check_origin

AREAS = [
    "core",
    "files",
    "engines",
    "remote",
    "operators",
    "records",
    "batches",
    "parallel",
    "resume",
    "training",
    "jobs",
    "flows",
    "lakes",
    "media",
    "spreadsheets",
    "loading_elk",
    "loading_sql",
]


def arguments():
    parser = argparse.ArgumentParser(description="Run the benchmarks.")
    add = parser.add_argument
    add("areas", nargs="*", default=AREAS, help=", ".join(AREAS))
    add("--peers", help="a Python with benchmarks/peers.txt installed")
    add("--quick", action="store_true", help="use small inputs")
    add("--data", help="a folder in which to keep the inputs between runs")
    add("--beside", metavar="COMMIT", help="compare the working tree with that commit's package")
    add("--repeat", metavar="N", type=int, default=1, help="give each side N turns; keep its best")
    # How --beside runs each side.
    add("--save", type=Path, help=argparse.SUPPRESS)
    add("--keep-going", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.areas) - set(AREAS):
        parser.error(f"no such area: {', '.join(sorted(unknown))}")
    if given.peers and (given.quick or given.beside):
        parser.error("--quick and --beside run without --peers")
    if given.repeat < 1:
        parser.error("--repeat must be at least 1")
    if given.repeat > 1 and not given.beside:
        parser.error("--repeat needs --beside")
    return given


@contextmanager
def attempting(what, keep_going):
    """An earlier commit may lack a feature, which can fail in any way."""
    try:
        yield
    except Exception as error:
        if not keep_going:
            raise
        print(f"{what}: not run on the earlier commit: {error!r:.200}", file=sys.stderr)


def run_area(bench, area, keep_going):
    with attempting(area, keep_going):  # importing it may need the feature already
        for part in import_module(f"benchmarks.{area}").PARTS:
            with attempting(f"{area}.{part.__name__}", keep_going):
                part(bench)


def measure(given, data, scratch):
    check_origin(dfn.__file__)
    # As installing does. Compiling on import would count in times and peaks.
    compileall.compile_dir(dfn.__path__[0], quiet=1)
    bench = Bench(data, scratch, given.peers, given.quick)
    for area in given.areas:
        print(f"\n== {area}")
        run_area(bench, area, given.keep_going)
    print(f"\nMissed: {'; '.join(bench.missed) or 'nothing'}")
    if given.save:
        given.save.write_text(json.dumps([asdict(row) for row in bench.rows.values()]))
    elif not given.quick and {"core", "files"} <= set(given.areas):
        chart.draw(bench.rows)
        print(f"Drew {chart.PATH}")


def main():
    given = arguments()
    os.environ.update(NO_GCE_CHECK="true", HF_HUB_OFFLINE="1")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = Path(given.data or scratch).absolute()
        if given.beside:
            options = ["--data", data, *(["--quick"] if given.quick else [])]
            compare(given.beside, given.areas, given.repeat, options, scratch)
        else:
            measure(given, data, scratch)


if __name__ == "__main__":
    main()
