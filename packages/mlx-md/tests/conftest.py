import mlx.core as mx
import pytest

from mlx_md.engine.checks import report


@pytest.fixture
def route(request, monkeypatch):
    """Given "kernels" or "plain" as an indirect parameter, simulations take that route."""
    if request.param == "plain":
        monkeypatch.setattr(report, "use_kernels", lambda: False)
    return request.param


@pytest.fixture
def plain_route(monkeypatch):
    """On the CPU, as a GPU takes seconds to compile each of that route's operations."""
    monkeypatch.setattr(report, "use_kernels", lambda: False)
    with mx.stream(mx.cpu):
        yield
