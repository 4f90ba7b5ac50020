import pytest
from google.rpc import code_pb2, error_details_pb2, status_pb2

import splatserve
from splatserve import ModelError, SplatserveError
from splatserve.wire.errors import read_status, write_status

CLASSES = [getattr(splatserve, name) for name in splatserve.__all__ if name.endswith("Error")]


@pytest.mark.parametrize("field", ["", "shots[2].camera.fx"])
@pytest.mark.parametrize("cls", CLASSES)
def test_an_error_keeps_its_class_message_and_field(cls, field):
    status = write_status(cls("is wrong: mend it", field))
    error = read_status(status)
    assert (type(error), error.message, error.field) == (cls, "is wrong: mend it", field)
    assert code_pb2.Code.Name(status.code) == cls.status
    assert status.message == str(error)


def test_a_reason_from_a_newer_server_gives_the_base_class():
    status = status_pb2.Status(code=code_pb2.ABORTED, message="try later")
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason="NEW", domain="splatserve"))
    error = read_status(status)
    assert (type(error), str(error)) == (SplatserveError, "try later")


def test_a_file_name_that_is_not_unicode_can_be_reported():
    assert read_status(write_status(ModelError("bad \udcff.ply"))).message == r"bad \udcff.ply"
