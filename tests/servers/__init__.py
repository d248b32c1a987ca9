"""Servers on 127.0.0.1, for the tests, the benchmarks and the notebooks."""

import os
from pathlib import Path

#: Where `make servers` installs them: outside the home folder, which another user cannot enter.
PROGRAMS = Path(os.environ.get("DATAFUN_SERVERS", "/var/tmp/datafun-servers"))
#: Database servers refuse to run as root.
UNPRIVILEGED = {"user": 65534, "group": 65534} if os.getuid() == 0 else {}
