"""`algsimp onnx`."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from algsimp.ir.errors import AlgsimpError

if TYPE_CHECKING:
    from algsimp.ir.node import Array

_EXAMPLES = """examples:
  algsimp onnx model.onnx smaller.onnx
  algsimp onnx model.onnx smaller.onnx --check
  algsimp onnx model.onnx smaller.onnx --check --inputs sample.npz
"""


def register(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "onnx",
        help="simplify an ONNX model",
        description="Write a model with less arithmetic, and print what it saves and what it assumes.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("source", metavar="IN", help="the model to read")
    add("target", metavar="OUT", help="the file to write; it may be IN")
    add("--mode", choices=("exact", "safe", "fast"), default="safe", help="the contract (default: safe)")
    add("--depthwise", action="store_true", help="make a depthwise Conv of each per-channel Mul then Add")
    add("--rules", action="append", metavar="FILE", help="a rule file to use; may be repeated")
    add("--budget", choices=("low", "default", "high"), default="default", help="how hard to search")
    add(
        "--check",
        action="store_true",
        help="compare both models in ONNX Runtime; write OUT only if they agree",
    )
    add("--inputs", metavar="FILE.npz", help="arrays to check on, by input name; the rest are generated")
    add("--tolerance", type=float, help="the largest relative difference that the check allows")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from algsimp.onnx import simplify_file

    checks = arguments.check or arguments.tolerance is not None
    report = simplify_file(
        arguments.source,
        arguments.target,
        mode=arguments.mode,
        depthwise=arguments.depthwise,
        rules=arguments.rules,
        budget=arguments.budget,
        check=checks if arguments.inputs is None else _arrays(arguments.inputs),
        tolerance=arguments.tolerance,
        progress=_Progress(),
    )
    print(report)
    return 0


class _Progress:
    """One line for each stage, the first time that it starts."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, stage: str) -> None:
        if stage not in self._seen:
            self._seen.add(stage)
            print(f"{stage}...", file=sys.stderr, flush=True)


def _arrays(path: str) -> dict[str, Array]:
    import zipfile

    import numpy as np

    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise AlgsimpError(f"{path} is not a set of numeric arrays; write one with numpy.savez") from None
