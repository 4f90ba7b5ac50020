"""`splatserve info`."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Annotated

import typer

from splatserve.cli.options import Backend, local_models
from splatserve.cli.output import print_fields
from splatserve.scene.errors import quoted


def info(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's path, or demo.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Describe a model: its splats, colour, precision and bounds."""
    from splatserve.engine.engine import Engine

    (name,), paths = local_models([model])
    with Engine(paths, backend=Backend.CPU.value) as engine:  # nothing here needs a GPU
        found = engine.describe(name).result()

    if as_json:
        typer.echo(json.dumps(dataclasses.asdict(found), indent=2))
        return
    print_fields(
        {
            "Name": quoted(found.name),
            "Format": found.format,
            "Splats": f"{found.splats:,}",
            "Colour": found.color_mode.value,
            "SH degree": found.sh_degree,
            "Precision": f"{found.geometry_precision} geometry, {found.color_precision} colour",
            "Dynamic": "yes" if found.dynamic else "no",
            "Antialiased": "yes" if found.antialiased else "no",
            "Bounds": f"{_vector(found.bounds.lower)} to {_vector(found.bounds.upper)}",
            "Up": _vector(found.up),
            "Memory": f"{found.memory_bytes / 1e6:,.1f} MB",
        }
    )


def _vector(values: Iterable[float]) -> str:
    return f"({', '.join(f'{value:.4g}' for value in values)})"
