"""An arithmetic simplifier for tensor expressions."""

from __future__ import annotations

import importlib
import types
from typing import TYPE_CHECKING

from algsimp.migration import register_former_modules

if TYPE_CHECKING:
    from algsimp.budget import Budget as Budget
    from algsimp.compat.evaluate import evaluate as evaluate
    from algsimp.compat.lambdify import lambdify as lambdify
    from algsimp.ir.errors import AlgsimpError as AlgsimpError
    from algsimp.ir.program import Spec as Spec
    from algsimp.kernel.runtime.threads import get_num_threads as get_num_threads
    from algsimp.kernel.runtime.threads import set_num_threads as set_num_threads
    from algsimp.lazy.jitted import jit as jit
    from algsimp.pipeline import simplify as simplify
    from algsimp.read.trace.reader import keep as keep
    from algsimp.result import Result as Result

# Names load on first use, so that `import algsimp` and `--help` stay instant.
_HOMES = {
    "AlgsimpError": "algsimp.ir.errors",
    "Budget": "algsimp.budget",
    "Result": "algsimp.result",
    "Spec": "algsimp.ir.program",
    "get_num_threads": "algsimp.kernel.runtime.threads",
    "set_num_threads": "algsimp.kernel.runtime.threads",
    "evaluate": "algsimp.compat.evaluate",
    "jit": "algsimp.lazy.jitted",
    "keep": "algsimp.read.trace.reader",
    "lambdify": "algsimp.compat.lambdify",
    "simplify": "algsimp.pipeline",
}
_SUBPACKAGES = ("jax", "onnx", "research", "testing")

__all__ = sorted(_HOMES)

register_former_modules()


def __getattr__(name: str) -> object:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"algsimp.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'algsimp' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    if isinstance(value, types.FunctionType):
        value.__module__ = __name__  # so that a pickle names no inner module
    return value


def __dir__() -> list[str]:
    return [*_HOMES, *_SUBPACKAGES]
