"""Times `torch.compile` and `jax.jit` with algsimp in front of them, and alone, on a GPU if there is one."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from algsimp.ir.node import Array
from bench import measure
from bench.cases import Case, Function, as_tuple, declared
from bench.measure import Call, Row
from bench.peers.compilers import jax_names, torch_names
from bench.programs import models
from bench.tables import Table
from bench.workloads import add_case_options, chosen_cases

if TYPE_CHECKING:
    from jax import Array as JaxArray
    from torch import Tensor

ALONE, IN_FRONT = "alone", "with algsimp"
_SLOWER = 0.9
"""A gain below this counts as a loss, and one nearer to 1 as noise."""
_TRAINING_STEPS = 20
_ROUNDS = 9
Prepare = Callable[[bool], Call]
"""Makes the compiled call, with algsimp in front or without."""

_own_seconds: list[float] = []
"""The time of each call of algsimp's pass, which a compiler's caches cannot distort."""


def _clock(module: ModuleType, name: str) -> None:
    """Makes a function of the module add its times to `_own_seconds`."""
    function = getattr(module, name)

    def clocked(*args: object) -> object:
        result, seconds = measure.timed(lambda: function(*args))
        _own_seconds.append(seconds)
        return result

    setattr(module, name, clocked)


def _cotangent(shape: Sequence[int]) -> Array:
    """Weights for an output. With equal ones, a normalised output's gradient would be all rounding error."""
    return np.asarray(np.random.default_rng(0).uniform(0.5, 1.5, shape))


class Jax:
    """Prepares the calls for JAX."""

    def __init__(self) -> None:
        import jax

        import algsimp.jax

        _clock(algsimp.jax, "simplified")
        jax.config.update("jax_enable_x64", True)
        self._jax, self.device = jax, jax.devices()[0].device_kind

    def _compiled(self, function: Function, in_front: bool) -> Function:
        import algsimp.jax

        return self._jax.jit(algsimp.jax.simplify(function) if in_front else functools.partial(function))

    def formula(self, case: Case, with_gradients: bool, in_front: bool) -> Call:
        jax, written = self._jax, case.folded().function(jax_names())
        arrays = list(map(jax.device_put, case.sample()))

        def with_derivatives(weights: Sequence[JaxArray], *arrays: JaxArray) -> object:
            values, pull_back = jax.vjp(lambda *xs: as_tuple(written(*xs)), *arrays)
            return values, [x for x in pull_back(weights) if x.dtype != jax.float0]

        if with_gradients:
            shapes = as_tuple(jax.eval_shape(written, *arrays))
            arrays.insert(0, tuple(jax.numpy.asarray(_cotangent(x.shape), x.dtype) for x in shapes))
        function = self._compiled(with_derivatives if with_gradients else written, in_front)
        return lambda: jax.block_until_ready(function(*arrays))

    def training(self, model: models.Model, in_front: bool) -> Call:
        jax = self._jax
        loss = functools.partial(model.loss, models.jax_layers())

        def step(weights: Sequence[JaxArray], batch: Sequence[JaxArray]) -> object:
            value, gradients = jax.value_and_grad(loss)(weights, *batch)
            return value, [w - models.LEARNING_RATE * g for w, g in zip(weights, gradients, strict=True)]

        function, (weights, batch) = self._compiled(step, in_front), jax.device_put(model.sample())

        def call() -> float:
            value, weights[:] = function(weights, batch)
            return float(value)

        return call

    def leaves(self, result: object) -> list[Array]:
        return [np.asarray(x) for x in self._jax.tree.leaves(result)]


class Torch:
    """Prepares the calls for PyTorch."""

    def __init__(self) -> None:
        import torch

        from algsimp.compat.compilers import inductor

        _clock(inductor, "simplify_graph")
        self._torch, self._place = torch, "cuda" if torch.cuda.is_available() else "cpu"
        self.device = torch.cuda.get_device_name() if self._place == "cuda" else "cpu"

    def _compiled(self, function: Function, in_front: bool) -> Function:
        if not in_front:
            self._torch.compiler.reset()
        return self._torch.compile(function, backend="algsimp" if in_front else "inductor", dynamic=False)

    def formula(self, case: Case, with_gradients: bool, in_front: bool) -> Call:
        torch = self._torch
        tensors = [torch.tensor(x, device=self._place) for x in case.sample()]
        varied = [x.requires_grad_() for x in tensors if with_gradients and x.is_floating_point()]
        written = case.folded().function(torch_names())
        weights = [torch.tensor(_cotangent(x.shape)).to(x) for x in as_tuple(written(*tensors))]
        function = self._compiled(written, in_front)

        def call() -> Sequence[Tensor]:
            values = as_tuple(function(*tensors))
            gradients = torch.autograd.grad(values, varied, weights, materialize_grads=True) if varied else ()
            if self._place == "cuda":
                torch.cuda.synchronize()
            return *values, *gradients

        return call

    def training(self, model: models.Model, in_front: bool) -> Call:
        torch = self._torch
        weights, batch = ([torch.tensor(x, device=self._place) for x in part] for part in model.sample())
        optimizer = torch.optim.SGD([w.requires_grad_() for w in weights], models.LEARNING_RATE)
        function = self._compiled(functools.partial(model.loss, models.torch_layers()), in_front)

        def call() -> float:
            optimizer.zero_grad()
            (value := function(weights, *batch)).backward()
            optimizer.step()
            return float(value.detach())

        return call

    def leaves(self, result: Sequence[Tensor]) -> list[Array]:
        return [x.detach().cpu().numpy() for x in result]


