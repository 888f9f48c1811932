"""The Metal check accepts valid kernels and rejects real mistakes."""

import mlx.core as mx
import pytest

import metal_check

pytestmark = pytest.mark.skipif(not metal_check.CLANG, reason=metal_check.NEEDS_CLANG)

FIRST = "float first(const device float* p) { return p[0]; }"


def problems(body, header="", extra_inputs=0):
    """For a kernel with the inputs x (64 floats) and box (3 floats), and the output out."""
    extra = [f"extra{n}" for n in range(extra_inputs)]
    body = f"uint i = thread_position_in_grid.x;\n{body}"
    kernel = mx.fast.metal_kernel("probe", ["x", "box", *extra], ["out"], body, f"{header}\n")

    def launch(*inputs):
        return kernel(
            inputs=list(inputs),
            grid=(64, 1, 1),
            threadgroup=(32, 1, 1),
            output_shapes=[(64,)],
            output_dtypes=[mx.float32],
        )

    arrays = [mx.zeros(64), mx.zeros(3), *(mx.zeros(8) for _ in extra)]
    (source,) = metal_check.generated_sources(launch, *arrays)
    return metal_check.check(source)


def add(pointer, value):
    return f"atomic_fetch_add_explicit({pointer}, {value}, memory_order_relaxed);"


# name: (body, header)
VALID = {
    "device pointer": ("out[i] = first(x + i) * precise::exp(box[0]);", FIRST),
    "thread reference": ("float a; f(a); out[i] = a;", "void f(thread float& a) { a = 1; }"),
    "atomic add": (add("(device atomic<float>*)out + i", "x[i]"), ""),
    "ballot": ("out[i] = popcount(uint(simd_vote::vote_t(simd_ballot(x[i] > 0))));", ""),
    "vectors": ("float4 v = float4(float3(x[i]), 1.f); out[i] = dot(v.xyz, 2 * v.xyz);", ""),
    "all of threadgroup memory": ("threadgroup float4 s[2048];", ""),
    "constant": ("out[i] = K;", "constant constexpr float K = 2.f;"),
    "words that only OpenCL reserves": ("int local = 1, global = 2; out[i] = local + global;", ""),
}

# name: (body, header, part of the message)
MISTAKES = {
    "short input as device": ("out[i] = first(box);", FIRST, "no matching function"),
    "cast across spaces": ("out[i] = first((const device float*)box);", FIRST, "address space"),
    "writing an input": ("x[i] = 0;", "", "read-only"),
    "bare pointer": ("const float* p = x;", "", "no address space"),
    "bare reference": ("", "void f(float& a) {}", "no address space"),
    "bare cast": ("out[i] = ((const int*)x)[i];", "", "no address space"),
    "bare member": ("", "struct S { float* p; };", "no address space"),
    "variable at program scope": ("", "constexpr int K = 1;", "constant address space"),
    "double": ("double d = x[i];", "", "double"),
    "long long": ("long long n = 0;", "", "long long"),
    "function that Metal lacks": ("out[i] = erfc(x[i]);", "", "undeclared"),
    "mixed signs": ("out[i] = min(i, 3);", "", "ambiguous"),
    "too few components": ("float4 v = float4(1.f, 2.f);", "", "vector components"),
    "atomic add to a float": (add("&out[i]", "x[i]"), "", "no matching function"),
    "64-bit atomic add": (add("(device atomic<ulong>*)out", "1ul"), "", "no matching function"),
    "threadgroup float atomic": (f"threadgroup atomic_float s; {add('&s', 1.0)}", "", "no match"),
    "ballot as an integer": ("uint m = simd_ballot(true);", "", "no viable conversion"),
    "threadgroup in a helper": ("", "void f() { threadgroup float s[32]; }", "non-kernel"),
    "too much threadgroup memory": ("threadgroup float4 s[2049];", "", "threadgroup memory"),
    "lambda": ("auto f = [](int a) { return a; };", "", "lambda"),
    "goto": ("goto end; end: ;", "", "goto"),
    "derived class": ("", "struct A {}; struct B : A {};", "derived"),
    "name in MLX's prelude": ("", "inline float log1p(float a) { return a; }", "redefinition"),
    "reserved word": ("float fragment = 1; out[i] = fragment;", "", "error"),
}


@pytest.mark.parametrize(("body", "header"), VALID.values(), ids=VALID)
def test_accepts(body, header):
    assert problems(body, header) == []


@pytest.mark.parametrize(("body", "header", "message"), MISTAKES.values(), ids=MISTAKES)
def test_rejects(body, header, message):
    assert message in "\n".join(problems(body, header))


def test_counts_buffers():
    assert problems("", extra_inputs=28) == []
    assert problems("", extra_inputs=29) == ["more than 31 buffers"]
