import json
import os
import tarfile
from io import BytesIO
from itertools import islice

import datafun as dfn
from benchmarks import inputs

LENGTH = 512


def _documents(count):
    """Of 16 to 120 words."""
    events = inputs.events()
    for n in range(count):
        yield {"id": n, "text": ". ".join(each["text"] for each in islice(events, 2 + n % 14))}


def _as_shard(documents, path):
    with tarfile.open(path, "w") as shard:
        for document in documents:
            text = document["text"].encode()
            member = tarfile.TarInfo(f"{document['id']}.txt")
            member.size = len(text)
            shard.addfile(member, BytesIO(text))


def _summary(sequences):
    """It changes with any token that is lost or moved."""
    return sum(place * (tokens[0] + tokens[-1]) for place, tokens in enumerate(sequences, 1))


def _by_hand(path, encode):
    held = []
    with open(path) as file:
        for line in file:
            held += encode(json.loads(line)["text"]).ids
            while len(held) >= LENGTH:
                yield held[:LENGTH]
                held = held[LENGTH:]


def tokenizing_and_packing(bench):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # one core for everyone
    vocabulary = hf_hub_download("distilbert/distilgpt2", "tokenizer.json")
    encode = Tokenizer.from_file(vocabulary).encode
    count = bench.pick(8000, quick=1000)
    path, shard = str(bench.scratch / "documents.jsonl"), bench.scratch / "documents.tar"
    dfn.load(_documents(count)).write(path, progress=False)
    _as_shard(_documents(count), shard)

    ds = dfn.load(path).map(lambda row: encode(row["text"]).ids).pack(LENGTH)
    ours, loop = bench.race(lambda: _summary(ds), lambda: _summary(_by_hand(path, encode)))
    what = "tokenizing and packing"
    bench.cost(f"{what}: time over a hand-written loop's", ours / loop, at_most=1.15)
    for peer, data in ("hugging_face", path), ("webdataset", shard), ("grain", path):
        bench.beside(what, ours, f"{peer}_pack", data, vocabulary, LENGTH, at_least=1)


PARTS = [tokenizing_and_packing]
