"""What an author is told about metadata, counts and settings that are wrong or have no effect."""

import pytest

from splatserve.engine.check import check_model
from splatserve.engine.config import EngineConfig
from splatserve.engine.engine import Engine
from splatserve.scene.errors import ModelError
from splatserve.scene.info import Detection
from tests.support.generators import load
from tests.support.image_models import build_enlarger
from tests.support.onnx_models import build_generator, save_model
from tests.support.repository import ply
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


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("splats.ply", "'splats.toml': a splat file ignores time_mode, value_range"),
        ("generator.onnx", "'generator.toml': a generator ignores value_range"),
        ("image.onnx", "'image.toml': an image model ignores up, time_mode"),
    ],
)
def test_keys_for_another_kind_of_model_are_pointed_out(tmp_path, caplog, name, warning):
    (tmp_path / "splats.ply").write_bytes(ply(5))
    save_model(build_generator(SPLATS), tmp_path / "generator.onnx")
    save_model(build_enlarger(), tmp_path / "image.onnx")
    path = tmp_path / name
    path.with_suffix(".toml").write_text("up = [0, 0, 1]\ntime_mode = 'raw'\nvalue_range = [0, 2]")
    config = EngineConfig(settings={"duration_seconds": 2})  # for every model, so never idle
    with Engine([path], backend="cpu", config=config) as engine:
        engine.describe(path.stem).result()
    assert [x for x in caplog.messages if "ignores" in x] == [f"Settings file {warning}"]
