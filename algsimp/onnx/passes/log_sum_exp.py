"""Replaces Log of ReduceSum of Exp by ReduceLogSumExp, which the search would spell in seven nodes."""

from __future__ import annotations

import onnx_ir as ir

from algsimp.onnx.graph import kinds
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import attribute, operands


def fuse_log_sum_exp(editor: Editor, pinned: set[ir.Node]) -> None:
    for log in editor.nodes():
        chain = [log]
        for op in ("ReduceSum", "Exp") if editor.op(log) == "Log" and log not in pinned else ():
            source = editor.source(value := operands(chain[-1])[0], log)
            if source is None or source.op_type != op or not editor.has_one_reader(value):
                break
            chain.append(source)
        if len(chain) < 3 or (axes := editor.integers(chain[1], "axes", 1, [])) is None:
            continue
        x, keepdims = operands(chain[2]), attribute(chain[1], "keepdims", 1)
        if attribute(chain[1], "noop_with_empty_axes"):
            continue
        if editor.opset >= kinds.REDUCE_OPERAND_FROM:
            result = editor.add("ReduceLogSumExp", [*x, *operands(chain[1])[1:]], log, keepdims=keepdims)
        else:
            result = editor.add("ReduceLogSumExp", x, log, keepdims=keepdims, axes=axes or None)
        editor.replace(log.outputs[0], result)
