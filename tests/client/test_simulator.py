"""The simulator example and the code in docs/outputs.md run as written."""

import re
import runpy
from pathlib import Path

import numpy as np
import PIL.Image

ROOT = Path(__file__).parents[2]


def test_the_simulator_records_a_stereo_pair_of_an_approaching_object(
    server, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["simulator.py", server.address])
    runpy.run_path(str(ROOT / "examples" / "simulator.py"), run_name="__main__")

    distances = [float(found) for found in re.findall(r"(\S+) ahead", capsys.readouterr().out)]
    np.testing.assert_allclose(distances, 6 - 0.5 * np.arange(5), atol=0.3)  # the object's radius
    assert len(list(tmp_path.glob("recording/*.png"))) == 5 * 4
    left, right = (
        np.array(PIL.Image.open(f"recording/000_{eye}_depth.png")) for eye in ("left", "right")
    )
    disparity = np.nonzero(left)[1].mean() - np.nonzero(right)[1].mean()
    np.testing.assert_allclose(disparity, 300 * 0.2 / (left[left > 0].mean() / 1000), rtol=0.2)


def test_the_outputs_page_runs_and_has_its_pictures(server, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "outputs.md").read_text()
    monkeypatch.chdir(tmp_path)
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code.replace("localhost:50051", server.address), {})
    assert PIL.Image.open("normals.jpg").size == (640, 360)
    pictures = re.findall(r"\((images/.*?)\)", page)
    assert len(pictures) == 13
    assert all((ROOT / "docs" / picture).is_file() for picture in pictures)
