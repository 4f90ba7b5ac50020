"""Loaded models, and how files and generators become one."""

from dataclasses import dataclass
from pathlib import Path

from splatserve.backends.interface import Backend
from splatserve.device.splats import DeviceSplats
from splatserve.engine.catalog import is_generator
from splatserve.engine.worker import Worker
from splatserve.formats import registry
from splatserve.generators.generator import Generator
from splatserve.generators.provider import Provider
from splatserve.generators.survey import survey
from splatserve.scene.errors import ModelError, ResourceExhaustedError, quoted
from splatserve.scene.framing import measure_bounds
from splatserve.scene.info import Bounds, ModelInfo
from splatserve.scene.splats import DEFAULT_UP
from splatserve.scene.values import Vector3


@dataclass(frozen=True, eq=False)
class Model:
    info: ModelInfo
    splats: DeviceSplats
    generator: Generator | None = None  # what fills `splats`, unless they are from a file


@dataclass(frozen=True)
class Loader:
    """Does the slow parts of loading on the caller's thread, and runs on the render thread."""

    backend: Backend
    provider: Provider
    render_thread: Worker

    def load(self, name: str, path: Path | None) -> Model:
        """A path of None stands for the built-in demo."""
        try:
            if path is None:
                model = self._load_demo(name)
            elif is_generator(path):
                model = self._load_generator(name, path, path.stat().st_size)
            else:
                model = self._load_file(name, path)
            self.backend.warm_up(model.splats)
        except OSError as error:
            raise ModelError(f"cannot load {quoted(name)}: {error.strerror}") from error
        except (MemoryError, ResourceExhaustedError) as error:
            raise ResourceExhaustedError(f"not enough memory to load {quoted(name)}") from error
        return model

    def _load_demo(self, name: str) -> Model:
        from splatserve.generators.demo import build_demo  # imports onnx, which is slow

        serialized = build_demo().SerializeToString()
        return self._load_generator(name, serialized, len(serialized))

    def _load_generator(self, name: str, source: Path | bytes, file_bytes: int) -> Model:
        try:
            session = self.provider.open_session(source)
            generator = self.render_thread.call(lambda: Generator(session, self.provider))
            found = self.render_thread.call(lambda: survey(generator))
        except ModelError as error:
            raise ModelError(f"cannot load {quoted(name)}: {error}") from error
        info = _describe(
            generator.splats,
            name=name,
            format_name="onnx",
            count=found.splats,
            bounds=found.bounds,
            dynamic=bool(generator.roles),
            weights_bytes=file_bytes,
        )
        return Model(info, generator.splats, generator)

    def _load_file(self, name: str, path: Path) -> Model:
        splats = registry.read_splats(path)
        on_device = self.backend.load(splats)
        info = _describe(
            on_device,
            name=name,
            format_name=registry.format_name(path),
            count=len(splats),
            bounds=measure_bounds(splats.geometry),
            up=splats.up,
        )
        return Model(info, on_device)


def _describe(
    splats: DeviceSplats,
    *,
    name: str,
    format_name: str,
    count: int,
    bounds: Bounds,
    up: Vector3 = DEFAULT_UP,
    dynamic: bool = False,
    weights_bytes: int = 0,
) -> ModelInfo:
    return ModelInfo(
        name=name,
        format=format_name,
        splats=count,
        sh_degree=splats.sh_degree,
        color_mode=splats.color_mode,
        geometry_precision=splats.geometry.dtype.name,
        color_precision=splats.color.dtype.name,
        dynamic=dynamic,
        antialiased=splats.antialiased,
        bounds=bounds,
        up=up,
        memory_bytes=splats.geometry.nbytes + splats.color.nbytes + weights_bytes,
    )
