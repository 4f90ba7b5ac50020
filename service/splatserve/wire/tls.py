"""Reads certificates and keys. gRPC would report a bad one only as a failure to connect or bind."""

import ssl
from pathlib import Path

from splatserve.scene.errors import InvalidArgumentError

PemPath = str | Path | None


def read_certificates(path: PemPath, field: str) -> bytes | None:
    if path is None:
        return None
    content = _read(path, field)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError as error:
        raise InvalidArgumentError("must be a PEM file that holds a certificate", field) from error
    return content


def read_key_pair(cert: PemPath, key: PemPath, prefix: str) -> tuple[bytes, bytes] | None:
    """The key and its certificate chain, from the fields `PREFIX_key` and `PREFIX_cert`."""
    cert_field, key_field = f"{prefix}_cert", f"{prefix}_key"
    if cert is None and key is None:
        return None
    if cert is None or key is None:
        missing = cert_field if cert is None else key_field
        raise InvalidArgumentError("is missing; a certificate and its key go together", missing)
    chain, private = read_certificates(cert, cert_field) or b"", _read(key, key_field)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except ssl.SSLError as error:
        problem = "must be the certificate's private key, as PEM and unencrypted"
        raise InvalidArgumentError(problem, key_field) from error
    return private, chain


def _read(path: object, field: str) -> bytes:
    if not isinstance(path, str | Path):
        raise InvalidArgumentError("must be the path of a PEM file", field)
    try:
        return Path(path).read_bytes()
    except OSError as error:
        # The path is not shown, in case a key's text was given in its place.
        raise InvalidArgumentError(f"cannot read the file: {error.strerror}", field) from None
