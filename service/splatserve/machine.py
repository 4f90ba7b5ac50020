"""The memory that the machine, and any container around this process, allow it."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

# These are the files of the limit and of the use, and the prefix of the statistics that include
# a group's children. Version 2 of control groups comes first, and then version 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def total_memory_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or a container's limit if that is less."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(limit for limit, _ in _memory_limits(root))])


def available_bytes(root: Path = Path("/")) -> float:
    """How much more this process may take. Linux grants more than that, and kills on its use."""
    machine = re.search(r"MemAvailable:\s*(\d+) kB", read(root / "proc/meminfo"))
    return min(1024 * int(machine[1]) if machine else math.inf, container_room_bytes(root))


def container_room_bytes(root: Path = Path("/")) -> float:
    """What the container's limit leaves. Beyond it, Kubernetes kills all its processes at once."""
    return min((limit - used for limit, used in _memory_limits(root)), default=math.inf)


def control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's control groups and of all above them, in either version."""
    for line in read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for level in (Path(group), *Path(group).parents):
            yield root / "sys/fs/cgroup" / controllers / level.relative_to("/")


def read(path: Path) -> str:
    """A file that this system lacks reads as empty."""
    try:
        return path.read_text()
    except OSError:
        return ""


def _memory_limits(root: Path) -> Iterator[tuple[int, int]]:
    """Yields each control group's limit, and the part of its use that cannot be reclaimed."""
    for folder in control_groups(root):
        for limit_file, use_file, prefix in _MEMORY_FILES:
            limit, use = (read(folder / name).strip() for name in (limit_file, use_file))
            if limit.isdigit() and use.isdigit():
                # A file that is read twice becomes active, yet the kernel still drops it from the
                # cache before it kills anything.
                statistics = read(folder / "memory.stat")
                cached = re.findall(rf"(?m)^{prefix}(?:in)?active_file (\d+)", statistics)
                yield int(limit), int(use) - sum(map(int, cached))
