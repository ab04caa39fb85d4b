"""`algsimp.jax.simplify` against JAX without it, on JAX's default device."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest

import algsimp
from tests.compat.compilers import random_programs
from tests.compat.compilers.random_programs import ELEMENTWISE, TENSOR, assert_close

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


@pytest.fixture
def changes():
    return []


@pytest.fixture
def simplify(changes):
    return functools.partial(algsimp.jax.simplify, report=changes.append)


def array(*shape, seed=0, dtype=float):
    return jnp.asarray(np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape), dtype)


def assert_same(ours, theirs, *args):
    """Compiled as one, which is quicker."""
    have, want = jax.jit(lambda *args: (ours(*args), theirs(*args)))(*args)
    jax.tree.map(assert_close, have, want)


def primitives(function, *args):
    from algsimp.compat.compilers.jaxpr_reader import nested

    return list(nested(jax.make_jaxpr(function)(*args).eqns))


def count(name, function, *args):
    return sum(equation.primitive.name == name for equation in primitives(function, *args))


def wasteful(x, y):
    return jnp.exp(x / 3 / 5) * y / 7


def with_gradients(function):
    def total(*args):
        outputs = function(*args)
        return sum((x * jnp.linspace(1, 2, x.shape[-1], dtype=x.dtype)).sum() for x in outputs), outputs

    return jax.grad(total, (0, 1, 2, 3), has_aux=True)


@pytest.mark.parametrize("seed", range(8 if jax.default_backend() == "cpu" else 40))
def test_random_programs_and_their_gradients(simplify, seed):
    text = random_programs.program(seed, ELEMENTWISE + TENSOR)
    function = functools.partial(random_programs.define(text), jnp)
    ours = with_gradients(simplify(function)) if seed % 2 else simplify(with_gradients(function))
    with jax.default_matmul_precision("highest"):
        arrays = random_programs.arguments(seed, "float32" if seed % 3 == 2 else "float64")
        assert_same(ours, with_gradients(function), *arrays)


def test_no_nan_or_infinity_is_hidden(simplify, changes):
    def f(x, y):
        z = wasteful(y, y)
        return z * x / x, z + (x - x), z + 0 * x, z + jnp.exp(jnp.log(x)), wasteful(x, y)

    assert_same(simplify(f), f, jnp.array([0, -1, np.nan, np.inf, 2]), array(5))
    assert changes


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jax.jit(lambda x: jnp.cumsum(wasteful(x, x)))(x),
        lambda x: jax.lax.scan(lambda carry, row: (wasteful(carry, row) / 9, carry), x[0] / 9, x),
        lambda x: jax.lax.cond(x[0, 0] > 0, lambda: wasteful(x, x), lambda: x),
        lambda x: jax.checkpoint(wasteful)(x, x),
        lambda x: jax.lax.fori_loop(0, x[0, 0].astype(int) + 2, lambda _, x: wasteful(x, x) / 9, x / 9),
    ],
    ids=["jit", "scan", "cond", "checkpoint", "while"],
)
def test_inside_calls_branches_and_loops(simplify, f):
    assert_same(simplify(f), f, x := array(3, 4))
    assert count("div", simplify(f), x) <= count("div", f, x) - 3


def test_composes_with_other_transformations(simplify):
    def f(x):
        return jax.lax.scan(lambda total, row: (total + wasteful(row, row).sum(), None), 0.0, x)[0]

    for transform in (jax.grad, jax.jacfwd, jax.hessian):
        assert_same(transform(simplify(f)), transform(f), array(2, 3))
    assert_same(jax.vmap(jax.grad(simplify(f))), jax.vmap(jax.grad(f)), array(4, 2, 3))


def test_gradients_are_the_originals_where_a_stable_form_would_lose_them(simplify, changes):
    def f(x):
        return (jnp.exp(x) - 1).sum() + (1 / (1 + jnp.exp(x))).sum() * 3

    x = jnp.array([-50.0, 0.0])
    np.testing.assert_allclose(jax.grad(simplify(f))(x), jax.grad(f)(x), rtol=1e-13)
    assert changes


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.log(1 + jnp.exp(x)),
        lambda x: jnp.log(1 - 1 / (1 + jnp.exp(-x / 4))),
        lambda x: jnp.log(jnp.cosh(x)),
        lambda x: (jnp.exp(x) - 1) * x,
        lambda x: jnp.log(1 + x * x) * (x + 2) ** 2.5,
    ],
)
def test_higher_derivatives_meet_no_kink_at_zero(simplify, changes, f):
    def second(function):
        return jax.vmap(jax.grad(jax.grad(lambda x: (function(x) + 1) ** 2)))

    assert_same(second(simplify(f)), second(f), jnp.array([0.0, 0.1, -2.0]))
    assert changes


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_expm1_shares_the_exponential_of_its_gradient(simplify, dtype):
    x = np.geomspace(1e-20, 60, 400)
    x = jnp.asarray([*x, *-x, 0.1249, -0.1249, 0, np.inf, -np.inf, np.nan], dtype)
    function = simplify(lambda x: (jnp.exp(x) - 1, jnp.exp(x)))
    np.testing.assert_allclose(jax.jit(function)(x)[0], np.expm1(np.float64(x)), 16 * np.finfo(dtype).eps)
    assert (count("exp", function, x), count("expm1", function, x)) == (1, 0)


def test_exact_mode_keeps_its_own_expm1(simplify, changes):
    function = simplify(lambda x: jnp.exp(x) / 4 + jnp.expm1(x) / 2 / 2, mode="exact")
    assert count("expm1", function, array(4)) == 1 and changes


def test_a_power_and_its_gradient_share_one_call(simplify):
    both = jax.value_and_grad(lambda x, y: (x**y + x**1.5 + (x * x + 1) ** 2.3).sum(), (0, 1))
    arrays = jnp.array([0.0, 0, 0.3, 7]), jnp.array([1.0, 2.5, -0.5, 3])
    assert_same(simplify(both), both, *arrays)
    assert (count("pow", both, *arrays), count("pow", simplify(both), *arrays)) == (6, 2)
    assert count("pow", simplify(both, rules="none"), *arrays) == 6


@pytest.mark.parametrize(
    "f",
    [
        jax.nn.log_softmax,
        lambda x: jnp.log(jnp.sum(x * jnp.exp(x - x.max(1, keepdims=True)), 1)),
        lambda x: jnp.log(jnp.mean(jnp.exp(x - jax.lax.stop_gradient(x.max())))),
    ],
)
def test_a_shifted_sum_of_exponentials_gets_no_second_shift(simplify, f):
    both = jax.value_and_grad(lambda x: jnp.sum(f(x) ** 2))
    assert count("reduce_max", simplify(both), array(8, 9)) == 1


def test_custom_derivatives_and_stopped_gradients_are_kept(simplify, changes):
    @jax.custom_vjp
    def doubled(x):
        return wasteful(x, x)

    doubled.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))
    halved = jax.custom_jvp(lambda x: wasteful(x, x))
    halved.defjvps(lambda t, *_: t / 2)

    def f(x):
        return wasteful(doubled(x) / 9, halved(jax.lax.stop_gradient(x) * x) / 9).sum()

    assert_same(jax.grad(simplify(f)), jax.grad(f), array(4))
    assert changes


def test_pytrees_closures_and_static_arguments(simplify, changes):
    def outer(wrap, weight):
        def f(tree, *, name, steps):
            return {
                name: [wasteful(tree["x"][:steps], weight), None],
                "label": "text",
                "count": tree["n"] + 1,
            }

        return wrap(f)({"x": array(5), "n": jnp.arange(2)}, name="y", steps=3)

    assert outer(simplify, 2.0)["label"] == "text"
    assert_same(*[jax.grad(lambda w, x=x: outer(x, w)["y"][0].sum()) for x in (simplify, lambda f: f)], 2.0)
    assert changes


def test_an_output_that_does_not_vary_has_no_tangent(simplify, changes):
    def slope(wrap, x):
        def total(x):
            varied, fixed = wrap(lambda x, y: (wasteful(x, x), y * 2))(x, jnp.zeros(3))
            return varied + jnp.sqrt(fixed)

        return jax.jvp(total, [x], [x])

    assert_same(functools.partial(slope, simplify), functools.partial(slope, lambda f: f), array(3))
    assert changes


@pytest.mark.parametrize(
    ("shape", "axes"), [((4, 4), (2, 0)), ((4, 4), (1, 0)), ((1, 4), (2, 1)), ((4,), (2,))]
)
def test_a_broadcast_may_reorder_axes_and_needs_no_rank_promotion(simplify, changes, shape, axes):
    def f(x, y):
        return wasteful(jax.lax.broadcast_in_dim(x, y.shape, axes), y)

    with jax.numpy_rank_promotion("raise"):
        assert_same(simplify(f), f, array(*shape), array(4, 4, 4))
    assert changes


def test_weak_types_survive(simplify, changes):
    with jax.enable_x64(False):
        result = jax.jit(simplify(wasteful))(0.5, 0.25)
        assert result.weak_type and result.dtype == np.float32 and changes


def test_a_function_may_update_a_reference(simplify):
    total, x = jax.new_ref(jnp.zeros(3)), array(3)

    def f(x):
        total[...] += wasteful(x, x)

    jax.jit(simplify(f))(x)
    assert_close(total[...], wasteful(x, x))


def test_effects_and_random_numbers_pass_through(simplify, changes):
    seen = []

    def f(x, key):
        jax.debug.callback(seen.append, x)
        return wasteful(x, jax.random.uniform(key, x.shape))

    assert_same(simplify(f), f, array(4), jax.random.key(0))
    jax.effects_barrier()
    assert len(seen) == 2 and changes


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.floor(wasteful(x, x)),
        lambda x: jax.jit(jnp.argmax)(wasteful(x, x)),
        lambda x: jax.lax.while_loop(lambda x: x[0] < 9, lambda x: x + wasteful(x, x), x),
        lambda x: wasteful(*[x.astype(jnp.bfloat16)] * 2),
        lambda x: wasteful(x * 1j, x * 1j),
        lambda x: jax.lax.bitcast_convert_type(wasteful(x, x), jnp.float32),
    ],
    ids=["floor", "argmax", "loop", "bfloat16", "complex", "bits"],
)
def test_steps_and_other_dtypes_are_left_alone(simplify, changes, f):
    assert count("div", simplify(f), array(4)) == 3 and not changes


def test_softmax_and_layer_norm_keep_their_form(simplify, changes):
    def f(x, w):
        centred = x - x.mean(-1, keepdims=True)
        normed = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
        return jax.nn.softmax(x) @ w, normed @ w

    x, w = array(8, 256), array(256, 1)
    assert str(jax.make_jaxpr(simplify(f))(x, w)) == str(jax.make_jaxpr(f)(x, w))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only there is a sine dear")
def test_a_shared_sine_is_computed_once(simplify):
    def f(x, y):
        return jnp.sin(x) * y, jnp.sin(x) + y, jnp.sin(x) - y

    def g(x, y):
        sine = jnp.sin(x)
        return sine * y, sine + y, sine - y

    x = array(2048)
    jax.tree.map(np.testing.assert_array_equal, jax.jit(simplify(g))(x, x), jax.jit(g)(x, x))
    for function in (f, g):
        assert jax.jit(simplify(function)).lower(x, x).compile().as_text().count(" sine(") == 1


@pytest.mark.parametrize("function", [jnp.cos, jnp.tan])
def test_a_function_of_a_short_row_is_stored_before_it_is_broadcast(simplify, function):
    def f(grid, row):
        return grid + function(row)

    assert_same(simplify(f), f, array(64, 8), array(8))
    assert count("optimization_barrier", simplify(f), array(64, 8), array(8)) == 1
    assert count("optimization_barrier", simplify(f), array(4, 8), array(8)) == 0


def test_sharded_arrays():
    script = """
