import pytest

from splatserve.engine.catalog import find_models, model_name
from splatserve.scene.errors import InvalidArgumentError, ModelError, ModelNotFoundError


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_folder_offers_its_models_and_nothing_else(tmp_path):
    touch(tmp_path, "a.ply", "b.v2.ONNX", "b.v2.onnx.data", "c.sog", "d/meta.json")
    touch(tmp_path, "notes.txt", ".hidden.ply", "nested/e.ply")
    (tmp_path / "dangling.ply").symlink_to("nowhere")
    found = {name: path.name for name, path in find_models([tmp_path]).items()}
    assert found == {"a": "a.ply", "b.v2": "b.v2.ONNX", "c": "c.sog", "d": "d"}


def test_the_folder_of_an_unbundled_sog_is_one_model(tmp_path):
    touch(tmp_path, "robot/meta.json", "robot/other.ply")
    assert find_models([tmp_path / "robot"]) == {"robot": tmp_path / "robot"}


def test_a_model_may_be_given_twice(tmp_path):
    touch(tmp_path, "a.ply")
    assert list(find_models([tmp_path, tmp_path / "a.ply"])) == ["a"]


def test_two_models_of_one_name_are_refused(tmp_path):
    touch(tmp_path, "a.ply", "a.onnx")
    with pytest.raises(InvalidArgumentError, match=r"a\.onnx.*a\.ply.*both be named 'a'"):
        find_models([tmp_path])


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(ModelNotFoundError, match=r"gone\.ply' does not exist"):
        find_models([tmp_path / "gone.ply"])


def test_a_file_of_another_kind_is_refused(tmp_path):
    touch(tmp_path, "notes.txt")
    with pytest.raises(ModelError, match=r"notes\.txt' is not a model"):
        model_name(tmp_path / "notes.txt")
