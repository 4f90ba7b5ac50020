"""The CUDA sort against NumPy's stable sort, and proof that these checks can fail."""

import dataclasses

import numpy as np
import pytest

from splatserve.backends.cuda.radix_sort import MAX_CAPACITY, SORT_COUNTERS, TILE_SIZE, RadixSort
from tests.emulator import EmulatedDevice, assert_caught, assert_clean, mutated_kernels
from tests.support import nvrtc

DROPPED = 0xFFFFFFFF
SIZES = [0, 1, 33, TILE_SIZE - 1, TILE_SIZE, TILE_SIZE + 1, 9 * TILE_SIZE + 77]


def random_keys(size, seed=0):
    return np.random.default_rng(seed).integers(0, 2**32, size, np.uint32)


SKEWS = {
    "equal": lambda keys: np.full_like(keys, 7),
    "largest": lambda keys: np.full_like(keys, DROPPED),
    "few": lambda keys: keys % 3 * 0x01010101,
    "sparse bits": lambda keys: keys & np.roll(keys, 1) & np.roll(keys, 2) & np.roll(keys, 3),
    "ascending": np.sort,
    "descending": lambda keys: np.sort(keys)[::-1],
    "depths": lambda keys: (1 + keys / 2**30).astype(np.float32).view(np.uint32),
}


def fetch(device, *arrays):
    results = [device.download(array) for array in arrays]
    device.synchronize()
    return results


def to_device(device, source):
    array = device.empty(source.shape, source.dtype)
    device.upload(array, source)
    return array


def check_sort(device, keys, bits=32, count=None):
    values = random_keys(len(keys), seed=99)
    count = len(keys) if count is None else count
    sorter = RadixSort(device)
    sorter.reserve(len(keys))
    arrays = (to_device(device, each) for each in (keys, values, np.array([count], np.uint32)))
    sorted_keys, sorted_values = fetch(device, *sorter.sort(*arrays, bits=bits, capacity=len(keys)))
    order = np.argsort(keys[:count] & (2**bits - 1), kind="stable")
    np.testing.assert_array_equal(sorted_keys[:count], keys[order])
    np.testing.assert_array_equal(sorted_values[:count], values[order])


def check_compacting(device, keys):
    sorter = RadixSort(device)
    sorter.reserve(len(keys))
    kept = device.empty((1,), np.uint32)
    results = sorter.sort_compacting(to_device(device, keys), len(keys), kept)
    sorted_keys, positions, (count,) = fetch(device, *results, kept)
    assert count == np.count_nonzero(keys != DROPPED)
    order = np.argsort(keys, kind="stable")[:count]
    np.testing.assert_array_equal(positions[:count], order)
    np.testing.assert_array_equal(sorted_keys[:count], keys[order])


def with_drops(keys, fraction):
    return np.where(np.random.default_rng(1).random(len(keys)) < fraction, DROPPED, keys)


@pytest.mark.parametrize("size", SIZES)
def test_sorts_any_size(cuda_device, size):
    check_sort(cuda_device, random_keys(size))


@pytest.mark.parametrize("skew", SKEWS)
def test_skewed_keys_keep_their_order(cuda_device, skew):
    check_sort(cuda_device, SKEWS[skew](random_keys(3 * TILE_SIZE + 5)))


@pytest.mark.parametrize("bits", [0, 1, 8, 9, 13, 17, 25, 31])
def test_upper_bits_are_carried_but_not_sorted_on(cuda_device, bits):
    check_sort(cuda_device, random_keys(2 * TILE_SIZE + 5), bits)


@pytest.mark.parametrize("count", [0, 100, TILE_SIZE + 1, 2**32 - 1])
def test_the_count_is_read_on_the_device_and_clamped(cuda_device, count):
    check_sort(cuda_device, random_keys(3 * TILE_SIZE - 9), count=count)


@pytest.mark.parametrize("fraction", [0, 0.6, 1])
@pytest.mark.parametrize("size", [0, 33, 5 * TILE_SIZE + 1])
def test_compacting_drops_marked_keys(cuda_device, size, fraction):
    check_compacting(cuda_device, with_drops(random_keys(size) | 0xFF00FF00, fraction))


def test_compacting_passes_over_wholly_dropped_tiles(cuda_device):
    keys = random_keys(5 * TILE_SIZE)
    keys[: 2 * TILE_SIZE] = keys[3 * TILE_SIZE : 4 * TILE_SIZE] = DROPPED
    check_compacting(cuda_device, keys)


def test_one_captured_sort_serves_every_count(cuda_device):
    device, capacity = cuda_device, 3 * TILE_SIZE
    sorter = RadixSort(device)
    sorter.reserve(2 * capacity)
    keys, kept = device.empty((capacity,), np.uint32), device.empty((1,), np.uint32)
    results = []
    replay = device.capture(lambda: results.extend(sorter.sort_compacting(keys, capacity, kept)))
    for seed, fraction in enumerate([0, 0.9, 1, 0.3]):
        source = with_drops(random_keys(capacity, seed), fraction)
        device.upload(keys, source)
        replay()
        positions, (count,) = fetch(device, results[1], kept)
        assert count == np.count_nonzero(source != DROPPED)
        np.testing.assert_array_equal(positions[:count], np.argsort(source, kind="stable")[:count])


@pytest.mark.gpu
def test_sorts_millions_of_pairs(gpu_device):
    check_sort(gpu_device, random_keys(20_000_003))
    check_compacting(gpu_device, with_drops(random_keys(6_000_001), 0.4))


