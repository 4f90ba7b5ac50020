"""Generators that hang or exhaust memory, from a chosen time on."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.support.onnx_models import build_generator, build_model, tensor

node = helper.make_node


def build_endless_loop(splats, after_time):
    """Later than `after_time`, a Loop's condition never turns false."""
    step = [node("Sin", ["value"], ["next"])]
    return _with_trouble(splats, after_time, [_loop(step)])


def build_memory_hog(splats, after_time):
    """Later than `after_time`, a Loop doubles an array without end."""
    step = [node("Concat", ["value", "value"], ["next"], axis=0)]
    return _with_trouble(splats, after_time, [_loop(step)])


def build_unstoppable(splats, after_time):
    """Later than `after_time`, a single node compares a million empty boxes with each other."""
    nodes = [
        node("Where", ["late", "many", "few"], ["boxes_count"]),
        node("Concat", ["few", "boxes_count", "four"], ["boxes_shape"], axis=0),
        node("Concat", ["few", "few", "boxes_count"], ["scores_shape"], axis=0),
        node("Expand", ["time", "boxes_shape"], ["boxes"]),
        node("Expand", ["time", "scores_shape"], ["scores"]),
        node("NonMaxSuppression", ["boxes", "scores", "many"], ["kept"]),
        node("Cast", ["kept"], ["result"], to=TensorProto.FLOAT),
    ]
    sizes = {"few": [1], "four": [4], "many": [1_000_000]}
    return _with_trouble(splats, after_time, nodes, sizes)


def _loop(step):
    body = helper.make_graph(
        [*step, node("Identity", ["going"], ["still_going"])],
        "body",
        [
            tensor("turn", np.int64, []),
            tensor("going", bool, [1]),
            tensor("value", np.float32, [None]),
        ],
        [tensor("still_going", bool, [1]), tensor("next", np.float32, [None])],
    )
    return node("Loop", ["", "late", "time"], ["result"], body=body)


def _with_trouble(splats, after_time, trouble, constants=None):
    """`trouble` makes `result` from `late` and `time`. The splats need it, but do not move."""
    model = build_generator(splats, velocity=(0, 0, 0))
    nodes = [
        node("Greater", ["time", "after_time"], ["late"]),
        *trouble,
        node("ReduceSum", ["result"], ["total"], keepdims=0),
        *model.graph.node,
    ]
    next(n for n in nodes if n.output == ["travel"]).input[1] = "total"
    weights = {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
    weights |= {"after_time": np.float32(after_time), **(constants or {})}
    return build_model(nodes, model.graph.input, model.graph.output, weights)
