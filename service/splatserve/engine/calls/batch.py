"""A batch: frames that are drawn back to back, and answered together."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from splatserve.budget import Caller
from splatserve.encoding.frames import check_image_bytes, image_bytes
from splatserve.encoding.images import check_still
from splatserve.engine.calls.frame_chain import abandon
from splatserve.engine.calls.stacks import can_be_stacked, stacks_of
from splatserve.engine.engine import Engine
from splatserve.engine.fair_queue import QueueFullError
from splatserve.scene import limits
from splatserve.scene.batch import BatchRequest, FrameBatch
from splatserve.scene.errors import (
    LimitExceededError,
    ModelNotFoundError,
    SplatserveError,
    UnavailableError,
    within,
)
from splatserve.scene.frame import Frame
from splatserve.scene.request import FrameRequest

T = TypeVar("T")

_FEW_INSTANCES = 1_024  # The models of this many are claimed within a few milliseconds.


async def render_batch(engine: Engine, batch: BatchRequest, client: Caller) -> FrameBatch:
    """Gives each item its frame or its error. A fault of the whole call is raised."""
    sound = [item for item in batch.items if isinstance(item, FrameRequest)]
    _check_limits(sound, batch.field)
    stacked = await _stacked(engine, sound, client) if can_be_stacked(sound) else None
    if stacked is not None:
        drawn = iter(stacked)
        return FrameBatch(x if isinstance(x, SplatserveError) else next(drawn) for x in batch.items)
    pending = await _submitted(partial(engine.submit_batch, sound, client=client), sound)
    frames, results, total_bytes = iter(pending), FrameBatch(), 0
    try:
        for item in batch.items:
            if isinstance(item, SplatserveError):
                results.append(item)
                continue
            results.append(result := await _outcome(item, next(frames)))
            if item.output.postprocess is not None and isinstance(result, Frame):
                # Only a run tells the size of post-processed colour, so it is counted now.
                total_bytes += image_bytes(item, (result.color.width, result.color.height))
                check_image_bytes(total_bytes, batch.field)
    finally:
        for frame in pending:
            abandon(frame)
    return results


async def _stacked(
    engine: Engine, requests: list[FrameRequest], client: Caller
) -> list[Frame | SplatserveError] | None:
    """Returns None if the frames must be drawn one by one."""
    stacks = stacks_of(requests, engine.delivery)
    if len(stacks) == len(requests):
        return None
    groups = [[requests[index] for index in stack] for stack in stacks]
    pending = await _submitted(partial(engine.submit_stacks, groups, client=client), requests)
    frames: dict[int, Frame] = {}
    try:
        for stack, each in zip(stacks, pending, strict=True):
            frames.update(zip(stack, await each, strict=True))
    except (QueueFullError, UnavailableError):
        raise
    except SplatserveError as error:
        if not error.field.endswith(".model") or any(each.shot.scene for each in requests):
            return None
        # A model of the call's own scene has failed, and a second load would fare no better.
        if isinstance(error, ModelNotFoundError):
            raise
        return [error.with_traceback(None)] * len(requests)
    finally:
        for each in pending:
            abandon(each)
    return [frames[index] for index in range(len(requests))]


async def _submitted(
    submit: Callable[[], list[Future[T]]], requests: list[FrameRequest]
) -> "list[asyncio.Future[T]]":
    """Shots with scenes of their own may name a million models, which would stall the loop."""
    scenes = {id(each.scene): each.scene for each in requests}.values()
    if sum(len(scene.instances) for scene in scenes) <= _FEW_INSTANCES:
        return list(map(asyncio.wrap_future, submit()))
    submitting = asyncio.get_running_loop().run_in_executor(None, submit)
    try:
        return list(map(asyncio.wrap_future, await asyncio.shield(submitting)))
    except asyncio.CancelledError:
        submitting.add_done_callback(lambda done: [each.cancel() for each in done.result()])
        raise


def _check_limits(requests: list[FrameRequest], field: str) -> None:
    """All the frames are held at once, and travel in one message."""
    pixels = sum(each.shot.camera.width * each.shot.camera.height for each in requests)
    if pixels > limits.MAX_PIXELS:
        raise LimitExceededError(
            f"have {pixels:,} pixels together, over the limit of {limits.MAX_PIXELS:,}; "
            "split the batch",
            field,
        )
    for request in requests[:1]:  # they share their Output
        with within("output"):
            check_still(request.output)
    # The sizes of the images follow from that of the camera, so each is worked out once.
    sizes = [(each.shot.camera.width, each.shot.camera.height) for each in requests]
    size_bytes = {
        size: image_bytes(x) for size, x in dict(zip(sizes, requests, strict=True)).items()
    }
    check_image_bytes(sum(size_bytes[size] for size in sizes), field)


async def _outcome(
    request: FrameRequest, pending: "asyncio.Future[Frame]"
) -> Frame | SplatserveError:
    try:
        return await pending
    except (QueueFullError, UnavailableError):
        raise  # these are no shot's fault, and only a call's own status can prompt a retry
    except SplatserveError as error:
        if isinstance(error, ModelNotFoundError) and request.shot.scene is None:
            raise  # the name is the call's, so every other shot lacks that model too
        return error.with_traceback(None)  # Its traceback would hold `pending`, which holds it.
