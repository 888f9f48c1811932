"""Kernels on CUDA.

They are compiled here, with the NVRTC that MLX has loaded, and not by `mx.fast.cuda_kernel`. That
keeps the machine code on disk, parses none of MLX's headers, and passes scalars by value.
"""

import ctypes
import functools
from pathlib import Path

import mlx.core as mx

from . import gpu
from .cache import cached
from .source import BuildError, Source

OPTIONS = ["--std=c++17", "--ftz=true"]


def translation_unit(source: Source) -> str:
    parameters = [f"const {p.type}* __restrict__ {p.name}" for p in source.inputs]
    parameters += [f"{p.type}* __restrict__ {p.name}" for p in source.outputs]
    parameters += ["int simt_count", *(f"int {p.name}" for p in source.scalars)]
    arguments = {p.name: p.name for p in (*source.parameters, *source.scalars)}
    arguments |= {p.name: f"__int_as_float({p.name})" for p in source.scalars if p.type == "float"}
    bounds = f"{32 * source.members}" + f", {source.resident}" * bool(source.resident)
    return (
        f"{source.with_prelude('cuda.h')}\n"
        f'extern "C" __global__ void __launch_bounds__({bounds}) '
        f"{source.name}({', '.join(parameters)}) {{\n"
        "  const unsigned simt_team = blockIdx.x, simt_thread = threadIdx.x;\n"
        "  [[maybe_unused]] const long simt_copy = blockIdx.y;\n"
        f"{gpu.body(source, '__shared__', '', arguments)}}}\n"
    )


@functools.cache
def options() -> list[str]:
    return [*OPTIONS, f"--gpu-architecture={mx.device_info(mx.gpu)['architecture']}"]


def binary(label: str, text: str) -> bytes:
    """Machine code for the default device."""
    nvrtc = ctypes.CDLL(mx.__file__)  # symbols are also sought in the libraries it links
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    key = f"{major.value}.{minor.value} {options()} {text}"
    return cached(label, key, lambda out: _compile(nvrtc, text, options(), out)).read_bytes()


class Launcher:
    def __init__(self, source: Source) -> None:
        self._source, self.name = source, source.name
        self.binary = binary(source.function, translation_unit(source))

    def __call__(
        self,
        count: int,
        inputs: list[mx.array],
        shapes: list[tuple[int, ...]],
        dtypes: list[mx.Dtype],
        scalars: list[int | float],
    ) -> list[mx.array]:
        grid, threadgroup = gpu.threads(self._source, count, shapes)
        return mx.fast.precompiled_cuda_kernel(
            name=self.name,
            compiled_source=self.binary,
            inputs=inputs,
            output_shapes=shapes,
            output_dtypes=dtypes,
            scalars=gpu.scalar_words(count, scalars),
            grid=grid,
            threadgroup=threadgroup,
            init_value=gpu.init_value(self._source),
            ensure_row_contiguous=True,
        )


def _compile(nvrtc: ctypes.CDLL, text: str, options: list[str], out: Path) -> None:
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"kernel.cu", 0, None, None)

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    try:
        words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
        if nvrtc.nvrtcCompileProgram(program, len(options), words):
            raise BuildError(f"NVRTC failed:\n{fetch('ProgramLog').decode()}")
        out.write_bytes(fetch("CUBIN"))
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
