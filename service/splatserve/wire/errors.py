"""Errors to and from google.rpc.Status, laid out as AIP-193 asks."""

from google.rpc import code_pb2, error_details_pb2, status_pb2  # type: ignore[import-untyped]

from splatserve.scene import errors
from splatserve.scene.errors import SplatserveError

DOMAIN = "splatserve"

# A status travels in metadata, where the message appears three times, once percent-encoded.
# Past 8 kB a client may drop it all and report RESOURCE_EXHAUSTED instead.
_MAX_MESSAGE_BYTES = 1000

_CLASSES_BY_REASON = {
    cls.reason: cls
    for cls in vars(errors).values()
    if isinstance(cls, type) and issubclass(cls, SplatserveError)
}


def write_status(error: SplatserveError) -> status_pb2.Status:
    status = status_pb2.Status(code=code_pb2.Code.Value(error.status), message=_shortened(error))
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN))
    if error.field:
        bad_request = error_details_pb2.BadRequest()
        bad_request.field_violations.add(field=error.field, description=_shortened(error.message))
        status.details.add().Pack(bad_request)
    return status


def read_status(status: status_pb2.Status) -> SplatserveError:
    """The error that the server raised. A reason from a newer server gives the base class."""
    info, bad_request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    for detail in status.details:
        detail.Unpack(info)  # does nothing for a detail of another type
        detail.Unpack(bad_request)
    cls = _CLASSES_BY_REASON.get(info.reason, SplatserveError)
    if not bad_request.field_violations:
        return cls(status.message)
    violation = bad_request.field_violations[0]
    return cls(violation.description, violation.field)


def _shortened(message: object) -> str:
    encoded = str(message).encode(errors="backslashreplace")
    if len(encoded) > _MAX_MESSAGE_BYTES:
        encoded = encoded[: _MAX_MESSAGE_BYTES - 3] + b"..."
    return encoded.decode(errors="ignore")  # the cut may split a character
