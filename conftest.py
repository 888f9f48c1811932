"""Settings for all tests, and the option to build each kernel launched for the GPUs not here."""

import importlib
import importlib.util
import os

import pytest
from hypothesis import settings

import gpu_sources
import metal_check

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--gpu-sources",
        action="store_true",
        help="type-check the Metal source of each kernel variant (needs clang-19), "
        "and compile its CUDA source where there is nvcc",
    )


def pytest_configure(config):
    if config.getoption("--gpu-sources") and not metal_check.CLANG:
        raise pytest.UsageError(f"--gpu-sources {metal_check.NEEDS_CLANG}")
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already fill the cores


@pytest.fixture(scope="session")
def recorded_launches():
    launches = {}
    with pytest.MonkeyPatch.context() as patch:
        # A library is also tested where it is the only one installed.
        for package in filter(importlib.util.find_spec, gpu_sources.PACKAGES):
            simt = importlib.import_module(f"{package}._simt")
            patch.setattr(simt.host, "fresh_byte", 0xFF)
            patch.setattr(simt.Kernel, "launch", gpu_sources.recording(simt, launches))
        yield launches


@pytest.fixture(autouse=True)
def launches(request, recorded_launches):
    """The distinct launches of this test so far."""
    yield recorded_launches
    pending = list(recorded_launches.values())
    recorded_launches.clear()
    if request.config.getoption("--gpu-sources"):
        problems = gpu_sources.metal_problems(pending)
        if gpu_sources.NVCC:
            problems += gpu_sources.cuda_problems(pending)
        assert not problems, "\n".join(problems)
