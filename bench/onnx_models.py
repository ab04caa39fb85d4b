"""algsimp beside onnxslim and onnxsim on four real models. Prints a Markdown table.

    python bench/onnx_models.py [MODEL ...] [--repeats N]

Three of the models are downloaded from the Hugging Face hub, about 480 MB in all.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

HUB_FILES = {
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "Kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
}
MODELS = ("DenseNet", *HUB_FILES)
TOOLS = {
    "algsimp": ("algsimp.onnx", "simplify"),
    "onnxslim": ("onnxslim", "slim"),
    "onnxsim": ("onnxsim", "simplify"),
}
FUSIONS = {"norm": "LayerNormalization", "GELU": "Gelu", "FusedMatMul": "FusedMatMul"}
"""The endings of the names of ONNX Runtime's fused operators."""


def locate(name: str) -> Path:
    if name == "DenseNet":
        return Path(onnx.__file__).parent / "backend/test/data/light/light_densenet121.onnx"
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(*HUB_FILES[name]))


def sample_inputs(name: str) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    tokens = random.integers(1, 100, (1, {"Piper": 60, "Kokoro": 12}.get(name, 128)))
    return {
        "DenseNet": {"data_0": random.random((1, 3, 224, 224), np.float32)},
        "Piper": {
            "input": tokens,
            "input_lengths": np.array([60]),
            "scales": np.array([0, 1, 0], np.float32),
        },
        "Kokoro": {
            "input_ids": tokens,
            "style": random.normal(0, 0.1, (1, 256)).astype(np.float32),
            "speed": np.ones(1, np.float32),
        },
        "MiniLM": {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens},
    }[name]


def run_tool(tool: str, source: Path, target: Path) -> float:
    """Processor seconds to import the tool and simplify a loaded model."""
    model = onnx.load(source)
    start = time.process_time()
    module, function = TOOLS[tool]
    result = getattr(importlib.import_module(module), function)(model)
    seconds = time.process_time() - start
    onnx.save(result[0] if isinstance(result, tuple) else result, target)
    return seconds


def in_fresh_process(tool: str, source: Path, target: Path) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run_tool, tool, source, target).result()


def open_session(path: Path, optimised: Path | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if optimised:
        options.optimized_model_filepath = str(optimised)
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def operators(path: Path) -> Counter[str]:
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def rows(name: str, folder: Path, repeats: int) -> list[list[str]]:
    from algsimp.onnx.graph.kinds import ARITHMETIC_COST  # not above, or our import would go untimed

    paths = {"original": locate(name)} | {tool: folder / f"{tool}.onnx" for tool in TOOLS}
    seconds = {
        tool: min(in_fresh_process(tool, paths["original"], paths[tool]) for _ in range(repeats))
        for tool in TOOLS
    }
    feeds, sessions, fused = sample_inputs(name), {}, {}
    for tool, path in paths.items():
        sessions[tool] = open_session(path, folder / "optimised.onnx")
        counts = operators(folder / "optimised.onnx")
        fused[tool] = [sum(n for op, n in counts.items() if op.endswith(end)) for end in FUSIONS.values()]
    outputs = {tool: session.run(None, feeds)[0] for tool, session in sessions.items()}
    times: dict[str, list[float]] = {tool: [] for tool in paths}
    for _ in range(repeats * (3 if name == "Kokoro" else 15)):
        for tool, session in sessions.items():  # in turns, so that all meet the same noise
            start = time.process_time()
            session.run(None, feeds)
            times[tool].append(time.process_time() - start)

    table, want = [], outputs["original"]
    for tool, path in paths.items():
        counts, got = operators(path), outputs[tool]
        error = np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else np.inf
        table.append([
            name if tool == "original" else "",
            tool,
            f"{counts.total():,}",
            f"{sum(counts[op] for op in ARITHMETIC_COST):,}",
            " / ".join(map(str, fused[tool])),
            f"{path.stat().st_size / 1e6:.2f}",
            f"{min(times[tool]) * 1e3:.1f}",
            f"{error:.0e}" if error else "0",
            f"{seconds[tool]:.2f}" if tool in seconds else "",
        ])  # fmt: skip
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)} (default: all)"
    )
    parser.add_argument("--repeats", type=int, default=3, help="runs of each tool; the quickest counts")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"unknown model {unknown.pop()}")
    fusions = f"Fused {' / '.join(FUSIONS)}"
    header = ["Model", "Tool", "Nodes", "Arithmetic", fusions, "MB", "Run (ms)", "Difference", "Simplify (s)"]
    print("| " + " | ".join(header) + " |\n|---|---|" + "---:|" * (len(header) - 2))
    for name in arguments.models or MODELS:
        print(f"measuring {name}...", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            for row in rows(name, Path(folder), arguments.repeats):
                print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
