"""`splatserve render`."""

import enum
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splatserve.cli.client_options import ClientFlags
from splatserve.cli.engine_options import EngineFlags
from splatserve.cli.flags import typed_flags
from splatserve.cli.options import Backend, BackendOption, blamed_on, local_models, parse_color
from splatserve.cli.output import backend_fields, print_fields, shown
from splatserve.cli.progress import progress_bar
from splatserve.cli.shot_options import ShotFlags
from splatserve.scene.errors import InvalidArgumentError

if TYPE_CHECKING:
    from splatserve.cli.renderers import Renderer
    from splatserve.scene.frame import Frame
    from splatserve.scene.request import Scene


class FolderFormat(enum.StrEnum):
    PNG = "png"
    JPG = "jpg"
    WEBP = "webp"
    RAW = "raw"


def render(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL",
            help="Model paths, or demo; with --server, names of the server's models.",
        ),
    ],
    destination: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A picture (.png, .jpg, .webp, .raw), an animation (.webp, .gif, .mp4) "
            "or a folder/.",
        ),
    ],
    shot_flags: ShotFlags,
    background: Annotated[
        str, typer.Option(metavar="R,G,B", help="The colour behind the splats, in 0..1.")
    ] = "0,0,0",
    folder_format: Annotated[
        FolderFormat | None, typer.Option("--format", help="Of a folder's files. Default: png.")
    ] = None,
    quality: Annotated[int, typer.Option(min=1, max=100, help="JPEG, WebP or MP4 quality.")] = 90,
    backend: BackendOption = Backend.AUTO,
    server: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Render on this server, not in this process."),
    ] = None,
    *,
    context: typer.Context,
    client_flags: ClientFlags,
    engine_flags: EngineFlags,
) -> None:
    """Render a picture, a camera file's views, an orbit or a time range."""
    from splatserve.cli.renderers import LocalRenderer, RemoteRenderer
    from splatserve.cli.shots import plan_shots
    from splatserve.cli.sinks.choice import choose_sink
    from splatserve.scene.request import Output, RenderOptions

    _refuse_idle_flags(context, server, client_flags, engine_flags)
    with blamed_on("--background"):
        options = RenderOptions(background=parse_color(background))
    plan = plan_shots(shot_flags)
    sink, encoding = choose_sink(destination, plan, folder_format and f".{folder_format}", quality)

    renderer: Renderer
    with sink as add_image, ExitStack() as stack:
        if server is None:
            from splatserve.engine.engine import Engine

            names, paths = local_models(models)
            engine = Engine(paths, backend=backend.value, config=engine_flags.config())
            renderer = LocalRenderer(stack.enter_context(engine), _scene(names), options)
        else:
            client = stack.enter_context(client_flags.connect(server))
            renderer = RemoteRenderer(client, _scene(models), options)
        info = renderer.info()
        shots = plan.shots(renderer.describe_models)
        with progress_bar(plan.count) as advance:
            for frame in renderer.frames(shots, Output(encoding, quality=quality)):
                add_image(frame.color)
                advance()

    summary = _describe(frame) if plan.count == 1 else f"{plan.count:,} frames"
    saved = f"{shown(Path(destination))}, {summary}"
    print_fields({"Back end": backend_fields(info)["Back end"], "Saved": saved})


def _refuse_idle_flags(
    context: typer.Context, server: str | None, client_flags: ClientFlags, engine_flags: EngineFlags
) -> None:
    if server is None:
        for flag in typed_flags(context, *vars(client_flags)):
            raise InvalidArgumentError("is for a server; add --server, or leave it out", flag)
    else:
        for flag in typed_flags(context, "backend", *vars(engine_flags)):
            raise InvalidArgumentError("the server has its own; leave out one of the two", flag)


def _scene(names: list[str]) -> "Scene":
    from splatserve.scene.request import Instance, Scene

    return Scene([Instance(name) for name in names])


def _describe(frame: "Frame") -> str:
    return (
        f"{frame.color.width}x{frame.color.height}, "
        f"{frame.stats.visible_splats:,} of {frame.stats.splats:,} splats in view"
    )
