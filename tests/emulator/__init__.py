"""A SIMT emulator that runs the CUDA sources, unchanged, on the CPU (Linux, x86-64 or aarch64).

It finds wrong indices, missing barriers, deadlocks and wrong launch arguments. It cannot see
memory ordering, a plain update that should be atomic, the GPU's rounding, or speed.
"""

from tests.emulator.device import EmulatedDevice, EmulationError, Operation
from tests.emulator.isolation import assert_caught, assert_clean, mutated_kernels

__all__ = [
    "EmulatedDevice",
    "EmulationError",
    "Operation",
    "assert_caught",
    "assert_clean",
    "mutated_kernels",
]
