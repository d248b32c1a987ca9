"""MariaDB from the system's packages. `make servers` installs Debian's."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress

from tests.servers import UNPRIVILEGED
from tests.servers.web import free_port

SERVER = shutil.which("mariadbd", path=os.environ["PATH"] + ":/usr/sbin")


def _connect(port):
    import pymysql

    return pymysql.connect(host="127.0.0.1", port=int(port), user="tester")


@contextmanager
def mariadb():
    """Gives its URL, without a database's name. Any password will do.

    It is as lax as a server can be: no strict mode, and Latin-1 that ignores case.
    """
    import pymysql

    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if UNPRIVILEGED:
            shutil.chown(folder, **UNPRIVILEGED)
        start = [
            *(SERVER, "--no-defaults", f"--datadir={folder}", f"--socket={folder}/socket"),
            *("--bind-address=127.0.0.1", f"--port={port}", "--skip-grant-tables"),
            *("--sql-mode=", "--character-set-server=latin1", "--skip-name-resolve"),
            *(
                "--innodb-file-per-table=0",
                "--innodb-doublewrite=0",
                "--innodb-flush-method=nosync",
            ),
            *("--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"),
        ]
        quietly = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **UNPRIVILEGED}
        with subprocess.Popen(start, cwd=folder, **quietly) as process:
            try:
                while True:
                    assert process.poll() is None, "MariaDB did not start"
                    with suppress(pymysql.OperationalError), _connect(port):
                        break
                    time.sleep(0.05)
                yield f"mariadb://tester:hush@127.0.0.1:{port}"
            finally:
                process.kill()


def new_database(url):
    name = "test_" + os.urandom(6).hex()
    with _connect(url.rpartition(":")[2]) as connection, connection.cursor() as cursor:
        cursor.execute(f"create database {name}")
    return f"{url}/{name}"
