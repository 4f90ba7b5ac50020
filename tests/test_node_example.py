"""The Node client, made from the proto files alone, gets what the Python client gets."""

import shutil
import subprocess
from pathlib import Path

import pytest

from splatserve import Camera, Output
from tests.support.serving import PATIENCE_SECONDS, client, models, server  # noqa: F401 (fixtures)

ROOT = Path(__file__).parents[1]
CAMERA = Camera(width=640, height=360)


def run(*command, folder):
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    for program in ("node", "npm"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")
    root = tmp_path_factory.mktemp("node")
    shutil.copytree(ROOT / "proto", root / "proto")
    folder = root / "examples" / "node"
    shutil.copytree(ROOT / "examples/node", folder, ignore=shutil.ignore_patterns("node_modules"))
    options = ("--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
    installed = run("npm", "install", *options, folder=folder)
    assert installed.returncode == 0, installed.stderr
    return folder / "render.mjs"


def test_it_saves_a_frame_and_a_sequence(script, server, client, tmp_path):  # noqa: F811
    result = run("node", script, server.address, folder=tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "frame.jpg").read_bytes() == client.render("demo", CAMERA).color.data
    saved = [path.read_bytes() for path in sorted(tmp_path.glob("*.png"))]
    assert len(set(saved)) == 8
    for index in (0, 7):
        frame = client.render("demo", CAMERA, time_seconds=index / 4, output=Output("png"))
        assert saved[index] == frame.color.data


def test_it_reports_the_servers_error(script, server, tmp_path):  # noqa: F811
    result = run("node", script, server.address, "absent", folder=tmp_path)
    assert result.returncode == 1
    assert "NOT_FOUND" in result.stderr
    assert not list(tmp_path.iterdir())
