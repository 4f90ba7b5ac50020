"""viser's web server, kept private. Every use of viser's internals is here."""

import contextlib
import io
import ipaddress
import socket
from urllib.parse import urlsplit

import viser
from viser._messages import BackgroundImageMessage

from splatserve.scene.errors import UnavailableError, quoted


class WebServer(viser.ViserServer):
    """Listens exactly where it is told to, prints nothing, and calls no other host."""

    def __init__(self, host: str, port: int) -> None:
        _check_can_listen(host, port)
        with contextlib.redirect_stdout(io.StringIO()):
            super().__init__(host, port, label="splatserve", verbose=False)
        self.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)

    @property
    def url(self) -> str:
        host = self.get_host()
        return f"http://{f'[{host}]' if ':' in host else host}:{self.get_port()}"

    def request_share_url(self, verbose: bool = True) -> None:
        """Opens no public tunnel. With only the button hidden, a page could still ask for one."""

    def stop(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            super().stop()

    def is_own_page(self, page: viser.ClientHandle) -> bool:
        """Browsers let any site open a WebSocket to any port, and viser admits them all."""
        connection = self._websock_server._live_connections.get(page.client_id)
        if connection is None or connection.request is None:
            return False
        headers = {name.lower(): value for name, value in connection.request.headers.raw_items()}
        return is_own_origin(headers.get("origin", ""), headers.get("host", ""), self.get_host())


def is_own_origin(origin: str, asked_host: str, listening_host: str) -> bool:
    try:
        site = urlsplit(origin)
    except ValueError:
        return False
    # A site can point its own name at loopback, so there the name must say loopback too.
    return (
        bool(site.hostname)
        and site.netloc == asked_host
        and (is_loopback(site.hostname or "") or not is_loopback(listening_host))
    )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def show_jpeg(page: viser.ClientHandle, jpeg: bytes | None) -> None:
    """Fills the window. `set_background_image` takes only pixels, and would encode them again."""
    page._websock_connection.queue_message(BackgroundImageMessage("jpeg", jpeg, None))
    page.flush()


def _check_can_listen(host: str, port: int) -> None:
    """viser would move on to another port, and wait for ever on a bad host."""
    try:
        for family, *_, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[:1]:
            socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise UnavailableError(
            f"cannot listen on {quoted(host)}, port {port}: {error}; "
            "choose another --page-port or --page-host"
        ) from error
