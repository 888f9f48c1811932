"""The expression compiler, against OpenMM's parser and against float64."""

import mlx.core as mx
import numpy as np
import pytest

from mlx_md import _simt
from mlx_md import expressions as ex
from mlx_md.expressions.geometry import point_functions
from random_expressions import CORNERS, SMOOTH, in_openmm, random_expression, random_table

POINTS = np.random.default_rng(0).uniform(-2.2, 2.2, (32, 3)).astype(np.float32).astype(float)
GRAMMAR = [
    "-x^2 + 2^-y*3 - -z",
    "x/y/z - x-y-z + 2^abs(x)^.5 + x*-y^2",
    "1.e-1*x + .5E+1*y + 3.*z",
    "a*b; a=b+x; ; b=2*y;",
    "a; a=a*2+x; a=y*z",
    "x; x=x*y; unused=nothing+1",
    "λ.1*x; λ.1 = y",
    "pointdistance(x,y,z,1,0,2) + pointangle(x,y,z,1,0,2,0,z,0)",
    "pointdihedral(x,y,z,1,0,2,0,z,0,y,1,1)",
]


def value_and_gradient(text, tables={}):  # noqa: B006
    functions = {name: table.function(name) for name, table in tables.items()}
    root = ex.parse(text, "xyz", functions | point_functions(False))
    return [root, *ex.derivatives(root, "xyz")]


def columns(results, points=POINTS):
    return np.stack([np.broadcast_to(np.array(r), len(points)) for r in results], axis=1)


def in_float64(roots, points=POINTS, tables={}):  # noqa: B006
    tables = {name: table.coefficients for name, table in tables.items()}
    return columns(
        ex.evaluate_float64(roots, dict(zip("xyz", points.T, strict=True)), tables), points
    )


def in_mlx(roots, points=POINTS, tables={}):  # noqa: B006
    with mx.stream(mx.cpu):
        tables = {name: mx.array(table.coefficients) for name, table in tables.items()}
        values = dict(zip("xyz", map(mx.array, points.T), strict=True))
        return columns(ex.evaluate(roots, values, tables), points)


def in_a_kernel(folder, roots, points):
    count = len(points)
    outputs = {f"out[{k}]": root for k, root in enumerate(roots)}
    inputs = {name: f"load(points + {k * count} + first, lane)" for k, name in enumerate("xyz")}
    (folder / "probe.h").write_text(
        f"{ex.FUNCTIONS_HEADER}\n"
        "KERNEL probe(Span first, vint lane, IN(float) points, OUT(float) results) {\n"
        f"vfloat out[{len(roots)}];\n{ex.statements(outputs, inputs)}"
        f"for (int k = 0; k < {len(roots)}; k++)"
        f"  store(results + k * {count} + first, lane, out[k]);\n}}"
    )
    kernel = _simt.Kernel(folder / "probe.h")
    (results,) = kernel(count, points=_simt.to_device(points.T), results=(len(roots), count))
    return _simt.to_host(results).T


def assert_agrees(text, tables={}):  # noqa: B006
    roots, expected = value_and_gradient(text, tables), in_openmm(text, POINTS, tables)
    np.testing.assert_allclose(
        in_float64(roots, tables=tables), expected, 1e-9, 1e-10, err_msg=text
    )
    error = np.linalg.norm(in_mlx(roots, tables=tables) - expected)
    assert error <= 1e-5 * np.linalg.norm(expected), text


@pytest.mark.parametrize("text", GRAMMAR)
def test_grammar(text):
    assert_agrees(text)


def test_every_function_and_random_chains():
    for form in SMOOTH + CORNERS:
        assert_agrees(form.format(a="(x*z)", b="y", n=0.5))
    for seed in range(20):
        assert_agrees(random_expression(np.random.default_rng(seed), "xyz", SMOOTH + CORNERS))


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("kind", ["discrete", "natural", "periodic"])
def test_tabulated_functions(axes, kind):
    arguments = [f"abs({a})" if kind == "discrete" else a for a in "xyz"[:axes]]
    table = random_table(np.random.default_rng(axes), axes, kind)
    assert_agrees(f"y*f({','.join(arguments)})", {"f": table})


def test_corners_take_openmms_side():
    text = "abs(x) + 2*min(x, y) + 5*max(x, z) + step(x) + r^2; r=sqrt(x^2+y^2)"
    origin = np.zeros((1, 3))
    np.testing.assert_allclose(
        in_float64(value_and_gradient(text), origin), in_openmm(text, origin)
    )


