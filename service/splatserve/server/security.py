"""Who may connect, and who may call what."""

import enum
import hashlib
import hmac
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from splatserve.scene.errors import (
    InvalidArgumentError,
    PermissionDeniedError,
    UnauthenticatedError,
)
from splatserve.wire.transport import AUTHORIZATION_KEY, check_token, is_loopback, read_pem

Metadata = Iterable[tuple[str, str | bytes]]

_SHORTEST_TOKEN = 16  # nothing slows down guessing


class Right(enum.Enum):
    RENDER = "render"
    MANAGE = "manage"


# Any one of a method's rights admits a call. A method that is not listed needs MANAGE.
_RIGHTS_BY_METHOD = {
    "RenderFrame": {Right.RENDER},
    "RenderBatch": {Right.RENDER},
    "RenderSequence": {Right.RENDER},
    "RenderLive": {Right.RENDER},
    "GetServerInfo": set(Right),
    "ListModels": set(Right),
    "GetModel": set(Right),
}


@dataclass(frozen=True, kw_only=True)
class SecurityConfig:
    # PEM files. With `tls_client_ca`, every client must show a certificate that it signed.
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    # With any token, managing needs one of its own. Rendering is open until it has one.
    render_tokens: tuple[str, ...] = field(default=(), repr=False)
    manage_tokens: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        for name in ("render_tokens", "manage_tokens"):
            for token in getattr(self, name):
                check_token(token, name)
                if len(token) < _SHORTEST_TOKEN:
                    raise InvalidArgumentError(
                        f"a token needs at least {_SHORTEST_TOKEN} characters; "
                        "make one with `openssl rand -hex 32`",
                        name,
                    )
        if self.tls_cert or self.tls_key or self.tls_client_ca:
            self._check_tls()

    def _check_tls(self) -> None:
        """gRPC would report any of these faults as a port that it cannot bind."""
        if not (self.tls_cert and self.tls_key):
            missing = "tls_key" if self.tls_cert else "tls_cert"
            raise InvalidArgumentError("is missing; TLS needs a certificate and its key", missing)
        for name in ("tls_cert", "tls_key", "tls_client_ca"):
            read_pem(getattr(self, name), name)
        trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            problem, name = "holds no certificate", "tls_cert"
            trial.load_verify_locations(self.tls_cert)
            if self.tls_client_ca:
                name = "tls_client_ca"
                trial.load_verify_locations(self.tls_client_ca)
            problem, name = "must be the certificate's private key, unencrypted", "tls_key"
            trial.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except ssl.SSLError as error:
            raise InvalidArgumentError(problem, name) from error


def server_credentials(config: SecurityConfig) -> grpc.ServerCredentials | None:
    """None where the port is to be plain."""
    key, certificate = read_pem(config.tls_key, "tls_key"), read_pem(config.tls_cert, "tls_cert")
    if not (key and certificate):
        return None
    client_ca = read_pem(config.tls_client_ca, "tls_client_ca")
    return grpc.ssl_server_credentials([(key, certificate)], client_ca, client_ca is not None)


def authorize(config: SecurityConfig, method: str, metadata: Metadata | None) -> str:
    """Raises unless the call may go ahead. `method` is an RPC's name, or its whole path.

    Returns a name for the token that is safe to log, such as `render-1`; or "" if none is needed.
    """
    rights = _RIGHTS_BY_METHOD.get(method.rpartition("/")[2], {Right.MANAGE})
    if not config.render_tokens and (Right.RENDER in rights or not config.manage_tokens):
        return ""
    names_by_right = _matches(config, _bearer_token(metadata or ()))
    if not names_by_right:
        raise UnauthenticatedError("the server does not know this token; ask its operator for one")
    for right, name in names_by_right.items():
        if right in rights:
            return name
    (needed,) = rights
    raise PermissionDeniedError(f"this call needs a token with the right to {needed.value}")


def exposure_warning(config: SecurityConfig, host: str) -> str:
    """What listening on `host` lays open, with the fix; "" if nothing."""
    risks = []
    if not (config.render_tokens or config.tls_client_ca):
        rights = "render" if config.manage_tokens else "render and manage models"
        risks.append(f"anyone who can reach it may {rights} (set --render-token-file)")
    if not config.tls_cert:
        risks.append("frames and tokens travel unencrypted (set --tls-cert and --tls-key)")
    if is_loopback(host) or not risks:
        return ""
    return f"The server listens beyond loopback: {', and '.join(risks)}."


def _bearer_token(metadata: Metadata) -> str:
    header = next((value for key, value in metadata if key == AUTHORIZATION_KEY), "")
    scheme, _, token = str(header).partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise UnauthenticatedError(
            "this call needs a token; send it as the metadata `authorization: Bearer TOKEN`"
        )
    return token


def _matches(config: SecurityConfig, token: str) -> dict[Right, str]:
    """Compares with every token, by digest, so that timing shows neither content nor length."""
    given = _digest(token)
    known = {Right.RENDER: config.render_tokens, Right.MANAGE: config.manage_tokens}
    return {
        right: f"{right.value}-{number}"
        for right, tokens in known.items()
        for number, each in enumerate(tokens, 1)
        if hmac.compare_digest(given, _digest(each))
    }


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
