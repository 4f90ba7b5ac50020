"""The options of every command that runs models in its own process."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splatserve.cli.options import blamed_on
from splatserve.scene.errors import InvalidArgumentError

if TYPE_CHECKING:
    from splatserve.engine.config import EngineConfig

SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting for every model. May be repeated."),
]
CacheOption = Annotated[
    Path | None,
    typer.Option(
        "--cache-dir",
        metavar="FOLDER",
        help="Where prepared generators are kept. Default: ~/.cache/splatserve.",
    ),
]
TimeoutOption = Annotated[
    float | None,
    typer.Option(
        "--inference-timeout-seconds",
        metavar="SECONDS",
        help="The longest that one run of a generator may take. Default: 30.",
    ),
]
MemoryOption = Annotated[
    int | None,
    typer.Option(
        "--inference-memory-mb",
        metavar="MB",
        min=1,
        max=1 << 30,
        help="The most memory that a generator's runs may take, in MiB. Default: 8192.",
    ),
]


def engine_config(
    settings: list[str] | None,
    cache_folder: Path | None,
    timeout_seconds: float | None,
    memory_mb: int | None,
) -> "EngineConfig":
    """The defaults, changed by the options that were given."""
    from splatserve.engine.config import EngineConfig
    from splatserve.formats.settings import parse_override, read_settings

    try:
        overrides = dict(map(parse_override, settings or ()))
        read_settings(None, overrides)  # so that a server does not start with a bad value
    except InvalidArgumentError as error:
        raise InvalidArgumentError(str(error), "--set") from error
    config = EngineConfig(settings=overrides)
    if cache_folder is not None:
        config = replace(config, cache_folder=cache_folder)
    if timeout_seconds is not None:
        with blamed_on("--inference-timeout-seconds"):
            config = replace(config, inference_timeout_seconds=timeout_seconds)
    if memory_mb is not None:
        config = replace(config, inference_memory_bytes=memory_mb << 20)
    return config
