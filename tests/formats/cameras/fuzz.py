"""Feeds damaged files to each camera reader, and reports crashes, hangs and runaway allocations.

python -m tests.formats.cameras.fuzz [--seconds 10] [--seed 0]

Run it from the repository's root. A reader may give cameras or an `InvalidArgumentError`, nothing
else. The first failing input is kept.
"""

import argparse
import json
import random
import shutil
import signal
import tempfile
import time
from pathlib import Path

from scripts.fuzz_formats import HANG_SECONDS, damaged_bytes, damaged_json, guard_process
from splatserve.formats.cameras.registry import read_cameras
from splatserve.formats.cameras.selection import sized
from splatserve.scene.errors import InvalidArgumentError
from tests.formats.cameras.writers import VIEW, WRITERS


def is_read(path: Path) -> bool:
    """False if the file is refused. Raises if the reader misbehaves."""
    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
    try:
        for view in read_cameras(path).views:
            sized(view.camera)
    except InvalidArgumentError:
        return False
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return True


def fuzz(path: Path, rng: random.Random, seconds: float) -> list[bool]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    outcomes, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        file = rng.choice(files)
        clean = file.read_bytes()
        if file.suffix == ".json" and rng.random() < 0.7:
            file.write_text(json.dumps(damaged_json(rng, json.loads(clean))))
        else:
            file.write_bytes(damaged_bytes(rng, clean))
        outcomes.append(is_read(path))
        file.write_bytes(clean)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="for each format")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    guard_process()
    for write in WRITERS:
        folder = Path(tempfile.mkdtemp(prefix="fuzz-cameras-"))
        print(f"{write.__name__:14} {folder}", end=" ", flush=True)
        path = write(folder, {"a.jpg": VIEW, "b.jpg": VIEW})
        outcomes = fuzz(path, random.Random(arguments.seed), arguments.seconds)
        print(f"{sum(outcomes):7,} read {outcomes.count(False):7,} refused")
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
