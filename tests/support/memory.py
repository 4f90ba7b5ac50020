"""How much memory this process holds."""

import mmap
from pathlib import Path

import pytest


def resident_bytes():
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    except FileNotFoundError:
        pytest.skip("this system has no /proc")
