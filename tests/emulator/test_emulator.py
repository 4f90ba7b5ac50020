"""The emulator does what CUDA documents, and notices what it is there to notice."""

from pathlib import Path

import numpy as np
import pytest

from splatserve.device.host import as_numpy
from tests.emulator import EmulatedDevice, EmulationError, assert_caught, assert_clean
from tests.emulator.compiler import CompileError

pytestmark = pytest.mark.cuda_emulated

PROBES = Path(__file__).parent / "kernels"


@pytest.fixture
def device():
    return EmulatedDevice(kernels=PROBES)


def probe(device, name, step=1):
    return device.kernel("probes.cu", name, {"STEP": step})


def run(device, name, grid, threads, *arguments):
    device.launch(probe(device, name), grid, threads, *arguments)
    device.synchronize()


def test_collectives_follow_the_programming_guide(device):
    values = np.random.default_rng(0).integers(1, 8, (2, 32), np.uint32)
    values[1, 7] = 0
    out = device.empty((2, 32, 12), np.uint32)
    run(device, "collectives", (1,), 64, device.adopt(values), out)

    def bits(votes):
        return sum(int(vote) << lane for lane, vote in enumerate(votes))

    for warp, results in zip(values, as_numpy(out), strict=True):
        for lane in range(32):
            assert results[lane].tolist() == [
                bits(warp & 1),
                (warp == 0).any(),
                (warp > 0).all(),
                warp[5],
                warp[lane - 3 if lane >= 3 else lane],
                warp[lane + 3 if lane % 8 < 5 else lane],
                warp[lane ^ 9],
                bits(warp == warp[lane]),
                (values & 1).sum(),
                1,
                0,
                bits(warp & 1) & (0xFFFF0000 if lane >= 16 else 0xFFFF),
            ]


@pytest.mark.parametrize("with_barrier", [True, False])
def test_each_block_has_its_own_shared_memory_which_needs_a_barrier(device, with_barrier):
    values = np.arange(7 * 9 * 64, dtype=np.float32).reshape(-1, 64)
    array = device.adopt(values)
    run(device, "reverse", (7, 9), 64, array, np.bool_(with_barrier))
    assert np.array_equal(as_numpy(array), values[:, ::-1]) == with_barrier


def test_the_seed_alone_decides_the_schedule():
    def tickets(seed):
        device = EmulatedDevice(seed, kernels=PROBES)
        out = device.empty((200,), np.uint32)
        run(device, "take_tickets", (5,), 40, device.adopt(np.zeros(1, np.uint32)), out)
        return as_numpy(out).tolist()

    assert sorted(tickets(1)) == list(range(200))
    assert tickets(1) == tickets(1) != tickets(2)


def test_defines_specialise_a_kernel(device):
    counter, out = device.adopt(np.zeros(1, np.uint32)), device.empty((1,), np.uint32)
    for step in (1, 10):
        device.launch(probe(device, "take_tickets", step), (1,), 1, counter, out)
    device.synchronize()
    assert as_numpy(counter)[0] == 11


def test_waiting_for_a_block_that_is_not_resident_is_a_deadlock(device):
    run(device, "rendezvous", (4,), 32, device.adopt(np.zeros(1, np.uint32)), np.uint32(4))
    with pytest.raises(EmulationError, match="deadlock: every resident block spins"):
        run(device, "rendezvous", (5,), 32, device.adopt(np.zeros(1, np.uint32)), np.uint32(5))


@pytest.mark.parametrize(
    ("fault", "message"), [(0, "deadlock"), (1, "different barriers"), (2, "missing from the mask")]
)
def test_divergent_synchronization_is_reported(device, fault, message):
    with pytest.raises(EmulationError, match=message):
        run(device, "diverge", (1,), 64, np.int32(fault))


def test_nothing_happens_before_synchronize(device):
    array = device.empty((4,), np.uint32)
    device.zero(array)
    seen = []
    device.enqueue(lambda: seen.append(as_numpy(array).tolist()))
    downloaded = device.download(array)
    assert as_numpy(array).tolist() == downloaded.tolist() == [0xCDCDCDCD] * 4
    device.synchronize()
    assert seen == [downloaded.tolist()] == [[0] * 4]
    kinds = [operation.kind for operation in device.log]
    assert kinds == ["allocate", "zero", "host", "download", "synchronize"]


def test_host_transfers_cannot_be_captured(device):
    array = device.empty((4,), np.uint32)
    with pytest.raises(EmulationError, match="download cannot be captured"):
        device.capture(lambda: device.download(array))


def test_launches_are_checked_against_the_signature(device):
    floats, zero = device.empty((8,), np.float32), np.int32(0)
    for arguments, message in [
        ((floats, zero, zero), "takes 4 arguments"),
        ((floats, 0, zero, floats), "argument 1 of load is int32"),
        ((floats, np.uint32(0), zero, floats), "argument 1"),
        ((floats, np.int64(0), zero, floats), "argument 1"),
        ((floats, floats, zero, floats), "argument 1"),
        ((np.uint64(floats.pointer), zero, zero, floats), "argument 0"),
        ((device.empty((8,), np.float16), zero, zero, floats), "pointer to float32"),
        ((device.empty((8,), np.uint32), zero, zero, floats), "pointer to float32"),
        ((floats, zero, zero, device.empty((4, 3), np.float32)), "struct of 16 bytes"),
        ((floats, zero, zero, floats.rows(1, 5)), "argument 3"),
    ]:
        with pytest.raises(TypeError, match=message):
            device.launch(probe(device, "load"), (1,), 1, *arguments)
    with pytest.raises(ValueError, match="1 to 64 threads"):
        device.launch(probe(device, "collectives"), (1,), 65, None, None)
    with pytest.raises(ValueError, match="grid"):
        device.launch(probe(device, "collectives"), (0,), 64, None, None)
    with pytest.raises(CompileError, match="kernel absent"):
        probe(device, "absent")


def load(device, offset, shared_index):
    source, out = device.empty((512,), np.float32), device.empty((4,), np.float32)
    run(device, "load", (1,), 1, source, np.int32(offset), np.int32(shared_index), out)


def test_the_sanitizers_pass_a_correct_kernel():
    assert_clean(load, 508, 3, kernels=PROBES)


@pytest.mark.parametrize(
    ("offset", "shared_index", "report"),
    [(512, 0, "heap-buffer-overflow"), (1, 0, "misaligned"), (0, 5, "out of bounds")],
)
def test_the_sanitizers_report_bad_accesses(offset, shared_index, report):
    assert_caught(load, offset, shared_index, match=report, kernels=PROBES, sanitize=True)
