"""What `simplify` returns."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import textwrap
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from numpy.linalg import LinAlgError

from algsimp import migration
from algsimp.analysis.missing import union
from algsimp.answer import Answer, is_huge
from algsimp.contract.lowering import lowered
from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError, needs_extra, reworded
from algsimp.ir.node import Node, walk
from algsimp.ir.printer import name_all_work, name_if_shorter
from algsimp.ir.program import Program, Spec
from algsimp.ir.scalars import differs_between_scalars, is_infix
from algsimp.ir.spelling.wording import Wording
from algsimp.options import Cost, Options
from algsimp.pickling import Reduced, reduced
from algsimp.read.origin import Origin
from algsimp.read.text.reader import Reading
from algsimp.rewrite.passes.search import search
from algsimp.rewrite.rulebook.rule import Rule
from algsimp.rewrite.rulebook.ruleset import STABLE, RuleSet
from algsimp.write.matrices import Distinct, packed_program, packed_values
from algsimp.write.readable.constants import with_short_constants
from algsimp.write.readable.text import answer_text

if TYPE_CHECKING:
    from onnx import ModelProto

    from algsimp.calls.caller import Caller, Read


class Result:
    """A simplified program: print it, write it out, or call it with arrays, by position or by name."""

    def __init__(
        self,
        answer: Answer,
        options: Options,
        origin: Origin,
        call_cost: Cost = "kernel",
        noted: Wording | Reading | None = None,
    ) -> None:
        if isinstance(answer, migration.ReleasedRecord):
            answer, options, origin = migration.result_parts(answer, options, origin)
        self.answer, self.options = answer, options
        self._origin, self._call_cost, self._packing = origin, call_cost, origin.packing
        self._noted = noted
        self._caller: Caller | None = None

    @functools.cached_property
    def program(self) -> Program:
        return self._presented(self.answer.program)

    @functools.cached_property
    def original(self) -> Program:
        return self._whole(self.answer.original)

    def _whole(self, program: Program) -> Program:
        return program if self._packing is None else packed_program(program, self._packing)

    def _presented(self, program: Program) -> Program:
        is_exact = self.options.mode == "exact"
        return self._whole(program if is_exact else with_short_constants(program, self.answer.original))

    @functools.cached_property
    def _wording(self) -> Wording:
        return self._origin.wording(self.answer.original, self._noted)

    @property
    def conditions(self) -> tuple[str, ...]:
        """What the text and the source assume. Calls assume nothing."""
        return self.answer.conditions

    @property
    def cost_before(self) -> float:
        return self.answer.cost_before

    @property
    def cost_after(self) -> float:
        return self.answer.cost_after

    def __call__(self, /, *args: object, **named: object) -> Any:
        """Runs fused kernels, which are compiled on first use. Any shapes, dtypes and values will do."""
        caller = self._caller or self._first_caller()
        if named:
            args = caller.bind(args, named)
        try:
            outputs = caller.latest.fast(*args)
            if outputs is NotImplemented:
                outputs = caller(*args)
        except (AlgsimpError, LinAlgError):
            raise
        except (IndexError, ValueError) as error:  # NumPy's, where only the call shows an extent or a sign
            raise reworded(error, f"the program cannot run on these arguments: {error}") from error
        if self._packing is not None:
            return self._pack(outputs)
        keys = self.answer.original.output_names
        return dict(zip(keys, outputs, strict=True)) if keys else outputs

    def _first_caller(self) -> Caller:
        from algsimp.calls.caller import Caller

        options = dataclasses.replace(self.options, cost=self._call_cost)
        answer = self.answer
        read: Read = self._origin.read_again
        if (packing := self._packing) is not None:
            flags = [shape is not None for shape in packing.shapes for _ in range(math.prod(shape or ()))]
            distinct = Distinct(self._origin.graph.expressions, flags)
            self._pack = distinct.before(functools.partial(packed_values, packing=packing))
            answer, read = _with_distinct_outputs(answer, read, distinct)
        serves_calls = answer.guard or (options.mode == "fast" and is_huge(answer.original))
        self._caller = Caller(read, answer.original, options, answer if serves_calls else None)
        return self._caller

    def __str__(self) -> str:
        """Program text that `simplify` reads back."""
        return self._text(self._with_definitions())

    def __repr__(self) -> str:
        return "\n".join([*(f"# assumes {condition}" for condition in self.conditions), str(self)])

    def _with_definitions(self) -> Program:
        return self._presented(self.answer.with_definitions) if self.answer.with_definitions else self.program

    def _text(self, program: Program, *, typed: bool = False) -> str:
        sharing = name_if_shorter if self.options.cost == "size" else name_all_work
        exact = self.options.mode == "exact"
        return answer_text(program, self._wording, exact=exact, typed=typed, sharing=sharing)

    def source(self) -> str:
        """A stand-alone NumPy module that defines `simplified`. It refuses other shapes and dtypes."""
        from algsimp.write.source.module import numpy_source

        result = self._for_unequal_shapes()
        return numpy_source(
            result.program,
            result.conditions,
            exact=self.options.mode == "exact",
            original=result.answer.original,
            wording=result._origin.wording(result.answer.original, result._noted, with_forms=False),
        )

    def _for_unequal_shapes(self) -> Result:
        """The result to write source from, simplified again with a shape for each input if need be.

        Undeclared inputs share one shape, but those of `A @ x`, `sum(a*x)` or `x + 1, 2*y` cannot be
        broadcast to one. Nor can a scalar whose power must have NumPy's bits.
        """
        from algsimp.write.source.arguments import is_pointwise

        original = self.answer.original
        apart = {
            name: Spec(f"...{name}", spec.dtype, spec.range)
            for name, spec in original.inputs.items()
            if spec.shape == shapes.UNKNOWN
        }
        must_part = len(apart) > 1 and (
            not is_pointwise(original.nodes()) or _reads_unevenly(self.original, apart)
        )
        if must_part or (apart and any(map(differs_between_scalars, original.nodes()))):
            with contextlib.suppress(AlgsimpError):  # it needs them equal, which the source then checks
                program = self._origin.read_again({**original.inputs, **apart}, {})
                if must_part or any(map(is_infix, lowered(program, self.options.mode).nodes())):
                    answer = search(program, self.options, with_guard=False)
                    return Result(answer, self.options, self._origin)
        return self

    def explain(self, *, steps: bool = False) -> str:
        """The typed program before and after, what each costs, and how the search went.

        With `steps`, also the chain of rewrites from one to the other, for which the search runs again.
        """
        from algsimp.write.report import explanation

        texts = [self._text(x, typed=True) for x in (self.original, self._with_definitions())]
        text = explanation(self.answer, self.options.mode, texts)
        if not steps:
            return text
        from algsimp.research.derivations.derivation import derive

        return f"{text}\n\nSteps\n{textwrap.indent(str(derive(self)), '  ')}"

    def to_sympy(self) -> Any:
        """An expression, a list, a dict or a matrix, over the symbols that came in."""
        from algsimp.write.sympy.results import like_source

        return like_source(lowered(self._as_mathematics.program), self._origin)

    @functools.cached_property
    def _as_mathematics(self) -> Answer:
        """The answer without the stable forms that choose between values, such as a shift by the maximum.

        They only serve rounding, and in SymPy they would hide the formula.
        """
        rules, used = RuleSet.of(self.options.rules), set(self.answer.rules_used)
        if not any(_only_serves_rounding(rule) for rule in rules.rules if rule.name in used):
            return self.answer
        rest = tuple(rule for rule in rules.rules if not _only_serves_rounding(rule))
        options = dataclasses.replace(self.options, rules=dataclasses.replace(rules, rules=rest))
        return search(self.answer.original, options, with_guard=False)

    def _repr_latex_(self) -> str | None:
        """The answer as LaTeX, for notebooks. None, for the text, if it is too long or SymPy lacks it."""
        from algsimp.write.sympy.results import fits_a_page, latex

        if not fits_a_page(self.answer.program.outputs):
            return None
        with contextlib.suppress(AlgsimpError):
            return latex(self.to_sympy(), self._as_mathematics.conditions)
        return None

    def to_onnx(self) -> ModelProto:
        """The program as an ONNX model."""
        with needs_extra("onnx"):
            from algsimp.write.onnx.model import to_onnx

        return to_onnx(lowered(self.program))

    def __reduce__(self) -> Reduced:
        answer = dataclasses.replace(self.answer, guard=None)  # a call searches again, and gets its own
        return reduced(
            "Result",
            answer=answer,
            options=self.options,
            origin=self._origin,
            call_cost=self._call_cost,
            noted=self._noted if isinstance(self._noted, Wording) else None,  # text can be read again
        )


def _with_distinct_outputs(answer: Answer, read: Read, distinct: Distinct) -> tuple[Answer, Read]:
    """The answer and the reader of a matrix, with each of its repeated entries once."""

    def chosen(program: Program) -> Program:
        return program.with_outputs(distinct.chosen(program.outputs))

    guard = answer.guard and dataclasses.replace(answer.guard, fallback=chosen(answer.guard.fallback))
    fewer = dataclasses.replace(
        answer, original=chosen(answer.original), program=chosen(answer.program), guard=guard
    )
    return fewer, lambda inputs, numbers: chosen(read(inputs, numbers))


def _reads_unevenly(program: Program, names: Collection[str]) -> bool:
    """Whether some output reads some of these inputs, and lacks another that the program reads."""
    reads: dict[Node, int] = {}
    bits = {name: 1 << k for k, name in enumerate(names)}
    for node in program.nodes():
        reads[node] = (
            bits.get(node.name, 0) if node.op == "input" else union(map(reads.__getitem__, node.args))
        )
    return len({reads[node] for node in program.outputs} - {0}) > 1


def _only_serves_rounding(rule: Rule) -> bool:
    """Whether it is a stable rule that brings in a choice between values."""
    new = set(walk([rule.right])).difference(rule.left_parts) if rule.family == STABLE else ()
    return any(node.operator.selects for node in new)
