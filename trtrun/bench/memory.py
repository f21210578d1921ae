"""How much memory this process holds, as the system counts it."""

import os
from pathlib import Path
from typing import Optional


def host_bytes() -> Optional[int]:
    """The resident set, where Linux tells it."""
    try:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
    except OSError:
        return None
    return pages * os.sysconf("SC_PAGE_SIZE")
