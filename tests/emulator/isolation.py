"""Runs a test body in a child process, where it may crash: sanitized, or on mutated kernels.

A body is a module-level function `body(device, *arguments)`, and its arguments must pickle.
"""

import importlib
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

from splatserve.device.sources import kernel_directory
from tests.emulator import compiler
from tests.emulator.device import EmulatedDevice, EmulationError

_TIMEOUT_SECONDS = 240
_CHECK_FAILED = 70  # Any other exception, a compile error above all, shows nothing about a kernel.
_SANITIZER_FAILED = 71


def mutated_kernels(folder, source, old, new):
    """A copy of kernels/ under `folder`, with the one `old` in `source` (cuda/x.cu) made `new`."""
    copy = Path(shutil.copytree(kernel_directory(), Path(folder) / "kernels"))
    text = (copy / source).read_text()
    assert text.count(old) == 1, f"{source} holds {old!r} {text.count(old)} times"
    (copy / source).write_text(text.replace(old, new))
    return copy


def assert_clean(body, *arguments, seeds=(0,), sanitize=True, **device_options):
    """Asserts that `body` passes for every seed, by default under ASan and UBSan."""
    result = _run(body, arguments, seeds, sanitize=sanitize, **device_options)
    assert result.returncode == 0, result.stdout


def assert_caught(body, *arguments, seeds=(0, 1, 2), match="", **device_options):
    """Asserts that for some seed `body` fails an assertion, deadlocks, crashes or is reported."""
    result = _run(body, arguments, seeds, **device_options)
    caught = result.returncode < 0 or result.returncode in (_CHECK_FAILED, _SANITIZER_FAILED)
    assert caught, f"the fault was not caught (exit status {result.returncode})\n{result.stdout}"
    assert re.search(match, result.stdout), result.stdout


def _run(body, arguments, seeds, **device_options):
    paths = [compiler.ROOT, compiler.ROOT / "service", *filter(None, sys.path)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    if device_options.get("sanitize"):
        # ASan must load first, and it needs the C++ library in order to intercept exceptions.
        libraries = (f"-print-file-name={name}" for name in ("libasan.so", "libstdc++.so"))
        environment["LD_PRELOAD"] = " ".join(compiler.run_compiler(x).strip() for x in libraries)
        environment["UBSAN_OPTIONS"] = f"exitcode={_SANITIZER_FAILED}"
        # Python leaks by design, and ASan's stand-in stacks know nothing of fibers.
        environment["ASAN_OPTIONS"] = (
            f"exitcode={_SANITIZER_FAILED}:detect_leaks=0:detect_stack_use_after_return=0"
        )
    job = (body.__module__, body.__name__, arguments, tuple(seeds), device_options)
    result = subprocess.run(
        [sys.executable, "-c", f"import {__name__} as child; child.main()"],
        input=pickle.dumps(job),
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=_TIMEOUT_SECONDS,
        check=False,
    )
    result.stdout = result.stdout.decode(errors="replace")
    return result


def main():
    os.environ.pop("LD_PRELOAD", None)  # The compiler is not to run under ASan.
    module, name, arguments, seeds, device_options = pickle.load(sys.stdin.buffer)
    body = getattr(importlib.import_module(module), name)
    for seed in seeds:
        print(f"seed {seed}", flush=True)
        try:
            body(EmulatedDevice(seed, **device_options), *arguments)
        except (AssertionError, EmulationError):
            sys.excepthook(*sys.exc_info())
            sys.exit(_CHECK_FAILED)
