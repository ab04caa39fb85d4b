"""`torch.compile(backend="algsimp")` against eager PyTorch.

Generating code is slow on a CPU, so there most tests run the rewritten graphs as they are. On a GPU, all
tests go through Inductor.
"""

import contextlib
import copy
import functools
import importlib.metadata

import numpy as np
import pytest

import algsimp
from tests.compat.compilers import random_programs
from tests.compat.compilers.random_programs import ELEMENTWISE, TENSOR

torch = pytest.importorskip("torch")
inductor = pytest.importorskip("algsimp.compat.compilers.inductor")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


@pytest.fixture
def operations(monkeypatch):
    """The names of the operations that reach Inductor's code generator."""
    from functorch.compile import make_boxed_func
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner
    from torch._inductor.fx_passes.post_grad import remove_noop_ops
    from torch.utils._pytree import tree_map_only

    names = []

    def generate(module, inputs, **settings):
        names.extend(str(node.target) for node in module.graph.nodes if node.op == "call_function")
        if DEVICE == "cuda":
            return compile_fx_inner(module, inputs, **settings)
        remove_noop_ops(module.graph)  # it decides which outputs share memory
        module.recompile()
        detached = functools.partial(tree_map_only, torch.Tensor, torch.detach)  # Inductor returns no views
        return make_boxed_func(lambda *args: detached(module.forward(*args)))

    monkeypatch.setattr(inductor, "compile_fx", functools.partial(compile_fx, inner_compile=generate))
    torch.compiler.reset()
    return names


@pytest.fixture
def changes():
    return []


@pytest.fixture
def compiled(operations, changes):
    def compile_(function, dynamic=False, **options):
        options = {"report": changes.append, **options}
        return torch.compile(function, backend=inductor.backend, dynamic=dynamic, options=options)

    return compile_


def tensor(*shape, seed=0, dtype=torch.float64, grad=False):
    values = np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape)
    return torch.tensor(values, dtype=dtype, device=DEVICE, requires_grad=grad)


def assert_close(have, want):
    assert have.device == want.device
    random_programs.assert_close(have.detach().cpu(), want.detach().cpu())


def gradients(outputs, inputs):
    total = sum((x * torch.linspace(1, 2, x.shape[-1], device=DEVICE)).sum() for x in outputs)
    return torch.autograd.grad(total, inputs, materialize_grads=True)


@contextlib.contextmanager
def coarse_products():
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


def wasteful(x, y):
    return torch.exp(x / 3 / 5) * y / 7


def test_the_backend_is_found_by_name_and_inductor_compiles_it(changes):
    assert (
        importlib.metadata.entry_points(group="torch_dynamo_backends")["algsimp"].load() is inductor.backend
    )
    function = torch.compile(wasteful, backend="algsimp", options={"report": changes.append})
    x, y = tensor(32), tensor(32, seed=1)
    assert_close(function(x, y), wasteful(x, y))
    assert changes


def test_the_key_in_inductors_caches_tells_settings_apart():
    def key(**options):
        return inductor._Pass(inductor.Settings.of(**options), None).uuid()

    assert key() == key() and key(report=print) is None
    keys = {key(), key(mode="fast"), key(rules="default,-trig"), key(budget="high")}
    with coarse_products():
        assert len({*keys, key()}) == 5


@pytest.mark.parametrize("seed", range(8, 48 if DEVICE == "cuda" else 13))
def test_random_programs_and_their_gradients(compiled, seed):
    text = random_programs.program(seed, ELEMENTWISE + TENSOR)
    function = functools.partial(random_programs.define(text), torch)
    arrays = random_programs.arguments(seed, "float32" if seed % 4 == 3 else "float64")
    inputs = [torch.tensor(x, device=DEVICE, requires_grad=True) for x in arrays]
    have, want = compiled(function)(*inputs), function(*inputs)
    for one, other in zip((*have, *gradients(have, inputs)), (*want, *gradients(want, inputs)), strict=True):
        assert_close(one, other)


def test_no_nan_or_infinity_is_hidden(compiled, changes):
    def f(x, y):
        z = wasteful(y, y)
        return z * x / x, z + (x - x), z + torch.exp(torch.log(x)), wasteful(x, y)

    x, y = torch.tensor([0, -1, np.nan, np.inf, 2], device=DEVICE, dtype=torch.float64), tensor(5)
    for have, want in zip(compiled(f)(x, y), f(x, y), strict=True):
        assert_close(have, want)
    assert changes


def test_a_power_and_its_gradient_share_one_call(compiled, operations):
    def f(x, y):
        return x**y + x**1.5 + (x + 1) ** 2.3

    inputs = [tensor(9000, seed=k, grad=True) for k in range(2)]
    have, want = compiled(f)(*inputs), f(*inputs)
    for one, other in zip(
        (have, *gradients([have], inputs)), (want, *gradients([want], inputs)), strict=True
    ):
        assert_close(one, other)
    assert sum(name.startswith("aten.pow") for name in operations) == 2


