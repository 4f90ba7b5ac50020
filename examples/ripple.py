"""An animated generator: rings spread across a pond.

python examples/ripple.py
splatserve render ripple.onnx -o ripple.png --time 0.5
"""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

COUNT = 20_000

# Time arrives as a phase in [0, 1), so one turn of the sine loops without a seam.
MODEL = f"""
<ir_version: 8, opset_import: ["": 18], metadata_props: ["duration_seconds": "2"]>
ripple (float[1] time) => (float[{COUNT}, 10] gaussian, float[{COUNT}, 3] color_rgb) {{
    turned = Mul(time, tau)
    angle = Sub(delay, turned)
    wave = Sin(angle)
    motion = Mul(wave, swing)
    gaussian = Add(at_rest, motion)
    tint = Mul(wave, crest)
    color_rgb = Add(water, tint)
}}
"""

# A sunflower spiral covers the unit disc evenly. Up is -y.
radius = np.sqrt((np.arange(COUNT) + 0.5) / COUNT)
bearing = np.arange(COUNT) * np.pi * (3 - np.sqrt(5))

at_rest = np.zeros((COUNT, 10))  # x y z opacity Cxx Cxy Cxz Cyy Cyz Czz
at_rest[:, 0], at_rest[:, 2] = radius * np.cos(bearing), radius * np.sin(bearing)
at_rest[:, 3] = 0.9
at_rest[:, [4, 7, 9]] = 0.009**2  # variances, not standard deviations
swing = np.zeros((COUNT, 10))
swing[:, 1] = -0.07 * np.exp(-2 * radius)

weights = {
    "tau": 2 * np.pi,
    "delay": 24 * radius[:, None],
    "at_rest": at_rest,
    "swing": swing,
    "water": [0.25, 0.55, 0.8],
    "crest": [0.22, 0.3, 0.2],
}
model = onnx.parser.parse_model(MODEL)
for name, values in weights.items():
    model.graph.initializer.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
onnx.save(model, "ripple.onnx")
