"""Batch inference with a real model."""

import os
from pathlib import Path

import numpy
import pyarrow
import pytest
from pyarrow import parquet

import datafun as dfn
from tests.models import EMBEDDER, needs_model

TEXTS = ["A cat sleeps on the mat.", "Interest rates rose again.", "The kitten is napping."] * 50


class Embedder:
    def __init__(self, log):
        from transformers import AutoModel, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(EMBEDDER)
        self.model = AutoModel.from_pretrained(EMBEDDER).requires_grad_(False)
        with open(log, "a") as file:
            print(os.getpid(), file=file)

    def __call__(self, batch):
        tokens = self.tokenizer(batch["text"], padding=True, return_tensors="pt")
        mask = tokens["attention_mask"][..., None]
        vectors = (self.model(**tokens).last_hidden_state * mask).sum(1)
        return {**batch, "vector": (vectors / vectors.norm(dim=1, keepdim=True)).numpy()}


@pytest.mark.slow
def test_embedding_into_parquet_loads_the_model_once_a_process():
    needs_model(EMBEDDER)
    log = Path("loads.txt").absolute()
    rows = dfn.load([{"text": text} for text in TEXTS])
    embedded = rows.map_batches(dfn.per_worker(Embedder, log), 8, format="columns").parallel(2)
    embedded.write("vectors.parquet")

    loads = log.read_text().split()
    assert len(loads) == len(set(loads)) <= 2
    assert str(os.getpid()) not in loads
    table = parquet.read_table("vectors.parquet")
    assert table["text"].to_pylist() == TEXTS
    assert table.schema.field("vector").type == pyarrow.list_(pyarrow.float32())
    vectors = numpy.array(table["vector"].to_pylist())
    cat, rates, kitten = vectors[:3]
    assert cat @ kitten > cat @ rates + 0.3
    assert numpy.allclose(vectors[-3:], vectors[:3], atol=1e-4)
