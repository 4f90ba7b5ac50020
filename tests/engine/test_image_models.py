"""Image models in the repository."""

import numpy as np
import pytest
from onnx.helper import make_node as node

from splatserve.engine.check import check_model
from splatserve.engine.config import EngineConfig
from splatserve.engine.engine import Engine
from splatserve.scene.errors import ModelError
from splatserve.scene.info import ImageInfo, ModelKind, ModelState
from tests.support.image_models import build_enlarger, build_image_model, enlarged
from tests.support.onnx_models import build_model, save_model, tensor

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def apply(model, backend, pixels):
    return backend.device.download(model.postprocessor(backend.device.adopt(pixels)))


def test_an_image_model_is_described_run_and_unloaded(folder, engine, backend):
    save_model(build_enlarger(down=2, across=3), folder / "large.onnx")
    (folder / "large.toml").write_text("value_range = [0, 255]")
    model = engine.models.get("large").result()
    info = model.info
    assert (info.kind, info.generator, info.default_camera) == (ModelKind.IMAGE, None, None)
    assert info.postprocessor.output == ImageInfo(
        name="result",
        element_type="float32",
        shape=(1, 3, -1, -1),
        value_range=(0, 255),
        trial_width=768,
        trial_height=512,
    )
    assert np.abs(apply(model, backend, PIXELS) - enlarged(PIXELS, down=2, across=3)).max() <= 0.5
    assert engine.models.memory_bytes() == (folder / "large.onnx").stat().st_size
    with pytest.raises(ModelError, match="'large' is an image model"):
        check_model(engine, "large")

    engine.unload("large").result()
    assert engine.models.status("large").state is ModelState.UNLOADED
    assert engine.models.get("large").result().prepared.from_cache
    still = engine.models.get("still").result()
    assert (still.info.kind, still.postprocessor) == (ModelKind.GENERATOR, None)


def test_a_classifier_is_told_what_it_would_have_to_be(folder, engine):
    image = tensor("image", np.float32, [1, 3, 8, 8])
    scores = tensor("scores", np.float32, [1, 192])
    model = build_model([node("Flatten", ["image"], ["scores"])], [image], [scores])
    save_model(model, folder / "classifier.onnx")
    with pytest.raises(ModelError, match=r"not a splat generator or an image model.*\[1, 192\]"):
        engine.describe("classifier").result()


def test_a_run_over_the_memory_limit_fails_that_frame_only(folder, backend):
    nodes = [
        node("Resize", ["image", "", "scales"], ["large"]),
        node("MaxPool", ["large"], ["result"], kernel_shape=[4, 4], strides=[4, 4]),
    ]
    save_model(build_image_model(nodes, {"scales": np.float32([1, 1, 4, 4])}), folder / "hog.onnx")
    config = EngineConfig(inference_memory_bytes=64 << 20)
    with Engine([folder], backend=backend, config=config) as engine:
        model = engine.models.get("hog").result()
        with pytest.raises(ModelError, match="'hog': its run needs more memory than the 64 MB"):
            apply(model, backend, np.zeros((1024, 1024, 3), np.uint8))
        assert np.array_equal(apply(model, backend, PIXELS), PIXELS)
