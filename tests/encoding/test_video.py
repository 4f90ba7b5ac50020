import av
import numpy as np
import pytest

from splatserve.client.video import VideoDecoder
from splatserve.encoding.video import VideoEncoder
from splatserve.scene.errors import InvalidArgumentError

COLORS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 0, 0), (255, 255, 255)], np.uint8)


def bars(shift=0, height=32):
    return np.tile(np.roll(COLORS, shift, axis=0).repeat(32, axis=0), (height, 1, 1))


def assert_shows(pixels, shift):
    # Limited-range YUV rounds by up to 2 and x264 adds a little. A wrong matrix is off by 20.
    assert np.abs(pixels[16, 16::32].astype(int) - np.roll(COLORS, shift, axis=0)).max() <= 6


def test_each_picture_decodes_at_once_in_its_own_colors():
    encoder, decoder = VideoEncoder(), VideoDecoder()
    for shift in range(8):
        assert_shows(decoder.decode(encoder.encode(bars(shift), 90)), shift)


def test_the_samples_are_bt709_and_the_stream_says_so():
    data = VideoEncoder().encode(bars(), 100).data
    (picture,) = av.CodecContext.create("h264", "r").decode(av.Packet(data))
    luma = 16 + 219 * (COLORS / 255) @ (0.2126, 0.7152, 0.0722)
    assert (picture.colorspace, picture.color_range) == (1, 1)
    np.testing.assert_allclose(picture.to_ndarray()[16, 16::32], luma, atol=1.5)  # rounding


def test_key_frames_come_only_first_on_request_and_with_new_settings():
    encoder = VideoEncoder()
    images = [encoder.encode(bars(shift), 90) for shift in range(300)]  # x264's habit: every 250
    images.append(encoder.encode(bars(), 90, key_frame=True))
    images.append(encoder.encode(bars(), 90))
    images.append(encoder.encode(bars(height=48), 90))
    images.append(encoder.encode(bars(height=48), 80))
    keys = [index for index, image in enumerate(images) if image.key_frame]
    assert keys == [0, 300, 302, 303]
    for index in keys:
        assert_shows(VideoDecoder().decode(images[index]), 0)


def test_higher_quality_spends_more_bytes():
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    low, default, high = (len(VideoEncoder().encode(noise, q).data) for q in (10, 90, 100))
    assert low < default < high


def test_an_image_without_those_before_it_is_refused_with_the_fix():
    encoder = VideoEncoder()
    _, second = encoder.encode(bars(), 90), encoder.encode(bars(), 90)
    with pytest.raises(InvalidArgumentError, match="begin at a key frame"):
        VideoDecoder().decode(second)
    with pytest.raises(InvalidArgumentError, match="VideoDecoder"):
        second.to_numpy()