@pytest.mark.cuda_emulated
class TestEmulated:
    @pytest.mark.parametrize(("seed", "resident_blocks"), [(1, 1), (2, 2), (3, 8), (4, 16)])
    def test_the_schedule_does_not_matter(self, seed, resident_blocks):
        device = EmulatedDevice(seed, resident_blocks=resident_blocks, multiprocessors=6)
        check_sort(device, random_keys(40 * TILE_SIZE + seed, seed), bits=11)

    def test_sorting_needs_a_reservation(self):
        device = EmulatedDevice()
        sorter, array = RadixSort(device), device.empty((10,), np.uint32)
        sorter.reserve(9)
        with pytest.raises(ValueError, match=r"reserve\(10\)"):
            sorter.sort(array, array, array, bits=8, capacity=10)
        with pytest.raises(ValueError, match="limit"):
            sorter.reserve(MAX_CAPACITY + 1)

    def test_is_clean_under_the_sanitizers(self):
        assert_clean(check_edges)

    def test_the_check_for_faults_passes_without_one(self):
        assert_clean(check_many_tiles, seeds=(0, 1, 2), sanitize=False)

    @pytest.mark.parametrize(
        ("source", "old", "new"),
        [
            ("radix_sort.cu", "__syncthreads();  // The histogram is clear.", ""),
            ("radix_sort.cu", "__syncthreads();  // The histogram is complete.", ""),
            ("radix_sort.cu", "__syncthreads();  // Every warp has counted", "//"),
            ("radix_sort.cu", "__syncthreads();  // The counts have become", "//"),
            ("radix_sort.cu", "__syncthreads();  // The tile is staged", "//"),
            ("block_scan.cuh", "__syncthreads();  // Every warp's sum", "//"),
            ("look_back.cuh", "__syncthreads();  // The ticket is written.", ""),
            ("look_back.cuh", "if (word & Status::kInclusive) break;", "break;"),
            ("look_back.cuh", "Status::wait_for(earlier)", "*earlier"),
        ],
    )
    def test_a_removed_barrier_or_a_broken_look_back_is_caught(self, tmp_path, source, old, new):
        kernels = mutated_kernels(tmp_path, f"cuda/{source}", old, new)
        assert_caught(check_many_tiles, kernels=kernels)

    def test_a_wrong_launch_argument_is_caught(self, tmp_path):
        kernels = mutated_kernels(
            tmp_path, "cuda/radix_sort.cu", "capacity, int pass,", "capacity, long pass,"
        )
        with pytest.raises(TypeError, match="argument 4 of radix_pass is int64"):
            check_sort(EmulatedDevice(kernels=kernels), random_keys(10))

    def test_launches_fit_the_ptx_signatures(self):
        device = EmulatedDevice()
        check_sort(device, random_keys(10))
        check_compacting(device, random_keys(10))
        launches = [operation for operation in device.log if operation.kind == "launch"]
        assert len(launches) == 10
        for launch in launches:
            nvrtc.check_launch(launch)

        good = launches[0].arguments
        for position, wrong in [(0, np.uint64(0)), (2, 10), (2, np.float32(10)), (3, None)]:
            arguments = (*good[:position], wrong, *good[position + 1 :])
            with pytest.raises(AssertionError, match=f"argument {position} of radix_histogram"):
                nvrtc.check_launch(dataclasses.replace(launches[0], arguments=arguments))
        with pytest.raises(AssertionError, match="argument count"):
            nvrtc.check_launch(dataclasses.replace(launches[0], arguments=good[1:]))


def check_edges(device):
    # Multiples of four leave no padding after an array, so the first stray access is reported.
    for size in (0, 4, TILE_SIZE, 3 * TILE_SIZE + 4):
        check_sort(device, random_keys(size), bits=13, count=2**32 - 1)
        check_compacting(device, with_drops(random_keys(size), 0.5))


def check_many_tiles(device):
    check_sort(device, random_keys(24 * TILE_SIZE + 4), bits=10)


@pytest.mark.parametrize("compact", [0, 1])
@pytest.mark.parametrize("architecture", nvrtc.ARCHITECTURES)
def test_compiles_with_all_arrays_in_registers(architecture, compact):
    kernels = nvrtc.compile_kernels("radix_sort.cu", {"COMPACT": compact}, architecture)
    assert set(kernels) == {"radix_histogram", "radix_pass"}
    for kernel in kernels.values():
        assert (kernel.spill_bytes, kernel.stack_bytes) == (0, 0)
        assert 0 < kernel.shared_bytes <= 48 * 1024


def test_the_counters_have_the_kernels_layout():
    nvrtc.check_struct("cuda/radix_sort.cu", "SortCounters", SORT_COUNTERS, {"COMPACT": 0})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ([("next_tile", "u4", 4), ("histogram", "u4", 1024)], "offset of next_tile differs"),
        ([("histogram", "f4", 1024), ("next_tile", "u4", 4)], "type of histogram differs"),
        ([("histogram", "u4", 1024)], "size of SortCounters differs"),
        ([("histogram", "u4", 1024), ("ticket", "u4", 4)], 'no member "ticket"'),
    ],
)
def test_a_wrong_layout_is_caught(fields, message):
    with pytest.raises(nvrtc.NvrtcError, match=message):
        nvrtc.check_struct("cuda/radix_sort.cu", "SortCounters", np.dtype(fields), {"COMPACT": 0})
