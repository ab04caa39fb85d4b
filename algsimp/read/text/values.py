"""The types of what program text is made of and computes."""

from types import EllipsisType
from typing import Any

LiteralValue = bool | int | float | complex | str | bytes | EllipsisType | None
"""The value of one literal token."""

Value = Any
"""The value of an expression in program text, as it stands on a reader's stack.

It is a node, a literal, a dtype, a slice, a function, or a tuple, list or dict of these. A reader that
computes at once holds the user's arrays too, which may be of any library, so no union covers it.
"""
