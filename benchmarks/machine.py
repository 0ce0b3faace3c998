"""What the benchmarks share: where the peers' scripts are, and what they ran on."""

import os
import platform
import re
from pathlib import Path

PEERS = Path(__file__).resolve().parents[2] / "shared" / "peers"


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{found[1] if found else platform.machine()}, {os.cpu_count()} cores"
