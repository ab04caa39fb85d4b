"""Tells when a function could see floating-point warnings, which a kernel would not give."""

from __future__ import annotations

import sys
import warnings

from algsimp.read.trace import trees
from algsimp.read.trace.operations import Args

_WARNING_FILTERS = {id(f) for f in (warnings.catch_warnings, warnings.simplefilter, warnings.filterwarnings)}


def warnings_may_raise() -> bool:
    """Whether a warnings filter or `scipy.special.errstate` makes some floating-point error an exception."""
    if any(
        action == "error" and issubclass(RuntimeWarning, kind) for action, _, kind, *_ in warnings.filters
    ):
        return True
    special = sys.modules.get("scipy.special")
    settings: dict[str, str] = special.geterr() if special else {}
    return any(action != "ignore" for error, action in settings.items() if error != "memory")


def shows_errors(callee: object, args: Args) -> bool:
    """Whether this call lets the function see floating-point errors, which a kernel would not report."""
    if id(callee) in _WARNING_FILTERS:  # it turns a warning into an error, or records it
        settings = [x for x in trees.leaves(args) if type(x) in (str, bool)]
        kinds = [x for x in args if isinstance(x, type)]
        return ("error" in settings and issubclass(RuntimeWarning, (*kinds,) or Warning)) or True in settings
    special = sys.modules.get("scipy.special")
    return special is not None and (callee is special.errstate or callee is special.seterr)
