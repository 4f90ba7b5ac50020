"""A simulator's loop: objects get a pose at every step, and a stereo rig sees colour and depth.

splatserve serve &
python examples/simulator.py [ADDRESS]
"""

import math
import sys
from pathlib import Path

import numpy as np

from splatserve import Camera, Client, Form, Instance, Output, SplatserveError

STEPS = 5
STEP_SECONDS = 0.25
BASELINE = 0.2

# Both eyes look along +z. Left and right then differ by fx * BASELINE / depth pixels.
RIG = {
    name: Camera(width=320, height=240, fx=300, eye=(x, 0, -6), target=(x, 0, 0))
    for name, x in (("left", -BASELINE / 2), ("right", BASELINE / 2))
}
# Depth in thousandths of a unit, as RGB-D data sets store millimetres.
SENSORS = Output("png", depth=Form.PNG, depth_scale=0.001, instance_ids=True)


def object_to_world(position, yaw_radians, size):
    cos, sin = size * math.cos(yaw_radians), size * math.sin(yaw_radians)
    matrix = np.eye(4)
    matrix[:3, :3] = [[cos, 0, sin], [0, size, 0], [-sin, 0, cos]]
    matrix[:3, 3] = position
    return matrix


def simulate(time_seconds):
    """Stands in for physics: one object spins in place, and a small one drives at the rig."""
    spinning = object_to_world((-1, 0, 1), yaw_radians=time_seconds, size=1)
    driving = object_to_world((1, 0, -2 * time_seconds), yaw_radians=0, size=0.4)
    return [
        Instance("demo", model_to_world=spinning),
        Instance("demo", model_to_world=driving, speed=2),
    ]


def main(address="localhost:50051"):
    folder = Path("recording")
    folder.mkdir(exist_ok=True)
    with Client(address) as client:
        for step in range(STEPS):
            time_seconds = step * STEP_SECONDS
            pair = client.render_batch(
                simulate(time_seconds), RIG.values(), time_seconds=time_seconds, output=SENSORS
            )
            for eye, frame in zip(RIG, pair, strict=True):
                if isinstance(frame, SplatserveError):
                    raise frame
                (folder / f"{step:03}_{eye}.png").write_bytes(frame.color.data)
                (folder / f"{step:03}_{eye}_depth.png").write_bytes(frame.depth.data)

            left = pair[0]
            depths = left.depth.to_numpy()[left.instance_ids.to_numpy() == 2]
            print(f"{time_seconds:.2f} s: the small object is {np.median(depths):.2f} ahead")


if __name__ == "__main__":
    main(*sys.argv[1:])
