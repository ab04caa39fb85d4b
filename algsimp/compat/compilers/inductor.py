"""The `torch.compile` backend: Inductor, with one more pass over the joint forward and backward graph."""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor import config, list_mode_options
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx.experimental.proxy_tensor import make_fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import CheckpointPolicy

import algsimp
from algsimp.compat.compilers.aten_reader import read_graph
from algsimp.compat.compilers.fx_nodes import (
    is_backward,
    is_view,
    readers_of_updated,
    returned_storages,
    size_hint,
    storage,
)
from algsimp.compat.compilers.inductor_sharing import store_repeated_values
from algsimp.compat.compilers.regions import Region, plan
from algsimp.compat.compilers.settings import Settings
from algsimp.compat.compilers.writer import traced_outputs
from algsimp.ir.errors import AlgsimpError
from algsimp.rewrite.rulebook.ruleset import RuleSet

_GraphPass = Callable[[fx.Graph], object]
_OWN_OPTIONS = tuple(inspect.signature(Settings.of).parameters)
_INHERITED = ("custom", "nn_module_stack", "partitioner_tag", "seq_nr", "stack_trace")
"""What a new node takes from the one that it replaces: its place in the model and in the graph."""


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[torch.Tensor | torch.SymInt],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., object]:
    """Compiles a graph that Dynamo captured.

    Args:
        mode: One of `torch.compile`'s own modes, such as "max-autotune".
        options: algsimp's `mode`, `rules`, `budget` and `report`. Any others are Inductor's.
    """
    others = {name.replace("-", "_"): value for name, value in (options or {}).items()}
    settings = Settings.of(**{name: others.pop(name) for name in _OWN_OPTIONS if name in others})
    if unknown := others.keys() - config.get_config_copy().keys():
        raise AlgsimpError(
            f"{min(unknown)} is neither an option of Inductor's nor one of {', '.join(_OWN_OPTIONS)}"
        )
    patches = {**(list_mode_options(mode) if mode else {}), **others}
    earlier = patches.get("joint_custom_post_pass", config.joint_custom_post_pass)
    patches["joint_custom_post_pass"] = _Pass(settings, earlier)
    compiled: Callable[..., object] = compile_fx(module, example_inputs, config_patches=patches)
    return compiled


class _Pass(CustomGraphPass):  # type: ignore[misc]
    """algsimp's pass. It runs after Inductor's patterns, so that attention has already become one call."""

    def __init__(
        self, settings: Settings, earlier: _GraphPass | list[_GraphPass] | tuple[_GraphPass, ...] | None
    ) -> None:
        self._settings = settings
        self._earlier = list(earlier) if isinstance(earlier, list | tuple) else [earlier] if earlier else []

    def __call__(self, graph: fx.Graph) -> None:
        for users_pass in self._earlier:
            users_pass(graph)
        if not _is_subgraph(graph):
            simplify_graph(graph, self._settings)

    def uuid(self) -> bytes | None:
        """The pass's key in Inductor's caches.

        None turns caching off: a cached graph would skip the user's own passes and `report`.
        """
        if self._earlier or self._settings.report:
            return None
        options, rules = self._settings.options, RuleSet.of(self._settings.options.rules)
        texts = [*rules.definitions, *[rule.text for rule in rules.rules], *sorted(rules.steps)]
        choices = options.mode, options.budget, texts, torch.backends.mkldnn.matmul.fp32_precision
        return hashlib.sha256(_source_digest() + repr(choices).encode()).digest()

    def __deepcopy__(self, memo: object) -> _Pass:
        return self  # Inductor copies its configuration, and `report` must stay the user's own object


def _is_subgraph(graph: fx.Graph) -> bool:
    """Whether it is the body of a branch, a loop or an attention score, whose results may feed a step.

    AOTAutograd describes the outputs of the whole graph only.
    """
    return "desc" not in graph.output_node().meta


