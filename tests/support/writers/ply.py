"""PLY, plain and compressed."""

import numpy as np

from tests.support.writers.gaussians import smallest_three

_TYPES = {"u1": "uchar", "i2": "short", "i4": "int", "u4": "uint", "f4": "float", "f8": "double"}
_CHUNK = 256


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


def ply_bytes(columns, **options):
    """A PLY with one vertex element."""
    return elements_bytes({"vertex": columns}, **options)


def elements_bytes(elements, *, big_endian=False, ascii=False, newline="\n", comments=()):
    """Each property has its column's type. A column [N,K] becomes lists of K items."""
    encoding = "ascii" if ascii else f"binary_{'big' if big_endian else 'little'}_endian"
    header = ["ply", f"format {encoding} 1.0", *(f"comment {text}" for text in comments)]
    body = b""
    for element, columns in elements.items():
        fields = []
        header.append(f"element {element} {len(next(iter(columns.values())))}")
        for name, column in columns.items():
            kind = _TYPES[column.dtype.str[1:]]
            if column.ndim == 2:
                kind = f"list short {kind}"
                fields.append(np.full(len(column), column.shape[1], np.int16))
            fields += list(column.T) if column.ndim == 2 else [column]
            header.append(f"property {kind} {name}")
        order = ">" if big_endian else "<"
        rows = np.rec.fromarrays(fields, formats=[order + each.dtype.str[1:] for each in fields])
        if ascii:
            body += "".join(" ".join(map(repr, row)) + newline for row in rows.tolist()).encode()
        else:
            body += rows.tobytes()
    return "".join(line + newline for line in [*header, "end_header"]).encode() + body


def write_ply(path, gaussians):
    path.write_bytes(ply_bytes(ply_columns(gaussians)))
    return path


def compressed_ply_elements(gaussians, *, color_ranges=True):
    count = len(gaussians.sh)
    values = np.hstack([gaussians.positions, gaussians.log_scales, gaussians.rgb])
    starts, chunk_of = np.arange(0, count, _CHUNK), np.arange(count) // _CHUNK
    lows, highs = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    names = ["x", "y", "z", "scale_x", "scale_y", "scale_z", "r", "g", "b"]
    if not color_ranges:
        lows[:, 6:], highs[:, 6:], names = 0, 1, names[:6]
    t = (values - lows[chunk_of]) / np.maximum(highs - lows, 1e-9)[chunk_of]
    largest, small = smallest_three(gaussians.unit_quaternions)
    elements = {
        "chunk": {
            f"{end}_{name}": ends[:, index].astype(np.float32)
            for end, ends in (("min", lows), ("max", highs))
            for index, name in enumerate(names)
        },
        "vertex": {
            "packed_position": _pack(t[:, :3], 11, 10, 11),
            "packed_rotation": _pack(np.hstack([largest / 3, small / 2**0.5 + 0.5]), 2, 10, 10, 10),
            "packed_scale": _pack(t[:, 3:6], 11, 10, 11),
            "packed_color": _pack(np.column_stack([t[:, 6:], gaussians.opacities]), 8, 8, 8, 8),
        },
    }
    sh = {
        name: np.floor(32 * column + 128).astype(np.uint8)
        for name, column in ply_columns(gaussians).items()
        if name.startswith("f_rest")
    }
    return elements | ({"sh": sh} if sh else {})


def _pack(fractions, *widths):
    packed = np.zeros(len(fractions), np.uint32)
    for column, width in zip(fractions.T, widths, strict=True):
        packed = packed << width | np.rint(column * (2**width - 1)).astype(np.uint32)
    return packed
