"""Calls as a run loop makes them."""

import mlx.core as mx
import numpy as np


def array(values):
    return mx.array(np.asarray(values, np.float32))


def on_gpu():
    return mx.default_device().type == mx.gpu


def compiled(function):
    """Kernels are eager on the CPU."""
    return mx.compile(function) if on_gpu() else function


def traced(function):
    """For plain MLX. On the CPU, where compiling takes a minute, the trace is made but not run."""
    trace = mx.compile(function)

    def call(*arguments):
        lazy = trace(*arguments)
        return lazy if on_gpu() else function(*arguments)

    return call
