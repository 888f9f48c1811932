"""Settings for all tests, and the options that try the kernels for the GPUs not here."""

import gc
import os
import re

import pytest
from hypothesis import settings

import gpu_sources
import metal_check
import metal_emulator

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_sound = set()  # the variants whose GPU sources this process has checked


def pytest_addoption(parser):
    parser.addoption(
        "--gpu-sources",
        action="store_true",
        help="type-check the Metal source of each kernel variant (needs clang-19), "
        "and its CUDA source where there is NVRTC",
    )
    parser.addoption(
        "--emulate-metal",
        choices=["forwards", "reversed"],
        help="run the tests' kernels from their Metal source, with the threads in this order",
    )
    parser.addoption(
        "--forbid-skips",
        metavar="REGEX",
        help="fail a test that is skipped for a reason that matches",
    )


def pytest_configure(config):
    # Where JAX is installed, pymbar imports it, and each worker would take most of a GPU's memory.
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    if config.getoption("--gpu-sources") and not metal_check.CLANG:
        raise pytest.UsageError(f"--gpu-sources {metal_check.NEEDS_CLANG}")
    if config.getoption("--emulate-metal") and not metal_emulator.AVAILABLE:
        raise pytest.UsageError(metal_emulator.NEEDS)
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already fill the cores


def pytest_collection_finish():
    gc.freeze()  # or each full collection would search all that has been imported


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    forbidden = item.config.getoption("--forbid-skips")
    if (
        forbidden
        and isinstance(report.longrepr, tuple)
        and re.search(forbidden, report.longrepr[-1])
    ):
        report.outcome, report.longrepr = "failed", f"--forbid-skips: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def _emulated_metal(request):
    if order := request.config.getoption("--emulate-metal"):
        with metal_emulator.emulated_metal(order == "reversed"):
            yield
    else:
        yield


@pytest.fixture(scope="session")
def recorded_launches():
    launches = {}
    with pytest.MonkeyPatch.context() as patch:
        for simt in gpu_sources.launchers():
            patch.setattr(simt.host, "fresh_byte", 0xFF)
            patch.setattr(simt.Kernel, "launch", gpu_sources.recording(simt, launches))
        yield launches


@pytest.fixture(autouse=True)
def launches(request, recorded_launches):
    """The distinct launches of this test so far."""
    yield recorded_launches
    pending = {key: launch for key, launch in recorded_launches.items() if key not in _sound}
    recorded_launches.clear()
    if request.config.getoption("--gpu-sources"):
        problems = gpu_sources.metal_problems(pending.values())
        if gpu_sources.NVRTC:
            problems += gpu_sources.cuda_problems(pending.values(), syntax_only=True)
        assert not problems, "\n".join(problems)
        _sound.update(pending)
