import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def put(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def corpus(name):
    """Public data sets are kept beside the repository, not in it."""
    path = ROOT.parent / "shared" / "corpora" / name
    if not path.exists():
        pytest.skip("the public corpora are not beside this clone")
    return path


def unavailable(reason):
    """A missing server or extra is a skip on a laptop, and a failure in CI."""
    (pytest.fail if os.environ.get("DATAFUN_TEST_EVERYTHING") else pytest.skip)(reason)


def open_files():
    """The files below the test's folder that this process holds open."""
    if not os.path.isdir("/proc/self/fd"):
        pytest.skip("needs /proc")
    targets = []
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # it has been closed since it was listed
            targets.append(os.readlink(entry))
    return [target for target in targets if target.startswith(os.getcwd() + "/")]


def python(code, *args, **options):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def message(raised):
    return "\n".join([str(raised.value), *getattr(raised.value, "__notes__", [])])


class Spy:
    """The identity function, which remembers what it was given."""

    def __init__(self):
        self.seen = []

    def __call__(self, element):
        self.seen.append(element)
        return element


def peak_megabytes(code):
    """The peak memory of a new process that runs `code`, with `dfn` imported."""
    if not os.path.exists("/proc/self/status"):
        pytest.skip("needs /proc")
    peak = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1000"
    return float(python(f"import datafun as dfn\n{code}\nprint({peak})"))


def traced_bytes(*statements):
    """Each statement's peak of allocations. In a new process, as other tests leave busy threads."""
    code = f"""
import tracemalloc, datafun as dfn
for statement in {statements!r}:
    tracemalloc.start()
    exec(statement)
    print(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
"""
    return [int(line) for line in python(code).split()]


def slowly(n):
    time.sleep(0.03)
    return n


async def same(n):
    return n


def slow(*values, **options):
    """A case that `make test` leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)
