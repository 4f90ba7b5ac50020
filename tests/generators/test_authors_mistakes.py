"""What an author is told about metadata, counts and settings that are wrong or have no effect."""

import pytest

from splatserve.engine.check import check_model
from splatserve.engine.engine import Engine
from splatserve.formats.settings import read_settings
from splatserve.scene.errors import ModelError
from splatserve.scene.info import Detection
from tests.support.generators import load
from tests.support.onnx_models import build_generator, save_model
from tests.support.scenes import random_splats

SPLATS = random_splats(50, seed=1)


@pytest.mark.parametrize(
    ("key", "text"),
    [
        *(("duration_seconds", text) for text in ("0", "-1", "nan", "inf", "long", "true")),
        ("antialiased", "yes"),
        ("up", "z"),
        ("up", "3"),
        ("up", "[0, 0, 0]"),
    ],
)
def test_bad_metadata_is_refused(key, text):
    with pytest.raises(ModelError, match=f"metadata entry {key} must be") as caught:
        load(build_generator(SPLATS, metadata={key: text}))
    assert f"not '{text}'" in str(caught.value)


def test_settings_override_metadata_and_each_source_is_told():
    model = build_generator(SPLATS, metadata={"antialiased": "True", "up": "z"})
    generator = load(model, up=(1, 0, 0))
    assert (generator.splats.antialiased, generator.up) == (True, (1, 0, 0))
    assert {
        Detection("antialiasing", "on", "the model's metadata"),
        Detection("up", "1, 0, 0", "the settings"),
    } < set(generator.describe().detections)


@pytest.mark.parametrize(
    ("count", "finding"),
    [(-3, "num_points is -3, which is negative"), (51, "is 51, but the outputs have only 50 rows")],
)
def test_check_finds_a_count_outside_the_rows(tmp_path, count, finding):
    path = save_model(build_generator(SPLATS, count=count), tmp_path / "m.onnx")
    with Engine([path], backend="cpu") as engine:
        assert finding in check_model(engine, "m").findings[0]


def test_keys_for_another_kind_of_model_are_pointed_out(tmp_path, caplog):
    settings = tmp_path / "m.toml"
    settings.write_text("up = [0, 0, 1]")
    read_settings(tmp_path / "m.ply", {"mode": "static"})
    settings.write_text("up = [0, 0, 1]\ntime_mode = 'raw'")
    read_settings(tmp_path / "m.onnx")
    assert not caplog.records
    read_settings(tmp_path / "m.ply")
    assert "'m.toml': a splat file ignores time_mode" in caplog.text
    settings.write_text("level = 1")
    read_settings(tmp_path / "m.onnx")
    assert "a generator ignores level" in caplog.text
