"""The method `cache`, which checks its arguments and makes the step."""

import re
from os import PathLike
from typing import TYPE_CHECKING

from datafun.engine.fluent import Fluent, T
from datafun.errors import warn
from datafun.operators.cache.disk import disk_cache
from datafun.operators.cache.memory import Cache

if TYPE_CHECKING:
    from datafun.dataset import Dataset

_PATH = re.compile(r"[/\\]|^[.~]|\.(jsonl?|csv|parquet|arrow|pkl|pickle|db|cache)$")


class CacheMethods(Fluent[T]):
    def cache(
        self,
        name: str = "cache",
        *,
        path: str | PathLike[str] | None = None,
        version: str | int | None = None,
    ) -> "Dataset[T]":
        """Keep the elements, in memory or on disk, so that the earlier steps run only once.

        A cache in memory does not copy its elements, so do not change them in place. A cache on
        disk also serves other processes and later runs. It is made again when the earlier steps,
        their input files, their functions' code or `version` change.

        Args:
            name: The step's name in errors, summaries and diagrams.
            path: A local folder to keep the elements in, in place of memory. They are pickled, so
                use only a folder that you trust.
            version: With `path`, a text or number that you change when the data changes. It is
                required after a source whose changes cannot be seen, such as a query, an API or a
                generator.

        Example:
            >>> once = dfn.load(iter([1, 2])).cache()
            >>> once.collect(), once.collect()
            ([1, 2], [1, 2])
            >>> dfn.load(range(3)).map(str).cache(path="texts").collect()
            ['0', '1', '2']
        """
        if path is not None:
            return self._from(disk_cache(self._plan, path, version, name))
        if version is not None:
            raise ValueError("version= is for a cache on disk. Give path= too.")
        if isinstance(name, PathLike) or _PATH.search(str(name)):
            warn(
                f"cache() keeps its elements in memory, and {str(name)!r} is only the step's name. "
                f"To keep them on disk, give path={str(name)!r}."
            )
        return self._from(Cache(inputs=(self._plan,), name=name))
