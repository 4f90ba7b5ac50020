"""A headless renderer for Gaussian splats."""

__version__ = "0.1.0"
