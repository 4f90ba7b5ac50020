"""What an operator can tune about keeping and accepting models."""

from dataclasses import dataclass

from splatserve.scene.values import whole

_GIB = 1 << 30


@dataclass(frozen=True, kw_only=True)
class RepositoryConfig:
    # Of all loaded models' splats and weights. Beyond it, the least recently used are unloaded.
    model_memory_bytes: int = 8 * _GIB
    # Uploads go into the first folder of models that the engine is given.
    allow_upload: bool = False
    max_upload_bytes: int = 4 * _GIB

    def __post_init__(self) -> None:
        whole(self.model_memory_bytes, "model_memory_bytes", 1)
        whole(self.max_upload_bytes, "max_upload_bytes", 1)
