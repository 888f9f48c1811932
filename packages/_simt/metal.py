"""Kernels on Metal, through `mx.fast.metal_kernel`."""

from typing import Any

import mlx.core as mx

from . import gpu
from .source import Source


class Launcher:
    def __init__(self, source: Source) -> None:
        self._source = source
        # MLX searches the body for names such as `x_shape` and `grid_size` and adds parameters
        # for them, so the body uses none of the kernel's own names.
        inputs = [f"simt_in{k}" for k in range(len(source.inputs))]
        outputs = [f"simt_out{k}" for k in range(len(source.outputs))]
        scalars = [
            f"as_type<{p.type}>(simt_scalars[{k + 1}])" for k, p in enumerate(source.scalars)
        ]
        names = (p.name for p in source.inputs + source.outputs + source.scalars)
        arguments = dict(zip(names, inputs + outputs + scalars, strict=True))
        self._kernel: Any = mx.fast.metal_kernel(
            name=source.name,
            input_names=[*inputs, "simt_scalars"],
            output_names=outputs,
            header=source.with_prelude("metal.h"),
            source=(
                "  const uint simt_team = threadgroup_position_in_grid.x;\n"
                "  const long simt_copy = threadgroup_position_in_grid.y;\n"
                "  const uint simt_thread = thread_position_in_threadgroup.x;\n"
                "  const int simt_count = simt_scalars[0];\n"
                f"{gpu.body(source, 'threadgroup', 'threadgroup', arguments)}"
            ),
        )

    def __call__(
        self,
        count: int,
        inputs: list[mx.array],
        shapes: list[tuple[int, ...]],
        dtypes: list[mx.Dtype],
        scalars: list[int | float],
    ) -> list[mx.array]:
        grid, threadgroup = gpu.threads(self._source, count, shapes)
        outputs: list[mx.array] = self._kernel(
            inputs=[*inputs, mx.array(gpu.scalar_words(count, scalars), mx.int32)],
            output_shapes=shapes,
            output_dtypes=dtypes,
            grid=grid,
            threadgroup=threadgroup,
            init_value=gpu.init_value(self._source),
        )
        return outputs