def _compared(name: str, prepare: Prepare, results: Callable[[Call], Sequence[Array]]) -> Row:
    """Times the first calls, which compile, and then the later ones."""
    calls = {side: prepare(side == IN_FRONT) for side in (ALONE, IN_FRONT)}
    _own_seconds.clear()
    first = {f"first call {side}": measure.seconds(call) for side, call in calls.items()}
    first["in algsimp"] = measure.Seconds(sum(_own_seconds))
    difference = max(map(_difference, results(calls[IN_FRONT]), results(calls[ALONE])))
    times = measure.race(calls, _ROUNDS)
    return {"case": name, **times, "gain": times[ALONE] / times[IN_FRONT], **first, "difference": difference}


def _difference(have: Array, want: Array) -> float:
    """The largest difference where `want` is finite, in units of the square root of the dtype's epsilon."""
    if want.dtype.kind != "f":
        return float(not np.array_equal(have, want))
    finite = np.isfinite(want)
    scale = np.abs(want[finite]).max(initial=1e-6) * np.sqrt(np.finfo(want.dtype).eps)
    return float(np.abs(have[finite] - want[finite]).max(initial=0) / scale)


def _loss_curve(step: Call) -> list[Array]:
    return [np.array([step() for _ in range(_TRAINING_STEPS)], np.float32)]


def _training_rows(library: Jax | Torch, networks: Sequence[models.Model]) -> Iterator[Row]:
    for model in networks:
        row = _compared(model.name, functools.partial(library.training, model), _loss_curve)
        if not row["difference"] < 1:  # a formula may differ, since its written form may be inaccurate
            measure.faults.append(model.name)
        yield row


def _formula_rows(library: Jax | Torch, cases: Sequence[Case], with_gradients: bool) -> Iterator[Row]:
    for case in measure.each(cases):
        prepare = functools.partial(library.formula, case, with_gradients)
        if measure.attempt(case.name, functools.partial(prepare, False)):
            yield _compared(case.name, prepare, lambda call: library.leaves(call()))


def _summary(rows: Sequence[Row]) -> Table:
    alone = f"first call {ALONE}"
    return Table("In all", [{
        "cases": len(rows),
        "gain": measure.gain(rows, ALONE, IN_FRONT),
        "slower": sum(row["gain"] < _SLOWER for row in rows),
        "first call, with over without": measure.gain(rows, f"first call {IN_FRONT}", alone),
        "algsimp over the compiler": measure.gain(rows, "in algsimp", alone),
    }])  # fmt: skip


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.front_ends", description=__doc__)
    parser.add_argument("library", choices=("jax", "torch"))
    parser.add_argument("tasks", nargs="+", choices=("values", "gradients", "tensors", "training"))
    add_case_options(parser)
    options = parser.parse_args()

    measure.keep_freed_memory()
    library = Jax() if options.library == "jax" else Torch()
    warm_up = declared("warm-up", "exp(x)*exp(y)/sqrt(x*x)", "x,y:[8] in [1,2]")  # pays for the imports
    for in_front in (False, True):
        library.formula(warm_up, True, in_front)()
    suite = options.suite
    for task in options.tasks:
        if task == "training":
            rows = list(_training_rows(library, [x for x in suite.models if options.only in x.name]))
        else:
            cases = chosen_cases(
                parser, options, suite.tensor_programs if task == "tensors" else suite.formulas
            )
            rows = list(_formula_rows(library, cases, task == "gradients"))
        print(
            Table(f"{options.library} on {library.device}: {task}", rows),
            _summary(rows),
            sep="\n",
            flush=True,
        )
    for fault in measure.faults:
        print(f"differs from the compiler alone: {fault}", file=sys.stderr)
    return int(bool(measure.faults))


if __name__ == "__main__":
    sys.exit(main())
