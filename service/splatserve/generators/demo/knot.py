"""The knot: a twisted rope that rolls about its own centre line, and comets that wind round it.

The bones are slices across the rope, with z along it. Whatever moves does so a whole number of
times per loop, and whatever winds does so a whole number of times per lap, so nothing has a seam.
"""

from math import tau

import numpy as np

from splatserve.generators.demo.shading import iridescent
from splatserve.generators.demo.skinning import Part, at_rest, skin, stretched, turned_about_z, unit
from splatserve.generators.graph_builder import Value
from splatserve.scene.values import Float64s

_SLICES = 480
_LAP = np.arange(_SLICES).reshape(-1, 1) / _SLICES  # how far round the knot each slice is

_STRANDS = 5
_THREADS = 48  # side by side on each strand
_STRAND_RADIUS = 0.064
_STRAND_OFFSET = 0.105  # from the rope's centre line
_STRAND_ARC = 0.36 * tau  # either side of a strand's crest; the rest is hidden inside the rope
_TWISTS = 7

_COMETS = 4
_COMET_SPLATS = 4  # of each comet's path, in each slice
_COMET_OFFSET = 0.225
_COMET_TWISTS = -6


def rope(phase: Value, random: np.random.Generator) -> Part:
    origin, frame, spacing = _centre_line()
    strand = np.repeat(np.arange(_STRANDS), _THREADS)
    arc = np.tile(np.linspace(-_STRAND_ARC, _STRAND_ARC, _THREADS), _STRANDS)
    # Staggered threads hide the slices.
    along = np.tile(random.uniform(-0.5, 0.5, len(arc)), (_SLICES, 1))

    crest = tau * (strand / _STRANDS + _TWISTS * (_LAP + along / _SLICES))
    crest_position, crest_tangent = _helix(crest, _STRAND_OFFSET, _TWISTS, along, spacing)
    outward = _radial(crest)
    sideways = np.cross(crest_tangent, outward)
    normal = np.cos(arc)[:, None] * outward + np.sin(arc)[:, None] * sideways
    position = crest_position + _STRAND_RADIUS * normal
    tangent = _helix_tangent(position, _TWISTS, spacing)
    thread_spacing = 2 * _STRAND_ARC * _STRAND_RADIUS / _THREADS
    covariance = (
        stretched(tangent, 0.8 * spacing)
        + stretched(np.cross(tangent, normal), 0.62 * thread_spacing)
        + stretched(normal, 0.1 * thread_spacing)
    )

    roll = turned_about_z((tau * phase).reshape(1, 1, 1)) @ frame
    swell = 0.13 * (tau * (6 * _LAP - 2 * phase)).op("Sin").reshape(-1, 1, 1)
    axes = roll * (1 + swell * np.array([[1.0], [1.0], [0.0]]))
    geometry = skin(at_rest(position, 0.98, covariance), axes, origin, np.ones_like(_LAP))

    normals = (normal @ roll).reshape(-1, 3).op("Transpose")
    film_turns = (_LAP + along / _SLICES + 0.035 * np.cos(tau * strand / _STRANDS)).reshape(1, -1)
    groove_shadow = 0.1 + 0.9 * np.cos(arc * 0.25 * tau / _STRAND_ARC) ** 1.5
    sheen = random.uniform(0.72, 1.2, len(arc))
    exposure = np.tile(groove_shadow * sheen, (1, _SLICES))
    return Part(along.size, geometry, iridescent(normals, film_turns - phase, exposure))


def comets(phase: Value, random: np.random.Generator) -> Part:
    """Thin helices, a bone per helix and slice, that show only where a pulse of light passes."""
    origin, frame, spacing = _centre_line()
    along = np.tile(np.arange(_COMET_SPLATS) / _COMET_SPLATS - 0.5, (_SLICES, 1))
    lead = np.arange(_COMETS).reshape(-1, 1, 1) / _COMETS
    angle = tau * (lead + _COMET_TWISTS * (_LAP + along / _SLICES))
    position, tangent = _helix(angle, _COMET_OFFSET, _COMET_TWISTS, along, spacing)
    covariance = stretched(tangent, spacing / _COMET_SPLATS) + 0.0022**2 * np.eye(3)
    bones = _COMETS * _SLICES
    rest = at_rest(position.reshape(bones, -1, 3), 0.9, covariance)

    pulse = (3 * _LAP + random.uniform(size=lead.shape)).reshape(-1, 1) - 2 * phase
    ramp = pulse - pulse.op("Floor")
    fade = (ramp * ramp * ramp) * (30 * (1 - ramp)).op("Min", 1.0)
    axes = phase.graph.constant(np.tile(frame, (_COMETS, 1, 1)))
    geometry = skin(rest, axes, np.tile(origin, (_COMETS, 1)), fade)
    return Part(angle.size, geometry, np.tile([1.0, 0.88, 0.6], (angle.size, 1)))


def _centre_line() -> tuple[Float64s, Float64s, float]:
    """Evenly spaced origins [S,3] and axes [S,3,3] on a trefoil, and the distance between them."""
    fine = np.linspace(0, tau, 16 * _SLICES)
    steps = np.linalg.norm(np.diff(_trefoil(fine)[0], axis=0), axis=-1)
    distance = np.concatenate([[0], np.cumsum(steps)])
    origin, outward = _trefoil(np.interp(_LAP[:, 0] * distance[-1], distance, fine))
    forward = unit(np.roll(origin, -1, axis=0) - np.roll(origin, 1, axis=0))
    sideways = unit(np.cross(forward, outward))
    frame = np.stack([np.cross(sideways, forward), sideways, forward], axis=1)
    return origin, frame, float(distance[-1]) / _SLICES


def _trefoil(angle: Float64s) -> tuple[Float64s, Float64s]:
    """Points of the (2, 3) torus knot, one lobe up, and the normals of its torus there."""
    radial = _radial(2 * angle - tau / 4)
    outward = np.cos(3 * angle)[:, None] * radial + np.sin(3 * angle)[:, None] * [0, 0, 1]
    return 0.57 * radial + outward * [0.27, 0.27, 0.32], outward


def _helix(
    angle: Float64s, radius: float, twists: int, along: Float64s, spacing: float
) -> tuple[Float64s, Float64s]:
    """Points and unit tangents in a slice's frame; `along` is the distance from it, in slices."""
    position = radius * _radial(angle)
    position[..., 2] = along * spacing
    return position, _helix_tangent(position, twists, spacing)


def _helix_tangent(position: Float64s, twists: int, spacing: float) -> Float64s:
    forward = np.array([0.0, 0.0, 1.0])
    return unit(tau * twists / _SLICES * np.cross(forward, position) + spacing * forward)


def _radial(angle: Float64s) -> Float64s:
    return np.stack([np.cos(angle), np.sin(angle), np.zeros_like(angle)], axis=-1)
