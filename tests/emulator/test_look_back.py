"""The 64-bit scan across blocks, in a kernel that does nothing else."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from splatserve.device.host import as_numpy
from splatserve.device.sources import kernel_directory
from tests.emulator import EmulatedDevice, assert_caught, assert_clean, mutated_kernels

pytestmark = pytest.mark.cuda_emulated

SCAN = Path(__file__).parent / "kernels" / "cuda" / "scan.cu"
BLOCKS = 64  # More than a warp, so that a look-back may need a second window.


def with_scan(kernels):
    shutil.copy(SCAN, kernels / "cuda")
    return kernels


@pytest.fixture
def kernels(tmp_path):
    return with_scan(shutil.copytree(kernel_directory(), tmp_path / "kernels"))


def check_scan(device, tiles=500):
    values = np.random.default_rng(0).integers(0, 2**46, tiles * 64, np.uint64)
    array = device.adopt(values)
    books = device.adopt(np.zeros(1, np.uint32)), device.adopt(np.zeros(tiles, np.uint64))
    kernel = device.kernel("scan.cu", "scan", {})
    device.launch(kernel, (BLOCKS,), 64, array, np.uint32(tiles), *books)
    device.synchronize()
    np.testing.assert_array_equal(as_numpy(array), np.cumsum(values) - values)


@pytest.mark.parametrize(("tiles", "resident_blocks"), [(1, 4), (40, 1), (500, 4), (500, BLOCKS)])
def test_sums_beyond_32_bits_are_exact(kernels, tiles, resident_blocks):
    check_scan(EmulatedDevice(kernels=kernels, resident_blocks=resident_blocks), tiles)


def test_is_clean_under_the_sanitizers(kernels):
    assert_clean(check_scan, seeds=(0, 1, 2), kernels=kernels, resident_blocks=BLOCKS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("earlier -= kWarpSize", "inclusive_lanes = 1"),
        ("__syncthreads();  // The result is written.", ""),
    ],
)
def test_a_fault_is_caught(tmp_path, old, new):
    kernels = with_scan(mutated_kernels(tmp_path, "cuda/look_back.cuh", old, new))
    assert_caught(check_scan, kernels=kernels, resident_blocks=BLOCKS)
