"""Writers of splat files, so that tests make their own. They share no code with the readers."""

from tests.support.writers.gaussians import Gaussians, random_gaussians
from tests.support.writers.ply import ply_bytes, ply_columns, write_ply
from tests.support.writers.sog import sog_members, webp_bytes, write_sog, write_sog_members

__all__ = [
    "Gaussians",
    "ply_bytes",
    "ply_columns",
    "random_gaussians",
    "sog_members",
    "webp_bytes",
    "write_ply",
    "write_sog",
    "write_sog_members",
]
