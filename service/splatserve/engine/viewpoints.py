"""Finds automatic views on a thread of their own, so that they stall no frame."""

from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future
from functools import partial

import numpy as np

from splatserve.budget import Caller
from splatserve.repository.model import Model
from splatserve.scene.camera import View
from splatserve.scene.foreground import giving_way
from splatserve.scene.info import ModelInfo
from splatserve.scene.request import FrameRequest, ModelLike
from splatserve.scene.values import unit
from splatserve.scene.viewpoint import Viewpoint
from splatserve.views.framing import is_automatic, resolve_view
from splatserve.views.viewpoints import around_boxes, of_scene
from splatserve.workers import Worker, finished, to_the_end

_FEW_INSTANCES = 16  # The known views of this many are joined in a millisecond or two.


class Viewpoints:
    def __init__(self) -> None:
        self._worker = Worker("survey", fair=True, gives_way=True)

    def close(self) -> None:
        self._worker.close()

    def describe(self, caller: Caller, model: Model) -> Future[ModelInfo]:
        describe = partial(model.describe, survey=True)
        if model.surveyor.known():
            return finished(describe())
        return self._worker.submit(describe, caller)

    def start(
        self,
        request: FrameRequest,
        models: Mapping[ModelLike, Model],
        caller: Caller,
        wake: Callable[[], None],
    ) -> Future[Viewpoint] | None:
        """Returns None if `viewpoint_of` would be quick. Otherwise `wake` is called at the end."""
        camera, instances = request.shot.camera, request.scene.instances
        are_few = len(instances) <= _FEW_INSTANCES
        if is_automatic(camera):
            if are_few and all(models[x.model].surveyor.known(x.crop) for x in instances):
                return None
        elif are_few or camera.eye is None or camera.target is not None:
            return None
        found: Future[Viewpoint] = Future()
        found.add_done_callback(lambda _: wake())
        self._worker.submit_steps(_search(request, models), found, caller)
        return found


def view_of(
    request: FrameRequest, models: Mapping[ModelLike, Model], viewpoint: Viewpoint | None
) -> View:
    """Fills in the camera's defaults. `viewpoint` is the one that `Viewpoints.start` found."""
    camera, first, up = request.shot.camera, request.scene.instances[0], None
    if camera.eye is not None and camera.up is None:
        up = unit(np.asarray(first.model_to_world)[:3, :3] @ models[first.model].info.up)
    return resolve_view(camera, lambda: viewpoint or viewpoint_of(request, models), up)


def viewpoint_of(request: FrameRequest, models: Mapping[ModelLike, Model]) -> Viewpoint:
    """A camera with an eye gets the files' own bounds and up, so no survey can ever move it."""
    return to_the_end(_search(request, models))


def _search(
    request: FrameRequest, models: Mapping[ModelLike, Model]
) -> Generator[None, None, Viewpoint]:
    """Yields after each look at a model or a crop, since a scene may need thousands."""
    instances, parts = request.scene.instances, []
    if not is_automatic(request.shot.camera):
        return around_boxes([(each, models[each.model].info) for each in instances])
    for each in giving_way(instances):
        model = models[each.model]
        if (viewpoint := model.surveyor.known(each.crop)) is None:
            viewpoint = model.surveyor.viewpoint(each.crop)
            yield
        parts.append((each, viewpoint, model.info.bounds))
    return of_scene(parts)
