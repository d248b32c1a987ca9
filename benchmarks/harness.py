"""Times contenders in turn, checks that their results agree, and prints ratios."""

import gc
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from operator import ge, le
from pathlib import Path
from time import perf_counter

HERE = Path(__file__).parent
ROOT = HERE.parent
LABEL_WIDTH = 80
# A child inherits its parent's ru_maxrss on Linux, so the peak is read from /proc.
_PEAK = """
import json, re
from time import perf_counter
import datafun as dfn
began = perf_counter()
{code}
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
print(json.dumps([peak, perf_counter() - began, dfn.__file__]))
"""


def check_origin(*files):
    """End the run unless each `datafun.__file__` is that of the package beside these benchmarks."""
    expected = (ROOT / "datafun").resolve()
    for file in files:
        if Path(file).parent.resolve() != expected:
            sys.exit(f"datafun was imported from {file}, not from {expected}")


@dataclass
class Row:
    label: str
    value: float
    higher_is_better: bool


class Bench:
    def __init__(self, data, scratch, peers, quick):
        data.mkdir(parents=True, exist_ok=True)
        self.data, self.scratch = data.absolute(), scratch
        self.peers = peers and os.path.abspath(peers)
        self.quick = quick
        self.rows = {}
        self.missed = []

    def pick(self, full, quick):
        """The size, number of rounds or target that suits this run. `None` is no target."""
        return quick if self.quick else full

    def race(self, *contenders, rounds=None):
        """Each contender's best time. The result that they share is kept in `self.result`."""
        rounds = rounds or self.pick(3, quick=7)
        best, results = [float("inf")] * len(contenders), []
        for _ in range(rounds):
            for i, contender in enumerate(contenders):
                gc.collect()
                began = perf_counter()
                results.append(contender())
                best[i] = min(best[i], perf_counter() - began)
        if any(result != results[0] for result in results):
            raise AssertionError(f"The results differ: {str(results)[:500]}")
        self.result, self.rounds = results[0], rounds
        return best

    def run_peer(self, *arguments):
        """In the scratch folder, where `import datafun` finds the peer and not this clone."""
        env = {**os.environ, "HF_HOME": str(self.scratch / "hf")}
        command = [self.peers, "-P", str(HERE / "peers.py"), *map(str, arguments)]
        done = subprocess.run(command, cwd=self.scratch, env=env, text=True, capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return json.loads(done.stdout.splitlines()[-1])

    def beside(self, what, ours, name, *arguments, at_least=None):
        """Compare the last race with a function of `peers.py`, given as many rounds."""
        if not self.peers:
            return
        seconds, result = self.run_peer(self.rounds, name, *arguments)
        if result != json.loads(json.dumps(self.result)):
            raise AssertionError(f"{name} gave {result}, not {self.result}")
        self.speed(f"{what}: speed over {name}", seconds / ours, at_least=at_least)

    def in_a_process(self, module, *arguments):
        """The seconds that a module prints for the last race's work, given as many rounds."""
        command = [sys.executable, "-m", module, *map(str, (self.rounds, *arguments))]
        seconds, result = json.loads(subprocess.check_output(command, cwd=ROOT))
        if result != self.result:
            raise AssertionError(f"{module} gave {result}, not {self.result}")
        return seconds

    @contextmanager
    def serving(self, name, *arguments):
        """The URL of a server in `servers.py`, run in a process of its own."""
        command = [sys.executable, "-m", "benchmarks.servers", name, *map(str, arguments)]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
            try:
                yield process.stdout.readline().decode().strip()
            finally:
                process.kill()

    def peak(self, code, rounds=1):
        """The least peak memory in MB, and the least seconds, of `code` in a new process."""
        command = [sys.executable, "-c", _PEAK.format(code=code)]
        outputs = [subprocess.check_output(command, cwd=ROOT) for _ in range(rounds)]
        peaks, seconds, origins = zip(*map(json.loads, outputs), strict=True)
        check_origin(*origins)
        return min(peaks), min(seconds)

    def speed(self, label, value, at_least=None):
        """Report a figure of which more is better."""
        self._report(Row(label, value, higher_is_better=True), at_least)

    def cost(self, label, value, at_most=None):
        """Report a figure of which less is better."""
        self._report(Row(label, value, higher_is_better=False), at_most)

    def _report(self, row, target):
        if row.label in self.rows:
            raise AssertionError(f"Two rows are labelled {row.label!r}")
        self.rows[row.label] = row
        verdict = "" if target is None else self._judge(row, target)
        print(f"{row.label:<{LABEL_WIDTH}}{row.value:>9.3g}  {verdict}", flush=True)

    def _judge(self, row, target):
        sign, meets = (">=", ge) if row.higher_is_better else ("<=", le)
        if meets(row.value, target):
            return f"({sign} {target}) met"
        self.missed.append(row.label)
        return f"({sign} {target}) MISSED"
