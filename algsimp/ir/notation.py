"""How one node is spelled in Python's syntax. Program text and NumPy source both build on it."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Collection, Container, Iterator, Sequence

import numpy as np

from algsimp.ir import linalg, scalars, shapes
from algsimp.ir.node import FLOAT64, Array, DType, Node, commutes
from algsimp.ir.ops.opaque import spell_arguments
from algsimp.ir.program import Program
from algsimp.ir.spelling import idioms, numerals, promotion, results
from algsimp.ir.spelling.phrases import (
    ATOM,
    POWER,
    PRODUCT,
    UNARY,
    Phrase,
    in_reading_order,
    infix,
    nested_lists,
    string_text,
    tuple_text,
)
from algsimp.ir.spelling.wording import Form, Wording

Operand = Node | Phrase
"""A node that is yet to be spelled, or a literal."""

_BARE_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "scipy.special")
"""Program text finds their functions with no module in front."""
_USUAL_NAMES = {"numpy.absolute": "numpy.abs", "numpy.conjugate": "numpy.conj"}
_FILLS = dict.fromkeys(("0", "0.0", "0j"), "zeros") | dict.fromkeys(("1", "1.0", "1 + 0j"), "ones")
_TUPLE_KEY = re.compile(r"_0, \((.+)\)")


def fresh_names(stem: str, taken: Container[str]) -> Iterator[str]:
    return (name for k in itertools.count() if (name := f"{stem}{k}") not in taken)


def spare_names(stems: str, taken: Collection[str]) -> Iterator[str]:
    """Names such as t0, with the first of the letters in `stems` that the author has not numbered."""
    numbered = {name.rstrip("0123456789") for name in taken if name[-1].isdigit()}
    return fresh_names(next((stem for stem in stems if stem not in numbered), stems[0]), taken)


def usual_name(path: str) -> str:
    return _USUAL_NAMES.get(path, path)


def reduction_keywords(node: Node) -> list[str]:
    axis = idioms.axis_keywords(node.attr("axis"), node.args[0].shape)
    return [*axis, *["keepdims=True"] * node.attr("keepdims")]


class Notation:
    """Spells nodes as program text. A subclass gives another dialect."""

    recognisers: idioms.Recognisers = idioms.ALL

    def __init__(self, program: Program, wording: Wording | None = None) -> None:
        self.program, self.wording = program, wording or Wording()
        self.taken = {*program.inputs, *self.wording.names.values(), *self.wording.numbers}
        """The names that the author has given a meaning."""
        self.may_round_differently: Container[Node] = ()
        """The nodes whose last bits are not promised."""
        self._mentioned: set[str] = set()
        self.shared_calls = results.shared_calls(program.nodes())
        """For each of several results of one call, that call."""
        self._literals: dict[DType, dict[float, tuple[str, Form]]] = {}

    # Names

    def qualified(self, path: str) -> str:
        """A library's function, dtype or number: bare, unless that would mean something else."""
        module, _, name = usual_name(path).rpartition(".")
        is_shadowed = name in self.taken or (module != "numpy" and name in vars(np))
        if module == "numpy" and (self.wording.numpy_prefix or is_shadowed or name == "e"):
            return (self.wording.numpy_prefix or ("numpy." if "np" in self.taken else "np.")) + name
        return name if module in _BARE_MODULES and not is_shadowed else path

    def builtin(self, name: str) -> str:
        """A function, dtype or number of NumPy's."""
        return self.qualified(f"numpy.{name}")

    def function(self, node: Node) -> str:
        """The name by which the node's operator is called."""
        module, _, name = (path := node.operator.path).rpartition(".")
        is_our_name = name != node.op and name not in vars(np)  # as `sigmoid` is for `expit`
        is_foreign = module == "numpy.linalg" and not hasattr(np.linalg, name)  # `keep`, or a rule file's own
        return node.op if is_our_name or is_foreign else self.qualified(path)

    def python_abs(self) -> str:
        """The name of Python's own `abs`. Program text has only NumPy's."""
        return self.builtin("abs")

    def call(self, function: str, *arguments: str) -> Phrase:
        return Phrase(f"{self.builtin(function)}({', '.join(arguments)})")

    def dtype(self, dtype: DType) -> str:
        return self.builtin(_dtype_name(dtype))

    def shape(self, shape: shapes.Shape) -> list[str]:
        return list(map(self._extent, shape))

    def _extent(self, dim: shapes.Dim) -> str:
        """A named extent as an input's. Only in a message may no input carry it, and its name then serves."""
        if isinstance(dim, str) and any(dim in spec.shape for spec in self.program.inputs.values()):
            return "{}.shape[{}]".format(*self.program.extent_source(dim))
        return str(dim)

    # Numbers

    def written(self, form: Form, operands: Sequence[Phrase] = ()) -> Phrase:
        """The form, with `operands` in its slots."""
        self._mentioned |= form.mentions
        rest = iter(operands)
        texts = [x if isinstance(x, str) else next(rest).at_least(x.binding) for x in form.pieces]
        return Phrase("".join(texts), form.binding)

    def definitions(self) -> list[str]:
        """A line for each named number that has been spelled so far."""
        lines = []
        for name, form in reversed(list(self.wording.numbers.items())):
            if name in self._mentioned:
                lines.append(f"{name} = {self.written(form).text}")
        return lines[::-1]

    def number(self, value: np.generic) -> Phrase:
        """A Python expression that gives `value` in its own dtype."""
        if not isinstance(value, np.floating):
            return numerals.digits(value, self.builtin)
        if abs(value) == np.finfo(value.dtype).max:
            return Phrase(
                f"{self.call('finfo', self.dtype(value.dtype)).text}.{'max' if value > 0 else 'min'}",
                ATOM,
                True,
            )
        qualify = functools.partial(self.in_a_number, dtype=value.dtype)
        return numerals.expression(value, self.wording.divisors, qualify)

    def in_a_number(self, name: str, dtype: DType) -> str:
        """The spelling of a name within a constant. NumPy's `sqrt(2)` would widen a float32 array."""
        return f"math.{name}" if dtype != FLOAT64 and callable(vars(np)[name]) else self.builtin(name)

    def _authors_literal(self, node: Node) -> tuple[str, Form] | None:
        """How the author wrote the constant's magnitude, with the name of that Python type."""
        if not self.wording.literals or not isinstance(node.number, float):
            return None
        if (known := self._literals.get(node.dtype)) is None:
            with np.errstate(all="ignore"):
                known = self._literals[node.dtype] = {
                    float(rounded): (type(value).__name__, form)
                    for value, form in self.wording.literals.items()
                    if 0 < (rounded := node.dtype.type(value)) < np.inf
                }
        return known.get(abs(node.number))

    def constant(self, value: Array) -> Phrase:
        dtype = self.dtype(value.dtype)
        if not value.ndim:
            return Phrase(f"{dtype}({self.number(value.flat[0]).text})", ATOM, True)
        if not value.size:
            return self.call("zeros", tuple_text(value.shape), dtype)
        items = [numerals.digits(item, self.builtin).text for item in value.flat]
        return self.call("array", nested_lists(items, value.shape), *[dtype] * (value.dtype != FLOAT64))

    # Operations

    def _idiom(self, node: Node) -> idioms.Idiom | None:
        recognise = self.recognisers.get(node.op)
        return recognise and recognise(node)

    def operands(self, node: Node) -> Sequence[Operand]:
        """What `spell` needs. Literals are bare and casts are left out where NumPy would put them back."""
        if idiom := self._idiom(node):
            return idiom.operands
        if call := self.shared_calls.get(node):
            return (call,)
        if linalg.is_eye(node) or (is_filled(node) and node.args[0].number is not None):
            return node.args[1:]
        if node.operator.kind == "reduction":
            return (promotion.reduced_operand(node),)
        # A product's own cast chooses another layout than `astype` does, and BLAS rounds by layout.
        # A complex product's own cast may choose another loop.
        minds_casts = node.operator.kind == "contraction" or (node.op == "multiply" and _widens_complex(node))
        keeps_casts = minds_casts and node not in self.may_round_differently
        if keeps_casts or not promotion.has_choice(node):
            return node.args
        authors = [self._authors_literal(arg) for arg in node.args]
        kinds = promotion.plainest_kinds(node, [literal and literal[0] for literal in authors])
        return list(map(self._operand, node.args, kinds, authors))

    def _operand(self, node: Node, kind: str, authors: tuple[str, Form] | None) -> Operand:
        if kind == node.dtype.char:
            return node
        if kind == "int" and (size := promotion.size_of_input(node)):
            name, axis = size.args[0].name, size.attr("axis")
            return Phrase(f"{name}.size" if axis is None else f"{name}.shape[{axis}]")
        if node.op == "astype":
            return node.args[0]
        if authors and kind == authors[0]:
            phrase = self.written(authors[1])
            return (_negated(phrase) if node.number < 0 else phrase)._replace(is_number=True)
        if kind == "int":
            return numerals.digits(int(node.number.real), self.builtin)
        return self.number(node.value.real.flat[0] if kind == "float" else node.value.flat[0])

    def spell(self, node: Node, operands: Sequence[Phrase]) -> Phrase:
        """The node's text, given that of its `operands(node)`."""
        operator = node.operator
        if operator.kind == "leaf":
            return Phrase(node.name) if node.op == "input" else self.constant(node.value)
        if idiom := self._idiom(node):
            arguments = [nested_lists([x.text for x in operands], idiom.nesting), *idiom.keywords]
            return Phrase(f"{self.qualified(idiom.function)}({', '.join(arguments)})")
        if operator.kind == "layout":
            return self.layout(node, operands)
        if operator.kind == "reduction":
            return self.reduction(node, operands[0])
        if node.attr("scalar") or scalars.is_infix(node):
            return self._between_scalars(node, operands)
        if operator.commutative and commutes(operator, node.args[0].dtype):
            operands = in_reading_order(operator.symbol, operands)
        if node.op == "astype":
            return Phrase(f"{operands[0].at_least(ATOM)}.astype({self.dtype(node.dtype)})")
        if node.op in ("power", "square"):
            return self.power(node, operands)
        if operator.special and node.dtype == np.float16:  # a rule made it, and SciPy has no such loop
            return Phrase(f"{self.applied(node, operands).text}.astype({self.dtype(node.dtype)})")
        # With a number beside it, `^` looks like a power.
        looks_like_power = operator.symbol == "^" and any(x.is_number for x in operands)
        if not operator.symbol or looks_like_power or self._needs_ufunc(node):
            return self.applied(node, operands)
        if len(operands) == 1:
            return Phrase(operator.symbol + operands[0].at_least(POWER), UNARY)
        return infix(operands[0], operator.symbol, operands[1])

    def applied(self, node: Node, operands: Sequence[Phrase], *keywords: str) -> Phrase:
        """The node as a call, with its attributes as keywords."""
        texts = [operand.text for operand in operands]
        if node in self.shared_calls:
            return Phrase(f"{texts[0]}[{node.attr('item')}]")
        if node.attr("function") == "operator.getitem" and (
            key := _TUPLE_KEY.fullmatch(node.attr("arguments"))
        ):
            return Phrase(f"{operands[0].at_least(ATOM)}[{spell_arguments(key[1], texts)}]")
        if node.operator.is_call:
            call = (
                f"{self.qualified(node.attr('function'))}({spell_arguments(node.attr('arguments'), texts)})"
            )
            return Phrase(call if node.attr("item") is None else f"{call}[{node.attr('item')}]")
        if "keepdims" in node.operator.attributes:
            texts += reduction_keywords(node)
        elif not node.operator.symbol:  # the attributes of `+` and `**` are not NumPy's
            attrs = {key: string_text(x) if isinstance(x, str) else str(x) for key, x in node.attrs}
            texts = [attrs.pop("subscripts"), *texts] if "subscripts" in attrs else texts
            texts += [f"{key}={value}" for key, value in attrs.items()]
        return Phrase(f"{self.function(node)}({', '.join([*texts, *keywords])})")

    def power(self, node: Node, operands: Sequence[Phrase]) -> Phrase:
        """`power` and `square`: with `**` wherever NumPy takes that to mean the same."""
        written = self.operands(node)
        if node.op == "square":
            exponent, is_same = Phrase("2"), written == node.args
        else:
            has_shortcut = (
                isinstance(written[1], Phrase) and node.args[1].number in scalars.EXPONENTS.values()
            )
            exponent, is_same = operands[1], not has_shortcut
        is_same = is_same and not self._needs_ufunc(node)
        return infix(operands[0], "**", exponent) if is_same else self.applied(node, operands)

    def _needs_ufunc(self, node: Node) -> bool:
        """Whether Python's operator might meet only scalars, and so miss bits that are promised."""
        if node in self.may_round_differently or not scalars.differs_between_scalars(node):
            return False
        return not any(map(self.is_array, node.args))

    def is_array(self, node: Node) -> bool:
        """Whether the node's text is sure to give an array, and not a scalar."""
        return scalars.form_of(node) is scalars.Form.ARRAY

    def as_scalar(self, node: Node, phrase: Phrase) -> Phrase:
        """The node's text, made to give a scalar if it has no axes."""
        is_scalar = scalars.form_of(node) is scalars.Form.SCALAR
        return phrase if is_scalar else Phrase(f"{phrase.at_least(ATOM)}[()]")

    def _between_scalars(self, node: Node, operands: Sequence[Phrase]) -> Phrase:
        """Python's operator, on operands in the forms that the node was written for."""
        if node not in self.may_round_differently:
            passed = node.attr(scalars.INFIX, (False, False))
            operands = [
                phrase if is_passed else self.as_scalar(arg, phrase)
                for arg, phrase, is_passed in zip(node.args, operands, passed, strict=False)
            ]
        if node.op == "absolute":
            return Phrase(f"{self.python_abs()}({operands[0].text})")
        if node.op in scalars.EXPONENTS:
            return infix(operands[0], "**", Phrase(str(scalars.EXPONENTS[node.op])))
        return infix(operands[0], node.operator.symbol, operands[1])

    def reduction(self, node: Node, operand: Phrase) -> Phrase:
        return self.applied(node, [operand])

    def layout(self, node: Node, operands: Sequence[Phrase]) -> Phrase:
        """A view, a join or a filled array."""
        if linalg.is_eye(node):
            dtype = [f"dtype={self.dtype(node.dtype)}"] * (node.dtype != FLOAT64)
            return self.call("eye", *self.shape(node.args[0].attr("shape")), *dtype)
        if is_filled(node):
            return self._filled(node, operands)
        first, texts = operands[0], [operand.text for operand in operands]
        match node.op:
            case "broadcast_to":
                return self.call(node.op, first.text, tuple_text(self.shape(node.attr("shape"))))
            case "broadcast_like":
                return Phrase(f"{self.call('broadcast_arrays', *texts).text}[0]")
            case "reshape":
                return Phrase(
                    f"{first.at_least(ATOM)}.reshape({', '.join(self.shape(node.attr('shape'))) or ()})"
                )
            case "transpose":
                return self._transposed(node, first)
            case "getitem":
                return Phrase(f"{first.at_least(ATOM)}[{_index_text(node)}]")
            case "concatenate":
                axis = [f"axis={node.attr('axis')}"] * bool(node.attr("axis"))
                return self.call(node.op, f"[{', '.join(texts)}]", *axis)
            case "diagonal" if not node.attrs:
                return self.call("diag", first.text)
            case "size":
                axis = [str(node.attr("axis"))] * (node.attr("axis") is not None)
                return self.call("int64", self.call("size", first.text, *axis).text)
        return self.applied(node, operands)

    def _transposed(self, node: Node, operand: Phrase) -> Phrase:
        axes, rank = node.attr("axes"), len(node.shape) if shapes.has_rank(node.shape) else -1
        if axes is None or (rank >= 0 and axes == tuple(reversed(range(rank)))):
            return Phrase(f"{operand.at_least(ATOM)}.T")
        if axes == (*range(rank - 2), rank - 1, rank - 2):
            return Phrase(f"{operand.at_least(ATOM)}.mT")
        return self.call("transpose", operand.text, tuple_text(axes))

    def _filled(self, node: Node, operands: Sequence[Phrase]) -> Phrase:
        """`zeros`, `ones` or `full`, or their `_like` forms, with a dtype only where it is not implied."""
        is_literal = node.args[0].number is not None
        value = self.number(node.args[0].value.flat[0]).text if is_literal else operands[0].text
        if node.op == "broadcast_like":
            suffix, shape, implied = "_like", operands[-1].text, node.args[1].dtype
        else:
            extents = self.shape(node.attr("shape"))
            suffix, shape = "", extents[0] if len(extents) == 1 else tuple_text(extents)
            implied = FLOAT64 if is_literal else node.dtype
        dtype = [self.dtype(node.dtype)] * (node.dtype != implied)
        if stem := _FILLS.get(value):
            return self.call(stem + suffix, shape, *dtype)
        return self.call("full" + suffix, shape, value, *dtype)


