"""The 4DGS, Scaffold-GS, static and padded demo families."""

import itertools

import numpy as np

from tests.support.lookalikes.export import Export, columns, unstack

_PLANE_SIDES = (64, 128)
_TIME_SIDE = 25
_FEATURES = 32
_HEAD_WIDTH = 64
_OFFSETS = 10
_SHIFT = (0.0, 1.0, 0.0)  # the exporters of PLY files add it to every position


def four_dgs(live, *, capacity=4_000_000, form="traced", seed=0, scrambled=True):
    """Splats deformed by feature planes. A capacity of None gives the unpadded twin.

    `scrambled=False` gives the same model with its SH as trained, which no exporter writes.
    """
    graph = Export(form, seed)
    time = graph.input("time", [1])
    positions, logits, log_scales, quaternions = _stored_splats(graph, live)
    constant_term, higher_terms = _stored_sh(graph, live)

    in_box = (positions - graph.weight([1.1] * 3)) * (2 / graph.weight([-2.2] * 3)) - 1
    points = graph.join(in_box, graph.expand(time, live, 1))
    features = graph.join(*(_plane_product(graph, points, side) for side in _PLANE_SIDES))
    hidden = graph.linear(features, _FEATURES * len(_PLANE_SIDES), _HEAD_WIDTH)

    def offset(width, gain):
        inner = graph.linear(hidden.op("Relu"), _HEAD_WIDTH, _HEAD_WIDTH)
        return graph.linear(inner.op("Relu"), _HEAD_WIDTH, width, gain)

    geometry = graph.geometry(
        positions + offset(3, 0.3),
        logits.op("Sigmoid"),
        (log_scales + offset(3, 0.3)).op("Exp"),
        quaternions + offset(4, 0.3),
    )
    if scrambled:  # interleaves channels that are interleaved already
        higher_terms = higher_terms.reshape(-1, 3, 15).op("Transpose", perm=[0, 2, 1])
    color = graph.sh_columns(constant_term, higher_terms.reshape(-1, 45), live)
    return graph.finish(
        graph.padded(geometry, capacity, 10),
        "color_sh",
        graph.padded(color, capacity, 48),
        shape=[capacity or live, 48],
        count=live,
    )


def scaffold(anchors=100, *, form="traced", seed=0):
    """Ten splats an anchor, decoded for one camera. Hidden ones are zero but for their position."""
    graph = Export(form, seed)
    random, rows = graph.random, anchors * _OFFSETS
    camera, proj = graph.input("camera", [4, 4]), graph.input("proj", [4, 4])
    graph.unused_input("time", [1])
    anchor = graph.weight(random.uniform(-1, 1, (anchors, 3)))
    offsets = graph.weight(random.normal(0, 1, (anchors, _OFFSETS, 3)))
    scales = graph.weight(_log_sigmas(random, rows, (anchors, 6)) + 0.7).op("Exp")

    # Both matrices multiply row vectors, so the translation is the last row.
    rotation, translation = (
        columns(camera.op("Slice", [a], [b]), 0, 3) for a, b in ((0, 3), (3, 4))
    )
    center = -(translation @ rotation.op("Transpose", perm=[1, 0]))
    features = graph.weight(random.normal(0, 0.5, (anchors, _FEATURES)))
    inputs = graph.join(features, graph.normalized(anchor - center))

    def decoded(width):
        hidden = graph.linear(inputs, _FEATURES + 3, _FEATURES, 2).op("Relu")
        return graph.linear(hidden, _FEATURES, _OFFSETS * width, 2).reshape(rows, width)

    def per_splat(values, width):
        return graph.expand(values.op("Unsqueeze", [1]), anchors, _OFFSETS, width).reshape(rows, -1)

    opacities, rgb, shape = decoded(1).op("Tanh"), decoded(3).op("Sigmoid"), decoded(7)
    in_camera = graph.join(anchor, np.ones((anchors, 1))) @ camera
    shown = per_splat(_in_frustum(in_camera, in_camera @ proj), 1)
    mask = shown.op("And", opacities.op("Greater", 0.0)).astype(np.float32)
    sigmas = per_splat(columns(scales, 3, 6), 3) * columns(shape, 0, 3).op("Sigmoid")
    geometry = graph.geometry(
        per_splat(anchor, 3) + offsets.reshape(rows, 3) * per_splat(columns(scales, 0, 3), 3),
        opacities * mask,
        sigmas.op("Clip", 1e-4, 10.0) * mask,
        columns(shape, 3, 7),
    )
    color = graph.rgb_columns(rgb * mask)
    return graph.finish(geometry, "color_rgb", color, shape=[rows, 4], count=rows, symbolic=True)


