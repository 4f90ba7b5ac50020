""".splat and .ksplat."""

import struct

import numpy as np

_BUCKET_SIZE = 16
_BLOCK_SIZE = 5.0
_RANGE = 32767
_SH_RANGE = (-0.5, 0.75)


def splat_bytes(gaussians):
    return _rows(
        gaussians.positions.astype("<f4"),
        np.exp(gaussians.log_scales).astype("<f4"),
        gaussians.rgba_bytes,
        np.rint(128 + 128 * gaussians.unit_quaternions).clip(0, 255).astype(np.uint8),
    )


def ksplat_bytes(*sections, level):
    """Each section has full buckets, two partial ones and one unused row."""
    count = sum(len(section.sh) for section in sections)
    header = struct.pack("<BB2xI8xIH14xff", 0, 1, len(sections), count, level, *_SH_RANGE)
    headers, bodies = zip(*(_section(section, level) for section in sections), strict=True)
    return header.ljust(4096, b"\0") + b"".join(headers + bodies)


def _section(gaussians, level):
    count, terms, _ = gaussians.sh.shape
    degree, real = round(terms**0.5) - 1, "<f2" if level else "<f4"
    bands = [gaussians.sh[:, band**2 : (band + 1) ** 2] for band in range(degree + 1)]
    sh = np.hstack([band.transpose(0, 2, 1).reshape(count, -1) for band in bands])[:, 3:]
    if level == 2:
        sh = np.rint(255 * (sh - _SH_RANGE[0]) / np.ptp(_SH_RANGE))

    positions, table, full, partial = gaussians.positions.astype("<f4"), b"", 0, []
    if level:
        full, rest = divmod(count, _BUCKET_SIZE)
        partial = [rest // 2, rest - rest // 2]
        centres = np.random.default_rng(0).uniform(-1, 1, (full + 2, 3)).astype("<f4")
        offsets = positions - np.repeat(centres, [_BUCKET_SIZE] * full + partial, axis=0)
        positions = np.rint(offsets.astype(float) * 2 * _RANGE / _BLOCK_SIZE + _RANGE).astype("<u2")
        table = struct.pack("<2I", *partial) + centres.tobytes()
    rows = _rows(
        positions,
        np.exp(gaussians.log_scales).astype(real),
        gaussians.unit_quaternions.astype(real),
        gaussians.rgba_bytes,
        sh.astype("u1" if level == 2 else real),
    )
    buckets = (_BUCKET_SIZE, full + len(partial), _BLOCK_SIZE, 12, _RANGE, full, len(partial))
    header = struct.pack("<IIIIfH2xI4xIIH", count, count + 1, *buckets, degree)
    return header.ljust(1024, b"\0"), table + rows + bytes(len(rows) // count)


def _rows(*fields):
    return np.hstack([np.ascontiguousarray(field).view(np.uint8) for field in fields]).tobytes()
