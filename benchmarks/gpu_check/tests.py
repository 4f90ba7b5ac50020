"""The tests that need a device; or, on the emulator, the twins of a few."""

import subprocess
import sys

from benchmarks.gpu_check.part import open_device


def run(emulate: bool) -> None:
    open_device(emulate)  # without a device, every test would skip and pytest would succeed
    selection = ["cuda_emulated", "tests/device"] if emulate else ["gpu"]
    options = ["-p", "no:cacheprovider", "-q", "--tb=short"]
    if status := subprocess.call(
        [sys.executable, "-u", "-m", "pytest", *options, "-m", *selection]
    ):
        raise SystemExit(f"pytest ended with status {status}")
