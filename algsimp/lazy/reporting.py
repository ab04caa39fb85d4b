"""Whether the process turns floating-point warnings into exceptions, which a kernel would not raise."""

from __future__ import annotations

import sys
import warnings


def warnings_may_raise() -> bool:
    """Whether a warnings filter or `scipy.special.errstate` makes some floating-point error an exception."""
    if any(
        action == "error" and issubclass(RuntimeWarning, kind) for action, _, kind, *_ in warnings.filters
    ):
        return True
    special = sys.modules.get("scipy.special")
    settings: dict[str, str] = special.geterr() if special else {}
    return any(action != "ignore" for error, action in settings.items() if error != "memory")
