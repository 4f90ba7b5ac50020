import shutil

import pytest

from splatserve.device import sources
from splatserve.scene.errors import UnavailableError


def test_the_digest_follows_headers_but_not_the_folder(tmp_path):
    copy = shutil.copytree(sources.kernel_directory(), tmp_path / "kernels")
    (copy / "common" / "extra.h").write_text("// one")
    moved = shutil.copytree(copy, tmp_path / "moved")
    assert sources.source_digest(copy) == sources.source_digest(moved)
    (moved / "common" / "extra.h").write_text("// two")
    assert sources.source_digest(copy) != sources.source_digest(moved)


def test_an_installed_package_uses_its_own_kernels(tmp_path, monkeypatch):
    package = tmp_path.resolve() / "site-packages" / "splatserve"
    monkeypatch.setattr(sources, "__file__", str(package / "device" / "sources.py"))
    with pytest.raises(UnavailableError, match="reinstall"):
        sources.kernel_directory()
    (package / "kernels" / "cuda").mkdir(parents=True)
    assert sources.kernel_directory() == package / "kernels"
