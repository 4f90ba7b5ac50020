import json
import os
import re
import shutil

import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest

from splatserve import Camera, Encoding, Output, RenderOptions, __version__
from splatserve.scene.camera import View
from tests.support import reference
from tests.support.pictures import psnr
from tests.support.scenes import front_view
from tests.support.serving import CLOUD, HAZE, run_cli

VIEW = View(90, 60, 80.0, 85.0, 40.0, 33.0, front_view(90, 60).world_to_camera)


def succeed(*arguments, **options):
    result = run_cli(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def pixels(path):
    with PIL.Image.open(path) as picture:
        return np.array(picture)


@pytest.fixture
def camera_file(tmp_path):
    path = tmp_path / "camera.json"
    fields = vars(VIEW) | {"world_to_camera": VIEW.world_to_camera.ravel().tolist()}
    path.write_text(json.dumps(fields))
    return path


def test_version():
    assert succeed("--version") == f"splatserve {__version__}\n"


def test_help_lists_the_commands_without_importing_numpy_or_grpc():
    result = run_cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(
        f"  {name} " in result.stdout
        for name in ("demo", "serve", "render", "info", "check", "export")
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "grpc"}


def test_render_draws_several_models_as_the_reference_does(models, camera_file, tmp_path):
    path, files = tmp_path / "both.png", [models / "cloud.ply", models / "haze.ply"]
    succeed("render", *files, "-o", path, "--camera", camera_file, "--background", "1,0.4,0")
    layers = [reference.Layer(CLOUD), reference.Layer(HAZE)]
    expected = reference.render(layers, VIEW, RenderOptions(background=(1, 0.4, 0)))
    assert psnr(pixels(path), expected.rgb8) >= 55


def test_size_scales_a_cameras_intrinsics_and_widens_about_the_centre(
    server, camera_file, tmp_path
):
    path = tmp_path / "large.png"
    remote = ["render", "cloud", "--server", server.address]
    succeed(*remote, "-o", path, "--camera", camera_file, "--size", "200x120")
    doubled = View(200, 120, 160.0, 170.0, 90.0, 66.0, VIEW.world_to_camera)
    assert psnr(pixels(path), reference.render(CLOUD, doubled).rgb8) >= 55


def test_render_writes_the_same_file_in_process_and_through_a_server(server, client, tmp_path):
    command = ["render", "demo", "--size", "96x54", "--time", "1.5", "--quality", "40"]
    succeed(*command, "-o", tmp_path / "here.JPG", "--backend", "cpu")
    succeed(*command, "-o", tmp_path / "there.jpeg", "--server", server.address)
    camera, output = Camera(width=96, height=54), Output(Encoding.JPEG, quality=40)
    expected = client.render("demo", camera, time_seconds=1.5, output=output).color.data
    assert (tmp_path / "here.JPG").read_bytes() == expected
    assert (tmp_path / "there.jpeg").read_bytes() == expected


@pytest.mark.parametrize(("suffix", "file_format"), [(".png", "PNG"), (".webp", "WEBP")])
def test_the_suffix_chooses_an_opaque_encoding(server, tmp_path, suffix, file_format):
    path = tmp_path / f"picture{suffix}"
    succeed("render", "cloud", "-o", path, "--server", server.address)
    with PIL.Image.open(path) as picture:
        assert (picture.format, picture.mode, picture.size) == (file_format, "RGB", (1280, 720))


def test_info_prints_json(models):
    described = json.loads(succeed("info", models / "cloud.ply", "--json"))
    assert described["name"] == "cloud"
    assert (described["splats"], described["sh_degree"]) == (len(CLOUD), 1)


def test_info_prints_a_name_as_plain_text(models, tmp_path):
    path = shutil.copy(models / "haze.ply", tmp_path / "[bold]a\x1b[2J.ply")
    printed = succeed("info", path)
    assert r"'[bold]a\x1b[2J'" in printed
    assert re.search(rf"^Splats +{len(HAZE)}$", printed, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "name", "file_format"),
    [([], "demo.webp", "WEBP"), (["-o", "a.gif"], "a.gif", "GIF")],
)
def test_demo_saves_a_moving_loop_and_prints_its_speed(tmp_path, arguments, name, file_format):
    printed = succeed("demo", *arguments, "--size", "128x72", "--frames", 5, cwd=tmp_path)
    assert re.search(r"5 frames of 128x72 over gRPC in [\d.]+ s: [\d.]+ fps", printed)
    for stage in ("inference", "preprocess", "sort", "rasterize", "encode"):
        assert re.search(rf"{stage} +[\d.]+ ms", printed)

    assert list(tmp_path.iterdir()) == [tmp_path / name]
    with PIL.Image.open(tmp_path / name) as animation:
        assert (animation.format, animation.size) == (file_format, (128, 72))
        frames = [frame.convert("RGB") for frame in PIL.ImageSequence.Iterator(animation)]
        assert (animation.info["duration"], animation.info["loop"]) == (800, 0)
    assert len({frame.tobytes() for frame in frames}) == 5
