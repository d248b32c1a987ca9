"""PgBouncer in transaction mode, from the system's packages. `make servers` installs Debian's."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.servers import UNPRIVILEGED
from tests.servers.web import free_port

PROGRAM = shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")
SETTINGS = """
[databases]
* = host=127.0.0.1 port={server_port} user=tester
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
"""


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def pgbouncer(postgres_url):
    """Gives the same URL, through the pooler."""
    start, _, server_port = postgres_url.rpartition(":")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(SETTINGS.format(server_port=server_port, port=port))
        with subprocess.Popen([PROGRAM, "-q", settings], cwd=folder, **UNPRIVILEGED) as process:
            try:
                while not _listens(port):
                    assert process.poll() is None, "PgBouncer did not start"
                    time.sleep(0.05)
                yield f"{start}:{port}"
            finally:
                process.kill()
