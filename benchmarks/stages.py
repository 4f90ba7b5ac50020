"""Prints the stage times of a scene from one camera, which sways so that no frame repeats.

python benchmarks/stages.py SCENE CAMERA.json [--backend cpu] [--threads N]
"""

import argparse
import math
import statistics
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from splatserve import Camera, FrameStats, Instance, Scene, Shot
from splatserve.engine.catalog import model_name
from splatserve.engine.engine import Engine
from splatserve.formats.cameras.registry import read_camera
from splatserve.scene.request import FrameRequest

WARM_UP_FRAMES = 5


def swayed(camera: Camera, frame: int) -> Camera:
    angle = math.radians(0.5) * math.sin(frame)
    turn = np.eye(4)
    turn[::2, ::2] = [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]
    return replace(camera, world_to_camera=turn @ np.asarray(camera.world_to_camera))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("camera", type=Path)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--frames", type=int, default=50)
    arguments = parser.parse_args()

    scene = Scene([Instance(model_name(arguments.scene))])
    with Engine([arguments.scene], backend=arguments.backend, threads=arguments.threads) as engine:
        first = FrameRequest(scene, Shot(read_camera(arguments.camera)))
        camera = engine.submit(first).result().camera
        stats = [
            engine.submit(FrameRequest(scene, Shot(swayed(camera, frame)))).result().stats
            for frame in range(WARM_UP_FRAMES + arguments.frames)
        ][WARM_UP_FRAMES:]
        print(f"{engine.info.backend} ({engine.info.device}), {camera.width}x{camera.height} JPEG")

    print(f"medians of {len(stats)} frames, one at a time")
    for field in fields(FrameStats):
        median = statistics.median(getattr(each, field.name) for each in stats)
        print(f"{field.name:>16} {median:12,.{1 if field.name.endswith('_ms') else 0}f}")


if __name__ == "__main__":
    main()
