"""Stubs generated from proto/splatserve/v1 by scripts/generate_stubs.py."""
