"""What must not change a single byte of a frame."""

from dataclasses import replace

import numpy as np
import pytest

from splatserve.backends.cuda.backend import CudaBackend
from splatserve.backends.interface import FinalBatch
from splatserve.scene.request import RenderOptions
from splatserve.scene.splats import Splats
from tests.emulator import EmulatedDevice
from tests.support.backends import cpu_backend, draw, draws_of
from tests.support.reference import Layer
from tests.support.scenes import front_view, random_splats

VIEW = front_view(200, 100)


def crowd(count):
    """Splats on a few planes, so that many tie in depth."""
    splats = random_splats(count, seed=0, sigma_range=(0.005, 0.05), opacity_range=(0.02, 0.5))
    splats.geometry[:, 2] = np.round(splats.geometry[:, 2], 1)
    return splats


def rows_of(splats, rows):
    return Splats(splats.geometry[rows].copy(), splats.color[rows].copy())


def test_the_thread_count():
    splats = crowd(60_000)
    frames = {draw(cpu_backend(n), splats, VIEW).color.tobytes() for n in (1, 2, 3, 16)}
    assert len(frames) == 1


@pytest.mark.cuda_emulated
def test_the_emulated_schedule():
    splats = crowd(9_000)
    devices = [EmulatedDevice(seed, multiprocessors=1 + seed) for seed in range(4)]
    assert len({draw(CudaBackend(each), splats, VIEW).color.tobytes() for each in devices}) == 1


def test_earlier_frames(make_backend):
    used, splats = make_backend(), crowd(500)
    first = draw(used, crowd(3_000), front_view(300, 160))
    kept = first.color.copy()
    assert np.array_equal(draw(used, splats, VIEW).color, draw(make_backend(), splats, VIEW).color)
    assert np.array_equal(first.color, kept)


def test_replaying_a_frame_and_reading_it_late(make_backend):
    """Frames that differ only in their camera or their model's place share a graph on a GPU."""
    used, models = make_backend(), [crowd(400), random_splats(400, seed=1)]
    draws = [draws_of(used, splats) for splats in models]
    shots = [(step // 4 % 2, replace(VIEW, cx=90.0 + step)) for step in range(10)]
    late = [used.render(view, RenderOptions(), [FinalBatch(draws[i])]) for i, view in shots]
    for rendering, (i, view) in zip(late, shots, strict=True):
        assert np.array_equal(rendering.color, draw(make_backend(), models[i], view).color)


def test_a_frame_that_failed_halfway(backend):
    splats = crowd(500)
    expected = draw(backend, splats, VIEW)

    def batches():
        yield draws_of(backend, crowd(900))
        raise KeyError

    with pytest.raises(KeyError):
        backend.render(VIEW, RenderOptions(), batches())
    again = draw(backend, splats, VIEW)
    assert np.array_equal(again.color, expected.color)
    assert again.stats.splats == 500


def test_splitting_a_scene_into_batches(make_backend):
    splats, backend = crowd(3_000), make_backend()
    parts = [Layer(rows_of(splats, rows)) for rows in np.split(np.arange(3_000), [7, 1_000])]
    batches = [[each] for each in draws_of(backend, parts)]
    split = backend.render(VIEW, RenderOptions(), batches)
    assert np.array_equal(split.color, draw(make_backend(), splats, VIEW).color)


@pytest.mark.parametrize(("budget", "fewest_bands"), [(1_500, 2), (1, 9)])
def test_drawing_in_bands(make_backend, budget, fewest_bands):
    splats = random_splats(300, seed=1, sigma_range=(0.1, 2), opacity_range=(0.01, 0.05))
    roomy, tight = make_backend(), make_backend(pair_budget=budget)
    whole, banded = draw(roomy, splats, VIEW), draw(tight, splats, VIEW)
    assert roomy.bands == 1
    assert tight.bands >= fewest_bands
    assert np.array_equal(banded.color, whole.color)
    assert banded.stats.tile_pairs == whole.stats.tile_pairs


@pytest.mark.parametrize(
    ("count", "live"),
    [(np.int32(123), 123), (np.int32(-4), 0), (np.int32(9_999), 300), (np.int64(2**32 + 5), 300)],
)
def test_rows_past_the_count(backend, count, live):
    splats = crowd(300)
    (full,) = draws_of(backend, splats)
    counted = replace(full.splats, count=backend.device.adopt(np.array([count])))
    rendering = backend.render(VIEW, RenderOptions(), [[replace(full, splats=counted)]])
    assert rendering.stats.splats == live
    assert np.array_equal(rendering.color, draw(backend, rows_of(splats, slice(live)), VIEW).color)
