"""PostgreSQL from conda-forge. `make servers` installs it."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager

from tests.servers import PROGRAMS, UNPRIVILEGED
from tests.servers.web import free_port

INITDB = PROGRAMS / "bin" / "initdb"


@contextmanager
def postgres():
    """Gives its URL, without a database's name. Any password will do."""
    port = str(free_port())
    with tempfile.TemporaryDirectory() as folder:
        if UNPRIVILEGED:
            shutil.chown(folder, **UNPRIVILEGED)
        quietly = {
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
            "cwd": folder,
            **UNPRIVILEGED,
        }
        options = ["-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([INITDB, *options], check=True, **quietly)
        start = [
            INITDB.with_name("postgres"),
            "-D",
            "data",
            "-F",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-p",
            port,
        ]
        ready = [INITDB.with_name("pg_isready"), "-h", "127.0.0.1", "-p", port, "-U", "tester"]
        with subprocess.Popen(start, **quietly) as process:
            try:
                while subprocess.run(ready, **quietly).returncode:
                    assert process.poll() is None, "PostgreSQL did not start"
                    time.sleep(0.05)
                yield f"postgresql://tester:hush@127.0.0.1:{port}"
            finally:
                process.send_signal(signal.SIGQUIT)


def new_database(url):
    import psycopg

    name = "test_" + os.urandom(6).hex()
    with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
        connection.execute(f"create database {name}")
    return f"{url}/{name}"
