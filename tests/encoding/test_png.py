import io

import numpy as np
import PIL.Image
import pytest

from splatserve.encoding.png import encode_png


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1, 1, 3), "u1"), ((7, 5, 3), "u1"), ((5, 7, 4), "u1"), ((6, 1), "u1"), ((9, 4), "u2")],
)
def test_pillow_reads_back_every_pixel(shape, dtype):
    pixels = np.random.default_rng(0).integers(np.iinfo(dtype).max + 1, size=shape, dtype=dtype)
    data = encode_png(pixels[::-1])
    PIL.Image.open(io.BytesIO(data)).verify()
    assert np.array_equal(PIL.Image.open(io.BytesIO(data)), pixels[::-1])
