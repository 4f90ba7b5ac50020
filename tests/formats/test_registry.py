import os
import random
from pathlib import Path

import numpy as np
import pytest

from splatserve.formats.registry import format_name, model_name, read_splats
from splatserve.scene.errors import ModelError
from tests.support.writers import random_gaussians, write_ply, write_sog

GAUSSIANS = random_gaussians(7, seed=0, sh_degree=1)


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("garden.ply", "garden"),
        ("Garden.v2.SOG", "Garden.v2"),
        ("guitar.compressed.ply", "guitar"),
        ("notes.txt", None),
        (".ply", None),
    ],
)
def test_a_file_is_named_without_its_suffix(tmp_path, file_name, expected):
    assert model_name(tmp_path / file_name) == expected


def test_an_unbundled_sog_goes_by_its_folder(tmp_path, monkeypatch):
    folder = write_sog(tmp_path / "robot.v2", GAUSSIANS)
    monkeypatch.chdir(folder)
    for path in (folder, folder / "meta.json", Path(), Path("meta.json")):
        assert (model_name(path), format_name(path)) == ("robot.v2", "sog")
        assert len(read_splats(path)) == 7


def test_other_folders_are_not_scenes(tmp_path):
    (tmp_path / "folder.ply").mkdir()
    assert model_name(tmp_path / "folder.ply") is None


def test_the_format_is_told_by_content(tmp_path):
    ply = write_ply(tmp_path / "a.sog", GAUSSIANS)
    sog = write_sog(tmp_path / "b.sog", GAUSSIANS).rename(tmp_path / "b.ply")
    assert (format_name(ply), format_name(sog)) == ("ply", "sog")
    assert len(read_splats(ply)) == len(read_splats(sog)) == 7


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (Path.touch, "is empty"),
        (Path.mkdir, "no meta.json"),
        (os.mkfifo, "pipe"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda path: path.write_text("<!DOCTYPE html>"), "DOCTYPE html.* PLY, SOG"),
    ],
)
def test_a_failure_names_the_file_and_the_cause_but_not_the_folder(tmp_path, make, cause):
    make(tmp_path / "scene.ply")
    with pytest.raises(ModelError, match=f"cannot read 'scene.ply': .*{cause}") as caught:
        read_splats(tmp_path / "scene.ply")
    assert tmp_path.name not in str(caught.value)


@pytest.mark.parametrize("write", [write_ply, write_sog])
def test_random_damage_gives_finite_splats_or_a_model_error(tmp_path, write):
    path = write(tmp_path / "scene.sog", GAUSSIANS)
    clean, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(200):
        damaged = bytearray(clean)
        damaged[rng.randrange(len(clean))] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            assert np.isfinite(read_splats(path).geometry).all()
        except ModelError:
            refused += 1
    assert 0 < refused < 200
