"""A fixture that runs a test on the kernels, and again on the plain-MLX route."""

import pytest

from mlx_constraints import _check


@pytest.fixture(params=["kernels", "plain"])
def route(request, monkeypatch):
    if request.param == "plain":
        for choice in _check.ROUTES.values():
            monkeypatch.setattr(choice, "use_kernels", lambda: False)
    return request.param
