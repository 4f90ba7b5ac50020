"""A view-dependent generator: a pearl whose colours follow the angle that it is seen from.

python examples/pearl.py
splatserve render pearl.onnx -o pearl.png
"""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

COUNT = 30_000

# `camera` is model-to-camera transposed: a point p becomes p @ rotation + translation. The eye is
# the point that becomes 0, which is -translation @ rotation.T.
MODEL = f"""
<ir_version: 8, opset_import: ["": 18], metadata_props: ["culls": "false"]>
pearl (float[4, 4] camera) => (float[{COUNT}, 10] gaussian, float[{COUNT}, 3] color_rgb)
<int64[2] corner = {{0, 0}}, int64[2] rotation_end = {{3, 3}},
 int64[2] last_row = {{3, 0}}, int64[2] translation_end = {{4, 3}}, int64[1] xyz = {{1}}> {{
    rotation = Slice(camera, corner, rotation_end)
    translation = Slice(camera, last_row, translation_end)
    eye = Gemm<alpha = -1.0, transB = 1>(translation, rotation)

    to_eye = Sub(eye, points)
    distance = ReduceL2(to_eye, xyz)
    along_normal = Mul(to_eye, points)
    height = ReduceSum(along_normal, xyz)
    facing = Div(height, distance)

    angle = Mul(facing, fringes)
    interference = Cos(angle)
    sheen = Mul(interference, contrast)
    color_rgb = Add(nacre, sheen)
    gaussian = Identity(shell)
}}
"""

# A spiral covers the unit sphere evenly, and each point is its own normal.
y = 1 - 2 * (np.arange(COUNT) + 0.5) / COUNT
bearing, ring = np.arange(COUNT) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - y**2)
points = np.column_stack([ring * np.cos(bearing), y, ring * np.sin(bearing)])

# Discs that lie in the surface: wide across the normal, thin along it.
outer = points[:, :, None] * points[:, None, :]
covariances = 0.014**2 * (np.eye(3) - outer) + 0.002**2 * outer
shell = np.column_stack([points, np.full(COUNT, 0.95), covariances[:, *np.triu_indices(3)]])

weights = {
    "points": points,
    "shell": shell,
    "fringes": [11.5, 13.0, 15.0],  # a thin film has more of them for blue than for red
    "contrast": 0.22,
    "nacre": [0.76, 0.7, 0.76],
}
model = onnx.parser.parse_model(MODEL)
for name, values in weights.items():
    model.graph.initializer.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
onnx.save(model, "pearl.onnx")
