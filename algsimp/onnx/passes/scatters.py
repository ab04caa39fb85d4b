"""A sum of scatter-adds into zeros becomes one chain of scatter-adds."""

from __future__ import annotations

import onnx_ir as ir

from algsimp.onnx.graph import tensors
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import attribute, fill_of, operands

_LARGEST_ZEROS = 1 << 26
"""Elements. A larger constant is not read to see whether it is all zeros."""


def chain_scatters(editor: Editor, excluded: set[ir.Node]) -> None:
    """Rewrites each such sum whose nodes are not in `excluded`."""
    inner: set[ir.Node] = set()
    for node in reversed(list(editor.nodes())):
        if editor.op(node) not in ("Add", "Sum") or node in excluded or node in inner:
            continue
        chains, others, stack = [], [], operands(node)[::-1]
        while stack:
            term = stack.pop()
            source = editor.source(term, node) if editor.has_one_reader(term) else None
            if source is not None and source.op_type in ("Add", "Sum") and source not in excluded:
                inner.add(source)
                stack += operands(source)[::-1]
            elif editor.shapes[term] == editor.shapes[node.outputs[0]] and (
                chain := _scatters(editor, term, node)
            ):
                chains.append(chain)
            else:
                others.append(term)
        # Taking the scatters out from between several other terms would regroup those.
        if len(chains) < 2 or len(others) > 1:
            continue
        total = chains[0][-1].outputs[0]
        for scatter in [scatter for chain in chains[1:] for scatter in chain]:
            total = editor.insert(
                ir.node(scatter.op_type, [total, *scatter.inputs[1:]], scatter.attributes), node
            )
        editor.replace(node.outputs[0], editor.add("Add", [total, *others], node) if others else total)


def _scatters(editor: Editor, value: ir.Value, reader: ir.Node) -> list[ir.Node]:
    """The scatter-adds, first to last, that make `value` from zeros and serve nothing else."""
    chain = []
    while (node := editor.source(value, reader)) is not None and editor.has_one_reader(value):
        if node.op_type not in ("ScatterND", "ScatterElements") or attribute(node, "reduction") != "add":
            break
        chain.append(node)
        value = operands(node)[0]
    return chain[::-1] if chain and _is_zero(editor, value) else []


def _is_zero(editor: Editor, value: ir.Value) -> bool:
    source = value.producer()
    if source is not None and editor.op(source) == "ConstantOfShape":
        return not fill_of(source).any()
    if source is not None and editor.op(source) == "Expand":
        value = operands(source)[0]
    array = editor.array(value, _LARGEST_ZEROS)
    return array is not None and not tensors.core(array).any()