@functools.cache
def _source_digest() -> bytes:
    """A hash of algsimp's code, so that another version does not get this one's cached graphs."""
    files = sorted(Path(algsimp.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def simplify_graph(graph: fx.Graph, settings: Settings) -> None:
    """Replaces each region of an ATen graph that has a better form, and marks the values to store."""
    stable_topological_sort(graph)  # Inductor's patterns leave it out of order
    is_training = any(map(is_backward, graph.nodes))
    returned = returned_storages(graph) if is_training else set()
    replaced = False
    for region in plan(read_graph(graph), settings).regions:
        if region.makes_products_of_sums and _rounds_products_coarsely(region):
            continue
        try:
            traced = _trace(region, returned)
        except AlgsimpError:  # PyTorch lacks one of the new operators
            continue
        _splice(graph, region, traced)
        settings.report_change(region.answer)
        replaced = True
    if replaced:
        graph.eliminate_dead_code()
    store_repeated_values(graph)
    if is_training:
        _save_reads_of_updated(graph)


def _save_reads_of_updated(graph: fx.Graph) -> None:
    """Keeps the backward graph from computing a value again from an input that has since been updated."""
    for node in readers_of_updated(graph):
        if isinstance(node.meta.get("val"), torch.Tensor) and not is_view(node):
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)


def _rounds_products_coarsely(region: Region[fx.Node]) -> bool:
    """Whether the user has allowed TensorFloat-32 or bfloat16 for the region's matrix products."""
    library = torch.backends.cuda if region.inputs[0].meta["val"].is_cuda else torch.backends.mkldnn
    is_allowed = library.matmul.fp32_precision not in ("none", "ieee")
    return is_allowed and any(node.dtype == np.float32 for node in region.answer.program.nodes())


def _trace(region: Region[fx.Node], returned: Container[Hashable]) -> fx.Graph:
    """The region's new program, in the operations that Inductor takes at this stage.

    An output whose storage is in `returned` gets a copy if other outputs are computed from it. Otherwise it
    might be saved for the backward pass, which would fail once the caller had changed it in place.
    """
    program, tensors = region.answer.program, [node.meta["val"] for node in region.inputs]
    operands = {arg for node in program.nodes() for arg in node.args}

    def outputs(*tracers: torch.Tensor) -> list[torch.Tensor]:
        results: list[torch.Tensor] = []
        new = zip(program.outputs, traced_outputs(program, tracers), strict=True)
        for old, (node, tensor) in zip(region.outputs, new, strict=True):
            may_be_saved = node in operands and not is_backward(old) and storage(old) in returned
            is_shared = any(_share_memory(tensor, other) for other in (*tracers, *results))
            results.append(_laid_out_as(tensor, old.meta["val"], must_copy=is_shared or may_be_saved))
        return results

    no_autocast = torch.autocast(tensors[0].device.type, enabled=False)
    with tensors[0].fake_mode, enable_python_dispatcher(), torch.no_grad(), no_autocast:
        return make_fx(outputs, select_decomp_table())(*[tensor.detach() for tensor in tensors]).graph


def _share_memory(one: torch.Tensor, other: torch.Tensor) -> bool:
    return bool(StorageWeakRef(one.untyped_storage()) == StorageWeakRef(other.untyped_storage()))


def _laid_out_as(tensor: torch.Tensor, original: torch.Tensor, must_copy: bool) -> torch.Tensor:
    """The tensor with the original's order of axes in memory.

    It is copied only if need be, since Inductor does not remove a needless copy that it returns.
    """
    strides = list(map(size_hint, original.stride()))
    order = sorted(range(original.ndim), key=lambda axis: -strides[axis])
    ordered = tensor.permute(order)
    if ordered.is_contiguous() and not must_copy:
        return tensor
    copy = ordered.clone(memory_format=torch.contiguous_format)
    return copy.permute([order.index(axis) for axis in range(original.ndim)])


def _splice(graph: fx.Graph, region: Region[fx.Node], traced: fx.Graph) -> None:
    """Puts each output's new operations where its old one stands, and redirects its users."""
    copies = dict(zip(traced.find_nodes(op="placeholder"), region.inputs, strict=True))
    remaining = (node for node in traced.nodes if node.op != "placeholder")
    for old, new in zip(region.outputs, traced.output_node().args[0], strict=True):
        with graph.inserting_before(old):
            while new not in copies:
                node = next(remaining)
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].meta.update({key: old.meta[key] for key in _INHERITED if key in old.meta})
        old.replace_all_uses_with(copies[new])
