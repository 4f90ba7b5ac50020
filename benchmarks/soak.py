"""Keeps a loopback server busy with streams, disconnects and reloads, and watches its memory.

python -m benchmarks.soak [--minutes 10] [--backend cpu]

Run it from the repository's root, on Linux. It fails on any unexpected error, on anything left
open at the end, and if the last quarter's memory is over 5% above the second quarter's.
"""

import argparse
import importlib.util
import itertools
import random
import re
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from splatserve import Camera, Client, DeadlineExceededError, Encoding, Output, Shot
from tests.support.serving import ServerProcess, running_server
from tests.support.writers import random_gaussians, write_ply

MODELS = ("demo", "dense", "sparse")
SIZES = ((160, 90), (320, 180), (640, 360))
LIVE_ENCODINGS = [Encoding.JPEG, *([Encoding.H264] if importlib.util.find_spec("av") else [])]
SAMPLES = 40
MOST_GROWTH = 0.05  # the first quarter is left out, since buffers grow to their sizes then
PATIENCE_SECONDS = 60.0
SETTLING_SECONDS = 5.0

Activity = Callable[[Client, random.Random], None]


def some_camera(rng: random.Random, size: tuple[int, int] | None = None) -> Camera:
    width, height = size or rng.choice(SIZES)
    return Camera(width=width, height=height, eye=(rng.uniform(-2, 2), 0, -4), target=(0, 0, 0))


def frames(client: Client, rng: random.Random) -> None:
    output = Output(rng.choice([Encoding.JPEG, Encoding.PNG, Encoding.WEBP, Encoding.RAW]))
    client.render(rng.sample(MODELS, 2), some_camera(rng), time_seconds=rng.random(), output=output)


def batches(client: Client, rng: random.Random) -> None:
    for item in client.render_batch(rng.choice(MODELS), [some_camera(rng) for _ in range(3)]):
        if isinstance(item, Exception):
            raise item


def steered_streams(client: Client, rng: random.Random) -> None:
    size, output = rng.choice(SIZES), Output(rng.choice(LIVE_ENCODINGS))
    with client.render_live(rng.choice(MODELS), some_camera(rng, size), output=output) as stream:
        for _ in range(rng.randrange(1, 30)):
            next(stream)
            for _ in range(10):
                stream.update(camera=some_camera(rng, size))


def stalled_streams(client: Client, rng: random.Random) -> None:
    stream = client.render_live("demo", some_camera(rng))
    stream.play(60)
    for _ in range(3):
        next(stream)
        time.sleep(rng.random())
    client.close()  # with the stream still playing


def abandoned_sequences(client: Client, rng: random.Random) -> None:
    camera = some_camera(rng)
    sequence = client.render_sequence("demo", [Shot(camera, index / 30) for index in range(100)])
    list(itertools.islice(sequence, rng.randrange(1, 10)))
    client.close()


def missed_deadlines(client: Client, rng: random.Random) -> None:
    with suppress(DeadlineExceededError):
        client.render(rng.choice(MODELS), some_camera(rng), timeout_seconds=rng.uniform(1e-3, 0.05))


def reloads(client: Client, rng: random.Random) -> None:
    rng.choice([client.models.reload, client.models.unload])(rng.choice(MODELS))
    time.sleep(0.5)


ACTIVITIES: tuple[Activity, ...] = (
    frames,
    batches,
    steered_streams,
    stalled_streams,
    abandoned_sequences,
    missed_deadlines,
    reloads,
)


class User(threading.Thread):
    """Repeats one activity until told to stop, each time on a new connection."""

    def __init__(self, address: str, activity: Activity, stop: threading.Event) -> None:
        super().__init__(name=activity.__name__.replace("_", " "), daemon=True)
        self.address, self.activity, self.stop = address, activity, stop
        self.rounds = 0
        self.errors: Counter[str] = Counter()

    def run(self) -> None:
        rng = random.Random(self.name)
        while not self.stop.is_set():
            try:
                with Client(self.address, timeout_seconds=PATIENCE_SECONDS, retries=0) as client:
                    self.activity(client, rng)
                self.rounds += 1
            except Exception as error:
                self.errors[f"{type(error).__name__}: {error}"] += 1
                self.stop.wait(0.1)


def read_metrics(server: ServerProcess) -> Counter[str]:
    """Each metric summed over its labels; ended calls are also listed by their status code."""
    (address,) = re.findall(r"http://(\S+)", server.banner)
    with closing(HTTPConnection(address, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    totals: Counter[str] = Counter()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            totals[sample.labels.get("code", sample.name)] += int(sample.value)
    return totals


def watch_memory(server: ServerProcess, seconds: float) -> list[float]:
    print("minutes  resident MiB  open files  streams    frames   dropped")
    start_seconds, resident_mib = time.monotonic(), []
    for index in range(1, SAMPLES + 1):
        time.sleep(max(0, start_seconds + seconds * index / SAMPLES - time.monotonic()))
        now = read_metrics(server)
        resident_mib.append(now["process_resident_memory_bytes"] / (1 << 20))
        print(
            f"{(time.monotonic() - start_seconds) / 60:7.2f}{resident_mib[-1]:14.1f}"
            f"{now['process_open_fds']:12}{now['splatserve_open_streams']:9}"
            f"{now['splatserve_frames_total']:10}{now['splatserve_frames_dropped_total']:10}",
            flush=True,
        )
    return resident_mib


def soak(server: ServerProcess, seconds: float) -> list[str]:
    """Prints what happened, and returns what went wrong."""
    stop = threading.Event()
    users = [User(server.address, activity, stop) for activity in ACTIVITIES]
    for user in users:
        user.start()
    try:
        resident_mib = watch_memory(server, seconds)
    finally:
        stop.set()
    faults = []
    for user in users:
        user.join(PATIENCE_SECONDS)
        print(f"{user.name}: {user.rounds} rounds, {user.errors.total()} unexpected errors")
        faults += [f"{user.name}: {count} times {error}" for error, count in user.errors.items()]
        if user.is_alive():
            faults.append(f"{user.name}: a call never ended")
    time.sleep(SETTLING_SECONDS)
    last = read_metrics(server)
    # An INTERNAL status may have gone to a client that had left.
    for name in ("splatserve_open_streams", "splatserve_queued_frames", "INTERNAL"):
        if last[name]:
            faults.append(f"{name} is {last[name]} at the end")
    quarter = SAMPLES // 4
    early_mib = statistics.median(resident_mib[quarter : 2 * quarter])
    late_mib = statistics.median(resident_mib[-quarter:])
    print(f"Median memory: {early_mib:.1f} MiB in the second quarter, {late_mib:.1f} in the last")
    if late_mib > (1 + MOST_GROWTH) * early_mib:
        faults.append(f"memory grew by {late_mib / early_mib - 1:.1%}")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=10.0)
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args()
    flags = "--backend", options.backend, "--http-port", 0, "--log-level", "warning"
    with tempfile.TemporaryDirectory() as folder:
        write_ply(Path(folder, "dense.ply"), random_gaussians(20_000, seed=1, sh_degree=2))
        write_ply(Path(folder, "sparse.ply"), random_gaussians(1_000, seed=2))
        with running_server(folder, *flags) as server:
            faults = soak(server, 60 * options.minutes)
    if faults:
        sys.exit("\n".join(["The soak failed:", *faults]))
    print("Memory stayed flat, and there was no unexpected error")


if __name__ == "__main__":
    main()
