"""Runs the command line as `python -m splatserve`."""

from splatserve.cli import main

if __name__ == "__main__":
    main()