def static(count=1000, *, form="traced", seed=0):
    """A PLY file as constants."""
    graph = Export(form, seed)
    graph.unused_input("camera", [1, 16])
    graph.unused_input("time", [1, 1])
    positions, logits, log_scales, quaternions = _stored_splats(graph, count, _SHIFT)
    geometry = graph.geometry(
        positions + _SHIFT, logits.op("Sigmoid"), log_scales.op("Exp"), quaternions
    )
    color = graph.sh_columns(*_stored_sh(graph, count), count)
    return graph.finish(geometry, "sh_f16", color, shape=[count, 48], count=count)


def padded_demo(live=1000, *, capacity=2_000_000, form="traced", seed=0):
    """A PLY file that reads the time to no visible effect. Its RGB is unconverted SH."""
    graph = Export(form, seed)
    time = graph.input("time", [1])
    graph.unused_input("camera", [1, 16])
    graph.unused_input("proj", [1, 16])
    positions, logits, log_scales, quaternions = _stored_splats(graph, live, _SHIFT)
    quaternions = quaternions * (1 + 0.1 * time.op("Sin"))
    geometry = graph.geometry(
        positions + _SHIFT, logits.op("Sigmoid"), log_scales.op("Exp"), quaternions
    )
    color = graph.rgb_columns(graph.weight(graph.random.uniform(-1.8, 1.8, (live, 3))))
    return graph.finish(
        graph.padded(geometry, capacity, 10),
        "color_rgb",
        graph.padded(color, capacity, 4),
        shape=[capacity or live, 4],
        count=live,
        symbolic=True,
    )


def _stored_splats(graph, count, shift=0.0):
    """Positions, opacity logits, log scales and quaternions."""
    random = graph.random
    return (
        graph.weight(random.uniform(-1, 1, (count, 3)) - shift),
        graph.weight(random.normal(0.5, 1.5, (count, 1))),
        graph.weight(_log_sigmas(random, count, (count, 3))),
        graph.weight(random.normal(size=(count, 4))),
    )


def _stored_sh(graph, count):
    return (
        graph.weight(graph.random.uniform(-1.8, 1.8, (count, 3))),
        graph.weight(graph.random.normal(0, 0.2, (count, 45))),
    )


def _log_sigmas(random, splats, shape):
    """The more splats, the smaller, as in a trained scene."""
    return random.normal(np.log(0.4 / np.cbrt(splats)), 0.4, shape)


def _plane_product(graph, points, side):
    """[N,32]: the product of the six planes through two of x, y, z and t."""
    sides, product = (side, side, side, _TIME_SIDE), None
    for across, down in itertools.combinations(range(4), 2):
        plane = graph.random.uniform(0.5, 1.5, (1, _FEATURES, sides[down], sides[across]))
        grid = points.op("Gather", [across, down], axis=1).reshape(1, 1, -1, 2)
        sampled = graph.weight(plane).op(
            "GridSample", grid, mode="bilinear", padding_mode="border", align_corners=1
        )
        sampled = sampled.reshape(_FEATURES, -1).op("Transpose", perm=[1, 0])
        product = sampled if product is None else product * sampled
    return product


def _in_frustum(in_camera, clip):
    depth = columns(in_camera, 2, 3)
    x, y, _, w = unstack(clip.op("Abs"), 4)
    inside = depth.op("Greater", 0.01).op("And", depth.op("Less", 1000.0))
    for side in (x, y):
        inside = inside.op("And", side.op("LessOrEqual", 1.1 * w))
    return inside
