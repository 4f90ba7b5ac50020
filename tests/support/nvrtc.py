"""Compiles kernels for real GPUs, which NVRTC can do without one, and checks what CuPy does not."""

import functools
import re
from dataclasses import dataclass

import numpy as np
import pytest

from splatserve.device.interface import DeviceArray
from splatserve.device.sources import compile_options, kernel_directory

ARCHITECTURES = (75, 86, 90, 120)

_C_TYPES = {
    "b1": "bool",
    "f4": "float",
    "f8": "double",
    **{f"i{size}": f"cuda::std::int{8 * size}_t" for size in (1, 2, 4, 8)},
    **{f"u{size}": f"cuda::std::uint{8 * size}_t" for size in (1, 2, 4, 8)},
}
# Two types agree if their sizes and kinds do, so that `long` may stand for `long long`.
_SAME_TYPE = """
#include <cuda/std/cstdint>
#include <cuda/std/type_traits>
template <typename A, typename B> constexpr bool SameType() {
  using namespace cuda::std;
  using T = remove_cv_t<remove_all_extents_t<A>>;
  if constexpr (is_enum_v<T>) return SameType<underlying_type_t<T>, B>();
  else if constexpr (is_pointer_v<T>) return is_same_v<B, cuda::std::uint64_t>;
  else return is_arithmetic_v<T> && sizeof(T) == sizeof(B) && is_signed_v<T> == is_signed_v<B> &&
              is_floating_point_v<T> == is_floating_point_v<B>;
}
"""


class NvrtcError(AssertionError):
    """A source does not compile. The message is the compiler's log."""


@dataclass(frozen=True)
class PtxParameter:
    type: str  # Such as u32 or f32; b8 for a struct. PTX keeps neither sign nor pointee.
    size: int
    is_pointer: bool  # Marked only for some architectures, sm_120 among them.


@dataclass(frozen=True)
class CompiledKernel:
    registers: int
    spill_bytes: int
    stack_bytes: int
    shared_bytes: int
    max_threads: int
    parameters: tuple[PtxParameter, ...]


def compile_kernels(source, defines, architecture) -> dict[str, CompiledKernel]:
    """The kernels of kernels/cuda/`source`, by name, as CuPy would build them."""
    return _compile_kernels(source, tuple(sorted(defines.items())), architecture)


def check_launch(launch, architecture=120):
    """Asserts that a launch from `EmulatedDevice.log` fits the kernel's PTX signature."""
    name = launch.kernel.name
    kernel = compile_kernels(launch.kernel.source, launch.kernel.defines, architecture)[name]
    assert launch.threads <= kernel.max_threads, f"{name} has too many threads"
    assert len(launch.arguments) == len(kernel.parameters), f"{name} has a wrong argument count"
    for position, (argument, parameter) in enumerate(
        zip(launch.arguments, kernel.parameters, strict=True)
    ):
        if argument is None or isinstance(argument, DeviceArray):
            fits = parameter.type == "u64" and (parameter.is_pointer or architecture < 100)
        else:
            fits = (
                isinstance(argument, np.generic)
                and not parameter.is_pointer
                and argument.dtype.itemsize == parameter.size
                and {"f": "f", "V": "b"}.get(argument.dtype.kind, "u") == parameter.type[0]
            )
        assert fits, f"argument {position} of {name} is {parameter}, not {argument!r}"


def check_struct(header, struct, dtype, defines=None):
    """Asserts that `struct` in kernels/`header` has the size and the fields of a NumPy dtype.

    A pointer matches uint64, an enum its underlying type, and an array any shape of its size.
    """
    checks = [(f"sizeof({struct}) == {dtype.itemsize}", f"the size of {struct}")]
    checks += _field_checks(struct, "", 0, dtype)
    code = f'#include "{header}"\n{_SAME_TYPE}'
    code += "".join(f'static_assert({test}, "{what} differs");\n' for test, what in checks)
    _compile(code, defines or {}, "-arch=compute_75")


def _field_checks(struct, prefix, base_offset, dtype):
    for name, (field, offset, *_) in dtype.fields.items():
        path = prefix + name
        member = f"(({struct}*)0)->{path}"
        # NVRTC has no constant offsetof, but its front end has this built-in.
        yield f"__INTADDR__(&{member}) == {base_offset + offset}", f"the offset of {path}"
        yield f"sizeof({member}) == {field.itemsize}", f"the size of {path}"
        if field.base.names:
            inner = f"{path}{'[0]' * field.ndim}."
            yield from _field_checks(struct, inner, base_offset + offset, field.base)
        else:
            c_type = _C_TYPES[field.base.str[1:]]
            yield f"SameType<decltype({member}), {c_type}>()", f"the type of {path}"


@functools.cache
def _compile_kernels(source, defines, architecture):
    # --no-cache: a result from the driver's cache would come without the ptxas log.
    options = f"-arch=sm_{architecture}", "--ptxas-options=-v", "--no-cache"
    ptx, log = _compile(f'#include "cuda/{source}"\n', dict(defines), *options)
    reports = dict(re.findall(r"(?s)Compiling entry function '(\w+)'(.*?Used[^\n]*)", log))
    kernels = {}
    for name, parameters, directives in re.findall(r"(?s)\.entry (\w+)\((.*?)\)(.*?)\{", ptx):
        report = reports[name]
        shared = re.search(r"(\d+) bytes smem", report)
        bound = re.search(r"\.maxntid (\d+)", directives)
        kernels[name] = CompiledKernel(
            registers=int(re.search(r"Used (\d+) registers", report)[1]),
            spill_bytes=int(re.search(r"(\d+) bytes spill stores", report)[1]),
            stack_bytes=int(re.search(r"(\d+) bytes stack frame", report)[1]),
            shared_bytes=int(shared[1]) if shared else 0,
            max_threads=int(bound[1]) if bound else 1024,
            parameters=tuple(map(_parse_parameter, re.findall(r"\.param[^,]*", parameters))),
        )
    return kernels


def _parse_parameter(text):
    kind, bits = re.search(r"\.([usfb])(\d+)\b", text).groups()
    length = re.search(r"\[(\d+)\]", text)
    size = int(bits) // 8 * (int(length[1]) if length else 1)
    return PtxParameter(kind.replace("s", "u") + bits, size, ".ptr" in text)


def _compile(code, defines, *extra_options):
    cupy = pytest.importorskip("cupy")
    nvrtc = cupy.cuda.nvrtc
    # What RawKernel adds to the caller's options. CuPy's own entry points need a driver.
    options = cupy._core.core.assemble_cupy_compiler_options(
        compile_options(kernel_directory(), defines)
    )
    options += ("-ftz=true", "--device-as-default-execution-space", *extra_options)
    program = nvrtc.createProgram(code, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        raise NvrtcError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)
