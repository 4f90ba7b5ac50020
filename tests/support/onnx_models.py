"""Small ONNX generators, and their outputs as ONNX Runtime gives them without any binding."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from splatserve.scene.splats import ColorMode, Splats


def tensor(name, dtype, shape):
    return helper.make_tensor_value_info(name, _onnx_type(dtype), shape)


def build_model(nodes, inputs, outputs, constants=None, metadata=None):
    weights = [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()]
    graph = helper.make_graph(nodes, "generator", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    return model


def build_generator(
    splats, *, velocity=None, camera_gain=None, count=None, count_per_time=0, metadata=None
):
    """A generator of `splats`, in their own precision.

    `velocity`, [3] or [N,3], adds a `time` input that moves them. `camera_gain` adds a `camera`
    input, whose translation times that gain is added to each position. `count` adds `num_points`,
    which is `count + count_per_time * time`, in the type of `count` if that is a NumPy integer.
    """
    node = helper.make_node
    constants = {"still": splats.geometry.astype(np.float32), "colors": splats.color}
    inputs, nodes, terms = [], [], ["still"]
    if velocity is not None:
        inputs.append(tensor("time", np.float32, [1]))
        constants["velocity"] = _as_geometry(velocity)
        nodes.append(node("Mul", ["velocity", "time"], ["travel"]))
        terms.append("travel")
    if camera_gain is not None:
        inputs.append(tensor("camera", np.float32, [4, 4]))
        constants["last_row"] = np.array([[0, 0, 0, 1]], np.float32)
        constants["gain"] = _as_geometry(camera_gain * np.eye(4, 3))
        nodes.append(node("MatMul", ["last_row", "camera"], ["translation"]))
        nodes.append(node("MatMul", ["translation", "gain"], ["shift"]))
        terms.append("shift")

    color_name = f"color_{splats.color_mode}"
    nodes += [
        node("Sum", terms, ["moved"]),
        node("Cast", ["moved"], ["gaussian"], to=_onnx_type(splats.geometry.dtype)),
        node("Identity", ["colors"], [color_name]),
    ]
    outputs = [
        tensor("gaussian", splats.geometry.dtype, splats.geometry.shape),
        tensor(color_name, splats.color.dtype, splats.color.shape),
    ]
    if count is not None:
        count_dtype = getattr(count, "dtype", np.int32)
        constants["count"] = np.array([count], np.float32)
        counted = ["count"]
        if count_per_time:
            constants["rate"] = np.array([count_per_time], np.float32)
            nodes.append(node("Mul", ["rate", "time"], ["born"]))
            counted.append("born")
        nodes.append(node("Sum", counted, ["alive"]))
        nodes.append(node("Cast", ["alive"], ["num_points"], to=_onnx_type(count_dtype)))
        outputs.append(tensor("num_points", count_dtype, [1]))
    return build_model(nodes, inputs, outputs, constants, metadata)


def build_late_failure(splats):
    """A generator that works for times below 0.8, and then gathers from outside a table."""
    model = build_generator(splats, velocity=(0, 0, 0))
    node = helper.make_node
    nodes = [
        node("Mul", ["time", "ten"], ["tenths"]),
        node("Cast", ["tenths"], ["index"], to=_onnx_type(np.int64)),
        node("Gather", ["table", "index"], ["entry"]),
        *model.graph.node,
    ]
    next(n for n in nodes if n.output == ["travel"]).input[1] = "entry"
    constants = {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
    constants |= {"ten": np.float32(10), "table": np.zeros(8, np.float32)}
    return build_model(nodes, model.graph.input, model.graph.output, constants)


def save_model(model, path):
    onnx.save(model, path)
    return path


def run_unbound(model, **feeds):
    """The counted splats that a model from `build_generator` makes for these inputs."""
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    shapes = {argument.name: argument.shape for argument in session.get_inputs()}
    feeds = {name: np.array(v, np.float32).reshape(shapes[name]) for name, v in feeds.items()}
    geometry, color, *count = session.run(None, feeds)
    live = max(0, count[0].item()) if count else len(geometry)
    color_mode = ColorMode(session.get_outputs()[1].name.removeprefix("color_"))
    return Splats(geometry[:live], color[:live], color_mode)


def _as_geometry(positions):
    return np.pad(np.atleast_2d(positions), [(0, 0), (0, 7)]).astype(np.float32)


def _onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
