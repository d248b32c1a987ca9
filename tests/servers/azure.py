"""Files in memory, under URLs such as `abfss://container@account/name`."""

import re
from contextlib import contextmanager
from io import BytesIO
from unittest.mock import patch

from fsspec import AbstractFileSystem
from fsspec.registry import _registry


@contextmanager
def containers(files):
    """`files` has the bytes of each "container/name". All of them have the same version."""

    class Containers(AbstractFileSystem):
        protocol = "abfss"
        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return re.sub(r"^abfss://([^@]*)@[^/]*", r"\1", path).rstrip("/")

        def ls(self, path, detail=True, **options):
            path = self._strip_protocol(path)
            names = [name for name in files if path in (name, name.partition("/")[0])]
            if not names:
                raise FileNotFoundError(path)
            found = [{"name": n, "type": "file", "size": len(files[n]), "etag": "a"} for n in names]
            return found if detail else names

        def info(self, path, **options):
            path = self._strip_protocol(path)
            [first, *_] = self.ls(path)
            return first if path in files else {"name": path, "type": "directory", "size": 0}

        def _open(self, path, mode="rb", **options):
            return BytesIO(files[path])

    with patch.dict(_registry, abfss=Containers):
        yield
