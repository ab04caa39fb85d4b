"""Opens the pickles of 0.1.0, which name that release's modules and internal classes."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import sys
import types
from typing import Any


class ReleasedRecord:
    """The fields of one of 0.1.0's dataclasses."""


def result_parts(answer: Any, options: Any, origin: Any) -> tuple[Any, Any, Any]:
    """Converts the arguments with which a pickle of 0.1.0 calls `Result`."""
    fields = {name: value for name, value in vars(answer).items() if name != "guard"}
    return _make("Answer", **fields), _options(options), dataclasses.replace(origin, released=True)


def _make(kind: str, **fields: Any) -> Any:
    return importlib.import_module("algsimp.pickling").constructor(kind)(**fields)


def _options(record: ReleasedRecord) -> Any:
    return _make("Options", **vars(record))


def _jitted(function: Any, options: ReleasedRecord, pure: bool) -> Any:
    return _make("Jitted", function=function, options=_options(options))


def _lambdified(args: Any, expr: Any, options: ReleasedRecord) -> Any:
    return _make("Lambdified", args=args, expr=expr, options=_options(options))


def _rule_set(lines: Any, steps: Any) -> Any:
    return _make("RuleSet", lines=lines, steps=steps)


# What stands in for each name. A string is the public module that has it now.
_FORMER_NAMES: dict[str, dict[str, Any]] = {
    "algsimp.dropin": {},
    "algsimp.dropin.evaluation": {"evaluate": "algsimp"},
    "algsimp.dropin.jitted": {"Jitted": _jitted, "jit": "algsimp"},
    "algsimp.dropin.lambdify": {"Lambdified": _lambdified, "lambdify": "algsimp"},
    "algsimp.numerics": {},
    "algsimp.numerics.guard": {"Guard": ReleasedRecord},
    "algsimp.research.integer_program": {"ilp": "algsimp.research"},
    "algsimp.rewrite.answer": {"Answer": ReleasedRecord, "Options": ReleasedRecord},
    "algsimp.rewrite.budget": {"Budget": "algsimp"},
    "algsimp.rewrite.extract": {"greedy": "algsimp.research", "tree": "algsimp.research"},
    "algsimp.rewrite.ruleset": {"_from_lines": _rule_set},
}
_KEPT_MODULES = {"algsimp.read.trace": {"keep": "algsimp"}}


def former_name(module: str, name: str) -> Any:
    """What a name in one of 0.1.0's modules stands for now."""
    found = (_FORMER_NAMES | _KEPT_MODULES)[module].get(name)
    if found is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(importlib.import_module(found), name) if isinstance(found, str) else found


def register_former_modules() -> None:
    """Puts a stand-in for each removed module where `pickle` looks for it."""
    for name in _FORMER_NAMES:
        module = sys.modules[name] = types.ModuleType(name)
        vars(module)["__getattr__"] = functools.partial(former_name, name)
