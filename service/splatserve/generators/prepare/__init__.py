"""Checks and rewrites a model once, in a child process, and keeps the result in a cache."""
