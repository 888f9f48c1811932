"""Every kernel variant that any test launches is also built for the GPUs that are not here."""

import importlib

import pytest
from hypothesis import settings

import gpu_sources

PACKAGES = ["mlx_constraints", "mlx_md", "mlx_neighbor", "mlx_pme"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--gpu-sources",
        action="store_true",
        help="type-check the Metal source of each kernel variant (needs clang), "
        "and compile its CUDA source where there is nvcc",
    )


@pytest.fixture(scope="session")
def recorded_launches():
    launches = {}
    with pytest.MonkeyPatch.context() as patch:
        for package in PACKAGES:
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
        problems = [problem for launch in pending for problem in gpu_sources.problems(launch)]
        assert not problems, "\n".join(problems)
