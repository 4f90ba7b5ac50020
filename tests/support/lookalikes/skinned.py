"""The avatar family: a skinned body whose motion is baked into tables."""

import numpy as np

from tests.support.lookalikes.export import Export, columns, unstack

_JOINTS = 55
_BLEND_SHAPES = 10
# Row i is the matrix of the cross product with axis i.
_CROSS_MATRICES = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1).reshape(3, 9)


def avatar(count=40_000, *, frames=9, form="traced", seed=0):
    """Shows frame floor(frac(t) * (frames - 1)), unblended. Its time input has rank 0."""
    graph = Export(form, seed)
    random = graph.random
    time = graph.input("time_emb", [])
    frame = ((time - time.op("Floor")) * (frames - 1)).op("Floor").astype(np.int64)

    def this_frame(sigma, *shape):
        return graph.weight(random.normal(0, sigma, (frames, *shape))).op("Gather", frame, axis=0)

    joints = random.uniform(-0.8, 0.8, (_JOINTS, 3))
    rest = joints[random.integers(_JOINTS, size=count)] + random.normal(0, 0.1, (count, 3))
    positions = graph.weight(rest)
    betas = graph.weight(random.normal(size=_BLEND_SHAPES))
    for amounts in (this_frame(1, _BLEND_SHAPES), betas):  # expression, then shape
        directions = graph.weight(random.normal(0, 0.005, (count, 3, _BLEND_SHAPES)))
        positions = positions + amounts.op("Einsum", directions, equation="l,nkl->nk")

    nearness = np.exp(-30 * np.linalg.norm(rest[:, None] - joints, axis=2))
    weights = graph.weight(nearness / nearness.sum(axis=1, keepdims=True))
    skin = weights @ _rest_to_posed(graph, this_frame(0.08, _JOINTS, 3), joints)
    homogeneous = graph.join(positions, np.ones((count, 1))).reshape(-1, 4, 1)
    posed = columns((skin.reshape(-1, 4, 4) @ homogeneous).reshape(-1, 4), 0, 3)

    geometry = graph.geometry(
        posed - graph.weight((rest.min(axis=0) + rest.max(axis=0)) / 2),
        graph.weight(random.uniform(0.2, 1, (count, 1))),
        graph.weight(np.exp(random.normal(np.log(0.3 / np.cbrt(count)), 0.4, (count, 3)))),
        _turned(graph, graph.weight(random.normal(size=(count, 4))), skin),
    )
    color = graph.rgb_columns(graph.weight(random.uniform(0, 1, (count, 3))))
    return graph.finish(geometry, "color_rgb", color, shape=[count, 4], count=count)


def _rest_to_posed(graph, axis_angles, joints):
    """[55,16]: each joint's transform, chained from the root of a binary tree."""
    angle = graph.length(axis_angles + 1e-8)
    cross = ((axis_angles / angle) @ _CROSS_MATRICES).reshape(-1, 3, 3)
    angle = angle.reshape(-1, 1, 1)
    rotation = np.eye(3) + angle.op("Sin") * cross + (1 - angle.op("Cos")) * (cross @ cross)
    pivot = graph.weight(joints[:, :, None])
    last_row = np.tile([0.0, 0, 0, 1], (_JOINTS, 1, 1))
    local = graph.op("Concat", graph.join(rotation, pivot - rotation @ pivot), last_row, axis=1)

    chain = [local.op("Gather", np.int64(0), axis=0)]
    for joint in range(1, _JOINTS):
        chain.append(chain[(joint - 1) // 2] @ local.op("Gather", np.int64(joint), axis=0))
    return graph.op("Concat", *chain, axis=0).reshape(_JOINTS, 16)


def _turned(graph, quaternions_wxyz, skin):
    """The quaternions after the rotation of `skin` [N,16], which is well under half a turn."""
    m = unstack(skin, 11)
    a, b, c, d = 1 + m[0] + m[5] + m[10], m[9] - m[6], m[2] - m[8], m[4] - m[1]
    w, x, y, z = unstack(quaternions_wxyz, 4)
    return graph.join(
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    )
