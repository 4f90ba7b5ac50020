"""Requests, and the pictures expected of them."""

import numpy as np

from splatserve.scene.request import Encoding, FrameRequest, Instance, Output, Scene, Shot
from tests.support import reference
from tests.support.pictures import psnr
from tests.support.scenes import front_view

VIEW = front_view(64, 48)
PATIENCE_SECONDS = 60  # only a hang takes this long


def request_for(*instances, time_seconds=0.0, camera=None, encoding=Encoding.RAW):
    scene = Scene([Instance(each) if isinstance(each, str) else each for each in instances])
    return FrameRequest(scene, Shot(camera or VIEW.to_camera(), time_seconds), Output(encoding))


def render(engine, *instances, **keywords):
    return engine.submit(request_for(*instances, **keywords)).result(PATIENCE_SECONDS)


def shifted(model, x=0.0, y=0.0, z=0.0):
    model_to_world = np.eye(4)
    model_to_world[:3, 3] = x, y, z
    return Instance(model, model_to_world=model_to_world)


def assert_shows(frame, layers, view=VIEW):
    expected = reference.render(layers, view).rgb8
    assert expected.any()
    assert psnr(frame.color.to_numpy(), expected) >= 55
