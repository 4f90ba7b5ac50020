"""How much memory this process may still take. Linux grants more, and kills when it is used."""

import math
import re
from pathlib import Path

from splatserve.backends.cpu.cgroups import control_groups, read

# The limit, the use, and the part of that use which is cache; in version 2, then 1.
_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def available_bytes(root: Path = Path("/")) -> float:
    machine = re.search(r"MemAvailable:\s*(\d+) kB", read(root / "proc/meminfo"))
    room = [1024 * int(machine[1]) if machine else math.inf]
    for folder in control_groups(root):
        for limit_file, use_file, cache_key in _FILES:
            limit, use = (read(folder / name).strip() for name in (limit_file, use_file))
            if limit.isdigit() and use.isdigit():
                cache = re.search(rf"(?m)^{cache_key} (\d+)", read(folder / "memory.stat"))
                room.append(int(limit) - int(use) + (int(cache[1]) if cache else 0))
    return min(room)
