import onnx
import pytest

from splatserve.generators.prepare.external import data_locations, read_graph
from splatserve.scene.errors import ModelError
from splatserve.scene.settings import ModelSettings
from tests.support import lookalikes

pytestmark = pytest.mark.usefixtures("without_child")


@pytest.fixture
def path(tmp_path):
    (folder := tmp_path / "models").mkdir()
    model = lookalikes.padded_demo(400, capacity=1000, form="dynamo")
    return lookalikes.save(model, folder / "m.onnx", form="dynamo")


@pytest.fixture
def refusal(new_preparer):
    def message(path):
        with pytest.raises(ModelError) as raised:
            new_preparer().prepare(path, ModelSettings())
        return str(raised.value)

    return message


def set_entries(path, key, value):
    model = onnx.load(path, load_external_data=False)
    for weight in model.graph.initializer:
        for entry in weight.external_data:
            if entry.key == key:
                entry.value = value
    path.write_bytes(model.SerializeToString())


def test_data_files_are_listed(path):
    assert data_locations(read_graph(path)) == ["m.onnx.data"]
    assert data_locations(lookalikes.static(5)) == []


def test_the_content_key_follows_the_data_file(path, new_preparer):
    def key():
        return new_preparer().prepare(path, ModelSettings()).content_key

    before = key()
    assert key() == before
    with path.with_name("m.onnx.data").open("ab") as data:
        data.write(b"\0")
    assert key() != before


def test_data_behind_constant_nodes_is_listed(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(
        lookalikes.static(5),
        path,
        save_as_external_data=True,
        all_tensors_to_one_file=True,
        location="constants",
        size_threshold=0,
        convert_attribute=True,
    )
    model = onnx.load(path, load_external_data=False)
    del model.graph.initializer[:]
    path.write_bytes(model.SerializeToString())
    assert data_locations(read_graph(path)) == ["constants"]


def test_data_may_lie_in_a_subfolder(path, new_preparer):
    (path.parent / "weights").mkdir()
    path.with_name("m.onnx.data").rename(path.parent / "weights" / "all")
    set_entries(path, "location", "./weights/all")
    assert "cut the padding" in new_preparer().prepare(path, ModelSettings()).notes[0]


def test_a_model_and_its_data_may_both_be_links_into_one_folder(path, tmp_path, new_preparer):
    (links := tmp_path / "links").mkdir()
    for file in path.parent.iterdir():
        (links / file.name).symlink_to(file)
    assert "cut the padding" in new_preparer().prepare(links / "m.onnx", ModelSettings()).notes[0]


def test_a_missing_data_file_is_named_even_if_the_model_is_cached(path, new_preparer, refusal):
    new_preparer().prepare(path, ModelSettings())
    path.with_name("m.onnx.data").unlink()
    assert refusal(path).startswith("its data file 'm.onnx.data' is missing")


def test_a_data_file_renamed_with_its_model_is_pointed_out(path, refusal):
    path.with_name("m.onnx.data").rename(path.with_name("new.onnx.data"))
    message = refusal(path.rename(path.with_name("new.onnx")))
    assert "'m.onnx.data' is missing" in message
    assert "'new.onnx.data', rename it back" in message


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_data_outside_the_folder_is_refused(way, path, tmp_path, refusal):
    outside = path.with_name("m.onnx.data").rename(tmp_path / "outside")
    path.with_name("link").symlink_to(outside)
    locations = {"parent": "../outside", "absolute": str(outside), "link": "link"}
    set_entries(path, "location", locations[way])
    assert "outside the model's folder" in refusal(path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "", "no file name"),
        ("location", "a\0b", "no file name"),
        ("location", "a" * 5000, "is missing"),
        ("offset", "-4", "malformed"),
        ("length", "many", "malformed"),
    ],
    ids=["empty", "nul", "long", "negative", "word"],
)
def test_a_malformed_entry_is_refused(key, value, message, path, refusal):
    set_entries(path, key, value)
    assert message in refusal(path)


@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data"])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_a_cut_file_is_reported_without_its_folder(name, fraction, path, tmp_path, refusal):
    content = path.with_name(name).read_bytes()
    path.with_name(name).write_bytes(content[: int(fraction * len(content))])
    message = refusal(path)
    assert "cut short" in message
    assert str(tmp_path) not in message


def test_a_missing_model_is_reported_without_its_folder(tmp_path, refusal):
    assert refusal(tmp_path / "a.onnx") == "cannot prepare 'a.onnx': No such file or directory"
