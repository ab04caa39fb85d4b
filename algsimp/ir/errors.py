"""The exceptions that users see.

Each is an `AlgsimpError`, which is a `ValueError`. Where NumPy, numexpr or SymPy raises another built-in
exception for the fault, it is one of those too.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class AlgsimpError(ValueError):
    """A problem with a program, a rule or an argument. The message names the cause and the place."""


class AlgsimpTypeError(AlgsimpError, TypeError):
    """An argument of the wrong type or dtype, or the wrong number of arguments."""


class AlgsimpKeyError(AlgsimpError, KeyError):
    """A name that has no value."""

    __str__ = AlgsimpError.__str__  # a KeyError would quote its message


class AlgsimpIndexError(AlgsimpError, IndexError):
    """An index or an axis that is out of bounds."""


class AlgsimpSyntaxError(SyntaxError, AlgsimpError):
    """Text that does not parse. `SyntaxError` comes first, since only its constructor sets its message."""


class AlgsimpZeroDivisionError(AlgsimpError, ZeroDivisionError):
    """A Python number divided by zero."""


class AlgsimpOverflowError(AlgsimpError, OverflowError):
    """A Python number that is too large for its use."""


class MissingExtraError(AlgsimpError, ImportError):
    """An optional dependency is not installed."""


_COUNTERPARTS: dict[type[Exception], type[AlgsimpError]] = {
    TypeError: AlgsimpTypeError,
    KeyError: AlgsimpKeyError,
    IndexError: AlgsimpIndexError,
    SyntaxError: AlgsimpSyntaxError,
    ZeroDivisionError: AlgsimpZeroDivisionError,
    OverflowError: AlgsimpOverflowError,
}


def reworded(error: Exception, message: str) -> AlgsimpError:
    """An `AlgsimpError` with a new message, which the `except` clauses that would catch `error` catch too."""
    if isinstance(error, AlgsimpError):
        return type(error)(message)
    kinds = (ours for built_in, ours in _COUNTERPARTS.items() if isinstance(error, built_in))
    return next(kinds, AlgsimpError)(message)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the imports that an extra provides, so that their absence names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{error.name} is not installed. In a clone of algsimp, run: pip install ".[{extra}]"'
        ) from error
