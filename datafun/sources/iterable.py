from datafun.builtin import IterableDataset as IterableDataset
