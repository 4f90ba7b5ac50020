"""The built-in generator: an iridescent rope, tied in a trefoil knot, in a swirl of sparks."""

from splatserve.generators.demo.model import build_demo

__all__ = ["build_demo"]