def test_one_compilation_serves_dynamic_shapes(compiled, changes):
    def f(x, y):
        return wasteful(x, y[:, None]).sum(1) / x.shape[0]

    function = compiled(f, dynamic=True)
    for rows, columns in ((5, 7), (9, 4), (30, 11)):
        x, y = tensor(rows, columns, grad=True), tensor(rows)
        with torch.compiler.set_stance("default" if rows == 5 else "fail_on_recompile"):
            have, want = function(x, y), f(x, y)
        assert_close(have, want)
        assert_close(*gradients([have], x), *gradients([want], x))
    assert changes


def test_updates_in_place_keep_their_order(compiled, changes):
    def f(x, y):
        before = wasteful(x, y)
        x[1:].mul_(2)
        y += wasteful(before / 100, before / 100)
        return before, wasteful(x, y)

    ours, theirs = [tensor(6), tensor(6, seed=1)], [tensor(6), tensor(6, seed=1)]
    for have, want in zip((*compiled(f)(*ours), *ours), (*f(*theirs), *theirs), strict=True):
        assert_close(have, want)
    assert changes


@pytest.mark.parametrize(
    ("read", "dtype"),
    [
        (lambda s: s * 1.5, torch.float64),
        *[(lambda s: s.T.abs().T, x) for x in (torch.float64, torch.bfloat16)],
    ],
    ids=["directly", "by a view", "by a view of another dtype"],
)
def test_gradients_use_an_updated_input_as_it_was(compiled, read, dtype):
    def f(x, s):
        c = read(s).double()
        s.add_(1)
        return wasteful(x, c) * c

    x = tensor(6, 5, grad=True)
    have, want = (g(x, tensor(6, 5, seed=1, dtype=dtype)) for g in (compiled(f), f))
    assert_close(*gradients([have], x), *gradients([want], x))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, s: 1 / (1 + torch.exp(-x)) * 1.0,  # the new gradient is computed from the output
        lambda x, s: torch.where(s > 1, x, 2 * x),
    ],
)
def test_the_caller_may_change_what_the_backward_pass_did_not_need(compiled, f):
    def gradient(function):
        x, s = tensor(40, 50, grad=True), tensor(40, 50, seed=1)
        y = function(x, s).mul_(2)
        s.zero_()
        return gradients([y], x)[0]

    assert_close(gradient(compiled(f)), gradient(f))


@pytest.mark.skipif(DEVICE != "cpu", reason="on a GPU, Inductor decides what to store")
class TestStoredValues:
    STORE = "_inductor_test.realize.default"

    def check(self, compiled, f, *inputs, **options):
        have, want = compiled(f, **options)(*inputs), f(*inputs)
        assert_close(have, want)
        assert_close(*gradients([have], inputs[0]), *gradients([want], inputs[0]))

    @pytest.mark.parametrize("dynamic", [False, True])
    def test_the_backward_graph_repeats_no_costly_function(self, compiled, operations, dynamic):
        def f(x):
            return torch.exp(torch.sin(x) * torch.cos(x))

        self.check(compiled, f, tensor(9000, grad=True), dynamic=dynamic)
        assert [operations.count(f"aten.{name}.default") for name in ("sin", "cos", "exp")] == [1, 1, 1]

    def test_a_row_is_stored_before_it_is_broadcast(self, compiled, operations):
        compiled(lambda x, y: x + torch.sin(y))(tensor(100, 100), tensor(100))
        assert operations == ["aten.sin.default", self.STORE, "aten.add.Tensor"]

    def test_cheap_arithmetic_is_not_stored(self, compiled, operations):
        self.check(compiled, lambda x: (x + 1) * (x + 2), tensor(9000, grad=True))
        assert self.STORE not in operations

    def test_a_mask_is_made_again_from_floats(self, compiled, operations):
        self.check(compiled, lambda x: torch.where(x > 1, x, x * x), tensor(9000, grad=True))
        assert operations.count("aten.gt.Scalar") == 2


def test_outputs_share_memory_and_have_strides_as_in_eager(compiled, changes):
    def f(x, y):
        z = wasteful(x.T, y.T)
        return z, z[0], wasteful(x.T, y.T), x * 2 * 0.5, wasteful(y, x), wasteful(y, x)

    x, y = tensor(4, 6), tensor(4, 6, seed=1)
    have, want = compiled(f)(x, y), f(x, y)
    assert [z.stride() for z in have] == [z.stride() for z in want]
    storages = [z.untyped_storage().data_ptr() for z in (*have, x)]
    assert storages[0] == storages[1] and len(set(storages)) == 6
    assert changes


