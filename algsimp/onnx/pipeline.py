"""The passes over a model, in order."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike

from algsimp.budget import Budget, as_budget
from algsimp.ir.errors import AlgsimpError
from algsimp.onnx import files
from algsimp.onnx.check import compare
from algsimp.onnx.graph import convert, kinds
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.passes.context import Context
from algsimp.onnx.passes.depthwise import make_depthwise
from algsimp.onnx.passes.layers import History
from algsimp.onnx.passes.layout import cancel_views
from algsimp.onnx.passes.regions import Regions
from algsimp.onnx.passes.scales import fold_scales
from algsimp.onnx.passes.scatters import chain_scatters
from algsimp.onnx.passes.tidy import Tidier, merge_initializers
from algsimp.onnx.report import Report, Totals
from algsimp.options import Options, Rules
from algsimp.rewrite.rulebook.ruleset import RuleSet

Progress = Callable[[str], object]

_ROUNDS = 3
"""The most times that the passes run. One pass can open the way for another; they stop when none edits."""


def simplify(
    model: onnx.ModelProto,
    *,
    mode: str = "safe",
    depthwise: bool = False,
    rules: Rules | None = None,
    budget: Budget | str | None = None,
) -> onnx.ModelProto:
    """A new model that computes the same outputs with less arithmetic. `model` is left as it is.

    `mode`, `rules` and `budget` are those of `algsimp.simplify`. With `depthwise`, a per-channel Mul then Add
    on images becomes a depthwise Conv.
    """
    return simplify_with_report(model, mode=mode, depthwise=depthwise, rules=rules, budget=budget)[0]


def simplify_with_report(
    model: onnx.ModelProto,
    *,
    mode: str = "safe",
    depthwise: bool = False,
    rules: Rules | None = None,
    budget: Budget | str | None = None,
) -> tuple[onnx.ModelProto, Report]:
    """`simplify`, and the costs and conditions of its answer."""
    if not isinstance(model, onnx.ModelProto):
        raise AlgsimpError(
            f"expected an onnx.ModelProto, not {type(model).__name__}; for a path, use simplify_file"
        )
    options, graph = Options(mode, rules, budget=as_budget(budget)), convert.unpack(model)
    report = _run(graph, model, options, depthwise, lambda stage: None)
    return convert.pack(graph, model), report


def simplify_file(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    mode: str = "safe",
    depthwise: bool = False,
    rules: Rules | None = None,
    budget: Budget | str | None = None,
    check: bool | Mapping[str, ArrayLike] = False,
    tolerance: float | None = None,
    progress: Progress = lambda stage: None,
) -> Report:
    """`simplify` from file to file, reading external data one tensor at a time.

    `check` compares both models in ONNX Runtime before `target` is written, on the inputs that it holds and
    generated ones for the rest. `progress` is told the name of each stage.
    """
    options = Options(mode, rules, budget=as_budget(budget))
    if tolerance is not None and not tolerance >= 0:
        raise AlgsimpError(f"the tolerance must be a number that is not negative, not {tolerance}")
    source, target = Path(source), Path(target).resolve()
    progress("reading")
    proto, model = files.load(source)
    data = files.data_files(model)
    size = files.total_size([source, *data])
    with files.staged(target, protected=data) as draft:
        report = _run(model, proto, options, depthwise, progress)
        progress("writing")
        files.save(model, proto, draft, target, external=bool(data))
        report.before.file_bytes, report.after.file_bytes = size, files.total_size(draft.parent.iterdir())
        del proto, model
        if check is not False:
            progress("checking")
            report.checks = compare(source, draft, {} if check is True else check, tolerance)
    return report


def _run(
    model: ir.Model, proto: onnx.ModelProto, options: Options, depthwise: bool, progress: Progress
) -> Report:
    """Runs every pass on `model`, in place. `proto` is the model as it was read."""
    editor = Editor(model)
    tidier, regions = Tidier(editor), Regions(editor, options)
    before, after = Totals(nodes=len(list(editor.nodes()))), Totals()
    context_at = functools.lru_cache(maxsize=1)(lambda edits: Context(editor))

    def run(stage: str, edit: Callable[[Context], None]) -> bool:
        """Runs one pass and tidies after it. Returns whether it changed the model."""
        progress(stage)
        edits = editor.edits
        edit(context_at(edits))
        if is_changed := editor.edits != edits:
            tidier.sweep()
        return is_changed

    steps, regroups = RuleSet.of(options.rules).steps, options.mode != "exact"
    passes: dict[str, Callable[[Context], None]] = {}
    if "simplify_layout" in steps:
        passes["moving transposes"] = lambda context: cancel_views(editor, context.layout_bound)
    if regroups and "collect_terms" in steps:
        passes["chaining scatters"] = lambda context: chain_scatters(editor, context.pinned)
    if regroups and "order_contractions" in steps:
        passes["folding scales"] = functools.partial(fold_scales, editor, History())
    passes["simplifying arithmetic"] = regions.simplify

    progress("folding constants")
    tidier.sweep(functools.partial(before.count, editor))
    if editor.opset >= kinds.BROADCASTS_FROM:
        for _ in range(_ROUNDS):
            if not sum(run(*stage) for stage in passes.items()):
                break
        if depthwise and run("making convolutions", lambda c: make_depthwise(editor, c.fused | c.pinned)):
            run("moving transposes", lambda context: cancel_views(editor, context.layout_bound))
    progress("merging initializers")
    if merge_initializers(editor):
        tidier.sweep()
    for node in editor.nodes():
        after.count(editor, node)
    convert.finish(editor, proto)
    after.nodes = len(list(editor.nodes()))
    return Report(before, after, tuple(editor.conditions))
