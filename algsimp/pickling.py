"""The pickle format. A pickle names `load`, a version and a kind of object, and no other part of algsimp.

`load` must keep its name and its module. A change to the fields of a kind raises `VERSION`, and adds a step
to `load` that converts the older fields.
"""

from __future__ import annotations

import dataclasses
import pkgutil
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

VERSION = 1
Reduced = tuple[Callable[..., Any], tuple[int, str, Mapping[str, Any]]]

_CONSTRUCTORS = {
    "Answer": "algsimp.answer:Answer",
    "Budget": "algsimp.budget:Budget",
    "DefinedOperator": "algsimp.read.text.definitions:last_operator",
    "Jitted": "algsimp.lazy.jitted:Jitted",
    "Lambdified": "algsimp.compat.lambdify:Lambdified",
    "Node": "algsimp.ir.program:_only_output",
    "Options": "algsimp.options:Options",
    "Origin": "algsimp.read.origin:Origin",
    "Program": "algsimp.ir.program:_unpickle",
    "Result": "algsimp.result:Result",
    "RuleSet": "algsimp.rewrite.rulebook.ruleset:_from_lines",
    "Spec": "algsimp.ir.program:Spec",
    "Wording": "algsimp.ir.spelling.wording:_unpickle",
}


def load(version: int, kind: str, fields: Mapping[str, Any]) -> Any:
    """Rebuilds an object from what `reduced` stored."""
    if version > VERSION:
        error = pkgutil.resolve_name("algsimp:AlgsimpError")  # `ir` imports this module
        raise error(f"this pickle has format {version}, and this algsimp reads up to {VERSION}: upgrade it")
    return constructor(kind)(**fields)


def constructor(kind: str) -> Callable[..., Any]:
    """The class or function that makes a kind of object from its stored fields."""
    found: Callable[..., Any] = pkgutil.resolve_name(_CONSTRUCTORS[kind])
    return found


def reduced(kind: str, **fields: Any) -> Reduced:
    """What `__reduce__` returns for an object that its kind's constructor rebuilds from `fields`."""
    return load, (VERSION, kind, fields)


def reduced_record(record: DataclassInstance) -> Reduced:
    """A `__reduce__` for dataclasses. It leaves out the fields that hold their default."""
    values = ((field, getattr(record, field.name)) for field in dataclasses.fields(record) if field.init)
    return reduced(type(record).__name__, **{field.name: x for field, x in values if x is not field.default})
