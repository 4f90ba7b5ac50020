"""`splatserve serve`."""

from pathlib import Path
from typing import Annotated

import typer

from splatserve.cli.engine_options import (
    CacheOption,
    MemoryOption,
    SetOption,
    TimeoutOption,
    engine_config,
)
from splatserve.cli.options import Backend, BackendOption
from splatserve.cli.output import backend_fields, print_fields
from splatserve.scene.errors import quoted

_NAMES_SHOWN = 20


def serve(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Models, or folders of models."),
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on; 0.0.0.0 is every interface.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on; 0 picks a free one.")
    ] = 50051,
    backend: BackendOption = Backend.AUTO,
    settings: SetOption = None,
    cache_folder: CacheOption = None,
    timeout_seconds: TimeoutOption = None,
    memory_mb: MemoryOption = None,
) -> None:
    """Serve models over gRPC, until interrupted.

    The built-in generator, demo, is always served. Models load on first use.
    """
    from splatserve.engine.engine import Engine
    from splatserve.server import lifecycle

    config = engine_config(settings, cache_folder, timeout_seconds, memory_mb)
    with Engine(paths or (), backend=backend.value, config=config) as engine:
        print_fields({**backend_fields(engine.info), "Models": _listed(engine.model_names())})
        lifecycle.serve(engine, host, port, lambda address: typer.echo(f"Listening on {address}"))


def _listed(names: list[str]) -> str:
    listed = ", ".join(map(quoted, names[:_NAMES_SHOWN]))
    return f"{listed} and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else listed
