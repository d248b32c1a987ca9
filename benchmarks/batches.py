import pyarrow.compute as pc
import pyarrow.parquet as pq

import datafun as dfn
from benchmarks import inputs


def with_tax(batch):
    return batch.append_column("tax", pc.multiply(batch["amount"], 0.2))


def by_hand(path, out, size):
    writer, rows = None, 0
    for batch in pq.ParquetFile(path).iter_batches(size):
        made = with_tax(batch)
        writer = writer or pq.ParquetWriter(out, made.schema)
        writer.write_batch(made)
        rows += len(made)
    writer.close()
    return rows


def arrow_batches(bench):
    path, out = inputs.parquet(bench, bench.pick(500_000, quick=50_000)), bench.scratch
    for size in 1024, 65_536:
        ds = dfn.load(path).map_batches(with_tax, size, format="arrow")
        ours, loop = bench.race(
            lambda ds=ds: ds.write(out / "ours.parquet", progress=False).rows,
            lambda size=size: by_hand(path, out / "loop.parquet", size),
            rounds=7,
        )
        label = f"Arrow map_batches of {size:,}, Parquet to Parquet: time over a pyarrow loop's"
        bench.cost(label, ours / loop, at_most=bench.pick(1.2, quick=None))


PARTS = [arrow_batches]
