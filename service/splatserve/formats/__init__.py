"""Readers of splat files and camera files."""