def test_what_feeds_a_step_is_left_alone_but_in_fast_mode(compiled, changes):
    def f(x, y):
        return torch.floor(wasteful(x, y) * 8), wasteful(y, x).argmax()

    compiled(f)(tensor(9), tensor(9, seed=1))
    assert not changes
    compiled(f, mode="fast")(tensor(9), tensor(9, seed=1))
    assert changes


@pytest.mark.parametrize(
    "f",
    [
        lambda x: torch.cond(x[0] > 0, wasteful, torch.mul, (x, x)).floor(),
        lambda x: wasteful(x, x).view(torch.float32),
    ],
    ids=["a branch", "bits"],
)
def test_a_step_is_seen_through_branches_and_casts(compiled, changes, f):
    compiled(f)(tensor(8))
    assert not changes


def test_random_and_unknown_operations_pass_through(compiled, changes):
    def f(x):
        return torch.rand_like(x) - torch.rand_like(x), torch.cumsum(wasteful(x, torch.special.i0(x)), 0)

    noise, total = compiled(f, fallback_random=True)(x := tensor(50))
    assert noise.abs().min() > 0
    assert_close(total, f(x)[1])
    assert changes


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64, torch.int16])
def test_other_dtypes_pass_through(compiled, changes, dtype):
    x = (tensor(8, 8) * 200).to(dtype)
    torch.testing.assert_close(compiled(lambda x: (x * 4 * 2 + x * 8).sum(0))(x), (x * 16).sum(0))
    assert not changes


def test_autocast_keeps_its_dtypes(compiled):
    def f(a, b):
        with torch.autocast(DEVICE, torch.bfloat16):
            return a @ b, (a[:, :, None] * b).sum(1)

    a = tensor(32, 32, dtype=torch.float32)
    (low, full), want = compiled(f)(a, a), f(a, a)
    torch.testing.assert_close(low, want[0])
    assert_close(full, want[1])


def test_no_sum_becomes_a_product_of_lower_precision(compiled, changes):
    with coarse_products():
        a = tensor(64, 64, dtype=torch.float32)
        compiled(lambda a, b: (a[:, :, None] * b).sum(1))(a, a + 1)
    assert not changes


def test_attention_and_layer_norm_stay_whole_in_training(compiled, operations, changes):
    def f(q, k, v):
        k = torch.nn.functional.layer_norm(k, k.shape[-1:])
        mixed = torch.matmul(q, k.transpose(-2, -1)).div(4.0).softmax(-1).matmul(v)
        return wasteful(mixed, mixed)

    inputs = [tensor(2, 2, 8, 16, seed=k, dtype=torch.float32, grad=True) for k in range(3)]
    have, want = compiled(f)(*inputs), f(*inputs)
    torch.testing.assert_close((have, *gradients([have], inputs)), (want, *gradients([want], inputs)))
    if DEVICE == "cpu":  # on a GPU, Inductor fuses attention only in lower precisions
        assert sum("scaled_dot_product" in name for name in operations) == 2
    assert "aten.var_mean.correction" in operations and changes


def test_training_follows_the_same_losses(compiled):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(6, 32), torch.nn.Tanh(), torch.nn.Linear(32, 32), torch.nn.Linear(32, 1)]
    model, x = torch.nn.Sequential(*layers).to(DEVICE, torch.float64), tensor(64, 6)

    def losses(model, compile_):
        loss_of, optimizer = (
            compile_(lambda: model(x).square().mean()),
            torch.optim.SGD(model.parameters(), 0.1),
        )
        for _ in range(5):
            optimizer.zero_grad()
            (loss := loss_of()).backward()
            optimizer.step()
            yield loss.item()

    want = list(losses(copy.deepcopy(model), lambda function: function))
    np.testing.assert_allclose(list(losses(model, compiled)), want, rtol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "quick"}, "mode must be"),
        ({"moed": "fast"}, "moed is neither"),
        ({"report": 1}, "report must"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(algsimp.AlgsimpError, match=message):
        inductor.backend(torch.fx.symbolic_trace(wasteful), [], options=options)


def test_forward_and_backward_lose_their_matrix_products(compiled, operations, changes):
    def f(a, b):
        return (a @ b).sum()

    a, b = tensor(64, 48, grad=True), tensor(48, 80, grad=True)
    have, want = compiled(f)(a, b), f(a, b)
    for one, other in zip(*[(x, *torch.autograd.grad(x, (a, b))) for x in (have, want)], strict=True):
        assert_close(one, other)
    assert "aten.mm.default" not in operations
    assert all(change.cost_after < change.cost_before / 4 for change in changes)
    assert "Before" in str(changes[0]) and "After" in str(changes[0])
