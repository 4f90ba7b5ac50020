"""A generator that is ready to run: a situation goes in, splats appear on the device."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from splatserve.device.host import as_numpy
from splatserve.generators.binding import BoundSession, allocate_splats
from splatserve.generators.feeds import TRIAL, Situation, Timeline, feed
from splatserve.generators.provider import Provider, runtime_errors
from splatserve.generators.signature import Role, Tensor, detect_inputs, detect_outputs

Feeds = tuple[NDArray[Any], ...]

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class Generator:
    """Each run overwrites `splats`. Create and run it on the thread that launches the kernels."""

    def __init__(self, session: onnxruntime.InferenceSession, provider: Provider) -> None:
        self.device = provider.device
        self.timeline = Timeline.from_metadata(session.get_modelmeta().custom_metadata_map)
        self._inputs = detect_inputs(_tensors(session.get_inputs()))
        outputs = detect_outputs(self._output_tensors(session))
        with runtime_errors("ONNX Runtime cannot bind its inputs and outputs"):
            self._bound = BoundSession(session, provider, self._inputs, outputs)
        self._uploads = provider.uploads
        self.splats = allocate_splats(self.device, outputs) if self._uploads else self._bound.splats

    @property
    def roles(self) -> frozenset[Role]:
        """What the model takes as input."""
        return frozenset(target.role for target in self._inputs)

    def feeds(self, situation: Situation) -> Feeds:
        """The model's inputs. Situations with equal feeds can share a run."""
        return tuple(feed(target, situation, self.timeline) for target in self._inputs)

    def run(self, feeds: Feeds) -> None:
        self._bound.run(feeds)
        if self._uploads:
            self._upload()

    def _upload(self) -> None:
        source, target = self._bound.splats, self.splats
        live = source.capacity
        if source.count is not None and target.count is not None:
            count = as_numpy(source.count)
            self.device.upload(target.count, count)
            live = min(int(count[0]), live)
        if live > 0:
            self.device.upload(target.geometry.rows(0, live), as_numpy(source.geometry)[:live])
            self.device.upload(target.color.rows(0, live), as_numpy(source.color)[:live])

    def _output_tensors(self, session: onnxruntime.InferenceSession) -> list[Tensor]:
        """The outputs, with the shapes of a trial run if the session leaves any open."""
        tensors = _tensors(session.get_outputs())
        # An unknown rank is reported as a scalar.
        if all(tensor.shape and min(tensor.shape) >= 0 for tensor in tensors):
            return tensors
        names = [target.tensor.name for target in self._inputs]
        with runtime_errors("its trial run failed"):
            results = session.run(None, dict(zip(names, self.feeds(TRIAL), strict=True)))
        return [
            replace(tensor, shape=getattr(result, "shape", ()))  # sequences and maps have none
            for tensor, result in zip(tensors, results, strict=True)
        ]


def _tensors(arguments: Sequence[onnxruntime.NodeArg]) -> list[Tensor]:
    tensors = []
    for argument in arguments:
        element_type = argument.type
        if element_type.startswith("tensor("):
            element_type = element_type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(side if isinstance(side, int) else -1 for side in argument.shape)
        tensors.append(Tensor(argument.name, _NUMPY_NAMES.get(element_type, element_type), shape))
    return tensors
