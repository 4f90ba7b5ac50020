"""The radix sort beside CUB's, on the same random 32-bit keys with 32-bit values."""

import importlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.gpu_check.part import SkippedError, device_ms, open_device, wall_ms
from splatserve.backends.cuda.radix_sort import RadixSort
from splatserve.device.interface import CudaDevice

KeySets = list[np.ndarray]


def own_ms(device: CudaDevice, keys: np.ndarray, repeats: int) -> float:
    """Replayed as a graph, as in a frame. The result is checked."""
    sources = device.adopt(keys), device.adopt(np.arange(len(keys), dtype=np.uint32))
    pairs = [device.empty(keys.shape, np.uint32) for _ in sources]
    count = device.adopt(np.array([len(keys)], np.uint32))
    sorter, results = RadixSort(device), []
    sorter.reserve(len(keys))

    def restore() -> None:
        for target, source in zip(pairs, sources, strict=True):
            device.copy(target, source)

    def queue_sort() -> None:
        results[:] = sorter.sort(*pairs, count, bits=32, capacity=len(keys))

    milliseconds = device_ms(device, device.capture(queue_sort), repeats, restore)
    order = device.download(results[1])
    device.synchronize()
    if not np.array_equal(order, np.argsort(keys, kind="stable")):
        raise AssertionError(f"{len(keys):,} pairs were sorted wrong")
    return milliseconds


def nvcc_ms(key_sets: KeySets, repeats: int, emulate: bool) -> list[float]:
    name = os.environ.get("NVCC", "nvcc")
    if (nvcc := shutil.which(name)) is None:
        raise SkippedError(f"{name} is not on PATH; set NVCC to its path")
    with tempfile.TemporaryDirectory() as folder:
        program, keys_file = Path(folder, "cub_sort"), Path(folder, "keys")
        source = Path(__file__).with_name("cub_sort.cu")
        architecture = f"-arch={'sm_90' if emulate else 'native'}"
        if subprocess.call([nvcc, "-O2", "-std=c++17", architecture, source, "-o", program]):
            raise SkippedError(f"{nvcc} cannot build {source.name}, as it says above")
        if emulate:
            raise SkippedError("it compiles, but needs a GPU to run")
        times = []
        for keys in key_sets:
            keys.tofile(keys_file)
            times.append(float(subprocess.check_output([program, keys_file, str(repeats)])))
        return times


def cupy_ms(key_sets: KeySets, repeats: int, emulate: bool) -> list[float]:
    if emulate:
        raise SkippedError("it needs a GPU")
    cupy = _imported("cupy")
    wait = cupy.cuda.runtime.deviceSynchronize
    arrays = map(cupy.asarray, key_sets)
    return [wall_ms(lambda _, keys=keys: cupy.argsort(keys), wait, repeats) for keys in arrays]


def torch_ms(key_sets: KeySets, repeats: int, emulate: bool) -> list[float]:
    torch = _imported("torch")
    if emulate or not torch.cuda.is_available():
        raise SkippedError("it needs a GPU, and a PyTorch built for CUDA")
    wait = torch.cuda.synchronize
    arrays = (torch.from_numpy(keys.view(np.int32)).cuda() for keys in key_sets)
    return [wall_ms(lambda _, keys=keys: keys.sort(stable=True), wait, repeats) for keys in arrays]


def _imported(name: str):
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise SkippedError(f"{name} cannot be imported ({error})") from error


# The first that the machine has is used. The last two do more work, which flatters our sort.
_PEERS = {
    "CUB through nvcc": nvcc_ms,
    "CUB through CuPy's argsort, with 64-bit values and its copies": cupy_ms,
    "CUB through PyTorch's sort, with 64-bit values and its copies": torch_ms,
}


def run(emulate: bool) -> None:
    device = open_device(emulate)
    counts, repeats = ((5_000,), 1) if emulate else ((1_000_000, 6_000_000, 16_000_000), 20)
    random = np.random.default_rng(0)
    key_sets = [random.integers(1 << 32, size=count, dtype=np.uint32) for count in counts]
    own = [own_ms(device, keys, repeats) for keys in key_sets]
    for count, ms in zip(counts, own, strict=True):
        print(f"{count:,} pairs: sorted right in {ms:.3f} ms, {count / ms / 1e6:.3g} G pairs/s")
    for name, peer in _PEERS.items():
        try:
            times = peer(key_sets, repeats, emulate)
        except SkippedError as error:
            print(f"Skipped {name}: {error}")
            continue
        print(f"{name}; the target is 80% of its rate:")
        for count, ours, theirs in zip(counts, own, times, strict=True):
            print(f"{count:,} pairs: {theirs:.3f} ms; ours has {theirs / ours:.0%} of that rate")
        return
