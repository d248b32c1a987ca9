"""Runs these benchmarks on an earlier commit's package and on the working tree's, in turn."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import LABEL_WIDTH, ROOT, Row

TOLERANCE = 0.1


@dataclass
class Side:
    name: str
    root: Path
    options: list
    #: The best row so far under each label, in the area being run.
    best: dict = field(default_factory=dict)

    def run(self, area, saved):
        command = [sys.executable, "-m", "benchmarks", area, "--save", saved, *self.options]
        env = {**os.environ, "PYTHONPATH": str(self.root)}  # ahead of an installed datafun
        done = subprocess.run(command, cwd=self.root, env=env, stdout=subprocess.DEVNULL)
        if done.returncode:
            sys.exit(f"The {area} benchmarks failed on {self.name}")
        for fields in json.loads(saved.read_text()):
            row = Row(**fields)
            if row.label not in self.best or worsening(self.best[row.label], row) < 0:
                self.best[row.label] = row


def worsening(before, after):
    """By what share of `before` the figure is worse. Below 0, it is better."""
    growth = after.value / before.value - 1
    return -growth if after.higher_is_better else growth


def unpack(commit, folder):
    """The commit's package beside today's benchmarks, so that all they start imports that one."""
    archive = subprocess.run(
        ["git", "archive", commit, "datafun"], cwd=ROOT, stdout=subprocess.PIPE
    )
    if archive.returncode:
        sys.exit(f"Cannot take the datafun package from {commit}")
    folder.mkdir()
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    for name in "benchmarks", "tests":
        shutil.copytree(ROOT / name, folder / name)
    return folder


def print_rows(earlier, current):
    """Gives the labels of the rows that have got worse."""
    worse = []
    for label, after in current.best.items():
        before = earlier.best.get(label)
        shown = f"{before.value:.3g}" if before else "absent"
        direction = "higher" if after.higher_is_better else "lower"
        line = f"{label:<{LABEL_WIDTH}}{shown:>10}{after.value:>10.3g}  {direction}"
        if before and worsening(before, after) > TOLERANCE:
            line += f"  WORSE by {worsening(before, after):.0%}"
            worse.append(label)
        print(line, flush=True)
    return worse


def compare(commit, areas, repeat, options, scratch):
    root = unpack(commit, scratch / "earlier")
    worse = []
    for area in areas:
        earlier = Side(commit, root, [*options, "--keep-going"])
        current = Side("the working tree", ROOT, options)
        print(f"\n== {area:<{LABEL_WIDTH - 3}}{commit[:9]:>10}{'now':>10}  better", flush=True)
        turns = [earlier, current]
        for _ in range(repeat):
            for side in turns:
                side.run(area, scratch / "rows.json")
            turns.reverse()  # so that neither always finds the caches warm
        worse += print_rows(earlier, current)
    print(f"\nWorse by more than {TOLERANCE:.0%}: {'; '.join(worse) or 'nothing'}")
