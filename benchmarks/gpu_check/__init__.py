"""Checks and times the CUDA back end on a GPU, and writes one report. See docs/gpu.md."""
