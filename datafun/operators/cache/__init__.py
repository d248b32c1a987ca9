"""`cache`, in memory or on disk. `method.py` chooses between them.

In memory: `memory.py` is the step, and `store.py` what it keeps.
On disk: `disk.py` is the step, `visit.py` one run's use of it, and `fill.py` the pass that writes
it. `key.py` names it, and `folder.py` locks and deletes it. `file.py`, `frames.py` and `columns.py`
fix its bytes.
"""
