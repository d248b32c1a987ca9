"""The checkpoints of the stored chains, each at several positions."""

import time
from itertools import islice

from tests.stored import calls, chains, stored

#: They cannot be resumed.
_LEFT_OUT = {"elk in signed slices", "sample without a seed"}
CASES = {
    "1.0": chains.CASES,
    "1.1": chains.CASES | {n: make for n, make in calls.CASES.items() if n not in _LEFT_OUT},
}
#: A checkpoint holds its epoch, which seeds the shuffles.
EPOCHS = {
    "shuffle of files": 3,
    "shuffle under repeat": 2,
    "spilled shuffle": 1,
    "random_map with a seed": 2,
    "interleave, every option": 1,
}


def _checkpoint(name, ds, position):
    with ds.open(epoch=EPOCHS.get(name, 0)) as run:
        taken = list(islice(run, position))
        if "prefetch" in name:
            time.sleep(0.05)  # for its thread to get ahead
        return taken, stored.without_folder(run.state_dict())


def _checkpoints(name, make, given):
    whole = list(make(given).open(epoch=EPOCHS.get(name, 0)))
    count = len(whole)
    # One past the last is a run that has seen its end.
    positions = {0, min(1, count), count // 3, count * 5 // 6, count + 1}
    found = {}
    for position in sorted(positions):
        taken, state = _checkpoint(name, make(given), position)
        resumed = chains.resume(name, given, state, make)
        if taken + resumed["elements"] != whole:
            print(f"{name}: the release does not resume exactly after {position}")
        found[position] = state, resumed
    return found


def record():
    cases = CASES[stored.recording()]
    with chains.served() as given:
        found = {name: _checkpoints(name, make, given) for name, make in cases.items()}
    stored.save("checkpoints", found)
