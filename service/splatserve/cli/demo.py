"""`splatserve demo`."""

import io
import statistics
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from splatserve.cli.engine_options import EngineFlags
from splatserve.cli.options import DEMO_MODEL, Backend, BackendOption, blamed_on, parse_size
from splatserve.cli.output import backend_fields, output_format, print_fields, shown, write_file

if TYPE_CHECKING:
    from splatserve.scene.frame import Frame
    from splatserve.scene.request import Shot

_LOOP_SECONDS = 4.0  # the generator's period
# Closer than automatic framing, since the model is round and leaves its box's corners empty.
_EYE, _TARGET = (1.35, -0.95, -2.35), (0.0, 0.0, 0.0)
_MOST_FRAMES = 200  # GIF players slow down anything over 50 frames a second
_PILLOW_OPTIONS_BY_SUFFIX: dict[str, dict[str, Any]] = {
    ".webp": {"format": "WEBP", "quality": 85},
    ".gif": {"format": "GIF"},
}
_STAGES = ("inference", "preprocess", "sort", "rasterize", "download", "encode")


def demo(
    path: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The animation: .webp or .gif.")
    ] = Path("demo.webp"),
    size: Annotated[str, typer.Option(metavar="WxH", help="The size in pixels.")] = "960x540",
    frame_count: Annotated[
        int, typer.Option("--frames", min=2, max=_MOST_FRAMES, help="Frames in the 4 s loop.")
    ] = 100,
    backend: BackendOption = Backend.AUTO,
    *,
    engine_flags: EngineFlags,
) -> None:
    """Stream the built-in generator and save an animation.

    Starts a server on a free port, asks it over gRPC for one loop, and prints how fast it came.
    """
    from splatserve.encoding.images import check_encodable
    from splatserve.engine.engine import Engine
    from splatserve.scene.camera import Camera
    from splatserve.scene.framing import orbit
    from splatserve.scene.request import Encoding, Output, Shot
    from splatserve.server.lifecycle import serving_in_background

    pillow_options = output_format(path, _PILLOW_OPTIONS_BY_SUFFIX)
    with blamed_on("--size"):
        width, height = parse_size(size)
        camera = Camera(width=width, height=height, eye=_EYE, target=_TARGET)
        if pillow_options["format"] == "WEBP":
            check_encodable(Output(Encoding.WEBP), width, height)

    config = engine_flags.config()
    with (
        Engine(backend=backend.value, config=config) as engine,
        serving_in_background(engine) as address,
    ):
        model = engine.describe(DEMO_MODEL).result()
        scene = f"{DEMO_MODEL}, {model.splats:,} splats"
        print_fields({**backend_fields(engine.info), "Server": address, "Model": scene})
        shots = [
            Shot(orbiting, _LOOP_SECONDS * index / frame_count)
            for index, orbiting in enumerate(orbit(model.bounds, model.up, camera, frame_count))
        ]
        frames, seconds = _stream(address, shots)

    typer.echo(
        f"\n{len(frames)} frames of {width}x{height} over gRPC in {seconds:.2f} s: "
        f"{len(frames) / seconds:.1f} fps. Median stage times:"
    )
    print_fields({f"  {stage}": f"{_median_ms(frames, stage):7.2f} ms" for stage in _STAGES})
    write_file(path, _animation(frames, pillow_options))
    typer.echo(f"\nSaved {shown(path)}")


def _stream(address: str, shots: list["Shot"]) -> tuple[list["Frame"], float]:
    """The frames, and the seconds that they took to arrive."""
    from splatserve.client.blocking import Client

    with Client(address) as client:
        client.render(DEMO_MODEL, shots[0].camera)  # connects, compiles and allocates
        start = time.perf_counter()
        with typer.progressbar(
            client.render_sequence(DEMO_MODEL, shots),
            length=len(shots),
            file=sys.stderr,
            hidden=not sys.stderr.isatty(),
        ) as arriving:
            frames = list(arriving)
        return frames, time.perf_counter() - start


def _median_ms(frames: list["Frame"], stage: str) -> float:
    return statistics.median(float(getattr(frame.stats, f"{stage}_ms")) for frame in frames)


def _animation(frames: list["Frame"], pillow_options: dict[str, Any]) -> bytes:
    first, *rest = (frame.color.to_pillow() for frame in frames)
    file = io.BytesIO()
    first.save(
        file,
        save_all=True,
        append_images=rest,
        duration=round(1000 * _LOOP_SECONDS / len(frames)),
        loop=0,
        **pillow_options,
    )
    return file.getvalue()
