"""Small image-to-image ONNX models."""

import numpy as np
from onnx.helper import make_node as node

from tests.support.onnx_models import build_model, tensor

OPEN = (1, 3, "height", "width")
# Unlike in every row and column, so that no mix-up of channels goes unseen. Exact in float16.
MIX = np.array([[0.5, 0.25, 0.125], [0, 1.5, -0.25], [0.75, 0, 0.0625]])


def build_image_model(nodes, constants=None, *, dtype=np.float32, shape=OPEN, metadata=None):
    """`nodes` make `result` from `image`."""
    image, result = tensor("image", dtype, shape), tensor("result", dtype, [None] * 4)
    return build_model(nodes, [image], [result], constants, metadata)


def build_enlarger(*, down=1, across=1, dtype=np.float32, **keywords):
    """Mixes the channels, and repeats each pixel."""
    nodes = [
        node("Conv", ["image", "mix"], ["mixed"]),
        node("Resize", ["mixed", "", "scales"], ["result"], mode="nearest"),
    ]
    constants = {
        "mix": MIX.astype(dtype)[..., None, None],
        "scales": np.float32([1, 1, down, across]),
    }
    return build_image_model(nodes, constants, dtype=dtype, **keywords)


def enlarged(pixels, *, down=1, across=1):
    """What the enlarger makes of uint8 [H,W,3], before rounding."""
    return (pixels @ MIX.T).clip(0, 255).repeat(down, axis=0).repeat(across, axis=1)


def build_arithmetic(operator, operand, **keywords):
    nodes = [node(operator, ["image", "operand"], ["result"])]
    return build_image_model(nodes, {"operand": np.float32(operand)}, **keywords)
