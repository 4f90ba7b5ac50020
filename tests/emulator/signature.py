"""A compiled kernel's parameters, and the check of a launch that CuPy leaves out."""

import ctypes
import math

import numpy as np

from splatserve.device.interface import DeviceArray


class Parameter(ctypes.Structure):
    """Mirrors export.h."""

    _fields_ = [(name, ctypes.c_int) for name in ("is_pointer", "kind", "size", "alignment")]

    def __str__(self):
        if chr(self.kind) == "V":
            name = f"a struct of {self.size} bytes" if self.size else "void"
        else:
            name = np.dtype(f"{chr(self.kind)}{self.size}").name
        return f"a pointer to {name}" if self.is_pointer else name

    def accepts(self, argument):
        if self.is_pointer:
            return argument is None or (
                isinstance(argument, DeviceArray)
                and argument.pointer % self.alignment == 0
                and self._points_into(argument)
            )
        if not isinstance(argument, np.generic):
            return False
        return (argument.dtype.kind, argument.dtype.itemsize) == (chr(self.kind), self.size)

    def _points_into(self, array):
        if self.size == 0:
            return True
        if chr(self.kind) == "V" and array.dtype.kind != "V":
            # A struct or a vector may span plain elements, if each row holds whole ones.
            row_bytes = math.prod(array.shape[1:] or array.shape) * array.dtype.itemsize
            return self.size % array.dtype.itemsize == 0 and row_bytes % self.size == 0
        # C++ has no half type here, so float16 may go by its bits.
        confused = self.size > 2 and (chr(self.kind) == "f") != (array.dtype.kind == "f")
        return array.dtype.itemsize == self.size and not confused


class Signature(ctypes.Structure):
    """Mirrors simt::Kernel in export.h."""

    _fields_ = [
        ("entry", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(Parameter)),
        ("parameter_count", ctypes.c_int),
        ("max_threads", ctypes.c_int),
    ]

    def check(self, name, grid, threads, arguments):
        if not (1 <= len(grid) <= 2 and min(grid) >= 1 and grid[0] < 2**31):
            raise ValueError(f"{name} cannot have the grid {grid}")
        if math.prod(grid[1:]) > 65535:
            raise ValueError(f"{name} cannot have the grid {grid}: its height is at most 65535")
        if not 1 <= threads <= self.max_threads:
            raise ValueError(f"{name} takes 1 to {self.max_threads} threads, not {threads}")
        if len(arguments) != self.parameter_count:
            raise TypeError(f"{name} takes {self.parameter_count} arguments, not {len(arguments)}")
        for position, argument in enumerate(arguments):
            parameter = self.parameters[position]
            if not parameter.accepts(argument):
                raise TypeError(f"argument {position} of {name} is {parameter}, not {argument!r}")


def pack(argument):
    """The bytes of one parameter, in a new array, which is aligned for any of them."""
    if argument is None:
        return np.zeros(1, np.uint64)
    if isinstance(argument, DeviceArray):
        return np.array([argument.pointer], np.uint64)
    return np.array([argument])
