"""Serving the preview to any number of pages."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import viser

from splatserve.client.blocking import Client
from splatserve.viewer.session import Session
from splatserve.viewer.web import WebServer, is_loopback

_log = logging.getLogger(__name__)


@contextmanager
def serving_preview(client: Client, model: str, host: str, port: int) -> Iterator[str]:
    """Yields the page's URL. Each page starts at `model`, with a camera and a stream of its own."""
    web = WebServer(host, port)
    if not is_loopback(host):
        _log.warning("The preview has no login: whoever reaches its port sees every model")
    sessions: dict[int, Session] = {}

    # viser runs coroutines in order on one thread, so a page cannot leave before it has come.
    @web.on_client_connect
    async def _open(page: viser.ClientHandle) -> None:
        if web.is_own_page(page):
            sessions[page.client_id] = Session(client, page, model)
        else:
            page.gui.add_html(f"This page is not the preview's own. Open {web.url}")

    @web.on_client_disconnect
    async def _close(page: viser.ClientHandle) -> None:
        if session := sessions.pop(page.client_id, None):
            session.close()

    try:
        yield web.url
    finally:
        web.stop()  # which disconnects every page
