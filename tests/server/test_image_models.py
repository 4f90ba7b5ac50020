from splatserve import Client
from splatserve.scene.info import ModelKind, ModelState
from tests.support.image_models import build_enlarger
from tests.support.onnx_models import save_model
from tests.support.serving import running_server


def test_an_image_model_is_uploaded_listed_and_evicted(tmp_path):
    path = save_model(build_enlarger(across=2, shape=(1, 3, 6, 8)), tmp_path / "wide.onnx")
    (tmp_path / "wide.toml").write_text("value_range = [-1, 1]")
    (folder := tmp_path / "models").mkdir()
    arguments = folder, "--allow-upload", "--model-memory-mb", 1
    with running_server(*arguments) as server, Client(server.address) as client:
        client.models.upload(path)
        info = client.models.get("wide")
        assert (info.kind, info.version, info.default_camera) == (ModelKind.IMAGE, 1, None)
        taken, given = info.postprocessor.input, info.postprocessor.output
        assert (taken.shape, taken.value_range) == ((1, 3, 6, 8), (-1, 1))
        assert (given.trial_width, given.trial_height) == (16, 6)
        assert {each.name: each.info for each in client.models.list()}["wide"] == info

        assert client.models.get("demo").kind is ModelKind.GENERATOR  # which fills the budget
        states = {each.name: each.state for each in client.models.list()}
        assert states["wide"] is ModelState.UNLOADED