def _widens_complex(node: Node) -> bool:
    """Whether an operand that may have one element is cast from a narrower complex dtype."""
    casts = (x for x in node.args if x.op == "astype" and x.shape and shapes.may_have_one_element(x.shape))
    return any(x.args[0].dtype.kind == "c" for x in casts)


def _negated(number: Phrase) -> Phrase:
    """`-1/3` needs no brackets, but `-(7//2)` does."""
    if number.binding == PRODUCT and not re.search("//|%", number.text):
        return Phrase(f"-{number.text}", PRODUCT)
    return Phrase(f"-{number.at_least(POWER)}", UNARY)


def is_filled(node: Node) -> bool:
    """Whether it broadcasts a scalar, which makes a new array as `full` does, and no view."""
    return node.op in ("broadcast_to", "broadcast_like") and not node.args[0].shape


def entry_text(entry: shapes.IndexEntry) -> str:
    """One entry of an index, such as `1:-1` or `None`."""
    if not isinstance(entry, tuple):
        return str(entry)
    return ":".join("" if bound is None else str(bound) for bound in entry).removesuffix(":")


def _index_text(node: Node) -> str:
    entries = list(map(entry_text, node.attr("index")))
    while shapes.has_rank(node.args[0].shape) and len(entries) > 1 and entries[-1] == ":":
        entries.pop()
    return ", ".join(entries) or "()"


@functools.cache
def _dtype_name(dtype: DType) -> str:
    return dtype.name
