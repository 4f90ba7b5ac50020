"""`splatserve render`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splatserve.cli.client_options import ClientFlags
from splatserve.cli.engine_options import EngineFlags
from splatserve.cli.flags import typed_flags
from splatserve.cli.options import (
    Backend,
    BackendOption,
    blamed_on,
    local_models,
    parse_color,
    parse_size,
)
from splatserve.cli.output import backend_fields, output_format, print_fields, shown, write_file
from splatserve.scene.errors import InvalidArgumentError

if TYPE_CHECKING:
    from splatserve.engine.config import EngineConfig
    from splatserve.scene.camera import Camera
    from splatserve.scene.frame import Frame
    from splatserve.scene.info import ServerInfo
    from splatserve.scene.request import Output, RenderOptions, Shot

_ENCODINGS_BY_SUFFIX = {
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".webp": "webp",
    ".raw": "raw",
}


def render(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL",
            help="Model paths, or demo; with --server, names of the server's models.",
        ),
    ],
    path: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The picture: .png, .jpg, .webp or .raw."
        ),
    ],
    camera_path: Annotated[
        Path | None,
        typer.Option(
            "--camera", metavar="FILE", help="A camera as JSON. Default: a view of the whole scene."
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="The size in pixels. Default: the camera's, or 1280x720."),
    ] = None,
    time_seconds: Annotated[
        float, typer.Option("--time", metavar="SECONDS", help="The time given to generators.")
    ] = 0.0,
    background: Annotated[
        str, typer.Option(metavar="R,G,B", help="The colour behind the splats, in 0..1.")
    ] = "0,0,0",
    quality: Annotated[int, typer.Option(min=1, max=100, help="JPEG or WebP quality.")] = 90,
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
    """Render one picture of one or more models."""
    from splatserve.formats.cameras.registry import read_camera
    from splatserve.scene.camera import Camera
    from splatserve.scene.request import Encoding, Output, RenderOptions, Shot

    output = Output(Encoding(output_format(path, _ENCODINGS_BY_SUFFIX)), quality=quality)
    camera = read_camera(camera_path) if camera_path else Camera()
    if size is not None:
        with blamed_on("--size"):
            camera = _resized(camera, *parse_size(size))
    with blamed_on("--time"):
        shot = Shot(camera, time_seconds)
    with blamed_on("--background"):
        options = RenderOptions(background=parse_color(background))

    if server is None:
        for flag in typed_flags(context, *vars(client_flags)):
            raise InvalidArgumentError("is for a server; add --server, or leave it out", flag)
        frame, info = _render_here(models, shot, output, options, backend, engine_flags.config())
    else:
        for flag in typed_flags(context, "backend", *vars(engine_flags)):
            raise InvalidArgumentError("the server has its own; leave out one of the two", flag)
        with client_flags.connect(server) as client:
            frame = client.render(
                models, camera, time_seconds=time_seconds, output=output, options=options
            )
            info = client.server_info()

    write_file(path, frame.color.data)
    summary = (
        f"{shown(path)}, {camera.width}x{camera.height}, "
        f"{frame.stats.visible_splats:,} of {frame.stats.splats:,} splats in view"
    )
    print_fields({"Back end": backend_fields(info)["Back end"], "Saved": summary})


def _render_here(
    models: list[str],
    shot: "Shot",
    output: "Output",
    options: "RenderOptions",
    backend: Backend,
    config: "EngineConfig",
) -> tuple["Frame", "ServerInfo"]:
    from splatserve.engine.engine import Engine
    from splatserve.scene.request import FrameRequest, Instance, Scene

    names, paths = local_models(models)
    request = FrameRequest(Scene([Instance(name) for name in names]), shot, output, options)
    with Engine(paths, backend=backend.value, config=config) as engine:
        return engine.submit(request).result(), engine.info


def _resized(camera: "Camera", width: int, height: int) -> "Camera":
    """The same view at another size. The vertical field of view stays; the sides grow or shrink."""
    resized = dataclasses.replace(camera, width=width, height=height)
    scale = height / camera.height
    return dataclasses.replace(
        resized,
        fx=None if camera.fx is None else camera.fx * scale,
        fy=None if camera.fy is None else camera.fy * scale,
        cx=None if camera.cx is None else (camera.cx - camera.width / 2) * scale + width / 2,
        cy=None if camera.cy is None else camera.cy * scale,
    )
