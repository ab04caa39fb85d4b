"""The command line. A subcommand's module loads its libraries only when it runs, so `--help` is instant."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from algsimp.ir.errors import AlgsimpError

# Each module has `register(subparsers)`, whose parser sets `run`: a function from arguments to exit status.
# It may also set `start_quickly`, which changes settings of the whole process.
_SUBCOMMANDS = [
    "simplify",
    "onnx",
    "rules",
]


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata  # slower than all of --help

        try:
            print(f"algsimp {metadata.version('algsimp')}")
        except metadata.PackageNotFoundError:
            print("algsimp (not installed)")
        parser.exit()


class _Parser(argparse.ArgumentParser):
    def _parse_optional(self, arg_string: str) -> Any:  # its type differs between versions of Python
        # A program may start with a minus sign, as in "-x/y".
        if not arg_string.startswith("--") and arg_string not in self._option_string_actions:
            return None
        return super()._parse_optional(arg_string)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"algsimp: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and gives its exit status. With no `argv`, the process is taken to be ours alone."""
    parser = _Parser(prog="algsimp", description="An arithmetic simplifier for tensor expressions.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _SUBCOMMANDS:
        importlib.import_module(f"algsimp.cli.{name}").register(subparsers)
    arguments, extra = parser.parse_known_args(argv)
    if extra:
        hint = (
            "; put a program with spaces in quotes" if "program" in arguments and extra[0][:2] != "--" else ""
        )
        parser.error(f"unrecognized arguments: {' '.join(extra)}{hint}")
    if argv is None and (start_quickly := getattr(arguments, "start_quickly", None)):
        start_quickly()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as programs are read, whatever the locale
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status: int | None = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return 141
    except (AlgsimpError, OSError) as error:
        print(f"algsimp: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status or 0
