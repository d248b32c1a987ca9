"""One rank of a small training run: `python train.py RANK FOLDER STEP_TO_DIE_AT`.

It goes on from the folder's checkpoint, if there is one, and logs each step's loss.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from torch import distributed, nn
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import AutoTokenizer

import datafun as dfn

EPOCHS, SAVE_EVERY, LENGTH, WIDTH = 2, 5, 16, 8
#: Tokens are folded into so many, which keeps the model tiny.
CLASSES = 512


def drop_words(text, rng):
    return " ".join(word for word in text.split() if rng.random() > 0.1)


def batches_of(tokenizer):
    texts = dfn.load("corpus/*.jsonl").shuffle(20).map(lambda row: row["text"])
    tokens = texts.random_map(drop_words).map(lambda text: tokenizer(text + tokenizer.eos_token))
    dataset = tokens.pack(LENGTH + 1, "input_ids").map(torch.tensor).to_torch(even="drop")
    return StatefulDataLoader(dataset, batch_size=4, num_workers=2)


def train(rank, folder, killed_at):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(CLASSES, WIDTH), nn.Linear(WIDTH, CLASSES))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    batches = batches_of(AutoTokenizer.from_pretrained("distilbert/distilgpt2"))
    parts = {"model": model, "optimizer": optimizer, "batches": batches}
    checkpoint, first_epoch, step = folder / f"{rank}.pt", 0, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        first_epoch, step = saved["epoch"], saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    together = nn.parallel.DistributedDataParallel(model)
    for epoch in range(first_epoch, EPOCHS):
        batches.dataset.set_epoch(epoch)
        for batch in batches:
            tokens = batch % CLASSES
            loss = nn.functional.cross_entropy(together(tokens[:, :-1]).mT, tokens[:, 1:])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            with open(folder / f"{rank}.jsonl", "a") as log:
                print(json.dumps({"epoch": epoch, "step": step, "loss": loss.item()}), file=log)
            if step % SAVE_EVERY == 0:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save({"epoch": epoch, "step": step, **states}, checkpoint)
            if step == killed_at:
                distributed.barrier()
                os.killpg(os.getpid(), signal.SIGKILL)  # its own group, with its loader's workers


if __name__ == "__main__":
    rank, folder, killed_at = int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(1)
    meeting = (folder / f"meeting-{killed_at}").absolute().as_uri()
    distributed.init_process_group("gloo", meeting, world_size=2, rank=rank)
    train(rank, folder, killed_at)
    distributed.barrier()
    distributed.destroy_process_group()
