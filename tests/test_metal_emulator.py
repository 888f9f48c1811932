"""The Metal emulator finds faults that are put into kernels, and refuses what Metal refuses."""

import re

import mlx.core as mx
import pytest

import metal_check
import metal_emulator
import mlx_constraints
import mlx_neighbor
import mlx_pme
from metal_emulator import KernelFault, emulated_metal, needs_emulator
from mlx_pme import _simt

pytestmark = needs_emulator


@pytest.fixture(autouse=True)
def _faulty_on_purpose(launches):
    """So that `--gpu-sources` does not report these kernels."""
    yield
    launches.clear()


@pytest.fixture
def damage(monkeypatch):
    """Replace a pattern in the Metal source of one kernel."""

    def apply(name, pattern, replacement):
        def damaged(*arguments):
            (text,) = generated(*arguments)
            if f"KERNEL {name}(" in text:
                text, count = re.subn(pattern, replacement, text, count=1, flags=re.S)
                assert count, f"{name} no longer holds {pattern}"
            return [text]

        generated = metal_check.generated_sources
        monkeypatch.setattr(metal_check, "generated_sources", damaged)
        monkeypatch.setattr(metal_emulator, "_compiled", {})

    return apply


@pytest.mark.parametrize(
    ("package", "name", "pattern", "replacement"),
    [
        (mlx_pme, "planes_forward", r"(KERNEL planes_forward.*?)team_barrier\(\);", r"\1"),
        (mlx_pme, "planes_backward", r"(KERNEL planes_backward.*?)team_", r"\1group_"),
        (mlx_neighbor, "pair_forces", r"(KERNEL pair_forces.*?)group_barrier\(\);", r"\1"),
        (mlx_constraints, "project", r"metal::mem_flags::mem_device \| ", ""),
    ],
    ids=["removed", "too narrow", "removed from a SIMD group", "not for device memory"],
)
def test_a_missing_barrier(package, name, pattern, replacement, damage):
    def both_orders():  # a race shows in the order in which the writer comes first
        for reverse in False, True:
            with emulated_metal(reverse):
                package.self_check()

    damage(name, pattern, replacement)
    with pytest.raises(KernelFault, match=f"the kernel {name}: .*no barrier"):
        both_orders()


@pytest.mark.parametrize(("shift", "side"), [("+ 1", "past the end"), ("- 1", "before the start")])
def test_a_read_out_of_bounds(shift, side, damage):
    damage("pack_rows", r"load_row\(places, item\)", f"load_row(places, item {shift})")
    message = f"the kernel pack_rows: .* reads {side} of places"
    with emulated_metal(), pytest.raises(KernelFault, match=message):
        mlx_neighbor.self_check()


@pytest.fixture
def run(tmp_path):
    """Launch one team of a kernel with this body, on 64 numbers."""

    def launch(body, reverse=False, **options):
        path = tmp_path / "probe.h"
        path.write_text(
            "KERNEL probe(Team team, int member, vint lane, Scratch scratch, IN(float) x, "
            f"OUT(float) out) {{\n  const int i = 32 * member + lane;\n  {body}\n}}\n"
        )
        kernel = _simt.Kernel(path, **{"members": 2, "scratch": 64} | options)
        with emulated_metal(reverse):
            return kernel(1, x=mx.arange(64.0), out=(64,))[0].tolist()

    return launch


FAULTS = {
    "out[i + 1] = x[i];": "writes past the end of out: element 64 of 64",
    "out[i] = x[i + 1000000000];": "reads (past the end|before the start)",
    "scratch[i + 1] = x[i];": "writes past the end of the scratch",
    "((DEVICE float*)x)[i] = 0.f;": "writes the input x",
    "store_row(out, lane / 2, load_row(x + 1, 0));": "reads 16 misaligned bytes at element 1 of x",
    "out[0] = x[i];": "writes element 0 of out, which thread 0 of threadgroup 0 writes",
    "if (i == 0) out[0] = 1.f; else add(out, 1.f);": "atomically updates element 0 of out",
    "if (lane < 7) out[i] = lane_sum(x[i]);": "threads 0 and 7 .* not reach the same shuffle",
    "if (member) team_barrier();": "threads 0 and 32 .* not reach the same threadgroup barrier",
    "out[i] = metal::simd_shuffle(x[i], ushort(lane + 1));": "shuffles from lane 32",
    # A shuffle keeps lanes in step, but does not order their memory.
    "scratch[i] = x[i]; const float s = lane_sum(x[i]); out[i] = s + scratch[i ^ 1];": "a race",
}


@pytest.mark.parametrize(("body", "message"), FAULTS.items())
def test_other_faults(run, body, message):
    with pytest.raises(KernelFault, match=f"the kernel probe: .*{message}"):
        run(body)


def test_threads_run_in_both_orders(run):
    body = "scratch[0] = 0.f; team_barrier(); out[i] = atomic_add((DEVICE int*)(long)scratch, 1);"
    assert run(body) == list(range(64))
    assert run(body, reverse=True) == list(range(64))[::-1]


def test_a_barrier_shares_the_scratch_and_unwritten_memory_is_nan(run):
    assert run("scratch[i] = x[i]; team_barrier(); out[i] = scratch[63 - i];") == [
        *range(63, -1, -1)
    ]
    assert mx.isnan(mx.array(run("if (member) out[i] = scratch[i];"))).all()


def test_the_limits_of_a_threadgroup(run):
    copy = "if (i < 64) out[i] = x[i];"
    assert run(copy, members=32, scratch=8192) == list(range(64))
    with pytest.raises(ValueError, match=r"probe has 1056 threads .* allows 1024"):
        run(copy, members=33)
    with pytest.raises(ValueError, match=r"probe has 32784 bytes of threadgroup memory"):
        run(copy, scratch=8193)


def test_the_limit_on_buffers(tmp_path, monkeypatch):
    monkeypatch.setattr(_simt.source, "MAX_BUFFERS", 99)  # or the launcher refuses first

    def launch(inputs):
        arrays = {f"x{k}": mx.full(8, float(k)) for k in range(inputs)}
        parameters = ", ".join(f"IN(float) {name}" for name in arrays)
        path = tmp_path / "probe.h"
        path.write_text(
            f"KERNEL probe(Item i, {parameters}, OUT(float) out) {{\n  out[i] = x28[i];\n}}\n"
        )
        with emulated_metal():
            return _simt.Kernel(path)(8, **arrays, out=(8,))[0].tolist()

    assert launch(29) == [28] * 8
    with pytest.raises(ValueError, match="probe has 32 buffers, and Metal allows 31"):
        launch(30)
