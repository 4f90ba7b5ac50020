"""SPZ, versions 2 to 4."""

import gzip
import struct

import numpy as np

from tests.support.writers.gaussians import smallest_three


def spz_header(version, count, sh_degree=0, flags=0, streams=0):
    return struct.pack("<4sIIBBBB", b"NGSP", version, count, sh_degree, 12, flags, streams)


def spz_bytes(gaussians, *, version, antialiased=False, frame=None):
    """`frame` is the value of the extension that names the coordinate system."""
    count, terms, _ = gaussians.sh.shape
    extensions = b""
    if frame is not None:  # after one that no reader knows
        extensions = struct.pack("<II3sIII", 7, 3, b"abc", 0xADBE0003, 4, frame)
    facts = (version, count, round(terms**0.5) - 1, antialiased + 2 * bool(extensions))
    arrays = _arrays(gaussians, version)
    if version < 4:
        return gzip.compress(spz_header(*facts) + b"".join(arrays) + extensions, mtime=0)

    import zstandard

    streams = [(zstandard.compress(array), len(array)) for array in arrays if array]
    return spz_4_bytes(spz_header(*facts, len(streams)), streams, extensions)


def spz_4_bytes(header, streams, extensions=b""):
    """Each stream is a zstd frame and the size that the table states for its content."""
    table = b"".join(struct.pack("<QQ", len(frame), size) for frame, size in streams)
    start = header + struct.pack("<I12x", 32 + len(extensions)) + extensions
    return start + table + b"".join(frame for frame, _ in streams)


def _arrays(gaussians, version):
    fixed_point = np.rint(gaussians.positions * 4096).astype("<i4", order="C")
    xyzw = np.roll(gaussians.unit_quaternions, -1, axis=1)
    if version == 2:
        rotations = 127.5 * (xyzw[:, :3] * np.sign(xyzw[:, 3:]) + 1)
    else:
        largest, small = smallest_three(xyzw)
        fields = np.rint(np.abs(small) * 511 * 2**0.5).astype(int) + 512 * (small < 0)
        packed = np.hstack([largest, fields]) @ [1 << 30, 1 << 20, 1 << 10, 1]
        rotations = packed.astype("<u4").view(np.uint8)
    arrays = (
        fixed_point.view(np.uint8).reshape(-1, 4)[:, :3],
        255 * gaussians.opacities,
        255 * (0.15 * gaussians.sh[:, 0] + 0.5),
        16 * (gaussians.log_scales + 10),
        rotations,
        128 * gaussians.sh[:, 1:] + 128,
    )
    return [np.rint(array).astype(np.uint8).tobytes() for array in arrays]
