import argparse
import os
import platform
import tempfile
from importlib import import_module
from pathlib import Path

import datafun as dfn
from benchmarks.harness import Bench, check_origin

AREAS = ["core", "files", "remote", "operators", "parallel", "resume", "jobs", "flows"]


def main():
    parser = argparse.ArgumentParser(description="Run the benchmarks.")
    parser.add_argument("areas", nargs="*", default=AREAS, help=", ".join(AREAS))
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--peers", help="a Python with benchmarks/peers.txt installed")
    mode.add_argument("--quick", action="store_true", help="use small inputs")
    parser.add_argument("--data", help="a folder in which to keep the inputs between runs")
    given = parser.parse_args()
    os.environ.update(NO_GCE_CHECK="true", HF_HUB_OFFLINE="1")
    check_origin(dfn.__file__)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(given.data or scratch), Path(scratch), given.peers, given.quick)
        for area in given.areas:
            print(f"\n== {area}")
            for part in import_module(f"benchmarks.{area}").PARTS:
                part(bench)
    print(f"\nMissed: {'; '.join(bench.missed) or 'nothing'}")


if __name__ == "__main__":
    main()
