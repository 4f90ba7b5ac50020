"""Where a command's frames come from: an engine in this process, or a server."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from splatserve.scene.frame import Frame
from splatserve.scene.info import ModelInfo, ServerInfo
from splatserve.scene.request import FrameRequest, Output, RenderOptions, Scene, Shot

if TYPE_CHECKING:
    from splatserve.client.blocking import Client
    from splatserve.engine.engine import Engine

# Far below a request's limits, so that neither side holds much and the first frame comes soon.
_SHOTS_PER_REQUEST = 1024


class Renderer(Protocol):
    """Renders one scene."""

    def info(self) -> ServerInfo: ...

    def describe_models(self) -> Sequence[ModelInfo]: ...

    def frames(self, shots: Iterable[Shot], output: Output) -> Iterator[Frame]:
        """A frame for each of any number of shots, in order."""


@dataclass(frozen=True)
class LocalRenderer:
    engine: "Engine"
    scene: Scene
    options: RenderOptions

    def info(self) -> ServerInfo:
        return self.engine.info

    def describe_models(self) -> list[ModelInfo]:
        return [self.engine.describe(each.model).result() for each in self.scene.instances]

    def frames(self, shots: Iterable[Shot], output: Output) -> Iterator[Frame]:
        return self.engine.render_sequence(
            FrameRequest(self.scene, shot, output, self.options) for shot in shots
        )


@dataclass(frozen=True)
class RemoteRenderer:
    client: "Client"
    scene: Scene
    options: RenderOptions

    def info(self) -> ServerInfo:
        return self.client.server_info()

    def describe_models(self) -> list[ModelInfo]:
        return [self.client.models.get(each.model) for each in self.scene.instances]

    def frames(self, shots: Iterable[Shot], output: Output) -> Iterator[Frame]:
        remaining = iter(shots)
        while part := list(itertools.islice(remaining, _SHOTS_PER_REQUEST)):
            yield from self.client.render_sequence(
                self.scene, part, output=output, options=self.options
            )
