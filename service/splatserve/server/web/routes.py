"""The routes under /v1. The router and the OpenAPI description are both made from this table."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from aiohttp import web

from splatserve.server.config import ServerConfig
from splatserve.server.web import models, pictures
from splatserve.server.web.call import WebCall
from splatserve.server.web.documents import Field
from splatserve.server.web.live import LiveRoute
from splatserve.v1 import model_service_pb2 as pb2

if TYPE_CHECKING:  # relay.py uses this package on an install that has no engine.
    from splatserve.server.calls.services import Services


@dataclass(frozen=True)
class Route:
    verb: str
    path: str
    rpc: str  # The route has this call's rights and limits, and counts as it in the metrics.
    answer: Callable[[WebCall], Awaitable[web.Response | None]]
    summary: str
    parameters: Mapping[str, Field | None] = field(default_factory=dict)


def routes(services: "Services", config: ServerConfig) -> list[Route]:
    frames = pictures.Pictures(services, config.web_cache_seconds)
    store = models.ModelRoutes(services)
    live = LiveRoute(services.parser, services.models.GetModel, services.render.RenderLive)
    model = "/v1/models/{name}"
    return [
        Route(
            "GET",
            f"{model}/image.{{suffix}}",
            "RenderFrame",
            frames.get,
            "A picture of a model",
            pictures.PARAMETERS,
        ),
        Route("POST", "/v1/render", "RenderFrame", frames.post, "A frame of any scene"),
        Route("GET", f"{model}/live", "RenderLive", live.run, "A WebSocket that shows one model"),
        Route("GET", "/v1/live", "RenderLive", live.run, "A WebSocket that shows any scene"),
        Route(
            "GET",
            "/v1/models",
            "ListModels",
            store.list,
            "A page of the models",
            models.parameters_of(pb2.ListModelsRequest),
        ),
        Route("GET", model, "GetModel", store.get, "A model's description"),
        Route(
            "PUT",
            model,
            "UploadModel",
            store.upload,
            "Stores a file as the model's next version",
            models.UPLOAD_PARAMETERS,
        ),
        Route(
            "DELETE",
            model,
            "DeleteModel",
            store.delete,
            "Deletes a model, or one version of it",
            models.parameters_of(pb2.DeleteModelRequest),
        ),
        Route("GET", "/v1/server", "GetServerInfo", store.server_info, "The server's description"),
    ]
