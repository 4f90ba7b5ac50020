"""Spatial order and cluster culling make large files faster, and must change no picture."""

from dataclasses import replace

import numpy as np
import pytest

from splatserve.backends.ordering import in_spatial_order
from splatserve.scene.camera import View
from splatserve.scene.request import Instance, RenderOptions
from tests.support.backends import assert_like_reference, cpu_backend, draws_of
from tests.support.reference import Layer
from tests.support.scenes import front_view, random_splats


@pytest.fixture(scope="module")
def large():
    splats = random_splats(40_000, seed=0, sigma_range=(0.002, 0.03))
    splats.geometry[::1000, :3] *= 1e4
    splats.geometry[7, 0], splats.geometry[8, 4] = np.nan, np.inf
    return splats


def test_spatial_order_keeps_every_row_and_brings_neighbours_together(large):
    ordered = in_spatial_order(large)
    before, after = (np.hstack([each.geometry, each.color]) for each in (large, ordered))
    assert sorted(map(bytes, before)) == sorted(map(bytes, after))
    step, scattered_step = (
        np.nanmedian(np.abs(np.diff(x[:, :3], axis=0))) for x in (after, before)
    )
    assert step < scattered_step / 10


def test_ordering_in_place_gives_the_same_rows_in_the_same_arrays(large):
    copy = replace(large, geometry=large.geometry.copy(), color=large.color.copy())
    ordered, expected = in_spatial_order(copy, in_place=True), in_spatial_order(large)
    assert (ordered.geometry is copy.geometry, ordered.color is copy.color) == (True, True)
    assert ordered.geometry.tobytes() == expected.geometry.tobytes()
    assert ordered.color.tobytes() == expected.color.tobytes()


def test_a_scene_large_enough_to_be_reordered_matches_the_reference(backend, large):
    assert_like_reference(backend, large, front_view(120, 80))


def test_coincident_splats_keep_their_order(large):
    stacked = replace(large, geometry=np.tile(large.geometry[1], (len(large), 1)))
    assert np.array_equal(in_spatial_order(stacked).color, large.color)


@pytest.mark.parametrize("seed", range(12))
def test_cluster_culling_drops_no_splat_that_would_be_seen(large, seed):
    random = np.random.default_rng(seed)
    model_to_world = np.eye(4)
    model_to_world[:3] = random.normal(size=(3, 4)) * (1, 1, 1, 0.3)
    model_to_world[2, 3] += 0.7
    instance = Instance(
        "a",
        model_to_world=model_to_world,
        splat_scale=random.uniform(0.5, 4),
        opacity_scale=random.uniform(0.5, 50),
    )
    view = View(60, 40, *random.uniform(30, 200, 2), *random.uniform(-10, 60, 2), np.eye(4))
    options = RenderOptions(near=0.2, far=random.uniform(1, 2), dilation=random.uniform(0, 30))
    backend = cpu_backend()
    (culled,) = draws_of(backend, [Layer(large, instance)])
    plain = replace(culled, splats=replace(culled.splats, clusters=None))
    first, second = (backend.render(view, options, [[each]]) for each in (culled, plain))
    assert first.stats.visible_splats == second.stats.visible_splats > 0
    assert np.array_equal(first.color, second.color)


def test_clusters_outside_the_view_are_not_read(large):
    backend, view = cpu_backend(), View(60, 40, 200.0, 200.0, 30.0, 20.0, np.eye(4))
    (draw,) = draws_of(backend, large)
    # Behind the bounds' back, move every splat into view: only those that are read can show.
    draw.splats.geometry.owner[:, :3] = (0, 0, 1)
    assert 0 < backend.render(view, RenderOptions(), [[draw]]).stats.visible_splats < len(large) / 3
