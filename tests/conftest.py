import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def test_data():
    """The folder of real scenes and reference frames."""
    folder = os.environ.get("SPLATSERVE_TEST_DATA")
    if not folder:
        pytest.skip("SPLATSERVE_TEST_DATA is not set")
    return Path(folder)
