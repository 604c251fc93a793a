"""Runs each test that takes ``device`` on every backend, and hands out the recorded data."""

from pathlib import Path

import pytest
import torch

import fastanchors

from .support import backends, data

_EMULATOR_TESTS = Path(__file__).parent / "emulator"
_BACKENDS = {
    "all": [*backends.CPU_BACKENDS, backends.CUDA],
    "cuda": [backends.CUDA],
    "emulator": [backends.EMULATOR],
}


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=list(_BACKENDS),
        default="all",
        help="all: each CPU instruction set, and a GPU if there is one; cuda: the GPU alone, which "
        "must be there; emulator: the CUDA kernels, run on the CPU",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "large: too much work for the CUDA emulator")
    config.addinivalue_line("markers", "gpu: needs a real GPU")
    config.addinivalue_line("markers", "torchscript: needs a torch that still has TorchScript")
    config.addinivalue_line("markers", "slow: runs only when -m asks for it")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        chosen = _BACKENDS[metafunc.config.getoption("backend")]
        metafunc.parametrize("backend", chosen, ids=str)


def pytest_collection_modifyitems(config, items):
    mode = config.getoption("backend")
    config.hook.pytest_deselected(items=[item for item in items if not _belongs(item, mode)])
    items[:] = [item for item in items if _belongs(item, mode)]


def _belongs(item, mode):
    if _EMULATOR_TESTS in item.path.parents:
        return mode == "emulator"
    on_device = "device" in item.fixturenames
    if mode == "emulator":
        return on_device and not any(map(item.get_closest_marker, ("large", "gpu")))
    if mode == "cuda":
        return on_device or item.get_closest_marker("gpu") or item.path.parent.name == "cuda"
    return True


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        _require_gpu(item.config)
    if item.get_closest_marker("torchscript") and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript; scripts/test-mmcv runs it under torch 2.10")


def _require_gpu(config):
    if not torch.cuda.is_available():
        problem = "torch sees no GPU"
    else:
        problem = fastanchors.build_info().cuda_problem
    if problem:
        (pytest.fail if config.getoption("backend") == "cuda" else pytest.skip)(problem)


@pytest.fixture
def device(backend, pytestconfig):
    """The ``torch.device`` for inputs. Ask for ``backend`` too to learn which kernels run."""
    if backend == backends.CUDA:
        _require_gpu(pytestconfig)
    with backends.use(backend) as chosen:
        yield chosen


@pytest.fixture
def golden():
    """``golden(name)``: seeded inputs, and the outputs that a peer's own code gave for them."""
    return data.golden


@pytest.fixture
def heads():
    """``heads(name)``: a trained detector's raw outputs, and its own detections."""
    return data.heads
