from pathlib import Path

import pytest

from splatserve.client.upload import Upload
from splatserve.scene.errors import InvalidArgumentError


@pytest.mark.parametrize("kind", [str, Path])
def test_one_path_in_place_of_a_list_of_data_files_is_refused(tmp_path, kind):
    with pytest.raises(InvalidArgumentError, match="data_files: must be a list of paths"):
        Upload(tmp_path / "wave.onnx", None, kind(tmp_path / "weights.bin"))
