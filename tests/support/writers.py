"""Writers of splat files, so that tests make their own. They share no code with the readers."""

import io
import json
import math
import zipfile
from dataclasses import dataclass

import numpy as np
import PIL.Image

from splatserve.scene.splats import Splats
from tests.support.scenes import geometry_rows

_PLY_TYPES = {"u1": "uchar", "i4": "int", "f4": "float", "f8": "double"}


@dataclass(frozen=True)
class Gaussians:
    """Splats as a trainer holds them, before any activation."""

    positions: np.ndarray  # [N,3]
    opacity_logits: np.ndarray  # [N]
    log_scales: np.ndarray  # [N,3]
    quaternions_wxyz: np.ndarray  # [N,4], of any length
    sh: np.ndarray  # [N,terms,3]

    @property
    def opacities(self):
        return 1 / (1 + np.exp(-self.opacity_logits))

    def to_splats(self):
        """What a reader should find, in float64."""
        geometry = geometry_rows(
            self.positions, self.opacities, np.exp(self.log_scales), self.quaternions_wxyz
        )
        return Splats(geometry, self.sh.reshape(len(geometry), 3 * self.sh.shape[1]))


def random_gaussians(count, *, seed, sh_degree=0):
    """Anisotropic splats whose centres fill the cube from -1 to 1."""
    rng = np.random.default_rng(seed)
    sh = rng.uniform(-0.4, 0.4, (count, (sh_degree + 1) ** 2, 3))
    sh[:, 0] *= 4
    return Gaussians(
        positions=rng.uniform(-1, 1, (count, 3)),
        opacity_logits=rng.uniform(-3, 4, count),
        log_scales=rng.uniform(-4.5, -2, (count, 3)),
        quaternions_wxyz=rng.normal(size=(count, 4)),
        sh=sh,
    )


def ply_columns(gaussians):
    """The vertex properties by name, in the order of the original trainer."""
    count, terms, _ = gaussians.sh.shape
    rest = gaussians.sh[:, 1:].transpose(0, 2, 1).reshape(count, 3 * (terms - 1))

    def numbered(prefix, values):
        return {f"{prefix}_{index}": column for index, column in enumerate(values.T)}

    columns = {
        **dict(zip("xyz", gaussians.positions.T, strict=True)),
        **dict.fromkeys(("nx", "ny", "nz"), np.zeros(count)),
        **numbered("f_dc", gaussians.sh[:, 0]),
        **numbered("f_rest", rest),
        "opacity": gaussians.opacity_logits,
        **numbered("scale", gaussians.log_scales),
        **numbered("rot", gaussians.quaternions_wxyz),
    }
    return {name: column.astype(np.float32) for name, column in columns.items()}


def ply_bytes(columns, *, big_endian=False, newline="\n"):
    """A PLY with one vertex element; each property has its column's type."""
    kinds = {name: column.dtype.str[1:] for name, column in columns.items()}
    row_type = [(name, (">" if big_endian else "<") + kind) for name, kind in kinds.items()]
    rows = np.rec.fromarrays(list(columns.values()), dtype=row_type)
    header = [
        "ply",
        f"format binary_{'big' if big_endian else 'little'}_endian 1.0",
        f"element vertex {len(rows)}",
        *(f"property {_PLY_TYPES[kind]} {name}" for name, kind in kinds.items()),
        "end_header",
    ]
    return "".join(line + newline for line in header).encode() + rows.tobytes()


def write_ply(path, gaussians):
    path.write_bytes(ply_bytes(ply_columns(gaussians)))
    return path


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
    largest = np.abs(unit).argmax(axis=1)[:, None]
    unit = unit * np.sign(np.take_along_axis(unit, largest, axis=1))
    others = np.take_along_axis(unit, np.arange(3) + (np.arange(3) >= largest), axis=1)
    return np.hstack([np.rint(255 * (others / np.sqrt(2) + 0.5)), 252 + largest])


def _wrap(pixels, width):
    """Pixels [N,C] as a zero-padded image of that width."""
    padded = np.pad(pixels, ((0, -len(pixels) % width), (0, 0)))
    return padded.reshape(-1, width, pixels.shape[1]).astype(np.uint8)
