"""Has release 1.0 itself write the fixtures in `tests/fixtures/release-1.0`.

    python -m tests.stored.make_fixtures [AREA ...]

It needs git, `make servers` and `make torch`. Run it after adding a case, never to make
a test pass.
"""

import os
import subprocess
import sys
import tarfile
from argparse import SUPPRESS, ArgumentParser
from contextlib import chdir
from importlib import import_module
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.stored.stored import FIXTURES, files_in

RELEASE = "0a342cd"
ROOT = Path(__file__).parent.parent.parent
#: Modules beside this one. Each holds its cases, and a `record` that stores them.
AREAS = [
    "inputs",
    "chains",
    "begun",
    "training",
    "writes",
    "caches",
    "objects",
    "datasets",
    "hashes",
]


def unpack_release(folder):
    archive = subprocess.check_output(["git", "archive", RELEASE, "datafun"], cwd=ROOT)
    with tarfile.open(fileobj=BytesIO(archive)) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    # A stored traceback would name this machine's files. Worker processes read this too.
    (folder / "sitecustomize.py").write_text("import sys\nsys.tracebacklimit = 0\n")


def run_release(areas):
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        release = folder / "release"
        unpack_release(release)
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(release), str(ROOT)]),
            "HOME": str(folder),
            # Google's client would otherwise look for a cloud metadata server.
            "NO_GCE_CHECK": "true",
            "STORAGE_EMULATOR_HOST": "http://127.0.0.1:9",
        }
        command = [sys.executable, "-m", __spec__.name, "--release", release, *areas]
        subprocess.run(command, cwd=folder, env=environment, check=True)
        refuse_paths([folder, ROOT, sys.prefix, sys.base_prefix])


def record(release, areas):
    import datafun

    assert Path(datafun.__file__).is_relative_to(release), datafun.__file__
    FIXTURES.mkdir(exist_ok=True)
    try:
        for area in areas:
            os.mkdir(area)
            with chdir(area):
                import_module(f"tests.stored.{area}").record()
            print("recorded", area)
    finally:
        del sys.tracebacklimit  # this script's own errors need their frames


def refuse_paths(paths):
    for name, content in files_in(FIXTURES).items():
        for path in paths:
            if os.fsencode(path) in content:
                sys.exit(f"{name} holds {path}, a path of this machine")


def main():
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"of {', '.join(AREAS)}")
    parser.add_argument("--release", help=SUPPRESS)
    given = parser.parse_args()
    if given.release:
        record(given.release, given.areas)
    else:
        run_release(given.areas or AREAS)


if __name__ == "__main__":
    main()
