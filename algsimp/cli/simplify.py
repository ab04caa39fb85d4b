"""`algsimp simplify`."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import gc
import os
import re
import sys
from typing import TYPE_CHECKING, BinaryIO

from algsimp.ir.errors import AlgsimpError

if TYPE_CHECKING:
    from algsimp.ir.program import Spec
    from algsimp.read.origin import Origin

_EXAMPLES = """examples:
  algsimp simplify "log(exp(a) * exp(b))" --mode fast
  algsimp simplify "x**3 + 3*x**2 + 3*x + 1" --cost size
  algsimp simplify "log(1 + exp(x)) * a / b" --input "x:float32[1024,64]" --input "a,b:float32[]"
  algsimp simplify model.txt --input "p:float64[N] in [0,1]" --emit numpy > model.py
"""
_OBJECTS_BETWEEN_COLLECTIONS = 500_000
"""The garbage collector's threshold, set above the number of objects that starting up makes.

The default of 700 has the collector search the libraries again and again.
"""
_LONGEST_CHARACTER = 4
"""In bytes of UTF-8."""
_LONGEST_EXTENT = 18
"""In digits. No array has a longer axis."""
_DECLARATION = re.compile(
    r"""(?P<names>[^:]+?) (?: : | \s (?=in\s*\[) )
    \s* (?P<dtype>(?!in\b)\w+)? \s* (?: \[ (?P<shape>[^\]]*) \] )?
    \s* (?: in \s* \[ (?P<low>[^,\]]*) , (?P<high>[^,\]]*) \] )? \s*""",
    re.VERBOSE,
)
_FILE_NAME = re.compile(r"[\w./\\:~ -]+\.(?!(?:mT|size|ndim|shape|real|imag|pi|tau|inf|nan)$)[A-Za-z]{2,7}")


def register(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "simplify",
        help="simplify a program",
        description="Print a cheaper program, and the conditions that it assumes.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("program", nargs="?", default="-", help="an expression or a file (default: standard input)")
    add(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="SPEC",
        help='declare inputs: "x:float32[N,64]", "a,b:[]", "p:float64[8] in [0,1]"; may be repeated',
    )
    add("--mode", choices=("exact", "safe", "fast"), default="safe", help="the contract (default: safe)")
    add("--rules", action="append", metavar="RULES", help='rule files or names: "default,my.rules", "-trig"')
    add(
        "--cost",
        choices=("numpy", "kernel", "size"),
        default="numpy",
        help="what to minimise: time in NumPy (default), time in a fused loop, or the length of the text",
    )
    add("--budget", choices=("low", "default", "high"), default="default", help="how hard to search")
    add("--emit", choices=("text", "numpy"), default="text", help="program text (default) or a NumPy module")
    add("--explain", action="store_true", help="add the types, costs and rules used, as comments")
    add("--json", action="store_true", help="print all of it as one JSON object")
    parser.set_defaults(run=run, start_quickly=start_quickly)


def start_quickly() -> None:
    """Skips the work of starting and stopping that one search does not need."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or BLAS starts a thread for each core
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or the interpreter searches all objects for cycles as it exits


def run(arguments: argparse.Namespace) -> int:
    from algsimp.options import Options
    from algsimp.pipeline import simplified

    options = Options(arguments.mode, arguments.rules, arguments.cost, arguments.budget)
    declared = declarations(arguments.input)
    result = simplified(read_program(arguments.program), declared, options)
    read = {node.name for node in result.answer.original.nodes() if node.op == "input"}
    if unused := [name for name in declared if name not in read]:
        print(f"algsimp: note: the program does not use {', '.join(unused)}", file=sys.stderr)
    if arguments.json:
        import json

        from algsimp.write.report import summary

        written = {"text": str(result), "source": result.source()}
        print(json.dumps({**written, **summary(result.answer, arguments.mode)}, indent=2))
        return 0
    if arguments.explain:
        print("".join(f"# {line}".rstrip() + "\n" for line in result.explain().splitlines()))
    print(result.source().rstrip() if arguments.emit == "numpy" else repr(result))
    return 0


def read_program(argument: str) -> Origin:
    """The program that an argument gives: itself, the file that it names, or standard input for "-"."""
    from algsimp.read.origin import Origin

    if argument == "-":
        if sys.stdin.isatty():
            raise AlgsimpError("give an expression or a file, or pipe a program to standard input")
        return Origin(_text(sys.stdin.buffer, "<stdin>"), filename="<stdin>")
    if os.path.isdir(argument) and not argument.isidentifier():
        raise AlgsimpError(f"{argument} is a folder: give an expression or a file")
    if os.path.exists(argument) and not os.path.isdir(argument):
        with open(argument, "rb") as file:
            return Origin(_text(file, argument), filename=argument)
    if _FILE_NAME.fullmatch(argument):
        raise AlgsimpError(f"there is no file named {argument}")
    return Origin(argument)


def _text(file: BinaryIO, name: str) -> str:
    from algsimp.read.text.tokens import MAX_CHARACTERS

    most = _LONGEST_CHARACTER * MAX_CHARACTERS
    if len(data := file.read(most + 1)) > most:
        raise AlgsimpError(f"{name} is too long: a program may hold {MAX_CHARACTERS:,} characters")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise AlgsimpError(f"{name}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None


def declarations(texts: list[str]) -> dict[str, Spec]:
    """The specs that `--input` options give, in the form that a `Spec` prints in."""
    specs = {}
    for text in texts:
        try:
            if (parts := _DECLARATION.fullmatch(text)) is None:
                hint = ", and one --input for each declaration" if text.count(":") > 1 else ""
                raise AlgsimpError(
                    f'expected NAME:DTYPE[SHAPE] in [LOW,HIGH], as in "x:float32[N,64] in [0,1]"{hint}'
                )
            for name in map(str.strip, parts["names"].split(",")):
                if name in specs:
                    raise AlgsimpError(f"{name} is declared twice")
                specs[name] = _spec(*parts.group("dtype", "shape", "low", "high"))
        except AlgsimpError as error:
            raise AlgsimpError(f'--input "{text[:80]}": {error}') from None
    return specs


def _spec(dtype: str | None, shape: str | None, low: str | None, high: str | None) -> Spec:
    from algsimp.ir.program import Spec

    dims: list[int | str] | None = None
    if shape is not None and shape.strip() != "...":
        dims = [_extent(dim.strip()) for dim in shape.strip().removesuffix(",").split(",") if shape.strip()]
    bounds = None if low is None or high is None else (_bound(low.strip()), _bound(high.strip()))
    return Spec(dims, dtype or "float64", bounds)


def _bound(text: str) -> float | None:
    """One end of a range: a number, an expression such as `2*pi` or `1/3`, or nothing."""
    from algsimp.ir.interpret import interpret
    from algsimp.read.text.reader import read_text

    with contextlib.suppress(ValueError):
        return float(text) if text else None
    with contextlib.suppress(AlgsimpError):
        program = read_text(text)
        if not (program.inputs or program.outputs[0].shape or program.outputs[0].is_complex):
            return float(interpret(program, {})[0])
    raise AlgsimpError(f"the bound {text!r} is not a real number")


def _extent(text: str) -> int | str:
    if text.isdecimal() and len(text) > _LONGEST_EXTENT:
        raise AlgsimpError(f"an extent may have {_LONGEST_EXTENT} digits")
    if not (text.isdecimal() or text.isidentifier()):
        raise AlgsimpError(f"the extent {text!r} is neither a whole number nor a name")
    return int(text) if text.isdecimal() else text
