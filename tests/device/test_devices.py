"""What every device promises, and what only the host's does."""

import gc

import numpy as np
import pytest

from splatserve.device.host import HostDevice, as_numpy

SOURCES = [
    np.arange(30, dtype=np.float16).reshape(3, 10),
    np.arange(24, dtype=np.int64).reshape(4, 6)[::2, ::-1],
    np.empty((0, 10), np.float32),
    np.array(1.5, np.float32),
    np.array([(1, 2.5)], [("count", np.uint32), ("depth", np.float32)]),
]


def check_transfers(device, source):
    uploaded, reused = device.empty(source.shape, source.dtype), source.copy()
    assert uploaded.pointer % 16 == 0
    start = device.mark()
    device.upload(uploaded, reused)
    reused[...] = 0
    results = device.download(uploaded), device.download(device.adopt(source))
    device.upload(uploaded, reused)
    stop = device.mark()
    device.synchronize()
    for result in results:
        np.testing.assert_array_equal(result, source, strict=True)
    assert device.elapsed_ms(start, stop) >= 0
    with pytest.raises(ValueError, match="cannot copy 3 bytes"):
        device.upload(uploaded, np.zeros(3, np.uint8))


@pytest.mark.parametrize("source", SOURCES)
def test_host_transfers_keep_their_order(source):
    check_transfers(HostDevice(), source)


@pytest.mark.parametrize("source", SOURCES)
def test_cuda_transfers_keep_their_order(cuda_device, source):
    check_transfers(cuda_device, source)


def test_captured_work_runs_only_when_replayed(cuda_device):
    device = cuda_device
    source, target = device.adopt(np.arange(1, 5, dtype=np.int32)), device.empty((4,), np.int32)
    replay = device.capture(lambda: device.zero(target.rows(1, 3)))
    device.copy(target, source)
    before = device.download(target)
    replay()
    after = device.download(target)
    device.synchronize()
    assert (before.tolist(), after.tolist()) == ([1, 2, 3, 4], [1, 0, 0, 4])


def test_too_large_an_array_is_a_memory_error(cuda_device):
    with pytest.raises(MemoryError):
        cuda_device.empty((2**45,), np.uint8)


def test_the_host_adopts_without_a_copy():
    source = np.arange(12.0).reshape(4, 3)
    view = as_numpy(HostDevice().adopt(source).rows(1, 3))
    assert np.shares_memory(view, source)
    np.testing.assert_array_equal(view, source[1:3])


def test_a_view_keeps_its_memory_alive():
    view = as_numpy(HostDevice().adopt(np.full(2**23, 7, np.int64)))
    gc.collect()
    assert view[-1] == 7
