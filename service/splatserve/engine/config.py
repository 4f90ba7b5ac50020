"""What an operator can tune about loading models and rendering them."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from splatserve.engine.repository_config import RepositoryConfig
from splatserve.generators.prepare.cache import user_cache_folder
from splatserve.scene.errors import InvalidArgumentError, quoted
from splatserve.scene.values import whole

_GIB = 1 << 30


def default_cache_folder() -> Path:
    return Path(os.environ.get("SPLATSERVE_CACHE_DIR") or user_cache_folder())


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    cache_folder: Path = field(default_factory=default_cache_folder)
    cache_bytes: int = 10 * _GIB
    # Of one run while serving. The memory is each model's own, on top of its weights.
    inference_timeout_seconds: float = 30.0
    inference_memory_bytes: int = 8 * _GIB
    # Of the child process that prepares and tries a generator.
    prepare_timeout_seconds: float = 300.0
    prepare_memory_bytes: int = 16 * _GIB
    # Frames that wait for their models or for the render thread, over all clients.
    max_queued_frames: int = 1024
    # How much longer than one inference may take the render thread may go without progress.
    hang_timeout_seconds: float = 120.0
    repository: RepositoryConfig = field(default_factory=RepositoryConfig)
    # Keys as in a model's settings file, which they override for every model.
    settings: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        whole(self.cache_bytes, "cache_bytes", 0)
        whole(self.inference_memory_bytes, "inference_memory_bytes", 1)
        whole(self.prepare_memory_bytes, "prepare_memory_bytes", 1)
        whole(self.max_queued_frames, "max_queued_frames", 1)
        _check_seconds(self.hang_timeout_seconds, "hang_timeout_seconds")
        _check_seconds(self.inference_timeout_seconds, "inference_timeout_seconds")
        _check_seconds(self.prepare_timeout_seconds, "prepare_timeout_seconds")


def _check_seconds(seconds: float, name: str) -> None:
    if not 0 < seconds < math.inf:
        raise InvalidArgumentError(f"must be positive and finite, not {quoted(seconds)}", name)
