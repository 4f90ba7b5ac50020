"""Uploads made by hand, and a look at what they leave behind."""

import hashlib
import queue
import time
from contextlib import contextmanager

import grpc
from grpc_status import rpc_status

from splatserve.v1 import model_service_pb2 as pb2
from splatserve.v1.model_service_pb2_grpc import ModelServiceStub
from splatserve.wire.errors import read_status
from tests.support.serving import PATIENCE_SECONDS
from tests.support.writers import ply_bytes, ply_columns, random_gaussians


def ply(count):
    return ply_bytes(ply_columns(random_gaussians(count, seed=count)))


def header(name, files):
    announced = [
        pb2.UploadFile(path=path, size_bytes=len(data), sha256=hashlib.sha256(data).hexdigest())
        for path, data in files.items()
    ]
    return pb2.UploadModelRequest(header=pb2.UploadHeader(name=name, files=announced))


class RawUpload:
    def __init__(self, channel):
        self._outbox = queue.SimpleQueue()
        self.call = ModelServiceStub(channel).UploadModel.future(
            iter(self._outbox.get, None), timeout=PATIENCE_SECONDS
        )

    def send(self, *parts):
        for part in parts:
            self._outbox.put(pb2.UploadModelRequest(chunk=part) if type(part) is bytes else part)

    def finish(self):
        """The stored model's description, or the server's error."""
        self.send(None)
        failure = self.call.exception()
        return read_status(rpc_status.from_call(failure)) if failure else self.call.result().model


@contextmanager
def uploading(address, *parts):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        upload = RawUpload(channel)
        upload.send(*parts)
        try:
            yield upload
        finally:
            upload.call.cancel()
            upload.send(None)


def files_in(folder):
    """Every file's size by its relative path, hidden ones too, but for the empty lock files."""
    try:
        paths = [path for path in folder.rglob("*") if path.is_file() and path.name != "lock"]
        return {str(path.relative_to(folder)): path.stat().st_size for path in paths}
    except FileNotFoundError:  # the server is tidying up
        return files_in(folder)


def drafts_in(folder):
    return [size for path, size in files_in(folder).items() if path.startswith(".uploads")]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
