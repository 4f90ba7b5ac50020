import pytest

from splatserve.backends import choice
from splatserve.backends.cpu.threads import usable_cores
from splatserve.device.cupy_device import CupyDevice
from splatserve.scene.errors import InvalidArgumentError, UnavailableError
from tests.emulator import EmulatedDevice, mutated_kernels


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(choice, "CupyDevice", lambda: CupyDevice(ordinal=999))


def test_auto_says_why_it_took_the_cpu(no_gpu):
    backend, reason = choice.choose_backend("auto", 3)
    assert backend.name == "cpu"
    assert backend.device.name.endswith("3 threads")
    assert reason.startswith("CUDA is not available: ")


def test_cuda_without_a_device_is_an_error(no_gpu):
    with pytest.raises(UnavailableError, match=r"nvidia-smi|splatserve\[cuda\]"):
        choice.choose_backend("cuda", None)


@pytest.mark.cuda_emulated
def test_auto_takes_a_device_that_works(monkeypatch):
    monkeypatch.setattr(choice, "CupyDevice", EmulatedDevice)
    assert choice.choose_backend("auto", None)[0].name == "cuda"


@pytest.mark.cuda_emulated
def test_kernels_that_do_not_compile_are_named_as_the_cause(monkeypatch, tmp_path):
    pytest.importorskip("splatserve.backends.cpu._native", exc_type=ImportError)
    kernels = mutated_kernels(tmp_path, "cuda/binning.cu", "kThreads = 256", "kThreads = ")
    monkeypatch.setattr(choice, "CupyDevice", lambda: EmulatedDevice(kernels=kernels))
    assert "the CUDA kernels do not run on" in choice.choose_backend("auto", 1)[1]


def test_an_unknown_back_end_is_refused():
    with pytest.raises(InvalidArgumentError, match="auto, cuda or cpu, not 'metal'"):
        choice.choose_backend("metal", None)


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/pod/app", {"pod/cpu.max": "50000 100000\n", "pod/app/cpu.max": "max 100000\n"}, 1),
        (
            "4:cpu,cpuacct:/docker/1",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "400000\n",
                "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            4,
        ),
    ],
)
def test_a_container_quota_limits_the_cores(monkeypatch, tmp_path, groups, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores
