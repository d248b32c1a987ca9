"""Has a release itself write its fixtures, in `tests/fixtures/release-*`.

    python -m tests.stored.make_fixtures RELEASE [AREA ...]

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

from tests.stored.stored import RELEASES, files_in, folder

ROOT = Path(__file__).parent.parent.parent
#: Modules beside this one. Each holds its cases, and a `record` that stores them.
_BOTH = ["inputs", "objects", "datasets", "checkpoints", "training", "writes", "caches", "hashes"]
AREAS = {
    "1.0": [*_BOTH, "begun"],
    "1.1": [*_BOTH, "cache_keys", "comparing", "iterables", "outputs", "programs", "services"],
}
AREAS["1.1"].append("found")
AREAS["1.1"].append("tables")
AREAS["1.0"].append("reshaped")
AREAS["1.1"].append("reshaped")
AREAS["1.1"].append("shapes")


def unpack(release, into):
    archive = subprocess.check_output(["git", "archive", RELEASES[release], "datafun"], cwd=ROOT)
    with tarfile.open(fileobj=BytesIO(archive)) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(into)
    # A stored traceback would name this machine's files. Worker processes read this too.
    (into / "sitecustomize.py").write_text("import sys\nsys.tracebacklimit = 0\n")


def run_release(release, areas):
    with TemporaryDirectory() as temporary:
        home = Path(temporary).resolve()
        package = home / "release"
        unpack(release, package)
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(package), str(ROOT)]),
            "HOME": str(home),
            # Google's client would otherwise look for a cloud metadata server.
            "NO_GCE_CHECK": "true",
            "STORAGE_EMULATOR_HOST": "http://127.0.0.1:9",
        }
        command = [sys.executable, "-m", __spec__.name, "--package", package, release, *areas]
        subprocess.run(command, cwd=home, env=environment, check=True)
        refuse_paths(release, [home, ROOT, sys.prefix, sys.base_prefix])


def record(release, package, areas):
    import datafun

    assert Path(datafun.__file__).is_relative_to(package), datafun.__file__
    assert datafun.__version__ == f"{release}.0", datafun.__version__
    folder(release).mkdir(exist_ok=True)
    try:
        for area in areas:
            os.mkdir(area)
            with chdir(area):
                import_module(f"tests.stored.{area}").record()
            print("recorded", area)
    finally:
        del sys.tracebacklimit  # this script's own errors need their frames


def refuse_paths(release, paths):
    for name, content in files_in(folder(release)).items():
        for path in paths:
            if os.fsencode(path) in content:
                sys.exit(f"{name} holds {path}, a path of this machine")


def main():
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("release", choices=RELEASES)
    parser.add_argument("areas", nargs="*", metavar="AREA", help="by default, all")
    parser.add_argument("--package", help=SUPPRESS)
    given = parser.parse_args()
    if given.package:
        record(given.release, given.package, given.areas)
    else:
        run_release(given.release, given.areas or AREAS[given.release])


if __name__ == "__main__":
    main()
