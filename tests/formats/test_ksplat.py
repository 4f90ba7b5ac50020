import numpy as np
import pytest
from numpy.testing import assert_array_equal

from splatserve.scene.errors import ModelError
from tests.support.writers import random_gaussians
from tests.support.writers.splat import ksplat_bytes

SECTIONS = (random_gaussians(37, seed=0), random_gaussians(20, seed=1, sh_degree=2))


@pytest.mark.parametrize("level", [0, 1, 2])
def test_sections_of_different_degrees_make_one_scene(read_bytes, level):
    both = read_bytes(ksplat_bytes(*SECTIONS, level=level))
    first, second = (read_bytes(ksplat_bytes(each, level=level)) for each in SECTIONS)
    assert_array_equal(both.geometry, np.vstack([first.geometry, second.geometry]))
    assert_array_equal(
        both.color, np.vstack([np.pad(first.color, ((0, 0), (0, 24))), second.color])
    )


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (0, 1, "version 1.1"),
        (16, 99, "claims 99 splats, but its sections hold 37"),
        (20, 3, "level is 3"),
        (4096 + 8, 1, "buckets hold 7 of 37"),
        (4096 + 32, 9, "buckets .* are damaged"),
        (4096 + 40, 9, "sections is damaged"),
    ],
)
def test_a_bad_header_is_refused_with_the_cause(read_bytes, offset, value, cause):
    data = bytearray(ksplat_bytes(SECTIONS[0], level=1))
    data[offset] = value
    with pytest.raises(ModelError, match=cause):
        read_bytes(data, "scene.ksplat")
