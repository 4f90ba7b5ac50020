"""Stage times of the synthetic scene, beside the device's copy bandwidth."""

import statistics

import numpy as np

from benchmarks.gpu_check.part import device_ms, open_device, wall_ms
from benchmarks.synthetic import synthetic_scene, synthetic_view
from benchmarks.timing import drawing
from splatserve.backends.cuda.backend import CudaBackend
from splatserve.backends.interface import Draw
from splatserve.backends.self_check import self_check
from splatserve.device.interface import CudaDevice
from splatserve.scene.camera import View
from splatserve.scene.frame import FrameStats
from splatserve.scene.request import Instance
from splatserve.scene.splats import Splats

_STAGES = ("preprocess", "sort", "rasterize", "download")


def sizes(emulate: bool) -> tuple[tuple[int, ...], View, int]:
    """The splat counts, the view and the number of frames."""
    if emulate:
        return (200, 600), synthetic_view(128, 72), 2
    return (500_000, 1_000_000, 6_000_000), synthetic_view(1920, 1080), 100


def time_frames(
    device: CudaDevice, splats: Splats, view: View, frames: int
) -> tuple[float, list[FrameStats], np.ndarray]:
    """Milliseconds per frame with its download, each frame's stats, and the picture of step 0."""
    backend = CudaBackend(device)
    draw = drawing(backend, [Draw(backend.load(splats), Instance("scene"))], view)
    pending, stats = [], []

    def finish(keep: int = 0) -> None:
        while len(pending) > keep:
            stats.append(pending.pop(0).stats)

    def work(step: int) -> None:
        pending.append(draw(step))
        finish(keep=1)  # as in the server, a frame downloads while the next is drawn

    return wall_ms(work, finish, frames), stats[-frames:], draw(0).color


def copy_gigabytes_per_second(device: CudaDevice, size: int) -> float:
    source, target = (device.empty((size,), np.uint8) for _ in range(2))
    milliseconds = device_ms(
        device, lambda: device.copy(target, source), 10, lambda: device.zero(source)
    )
    return 2 * size / milliseconds / 1e6


def run(emulate: bool) -> None:
    device = open_device(emulate)
    print(f"{device.name}, {device.multiprocessors} multiprocessors")
    self_check(CudaBackend(device))
    bandwidth = copy_gigabytes_per_second(device, 1 << (20 if emulate else 29))
    print(f"Copy bandwidth, read plus written: {bandwidth:,.0f} GB/s")

    counts, view, frames = sizes(emulate)
    print(f"{view.width}x{view.height}, SH degree 3, a moving camera. Stages are medians in ms;")
    print("`frame` is the host's mean, and `one read` is the whole scene at the copy bandwidth.")
    titles = ("splats", "visible", "pairs", *_STAGES, "frame", "one read")
    print(*(f"{title:>10}" for title in titles))
    for count in counts:
        splats = synthetic_scene(count)
        frame_ms, stats, picture = time_frames(device, splats, view, frames)
        if not picture.any():
            raise AssertionError(f"the frame of {count:,} splats is black")
        times = [statistics.median(getattr(x, f"{stage}_ms") for x in stats) for stage in _STAGES]
        read_ms = (splats.geometry.nbytes + splats.color.nbytes) / bandwidth / 1e6
        print(
            *(f"{each:10,}" for each in (count, stats[0].visible_splats, stats[0].tile_pairs)),
            *(f"{each:10.3f}" for each in (*times, frame_ms, read_ms)),
        )
