"""Generators built like those that are exported for the Visionary viewer, with random weights.

Each comes in the two `FORMS` that PyTorch's exporters write. Their splats lie around the origin,
within sight of `scenes.front_view`.
"""

from tests.support.lookalikes.export import FORMS, save
from tests.support.lookalikes.families import four_dgs, padded_demo, scaffold, static
from tests.support.lookalikes.skinned import avatar

__all__ = ["FORMS", "avatar", "four_dgs", "padded_demo", "save", "scaffold", "static"]