def test_an_index_outside_a_table_is_not_a_number():
    tables = {"f": ex.TabulatedFunction([[1, 2], [3, 4]])}
    points = np.array([[1, 0.4, 0], [0, 2, 0], [-1, 1, 0], [np.nan, 0, 0], [1e30, 0, 0]])
    found = in_mlx(value_and_gradient("f(x, y)", tables), points, tables)[:, 0]
    np.testing.assert_array_equal(found, [3, *[np.nan] * 4])


def test_kernel_functions_to_float32_precision(tmp_path):
    texts = "exp(x) log(x) sin(x) cos(x) sinh(x) cosh(x) tanh(x) asin(x) acos(x) atan2(x,y) erf(x)"
    roots = [
        ex.parse(text, "xyz") for text in [*texts.split(), "1/sqrt(x)", "erfc(x)", "x^z", "x^-7"]
    ]
    roots += value_and_gradient("select(step(x), y*sqrt(x), log(-x)) + max(0, sqrt(z*z)-1)^2")
    rng = np.random.default_rng(1)
    points = rng.choice([-1, 1], (4096, 3)) * 10 ** rng.uniform(-4, 1.9, (4096, 3))
    points[:, 2] = rng.integers(-6, 7, 4096) / 2
    points[:4, :2] = [[1, 0], [-1, 0], [np.nan, 1], [1, -1]]
    points = points.astype(np.float32).astype(float)
    found, expected = in_a_kernel(tmp_path, roots, points), in_float64(roots, points)
    assert np.isfinite(found[3:, -4:]).all()
    # A GPU's own functions may be off by 3 units in the last place, and tanh takes two of them.
    # Where a logarithm or a square is rounded before exp is taken, the error grows with it.
    limits = [1e-6] * 12 + [1e-5, 4e-6, 1e-6]
    for k, limit in enumerate(limits):
        np.testing.assert_allclose(found[:, k], expected[:, k], limit, 1e-30, err_msg=str(k))
    np.testing.assert_allclose(found[3:, -4:], expected[3:, -4:], 1e-5, 1e-6)


def test_a_chain_of_definitions_does_not_blow_up():
    chain = "; ".join(f"a{k}=sin(a{k + 1})*cos(a{k + 1})+a{k + 1}" for k in range(2000))
    roots = value_and_gradient(f"a0; {chain}; a2000=x")
    assert len(ex.ordered(roots)) < 30_000


def test_no_text_reaches_the_source():
    name = 'evil"}#include<x>'
    root = ex.parse(f"{name}*1.250", [name])
    source = ex.statements({"out": root}, {name: "given"})
    assert "evil" not in source
    assert "1.250000000e+00f" in source


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + w", "unknown variable 'w' at character 5"),
        ("b; a=x; b=a", "'a' at character 11.*must come after"),
        ("2*foo(x)", "unknown function 'foo' at character 3"),
        ("min(x)", "takes 2 argument"),
        ("(x", r"expected '\)' but found the end at character 3"),
        ("x y", "expected an operator but found 'y' at character 3"),
        ("x**2", "found '\\*' at character 3"),
        ("x; y", "expected a definition"),
        ("", "found the end"),
        ("(" * 101 + "x" + ")" * 101, "100 levels"),
        ("x^" * 200 + "x", "100 levels"),
        ("x+" * 100_000 + "x", "200,000 characters"),
        ("x+" * 10_000 + "x", "10,000 operations"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_name_their_place(text, message):
    with pytest.raises(ex.ExpressionError, match=message):
        ex.parse(text, "xy")


def test_the_deepest_nesting_is_read():
    ex.parse("x+x*sin(" * 100 + "x" + ")" * 100, "x")


def test_powers_are_found_however_they_are_written():
    for text in "4*e*((s/r)^12-(s/r)^6)", "4*e*u*(u-1); u=s^6/(r*r)^3", "e*(2*(s/r)^6-1)^2-e":
        powers = ex.powers_of(ex.parse(text, "res"), "r")
        values = ex.evaluate_float64(powers.values(), {"e": 3, "s": 2})
        assert {n: c for n, c in zip(powers, values, strict=True) if c} == {
            -12: 12 * 2**12,
            -6: -768,
        }
    for text in "step(1-r)/r^6", "1/(r+1)", "r^e", "(r+1)^100":
        assert ex.powers_of(ex.parse(text, "res"), "r") is None


def test_a_cell_that_rounding_puts_off_the_end_of_a_table_reads_that_end():
    tables = {"f": ex.TabulatedFunction([5.0, 6, 7])}
    points = np.array([[x, 0, 0] for x in (-1.5, -1e-7, 1.5, 3, 4)])
    found = in_mlx(value_and_gradient("f(floor(x))", tables)[:1], points, tables)[:, 0]
    np.testing.assert_array_equal(found, [np.nan, 5, 6, 7, np.nan])
