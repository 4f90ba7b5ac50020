"""Large images that bypass protobuf give the responses and the frames that it would give."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from splatserve import Camera, Encoding, ModelError
from splatserve.scene.frame import Frame, FrameStats, raw_image
from splatserve.v1 import scene_pb2
from splatserve.wire import frame as wire
from splatserve.wire.large_frames import DetachedImages, Received, payload
from splatserve.wire.tensors import read_tensor, write_tensor

RANDOM = np.random.default_rng(0)
FRAMES = [
    Frame(
        images={
            "color": raw_image(RANDOM.integers(0, 256, (side, side, 3), np.uint8)),
            "depth": raw_image(RANDOM.random((side, side), np.float32)),
        },
        camera=Camera(width=side, height=side),
        time_seconds=side / 2,
        stats=FrameStats(splats=side),
    )
    for side in (1, 7, 900)
]


responses = pytest.mark.parametrize(
    "write",
    [
        lambda frames: wire.write_frame_response(frames[2]),
        lambda frames: wire.write_sequence_response(frames[2], 5),
        lambda frames: wire.write_live_response(frames[2], 3, 4),
        lambda frames: wire.write_batch_response([frames[0], ModelError("bad"), *frames[1:]]),
    ],
    ids=["frame", "sequence", "live", "batch"],
)


@responses
def test_it_parses_to_the_same_message(write):
    expected, images = write(FRAMES), DetachedImages()
    data = images.serialize(write([images.detach(frame) for frame in FRAMES]))
    assert len(images.images) == 2
    assert type(expected).FromString(data) == expected
    # No field occurs twice, which some parsers would not merge.
    assert len(data) == expected.ByteSize()


@responses
def test_received_images_are_views_of_the_message(write):
    data = (response := write(FRAMES)).SerializeToString()
    received = Received(type(response), data)
    assert received.message.ByteSize() < 2000
    holder = received.message.items[-1] if hasattr(response, "items") else received.message
    assert payload(holder.frame.color.data).obj is payload(holder.frame.depth.data).obj is data
    frame = wire.read_frame(holder.frame)
    pixels = frame.depth.to_numpy()
    np.testing.assert_array_equal(pixels, FRAMES[2].depth.to_numpy())
    pixels[:] = 0  # It is the caller's own copy.
    assert pickle.loads(pickle.dumps(frame)) == frame == FRAMES[2]
    assert type(frame.color.data) is bytes


def test_a_received_file_is_plain_bytes():
    picture = replace(FRAMES[2].color, encoding=Encoding.PNG)
    response = wire.write_frame_response(replace(FRAMES[2], images={"color": picture}))
    received = Received(type(response), response.SerializeToString())
    assert vars(wire.read_frame(received.message.frame).color) == vars(picture)


def test_a_response_that_is_cut_short_is_refused():
    response = wire.write_frame_response(FRAMES[2])
    with pytest.raises(DecodeError):
        Received(type(response), response.SerializeToString()[:-1000])


@pytest.mark.parametrize("shift", range(4))
def test_a_large_tensor_is_read_from_any_place_in_its_message(shift):
    values = RANDOM.random(100_000, np.float32)
    instance = scene_pb2.Instance(model="m" * (1 + shift), inputs={"pose": write_tensor(values)})
    received = Received(scene_pb2.Scene, scene_pb2.Scene(instances=[instance]).SerializeToString())
    assert received.message.ByteSize() < 100
    array = read_tensor(received.message.instances[0].inputs["pose"])
    assert array.flags.aligned
    np.testing.assert_array_equal(array, values)


def test_data_of_a_stand_in_s_size_stays_what_it_is():
    assert payload(data := bytes(range(16))) is data
