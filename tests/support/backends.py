"""Drawing host splats on a back end directly, and comparing with the reference."""

import pytest

from splatserve.backends.cuda.backend import CudaBackend
from splatserve.backends.interface import Draw
from splatserve.scene.request import Instance, RenderOptions
from tests.emulator import EmulatedDevice
from tests.support import reference
from tests.support.pictures import psnr
from tests.support.reference import Layer

PSNR_FLOOR = 55


def cpu_backend(*arguments, **options):
    module = pytest.importorskip("splatserve.backends.cpu.backend", exc_type=ImportError)
    return module.CpuBackend(*arguments, **options)


@pytest.fixture(
    params=[
        "cpu-fastest",
        "cpu-avx2",
        "cpu-baseline",
        pytest.param("emulated", marks=pytest.mark.cuda_emulated),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ]
)
def make_backend(request):
    """Makes each kind of back end in turn; keyword arguments go to its constructor."""
    if request.param == "emulated":
        return lambda **options: CudaBackend(EmulatedDevice(), **options)
    if request.param == "gpu":
        device = request.getfixturevalue("gpu_device")
        return lambda **options: CudaBackend(device, **options)
    native = pytest.importorskip("splatserve.backends.cpu._native", exc_type=ImportError)
    names = native.instruction_sets()
    if request.param == "cpu-avx2" and "avx2" not in names[1:]:
        pytest.skip("AVX2 is missing, or is the fastest instruction set here")
    name = {"cpu-fastest": names[0], "cpu-avx2": "avx2", "cpu-baseline": names[-1]}[request.param]
    return lambda **options: cpu_backend(instruction_set=name, **options)


@pytest.fixture
def backend(make_backend):
    return make_backend()


def as_layers(layers):
    return layers if isinstance(layers, list) else [Layer(layers)]


def draws_of(backend, layers):
    layers = as_layers(layers)
    loaded = {layer.splats: backend.load(layer.splats) for layer in layers}
    return [Draw(loaded[layer.splats], layer.instance or Instance("model")) for layer in layers]


def draw(backend, layers, view, options=None):
    """Renders a list of `Layer`, or one bare set of splats."""
    return backend.render(view, options or RenderOptions(), [draws_of(backend, layers)])


def assert_like_reference(backend, layers, view, options=None):
    rendering = draw(backend, layers, view, options)
    expected = reference.render(as_layers(layers), view, options)
    assert expected.alpha.max() > 0.1, "the test scene is out of view"
    assert psnr(rendering.color, expected.rgb8) >= PSNR_FLOOR
    return rendering
