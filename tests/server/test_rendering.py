"""What arrives through gRPC is the right picture."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from splatserve import Camera, Client, Encoding, Instance, Output, RenderOptions, Shot
from tests.support import reference
from tests.support.pictures import _read_safetensors, load_frame, load_gsplat_case, psnr
from tests.support.scenes import front_view
from tests.support.serving import CLOUD, HAZE, running_server
from tests.support.writers import Gaussians, write_ply

RAW = Output(Encoding.RAW)
VIEW = front_view(97, 61)
CAMERA = VIEW.to_camera()


def test_placed_instances_with_options_match_the_reference(client):
    turned = [[0, -0.8, 0, 0.4], [0.8, 0, 0, 0], [0, 0, 0.8, 0.1], [0, 0, 0, 1]]
    instances = [Instance("cloud", model_to_world=turned), Instance("haze")]
    options = RenderOptions(
        background=(0.2, 0.4, 1), near=3.3, far=4.7, dilation=0.6, antialiased=True
    )
    frame = client.render(instances, CAMERA, output=RAW, options=options)
    layers = [reference.Layer(CLOUD, instances[0]), reference.Layer(HAZE)]
    assert psnr(frame.color.to_numpy(), reference.render(layers, VIEW, options).rgb8) >= 55


@pytest.mark.parametrize(
    ("encoding", "signature", "least_db"),
    [
        (Encoding.PNG, b"\x89PNG", np.inf),
        # Halved chroma blurs these small, saturated splats.
        (Encoding.JPEG, b"\xff\xd8", 28),
        (Encoding.WEBP, b"RIFF", 28),
    ],
)
def test_each_encoding_holds_the_raw_picture(client, encoding, signature, least_db):
    image = client.render("cloud", CAMERA, output=Output(encoding)).color
    raw = client.render("cloud", CAMERA, output=RAW).color
    assert image.data.startswith(signature)
    assert (image.encoding, image.width, image.height) == (encoding, 97, 61)
    assert psnr(image.to_numpy(), raw.to_numpy()) >= least_db


def test_a_scene_alone_is_framed_and_its_camera_gives_the_same_picture_again(client):
    frame = client.render("cloud")
    assert (frame.color.encoding, frame.color.to_pillow().size) == (Encoding.JPEG, (1280, 720))
    assert frame.stats.visible_splats == len(CLOUD)
    assert client.render("cloud", frame.camera).color.data == frame.color.data


def test_a_generators_frame_reports_its_counts_and_stage_times(client):
    stats = client.render("demo", Camera(width=160, height=90)).stats
    assert 0 < stats.visible_splats <= stats.splats
    assert stats.splats >= 100_000
    assert stats.tile_pairs > 0
    stages = [stats.inference_ms, stats.preprocess_ms, stats.sort_ms, stats.rasterize_ms]
    assert all(0 < stage < stats.total_ms for stage in [*stages, stats.encode_ms])


def test_a_sequence_brings_every_frame_in_order(client):
    # Large and small frames alternate, so that they tend to leave the encoders out of order.
    sides = [400, 16] * 6
    shots = [Shot(Camera(width=side, height=side), index / 5) for index, side in enumerate(sides)]
    png = Output(Encoding.PNG)
    frames = list(client.render_sequence("demo", shots, output=png))
    assert [frame.time_seconds for frame in frames] == [shot.time_seconds for shot in shots]
    assert len({frame.color.data for frame in frames}) == len(shots)
    for shot, frame in zip(shots, frames, strict=True):
        alone = client.render("demo", shot.camera, time_seconds=shot.time_seconds, output=png)
        assert frame.color.data == alone.color.data


def test_concurrent_clients_get_byte_identical_frames(server):
    shots = [Shot(Camera(width=128, height=72), index / 3) for index in range(6)]

    def pictures(first):
        """Each client starts at another shot, so that neighbours in the queue differ."""
        ordered = shots[first:] + shots[:first]
        with Client(server.address) as own:
            if first % 2:
                frames = list(own.render_sequence("demo", ordered, output=RAW))
            else:
                frames = [
                    own.render("demo", shot.camera, time_seconds=shot.time_seconds, output=RAW)
                    for shot in ordered
                ]
        return {frame.time_seconds: frame.color.data for frame in frames}

    alone = pictures(0)
    assert len(set(alone.values())) == len(shots)
    with ThreadPoolExecutor(len(shots)) as pool:
        assert all(theirs == alone for theirs in pool.map(pictures, range(len(shots))))


class TestAgainstOtherRenderers:
    @pytest.fixture(scope="class")
    @staticmethod
    def client(test_data, tmp_path_factory):
        folder = tmp_path_factory.mktemp("gsplat")
        for name in ("tiny_case", "basic_case"):
            tensors = _read_safetensors(test_data / "gsplat" / f"{name}.safetensors")
            raw = [tensors[key] for key in ("means", "opacities", "scales", "quats", "coeffs")]
            write_ply(folder / f"{name}.ply", Gaussians(*raw))
        scenes = [test_data / "scenes" / name for name in ("playbot/0_0", "playbot_31k.ply")]
        with running_server(folder, *scenes) as server, Client(server.address) as connected:
            yield connected

    @pytest.mark.parametrize(
        ("name", "model", "options"),
        [
            ("playbot_far", "0_0", None),
            ("playbot_close", "0_0", None),
            ("playbot_31k", "playbot_31k", None),
            ("playbot_31k.white", "playbot_31k", RenderOptions(background=(1, 1, 1))),
            ("playbot_31k.antialiased", "playbot_31k", RenderOptions(antialiased=True)),
        ],
    )
    def test_real_scenes_reach_55_db(self, client, test_data, name, model, options):
        view, expected = load_frame(test_data, name)
        frame = client.render(model, view.to_camera(), output=Output(Encoding.PNG), options=options)
        assert psnr(frame.color.to_numpy(), expected) >= 55

    @pytest.mark.parametrize("name", ["tiny_case", "basic_case"])
    def test_gsplat_pictures_match_within_one_level(self, client, test_data, name):
        _, view, expected = load_gsplat_case(test_data, name)
        pixels = client.render(name, view.to_camera(), output=RAW).color.to_numpy()
        assert np.abs(pixels / 255 - expected[..., :3].clip(0, 1)).max() <= 1 / 255