import jax, jax.numpy as jnp, numpy as np, algsimp
from jax.sharding import AxisType, NamedSharding, PartitionSpec
def f(x):
    return jnp.exp(x/3/5)/7
for kind in (AxisType.Auto, AxisType.Explicit):
    mesh, changes = jax.make_mesh((2,), ("rows",), (kind,)), []
    x = jax.device_put(jnp.ones((4, 3)), NamedSharding(mesh, PartitionSpec("rows")))
    with jax.set_mesh(mesh):
        have, want = jax.jit(algsimp.jax.simplify(f, report=changes.append))(x), f(x)
    np.testing.assert_allclose(have, want, rtol=1e-5)
    assert have.sharding.is_equivalent_to(want.sharding, 2) and bool(changes) == (kind == AxisType.Auto)
"""
    two_devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | two_devices)


def test_bad_arguments_are_named():
    with pytest.raises(algsimp.AlgsimpError, match="takes a function"):
        algsimp.jax.simplify("x + 1")
    with pytest.raises(algsimp.AlgsimpError, match="mode must be"):
        algsimp.jax.simplify(wasteful, mode="quick")


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b, v: (a @ b).sum(),
        lambda a, b, v: jnp.trace(a.T @ b),
        lambda a, b, v: jnp.diag(a @ b),
        lambda a, b, v: a @ jnp.diag(v) @ b[:, 0],
        lambda a, b, v: (jnp.eye(64) - jnp.outer(v, v)) @ a,
        lambda a, b, v: (a @ b)[3],
    ],
)
def test_tensor_algebra(simplify, changes, f):
    assert_same(simplify(f), f, array(64, 64), array(64, 64, seed=1), array(64))
    (change,) = changes
    assert change.cost_after < change.cost_before / 1.5


def test_only_jaxs_own_inverse_becomes_a_solve(simplify, changes):
    a, v = array(16, 16) + 8 * jnp.eye(16), array(16)
    assert_same(simplify(lambda a, v: jnp.linalg.inv(a) @ v), jnp.linalg.solve, a, v)
    assert "solve(" in str(changes[0])

    @jax.jit
    def inv(a):
        return jnp.cumsum(a, 0)

    assert_same(simplify(lambda a, v: inv(a) @ v), lambda a, v: inv(a) @ v, a, v)


def test_the_gradient_of_a_simplified_function_is_cheap_too(simplify):
    a = array(64, 64)
    gradient = jax.grad(simplify(lambda a, b: (a @ b).sum()), (0, 1))
    products = [x for x in primitives(gradient, a, a) if x.primitive.name == "dot_general"]
    assert all(min(operand.aval.ndim for operand in x.invars) < 2 for x in products)


def test_a_precision_is_kept_and_a_sum_never_loses_any(simplify):
    def precisions(f):
        equations = primitives(simplify(f), *[array(64, 64, dtype="float32")] * 2)
        return [x.params["precision"] for x in equations if x.primitive.name == "dot_general"]

    high, highest = (jax.lax.Precision.HIGH,) * 2, (jax.lax.Precision.HIGHEST,) * 2
    assert precisions(lambda a, b: jnp.matmul(a, b, precision="high").sum()) == [high]
    assert precisions(lambda a, b: jnp.matmul(a, b, precision="highest")[:2]) == [highest]
    assert precisions(lambda a, b: (a[:, :, None] * b).sum(1)) == [highest]
