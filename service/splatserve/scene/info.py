"""Descriptions of models and of the server."""

from dataclasses import dataclass

from splatserve.scene.splats import ColorMode
from splatserve.scene.values import Vector3


@dataclass(frozen=True)
class Bounds:
    """An axis-aligned box."""

    lower: Vector3
    upper: Vector3


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What a loaded model holds. A generator's count and bounds come from trial runs."""

    name: str
    format: str  # "ply", "sog", "onnx"...
    splats: int
    sh_degree: int
    color_mode: ColorMode
    geometry_precision: str  # a NumPy type name
    color_precision: str
    dynamic: bool  # whether the splats depend on the time or the camera
    antialiased: bool
    bounds: Bounds  # of the bulk of the splats, without strays
    up: Vector3
    memory_bytes: int


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    """What renders and infers, and why; `GetServerInfoResponse` describes each field."""

    version: str
    backend: str
    backend_reason: str
    device: str
    inference_provider: str
    inference_uploads: bool
    warnings: tuple[str, ...] = ()
