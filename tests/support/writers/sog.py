"""SOG, zipped or as a folder."""

import io
import json
import math
import zipfile

import numpy as np
import PIL.Image

from tests.support.writers.gaussians import smallest_three


def webp_bytes(pixels):
    """A lossless WebP of [H,W,3 or 4] that keeps the colour of transparent pixels."""
    buffer = io.BytesIO()
    image = PIL.Image.fromarray(np.asarray(pixels, np.uint8))
    image.save(buffer, "WEBP", lossless=True, exact=True, method=0)
    return buffer.getvalue()


def sog_members(gaussians, *, version=2):
    """The files of a SOG by name: images as arrays, and meta.json as a dict, for tests to edit."""
    count, terms, _ = gaussians.sh.shape
    warped = np.sign(gaussians.positions) * np.log1p(np.abs(gaussians.positions))
    means, means_meta = _quantize_by_range(warped, 65535)
    quantize = _quantize_by_range if version == 1 else _quantize_by_codebook
    scales, scales_meta = quantize(gaussians.log_scales)
    if version == 1:
        sh0, sh0_meta = quantize(np.column_stack([gaussians.sh[:, 0], gaussians.opacity_logits]))
    else:
        color, sh0_meta = quantize(gaussians.sh[:, 0])
        alpha = 255 * gaussians.opacities if version == 2 else 204 * np.sqrt(gaussians.opacities)
        sh0 = np.column_stack([color, np.rint(alpha)])

    meta = {
        **({} if version == 1 else {"version": version, "count": count}),
        "means": {"shape": [count, 3], "files": ["means_l.webp", "means_u.webp"], **means_meta},
        "scales": {"files": ["scales.webp"], **scales_meta},
        "quats": {"files": ["quats.webp"]},
        "sh0": {"files": ["sh0.webp"], **sh0_meta},
    }
    width = math.isqrt(count) + 1
    members = {
        "meta.json": meta,
        "means_l.webp": _wrap(means % 256, width),
        "means_u.webp": _wrap(means // 256, width),
        "scales.webp": _wrap(scales, width),
        "quats.webp": _wrap(_pack_quaternions(gaussians.quaternions_wxyz, version), width),
        "sh0.webp": _wrap(sh0, width),
    }
    if terms > 1:  # every splat has a palette entry of its own, in reverse order
        centroids, palette_meta = quantize(gaussians.sh[::-1, 1:].ravel())
        labels = np.arange(count)[::-1, None] >> (0, 8, 16) & 255
        meta["shN"] = {"files": ["centroids.webp", "labels.webp"], **palette_meta}
        meta["shN"] |= {} if version == 1 else {"count": count}
        members["centroids.webp"] = _wrap(centroids.reshape(-1, 3), 64 * (terms - 1))
        members["labels.webp"] = _wrap(labels, width)
    return members


def write_sog_members(path, members):
    """Writes a zip if `path` ends in .sog, and otherwise a folder."""
    files = {name: _encode_member(member) for name, member in members.items()}
    if path.suffix == ".sog":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        path.mkdir()
        for name, data in files.items():
            (path / name).write_bytes(data)
    return path


def write_sog(path, gaussians, *, version=2):
    return write_sog_members(path, sog_members(gaussians, version=version))


def _encode_member(member):
    if isinstance(member, dict):
        return json.dumps(member).encode()
    return member if isinstance(member, bytes) else webp_bytes(member)


def _quantize_by_range(values, top=255):
    mins, maxs = values.min(axis=0), values.max(axis=0)
    levels = np.rint((values - mins) / np.where(maxs > mins, maxs - mins, 1) * top).astype(int)
    return levels, {"mins": mins.tolist(), "maxs": maxs.tolist()}


def _quantize_by_codebook(values):
    """The codebook descends, so that a reader cannot get by with a range."""
    levels, bounds = _quantize_by_range(values.ravel())
    codebook = np.linspace(bounds["maxs"], bounds["mins"], 256)
    return 255 - levels.reshape(values.shape), {"codebook": codebook.tolist()}


def _pack_quaternions(quaternions, version):
    unit = quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)
    if version == 3:
        unit = unit * np.where(unit[:, :1] < 0, -1, 1)
        axis = unit[:, 1:] / np.linalg.norm(unit[:, 1:], axis=1, keepdims=True)
        return np.rint(128 + 127 * axis * np.arccos(unit[:, :1]) * 2 / np.pi)
    largest, others = smallest_three(unit)
    return np.hstack([np.rint(255 * (others / np.sqrt(2) + 0.5)), 252 + largest])


def _wrap(pixels, width):
    """Pixels [N,C] as a zero-padded image of that width."""
    padded = np.pad(pixels, ((0, -len(pixels) % width), (0, 0)))
    return padded.reshape(-1, width, pixels.shape[1]).astype(np.uint8)
