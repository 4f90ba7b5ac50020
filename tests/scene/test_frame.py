import io

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

from splatserve.scene.frame import Image
from splatserve.scene.request import Encoding


@pytest.mark.parametrize("encoding", [Encoding.RAW, Encoding.PNG])
def test_an_image_gives_its_pixels_top_row_first(encoding):
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    png = io.BytesIO()
    PIL.Image.fromarray(pixels).save(png, "PNG")
    data = pixels.tobytes() if encoding is Encoding.RAW else png.getvalue()
    image = Image(data=data, encoding=encoding, width=3, height=2)
    assert_array_equal(image.to_numpy(), pixels)
    assert_array_equal(image.to_pillow(), pixels)
    assert image.to_numpy().flags.writeable
