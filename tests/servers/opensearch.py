"""OpenSearch from conda-forge. `make servers` installs it."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import requests

from tests.servers import PROGRAMS, UNPRIVILEGED
from tests.servers.gcs import wait_for
from tests.servers.web import free_port

HOME = PROGRAMS / "libexec" / "opensearch"


@contextmanager
def opensearch():
    """Gives its URL."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(shutil.copytree(HOME / "config", f"{folder}/config"))
        (HOME / "plugins").mkdir(exist_ok=True)
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "path.data": f"{folder}/data",
            "path.logs": f"{folder}/logs",
            "cluster.routing.allocation.disk.threshold_enabled": False,
            "search.keep_alive_interval": "200ms",
        }
        (config / "opensearch.yml").write_text(
            "".join(f"{name}: {json.dumps(value)}\n" for name, value in settings.items())
        )
        jvm = config / "jvm.options"  # these lines write inside the installation
        jvm.write_text(re.sub(r".*(gc\.log|HeapDump|ErrorFile).*", "", jvm.read_text()))
        if UNPRIVILEGED:
            for path in Path(folder), *Path(folder).rglob("*"):
                shutil.chown(path, **UNPRIVILEGED)
        env = {
            "PATH": os.environ["PATH"],
            "OPENSEARCH_JAVA_HOME": str(PROGRAMS / "lib" / "jvm"),
            "OPENSEARCH_PATH_CONF": str(config),
            "OPENSEARCH_TMPDIR": folder,
            "OPENSEARCH_JAVA_OPTS": "-Xms768m -Xmx768m",
        }
        command = [HOME / "bin" / "opensearch"]
        with subprocess.Popen(
            command,
            env=env,
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **UNPRIVILEGED,
        ) as process:
            try:
                wait_for(f"http://127.0.0.1:{port}/_cluster/health?wait_for_status=yellow", process)
                yield f"http://127.0.0.1:{port}"
            finally:
                process.kill()


def fill(url, index, documents, mapping=None, shards=2):
    """Makes an index anew. A document's `_id` is its place in the list."""
    settings = {"number_of_shards": shards, "number_of_replicas": 0}
    requests.delete(f"{url}/{index}")
    body = {"settings": settings, "mappings": {"properties": mapping or {}}}
    requests.put(f"{url}/{index}", json=body).raise_for_status()
    lines = [f'{{"index":{{"_id":"{i}"}}}}\n{json.dumps(d)}\n' for i, d in enumerate(documents)]
    for at in range(0, len(lines), 10_000):
        data, kind = "".join(lines[at : at + 10_000]), {"content-type": "application/x-ndjson"}
        assert not requests.post(f"{url}/{index}/_bulk", data, headers=kind).json()["errors"]
    requests.post(f"{url}/{index}/_refresh").raise_for_status()
