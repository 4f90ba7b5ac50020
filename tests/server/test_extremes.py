"""The largest requests, and features in combination, on a real server."""

import numpy as np

from splatserve import Camera, Client, Instance, Output
from splatserve.client.video import VideoDecoder
from splatserve.scene import limits
from tests.support.image_models import build_enlarger
from tests.support.onnx_models import save_model
from tests.support.serving import CLOUD, running_server

SMALL = Camera(width=32, height=16)


def test_the_most_instances_are_all_drawn(client):
    frame = client.render([Instance("cloud")] * limits.MAX_INSTANCES, SMALL)
    alone = client.render("cloud", SMALL)
    assert frame.stats.splats == limits.MAX_INSTANCES * len(CLOUD)
    assert frame.stats.visible_splats == limits.MAX_INSTANCES * alone.stats.visible_splats > 0


def test_the_largest_batch_keeps_its_order(client):
    widths = range(1, limits.MAX_BATCH_CAMERAS + 1)
    frames = client.render_batch("cloud", [Camera(width=each, height=4) for each in widths])
    assert [frame.color.width for frame in frames] == list(widths)


def test_a_live_post_processed_video_of_a_generator_all_round_matches_single_frames(tmp_path):
    save_model(build_enlarger(down=2, across=2), tmp_path / "double.onnx")
    camera = Camera(width=128, height=64, lens="equirectangular")
    extras = {"postprocess": "double", "depth": "raw", "instance_ids": "png"}
    decoder = VideoDecoder()
    with (
        running_server(tmp_path) as server,
        Client(server.address) as client,
        client.render_live("demo", camera, output=Output("h264", **extras)) as live,
    ):
        for time_seconds in (0, 0.5, 1):
            if time_seconds:
                live.update(time_seconds=time_seconds)
            frame = next(live)
            still = client.render(
                "demo", camera, time_seconds=time_seconds, output=Output("raw", **extras)
            )
            assert frame.images["depth"] == still.images["depth"]
            assert frame.images["instance_ids"] == still.images["instance_ids"]
            exact = still.color.to_numpy().astype(int)
            assert exact.shape == (128, 256, 3)
            assert np.abs(decoder.decode(frame.color) - exact).mean() < exact.mean() / 2
