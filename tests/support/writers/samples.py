"""One scene in every format that is a single file."""

from tests.support.writers.gltf import glb_bytes, gltf_bytes, gltf_parts
from tests.support.writers.ply import (
    compressed_ply_elements,
    elements_bytes,
    ply_bytes,
    ply_columns,
)
from tests.support.writers.splat import ksplat_bytes, splat_bytes
from tests.support.writers.spz import spz_bytes

# By file name. Each takes `Gaussians` and gives bytes.
ENCODERS = {
    "binary.ply": lambda scene: ply_bytes(ply_columns(scene)),
    "ascii.ply": lambda scene: ply_bytes(ply_columns(scene), ascii=True),
    "lists.ply": lambda scene: ply_bytes({"list": scene.positions, **ply_columns(scene)}),
    "new.compressed.ply": lambda scene: elements_bytes(compressed_ply_elements(scene)),
    "old.compressed.ply": lambda scene: elements_bytes(
        compressed_ply_elements(scene, color_ranges=False)
    ),
    "scene.splat": splat_bytes,
    "level0.ksplat": lambda scene: ksplat_bytes(scene, level=0),
    "level1.ksplat": lambda scene: ksplat_bytes(scene, level=1),
    "level2.ksplat": lambda scene: ksplat_bytes(scene, level=2),
    "v2.spz": lambda scene: spz_bytes(scene, version=2),
    "v3.spz": lambda scene: spz_bytes(scene, version=3),
    "v4.spz": lambda scene: spz_bytes(scene, version=4),
    "floats.glb": lambda scene: glb_bytes(*gltf_parts(scene)),
    "integers.glb": lambda scene: glb_bytes(*gltf_parts(scene, quantized=True)),
    "embedded.gltf": lambda scene: gltf_bytes(*gltf_parts(scene)),
}
