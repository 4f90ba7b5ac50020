"""The command line. Commands import the renderer when they run, so that `--help` is instant."""

from splatserve.cli.app import main

__all__ = ["main"]
