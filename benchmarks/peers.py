"""The same work in other libraries. Runs in their environment; prints seconds and result."""

import json
import os
import sys
import time
from itertools import islice
from time import perf_counter


def _chain(ds):
    return (
        ds.map(lambda x: x + 1)
        .filter(lambda x: x % 3 != 0)
        .map(lambda x: x * 2)
        .filter(lambda x: x % 5 != 0)
    )


def _total(records):
    return sum(int(record["amount"]) for record in records if record["status"] == "ok")


def streamable_chain(n):
    from streamable import stream

    return lambda: sum(_chain(stream(range(int(n)))))


def datafun_0_7_chain(n):
    import datafun

    return lambda: sum(_chain(datafun.load(range(int(n)))))


def datafun_0_7_total(kind, path):
    import datafun

    ds = datafun.load(kind, path=path).filter(lambda r: r["status"] == "ok")
    return lambda: sum(ds.map(lambda r: int(r["amount"])))


def petl_total(kind, path):
    import petl

    table = petl.fromcsv(path) if kind == "csv" else petl.fromjson(path, lines=True)
    return lambda: sum(map(int, table.selecteq("status", "ok").values("amount")))


def dask_bag_total(kind, path):
    import dask.bag

    blocksize = None if path.endswith(".gz") else "16MB"
    records = dask.bag.read_text(path, blocksize=blocksize).map(json.loads)
    amounts = records.filter(lambda r: r["status"] == "ok").pluck("amount")
    return lambda: amounts.sum().compute(scheduler="synchronous")


def hugging_face_total(kind, path):
    import datasets

    loader = "csv" if kind == "csv" else "json"
    return lambda: _total(
        datasets.load_dataset(loader, data_files=path, split="train", streaming=True)
    )


def _by_country(rows):
    return sorted([country, total] for country, total in rows)


def petl_group_by(path):
    import petl

    table = petl.wrap(list(petl.fromjson(path, lines=True)))
    return lambda: _by_country(table.aggregate("country", sum, "amount").data())


def dask_bag_group_by(path):
    import dask.bag

    records = dask.bag.from_sequence(_loaded(path), npartitions=1)
    totals = records.foldby("country", lambda total, r: total + r["amount"], 0, int.__add__, 0)
    return lambda: _by_country(totals.compute(scheduler="synchronous"))


def _loaded(path):
    with open(path) as file:
        return list(map(json.loads, file))


def petl_merge(path, users):
    import petl

    left, right = (petl.wrap(list(petl.fromjson(each, lines=True))) for each in (path, users))
    return lambda: sum(left.hashjoin(right, key="id").values("age"))


def dask_bag_merge(path, users):
    import dask.bag

    pairs = dask.bag.from_sequence(_loaded(path), npartitions=1).join(
        _loaded(users), lambda r: r["id"]
    )
    ages = pairs.map(lambda pair: {**pair[1], **pair[0]}).pluck("age")
    return lambda: ages.sum().compute(scheduler="synchronous")


def petl_sort(path):
    import petl

    ids = petl.fromjson(path, lines=True).sort("user", buffersize=15_000).values("id")
    return lambda: sum(place * id for place, id in enumerate(ids))


def petl_join(path):
    import petl

    left, right = petl.fromjson(path, lines=True), petl.fromjson(path, lines=True)
    joined = left.join(right, key="user", rprefix="r_", buffersize=15_000)
    return lambda: sum(joined.values("r_amount"))


def _wait(n):
    time.sleep(0.01)
    return n


def streamable_waits(n):
    from streamable import stream

    return lambda: sum(stream(range(int(n))).map(_wait, concurrency=32))


def dask_bag_parallel_group_by(path):
    import dask.bag
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(2)
    records = dask.bag.read_text(path, blocksize="32MB").map(json.loads)
    ok = records.filter(lambda r: r["status"] == "ok")
    totals = ok.foldby("country", lambda total, r: total + r["amount"], 0, int.__add__, 0)
    dask.bag.range(4, 4).sum().compute(scheduler="processes", pool=pool)  # warms the pool
    return lambda: _by_country(totals.compute(scheduler="processes", pool=pool, chunksize=1))


def dlt_merge(path, url):
    """Into a table that holds every key already."""
    os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", DLT_DATA_DIR=os.path.abspath("dlt"))
    import dlt

    def records():
        with open(path) as file:
            while page := list(map(json.loads, islice(file, 5000))):
                yield page

    pipeline = dlt.pipeline(
        "events", destination=dlt.destinations.postgres(url), dataset_name="dlt"
    )

    def merge():
        # CSV is its fastest way into PostgreSQL, through COPY.
        options = {"write_disposition": "merge", "primary_key": "id", "loader_file_format": "csv"}
        pipeline.run(records(), table_name="events", **options)
        with pipeline.sql_client() as client:
            [row] = client.execute_sql(
                "select count(*), sum(amount), sum(length(text)) from events"
            )
        return list(map(int, row))

    if pipeline.first_run:
        merge()
    return merge


def _encoder(vocabulary):
    from tokenizers import Tokenizer

    encode = Tokenizer.from_file(vocabulary).encode
    return lambda text: encode(text).ids


def _summary(sequences):
    return sum(place * int(tokens[0] + tokens[-1]) for place, tokens in enumerate(sequences, 1))


def _packed(token_lists, length, held):
    """For those that have no such step of their own."""
    for tokens in token_lists:
        held += tokens
        while len(held) >= length:
            yield held[:length]
            del held[:length]


def hugging_face_pack(path, vocabulary, length):
    import datasets

    encode, held = _encoder(vocabulary), []

    def pack(batch):
        return {"ids": list(_packed(map(encode, batch["text"]), int(length), held))}

    ds = datasets.load_dataset("json", data_files=path, split="train", streaming=True)
    packed = ds.map(pack, batched=True, remove_columns=["id", "text"])
    return lambda: _summary(row["ids"] for row in packed)


def webdataset_pack(path, vocabulary, length):
    import webdataset

    encode = _encoder(vocabulary)
    ds = webdataset.WebDataset(path, shardshuffle=False).map(lambda r: encode(r["txt"].decode()))
    return lambda: _summary(ds.compose(lambda tokens: _packed(tokens, int(length), [])))


def grain_pack(path, vocabulary, length):
    """It has no reader of JSON Lines, so it is given the lines in memory."""
    import grain
    import numpy as np

    encode = _encoder(vocabulary)
    with open(path) as file:
        lines = grain.MapDataset.source(file.readlines())
    tokens = lines.map(lambda line: {"ids": np.array(encode(json.loads(line)["text"]))})
    in_turn = tokens.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    packed = grain.experimental.ConcatThenSplitIterDataset(
        in_turn, length_struct={"ids": int(length)}
    )
    # It pads the last one.
    return lambda: _summary(row["ids"] for row in packed if row["ids_segment_ids"][-1])


def _timed(name, *arguments):
    work = globals()[name](*arguments)  # anew each round: petl keeps what it has sorted
    began = perf_counter()
    result = work()
    return perf_counter() - began, result


if __name__ == "__main__":
    rounds = [_timed(*sys.argv[2:]) for _ in range(int(sys.argv[1]))]
    print(json.dumps(min(rounds, key=lambda timed: timed[0])))
