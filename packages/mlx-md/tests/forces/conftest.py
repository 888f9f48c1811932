import pytest

from mlx_md.engine.checks import report


@pytest.fixture
def route(request, monkeypatch):
    """Given "kernels" or "plain" as an indirect parameter, simulations take that route."""
    if request.param == "plain":
        monkeypatch.setattr(report, "use_kernels", lambda: False)
    return request.param
