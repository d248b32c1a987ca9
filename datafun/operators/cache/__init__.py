"""`cache`, in memory or on disk.

In memory: `memory.py` is the step, and `store.py` what it keeps.
On disk: `disk.py` is the step and one run's use of it, and `fill.py` the pass that writes it.
`key.py` names it, by way of `fingerprint.py`, and `folder.py` locks and deletes it. `file.py` and
`frames.py` fix its bytes.
"""
