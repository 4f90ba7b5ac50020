"""Renderers that turn splats into pixels."""
