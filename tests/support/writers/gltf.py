"""glTF and GLB with KHR_gaussian_splatting."""

import base64
import json
import struct

import numpy as np

EXTENSION = "KHR_gaussian_splatting"

_COMPONENT_TYPES = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "f4": 5126}
_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}


def gltf_parts(*meshes, quantized=False):
    """A document for tests to edit, with a root node for each mesh, and its buffer."""
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": list(range(len(meshes)))}],
        "nodes": [{"mesh": index} for index in range(len(meshes))],
        "meshes": [],
        "accessors": [],
        "bufferViews": [],
    }
    buffer = bytes(8)
    for gaussians in meshes:
        attributes = {}
        for name, values in _attributes(gaussians, quantized).items():
            # Each row has padding before it, so that strides and offsets matter.
            padded = np.pad(np.ascontiguousarray(values).view(np.uint8), ((0, 0), (4, 0)))
            view = {"buffer": 0, "byteOffset": len(buffer), "byteLength": padded.size}
            attributes[name] = len(document["accessors"])
            document["bufferViews"].append(view | {"byteStride": padded.shape[1]})
            document["accessors"].append(
                {
                    "bufferView": attributes[name],
                    "byteOffset": 4,
                    "componentType": _COMPONENT_TYPES[values.dtype.str[1:]],
                    "normalized": values.dtype.kind != "f",
                    "count": len(values),
                    "type": _TYPES[values.shape[1]],
                }
            )
            buffer += padded.tobytes()
        extension = {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}
        primitive = {"mode": 0, "attributes": attributes, "extensions": {EXTENSION: extension}}
        document["meshes"].append({"primitives": [primitive]})
    document["buffers"] = [{"byteLength": len(buffer)}]
    return document, buffer


def glb_bytes(document, buffer):
    chunks = b""
    for kind, data, pad in (
        (b"JSON", json.dumps(document).encode(), b" "),
        (b"BIN", buffer, b"\0"),
    ):
        padded = data + pad * (-len(data) % 4)
        chunks += struct.pack("<I4s", len(padded), kind) + padded
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def gltf_bytes(document, buffer, uri=None):
    """The buffer is embedded, unless there is a `uri` for it."""
    uri = uri or "data:application/octet-stream;base64," + base64.b64encode(buffer).decode()
    return json.dumps(document | {"buffers": [{"byteLength": len(buffer), "uri": uri}]}).encode()


def _attributes(gaussians, quantized):
    def stored(values, integer_type):
        if not quantized:
            return values.astype("<f4")
        return np.rint(values * np.iinfo(integer_type).max).astype(integer_type)

    attributes = {
        "ROTATION": stored(np.roll(gaussians.unit_quaternions, -1, axis=1), "<i2"),
        "SCALE": stored(np.exp(gaussians.log_scales), "<u2"),
        "OPACITY": stored(gaussians.opacities[:, None], "u1"),
    }
    for term in range(gaussians.sh.shape[1]):
        band = int(term**0.5)
        attributes[f"SH_DEGREE_{band}_COEF_{term - band**2}"] = gaussians.sh[:, term].astype("<f4")
    prefixed = {f"{EXTENSION}:{name}": values for name, values in attributes.items()}
    return {"POSITION": gaussians.positions.astype("<f4"), **prefixed}
