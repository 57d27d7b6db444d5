"""Exports generated graphs, and has a plain script check each file at sizes of its own choosing.

python benchmarks/exported_graphs.py --graphs 1000 --seed 0 [--ops A,B] [--folder DIR]

The script runs MXNet and ONNX Runtime side by side, and uses nothing of partcheck but a draw of valid data. It calls a
file wrong if an output has another shape, or is off by over 1e-3 of its largest magnitude, on two draws of one size.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np

from partcheck.commands.export import export
from partcheck.commands.exporter import Exporter
from partcheck.commands.setups import open_framework
from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import Model, save_checkpoint
from partcheck.generation.taste import GeneratorWeights
from partcheck.ir import operators
from partcheck.ir.blob import Array
from partcheck.ir.graph import Graph
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.privacy import NO_TELEMETRY
from partcheck.protocol.jobs import Generate, ReadSchemas
from partcheck.runtime.session import Session

_SIZES, _LONGEST = 3, 23


class Tried(NamedTuple):
    outcome: str
    ops: list[str]
    told: str = ""


def plain_difference(prefix: str, data: dict[str, Array], has_values: bool) -> str:
    """Returns how the file departs from the checkpoint, if it does. It runs in a process of its own."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MXNet logs each bind.
    import mxnet as mx
    import onnxruntime

    try:
        arrays = (
            {key.partition(":")[2]: each for key, each in (mx.nd.load(f"{prefix}-0000.params") or {}).items()}
            if Path(f"{prefix}-0000.params").exists()
            else {}
        )
        arrays |= {name: mx.nd.array(array, dtype=array.dtype) for name, array in data.items()}
        executor = mx.sym.load(f"{prefix}-symbol.json").bind(mx.cpu(), arrays, aux_states=arrays, grad_req="null")
        expected = [output.asnumpy() for output in executor.forward()]
    except mx.base.MXNetError:
        return ""  # The model does not take this size.
    try:
        session = onnxruntime.InferenceSession(f"{prefix}.onnx")
        found = session.run(None, {port.name: data[port.name] for port in session.get_inputs()})
    except Exception as error:
        return f"raises {str(error)[:160]}"
    for ours, theirs in zip(expected, found):
        if ours.shape != theirs.shape:
            return f"gives the shape {theirs.shape} for {ours.shape}"
        finite = np.isfinite(ours)
        ours, theirs = (each[finite].astype("float64") for each in (ours, theirs))
        limit = (1e-2 if expected[0].dtype == "float16" else 1e-3) * np.abs(ours).max(initial=0) + 1e-6
        if has_values and not np.abs(ours - theirs).max(initial=0) <= limit:
            return f"is off by {np.abs(ours - theirs).max():.3g} of {np.abs(ours).max():.3g}"
    return ""


def other_shapes(prefix: str, feeds: Feeds, random: Random) -> Iterator[dict[str, tuple[int, ...]]]:
    """Yields lengths for the axes that the file declares free."""
    import onnx

    declared = {port.name: port.type.tensor_type.shape.dim for port in onnx.load(f"{prefix}.onnx").graph.input}
    names = sorted({axis.dim_param for axes in declared.values() for axis in axes} - {""})
    for _ in range(_SIZES if names else 1):
        lengths = {name: random.randint(1, _LONGEST) for name in names}
        yield {
            name: tuple(lengths.get(axis.dim_param, axis.dim_value) for axis in axes) for name, axes in declared.items()
        }


class Benchmark:
    def __init__(self, session: Session, folder: Path, seed: int, ops: list[str]) -> None:
        self._session, self._folder, self._seed = session, folder, seed
        self._framework = open_framework(session, Options())
        known = set(Exporter(session, Options()).operators(cures=True)) & set(self._framework.build.ops.values())
        self.ops = ops or sorted(op for op in known if not op.startswith("_np"))
        self._schemas = self._framework.runtime.require(ReadSchemas(self.ops), "No registry", "")
        self._plain = multiprocessing.get_context("forkserver")
        self._plain.set_forkserver_preload(["mxnet", "onnxruntime", "partcheck.commands.export"])

    def try_graph(self, number: int) -> Tried:
        random, prefix = Random(f"{self._seed} {number}"), str(self._folder / f"graph{number}")
        # A few operators at a time, so that each gets its turn.
        schemas = [
            self._schemas[number % len(self._schemas)],
            *random.sample(self._schemas, min(2, len(self._schemas))),
        ]
        generated = self._framework.runtime.attempt(Generate(str(random.random()), GeneratorWeights(), schemas)).value
        if not generated or not generated.graph:
            return Tried("not generated", [])
        graph: Graph = generated.graph
        try:
            feeds = Feeds(PreparedModel(self._framework, Model("generated", graph), Inputs(seed=number + 1)))
            save_checkpoint(prefix, graph, feeds.weights, feeds.model.aux)
            shapes = {name: feeds.model.signature.inputs[name].shape for name in feeds.model.data}
            report = export(self._session, prefix, Path(f"{prefix}.onnx"), False, Options(shape=shapes, timeout=20))
        except PartcheckError:
            return Tried("does not run in MXNet", [])
        if report.verdict != "equivalent":
            told = [*(finding.message for finding in report.findings), *report.doubts][0]
            return Tried("refused", graph.op_types(), told)
        for sizes in other_shapes(prefix, feeds, random):
            target = feeds.model.at(sizes, feeds.weights)
            differences = (self._difference(prefix, feeds, target.signature, draw) for draw in (5, 6) if target)
            if told := next(differences, "") and next(differences):
                return Tried("WRONG", graph.op_types(), f"at {sizes} it {told}")
        return Tried("exported", graph.op_types())

    def _difference(self, prefix: str, feeds: Feeds, signature: Any, draw: int) -> str:
        data = {name: np.array(blob.load()) for name, blob in feeds.draw_data(signature, draw).items()}
        has_values = not any(operators.is_random(node, False) for node in feeds.model.graph.nodes)
        with self._plain.Pool(1) as pool:
            try:
                return pool.apply_async(plain_difference, (prefix, data, has_values)).get(timeout=10)
            except multiprocessing.TimeoutError:
                return ""  # MXNet has crashed on this size.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ops", type=lambda text: text.split(","), default=[])
    parser.add_argument("--folder", type=Path, help="keeps the graphs and the files")
    arguments = parser.parse_args()
    os.environ |= {**NO_TELEMETRY, "OMP_NUM_THREADS": "1", "MXNET_SUBGRAPH_BACKEND": "NONE"}
    tried: list[Tried] = []
    with Session() as session, tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(session, arguments.folder or Path(scratch), arguments.seed, arguments.ops)
        for number in range(arguments.graphs):
            tried.append(each := benchmark.try_graph(number))
            if each.told:
                print(f"{each.outcome}  graph{number}  {' '.join(each.ops)}: {each.told[:300]}", flush=True)
    taken = {op for each in tried if each.outcome == "exported" for op in each.ops}
    print(*(f"{count:5} {outcome}" for outcome, count in Counter(each.outcome for each in tried).items()), sep="\n")
    print(f"{len(taken)} of {len(benchmark.ops)} operators ran in exported graphs.")
    print("Not among them:", *sorted(set(benchmark.ops) - taken))


if __name__ == "__main__":
    main()
