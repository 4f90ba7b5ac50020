import json

import numpy as np

from splatserve import Camera
from splatserve.engine.benchmark import swaying
from tests.support.serving import run_cli


def test_it_prints_the_stages_and_writes_the_same_figures(tmp_path):
    path = tmp_path / "figures.json"
    result = run_cli("bench", "demo", "--size", "96x64", "--frames", "3", "-o", path)
    assert result.returncode == 0, result.stderr
    figures = json.loads(path.read_text())
    assert (figures["width"], figures["height"], figures["frames"]) == (96, 64, 3)
    assert figures["median"]["splats"] >= 100_000
    assert f"{figures['median']['rasterize_ms']:.2f} ms" in result.stdout
    assert f"{figures['frames_per_second']:.1f} per second" in result.stdout
    assert f"{figures['peak_host_bytes'] >> 20:,} MiB" in result.stdout


def test_an_unknown_encoding_is_named():
    result = run_cli("bench", "demo", "--encoding", "bmp")
    assert result.returncode == 1
    assert "--encoding: must be one of jpeg" in result.stderr


def test_no_two_frames_have_the_same_camera():
    camera = Camera(world_to_camera=np.eye(4))
    assert len({swaying(camera, step) for step in range(1000)}) == 1000
