"""The chains whose `to_torch()` states are stored. They are frozen."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import islice

import datafun as dfn
from tests.integrations.loaders import as_rank
from tests.stored import inputs, stored
from tests.stored.chains import four, numbers

# With loader workers, each of these has its shard put in another place.
CASES = {
    "files": lambda: four().map(abs),
    "list": numbers,
    "shuffle": lambda: four().shuffle(4),
    "repeat": lambda: four().shuffle(4).repeat(2),
    "concat": lambda: four().concat(numbers()),
    "interleave": lambda: four().interleave(numbers()),
    "prefetch": lambda: four().prefetch(2),
    "limit": lambda: four().limit(21).map(abs),
    "own shard": lambda: four().shard(2, 1),
    "row groups": lambda: dfn.load("a.parquet"),
    "parallel": lambda: four().map(abs).parallel(2),
    "parallel on threads": lambda: four().map(abs).parallel(2, ThreadPoolExecutor(2)),
    "parallel list on threads": lambda: numbers().map(abs).parallel(2, ThreadPoolExecutor(2)),
}
#: Each case with each number of workers. A loader's worker may not start processes.
LOADERS = [(name, 0) for name in CASES] + [(name, 2) for name in CASES if name != "parallel"]

#: Since release 1.1: a case, a number of workers, a rank of three and `even`.
RANKS = [
    (name, workers, rank, even)
    for name, workers in [("shuffle", 0), ("shuffle", 2), ("list", 0), ("repeat", 2)]
    for rank in (0, 2)
    for even in (None, "pad", "drop")
]


def loader(name, workers, epoch=0, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    dataset = CASES[name]().to_torch(**options)
    dataset.set_epoch(epoch)
    return StatefulDataLoader(dataset, batch_size=2, collate_fn=list, num_workers=workers)


def resume_dataset(name, state):
    dataset = CASES[name]().to_torch()
    dataset.load_state_dict(state)
    return list(dataset)


def resume_loader(name, workers, state, **options):
    batches = loader(name, workers, **options)
    batches.load_state_dict(deepcopy(state))
    return list(batches)


def _dataset_states(name):
    dataset = CASES[name]().to_torch()
    dataset.set_epoch(1)
    states = [dataset.state_dict()]
    elements = iter(dataset)
    for _ in range(2):
        list(islice(elements, 5))
        states.append(dataset.state_dict())
    list(elements)
    return [(state, resume_dataset(name, state)) for state in states]


def _loader_state(name, workers, taken=3, **options):
    batches = loader(name, workers, epoch=1, **options)
    running = iter(batches)
    list(islice(running, taken))
    state = deepcopy(batches.state_dict())
    uninterrupted = list(running)
    rest = resume_loader(name, workers, state, **options)
    assert rest == uninterrupted, name
    return state, rest


def record():
    inputs.make_files()
    states = {}
    with warnings.catch_warnings(action="ignore"):
        for name, workers in LOADERS:
            states[name, workers] = _loader_state(name, workers)
        for name in CASES:
            states[name] = _dataset_states(name)
        for name, workers, rank, even in RANKS if stored.recording() != "1.0" else ():
            with as_rank(rank, 3):
                states[name, workers, rank, even] = _loader_state(name, workers, 1, even=even)
    stored.save("training", states)
