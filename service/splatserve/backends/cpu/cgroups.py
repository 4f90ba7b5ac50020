"""Reads the limits that a container puts on this process."""

from collections.abc import Iterator
from pathlib import Path


def control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's control groups and of all above them, in either version."""
    for line in read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for level in (Path(group), *Path(group).parents):
            yield root / "sys/fs/cgroup" / controllers / level.relative_to("/")


def read(path: Path) -> str:
    """Nothing, for a file that this system lacks."""
    try:
        return path.read_text()
    except OSError:
        return ""
