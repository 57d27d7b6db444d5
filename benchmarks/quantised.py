"""Plants faults in quantised models, and counts what partcheck and the tolerance of MXNet's tests make of them.

python benchmarks/quantised.py                            as this processor runs them
DNNL_MAX_CPU_ISA=AVX2 python benchmarks/quantised.py      as one without VNNI does

What is planted, and what counts as correct, is settled in plain MXNet before partcheck is asked.
"""

import argparse
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random

import mxnet as mx
import numpy as np
from quantised_planting import KINDS, Site, place_of

from partcheck.commands.compare import compare
from partcheck.commands.setups import open_framework
from partcheck.formats.checkpoint import Model
from partcheck.ir import surgery
from partcheck.ir.blob import Array
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.ir.quantised import DEQUANTISE, is_kernel
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.models.zoo import open_model
from partcheck.options import CompareOptions, Options, parse_options
from partcheck.protocol.jobs import Quantise
from partcheck.render.text import table
from partcheck.results.report import Report
from partcheck.runtime.session import Session
from partcheck.worker.mx import compat

MODELS = ("resnet18_v1", "mobilenet1.0", "ssd_512_mobilenet1.0_voc")
CORRECT = "correct"
Tally = Counter[tuple[str, str]]


class Bench:
    """One model with one seed, quantised on the picture that it then runs on."""

    def __init__(self, feeds: Feeds, excluded: set[str], tally: Tally) -> None:
        """`excluded` are the nodes that stay in float. It grows by those that MXNet would get wrong."""
        self._feeds, self._tally, source = feeds, tally, feeds.model.source
        self._random = Random(f"{source.label} {feeds.model.inputs.seed}")
        self._float = Model(source.label, feeds.model.graph, feeds.weights, "synthesised weights")
        self._picture = feeds.passes[0]["data"]
        self._sound = self._quantised(excluded)
        self._arrays = {name: (blob, compat.load(blob, mx.cpu())) for name, blob in self._sound.weights.items()}
        while mixed := mixed_sums(self._sound.graph, codes := self._codes(self._sound)):
            excluded.update(members(node)[0] for node in mixed)
            self._sound = self._quantised(excluded)
        self._sound_codes = codes
        self._last = last_kernels(self._sound.graph)
        names = [members(self._kernel(name))[-1] for name in self._last]
        self._expected = self._run(self._float, [Tensor(place_of(self._float.graph, name)) for name in names])
        self._is_tolerated = self._tolerates(self._sound)

    def correct_run(self) -> None:
        report = self._compare(self._sound)
        for problem in (problems := [*(finding.message for finding in report.findings), *report.doubts]):
            print(f"false alarm in {self._label}: {problem}", flush=True)
        self._tally[CORRECT, "kernels"] += sum(map(is_kernel, self._sound.graph.nodes))
        self._count(CORRECT, runs=1, caught=len(problems), tolerance=not self._is_tolerated)

    def faulty_run(self) -> None:
        """Each kernel is judged alone, so one run serves for several faults."""
        model, codes, planted = self._sound, self._sound_codes, {}
        for name, kind in self._chosen():
            seed = self._random.random()
            together = self._plant(kind, name, model, codes, seed)
            alone = self._plant(kind, name, self._sound, self._sound_codes, seed)
            if not (together and alone):
                continue
            changed = self._codes(together)
            if np.array_equal(changed[name], codes[name]) or mixed_sums(together.graph, changed):
                self._count(kind, withdrawn=1)
                continue
            model, codes, planted[name] = together, changed, kind
            self._count(kind, tolerable=self._is_tolerated, tolerance=self._is_tolerated and not self._tolerates(alone))
        self._score(self._compare(model), planted)

    def _score(self, report: Report, planted: Mapping[str, str]) -> None:
        named = [set(finding.nodes) for finding in report.findings]
        nodes = {name: set(members(self._kernel(name))) for name in planted}
        strays = [found for found in report.findings if not any(set() < {*found.nodes} <= n for n in nodes.values())]
        for finding in strays:
            print(f"stray finding in {self._label}: {finding.message}", flush=True)
        for name, kind in planted.items():
            caught = any(each & nodes[name] for each in named)
            # Which fault a stray finding came from is unknown, so it spoils them all.
            self._count(kind, planted=1, caught=caught, located=caught and not strays)
            if not caught:
                print(f"missed in {self._label}: {kind}, at {name}", flush=True)

    def _chosen(self) -> list[tuple[str, str]]:
        """Kernels that are far apart, from first to last, each with a fault. The kinds take turns."""
        graph = self._sound.graph
        free = [node.name for node in graph.nodes if is_kernel(node) and node.subgraphs]
        self._random.shuffle(free)
        chosen: dict[str, str] = {}
        while free:
            for kind in self._random.sample(list(KINDS), len(KINDS)):
                fitting = (name for name in free if self._plant(kind, name, self._sound, self._sound_codes, 0))
                if name := next(fitting, None):
                    chosen[name], near = kind, neighbours(graph, place_of(graph, name))
                    free = [other for other in free if other not in near]
        return sorted(chosen.items(), key=lambda pair: place_of(graph, pair[0]))

    def _plant(self, kind: str, name: str, model: Model, codes: Mapping[str, Array], seed: float) -> Model | None:
        graph, place = model.graph, place_of(model.graph, name)
        dtypes = codes[graph.label(graph.nodes[place].inputs[0])].dtype.name, codes[name].dtype.name
        return KINDS[kind](Site(model, place, dtypes, self._float.weights, Random(seed)))

    def _tolerates(self, model: Model) -> bool:
        """As `check_quantize` in MXNet's tests/python/mkl/test_subgraph.py, on what the last kernels give."""
        results = self._run(model, [in_float(model.graph, place_of(model.graph, name)) for name in self._last])
        return all(
            np.isclose(got, expected, rtol=0.1, atol=0.1 * np.abs(expected).max()).mean() >= 0.8
            for got, expected in zip(results, self._expected, strict=True)
        )

    def _codes(self, model: Model) -> dict[str, Array]:
        """What each kernel gives and reads, by the name of the node that made it."""
        graph = model.graph
        kernels = [(place, node) for place, node in graph.operators() if is_kernel(node)]
        read = {source.node for _, node in kernels for source in node.inputs}
        places = [place for place, node in graph.operators() if is_kernel(node) or place in read]
        return dict(zip(graph.names(places), self._run(model, [Tensor(place) for place in places]), strict=True))

    def _run(self, model: Model, tensors: Sequence[Tensor]) -> list[Array]:
        def array(name: str) -> compat.NDArray:
            blob, kept = blobs[name], self._arrays.get(name)
            return kept[1] if kept and kept[0] is blob else compat.load(blob, mx.cpu())

        symbol = compat.to_symbol(surgery.with_heads(model.graph, tensors))
        blobs = {**model.weights, "data": self._picture}
        results = mx.nd.CachedOp(symbol)(*map(array, symbol.list_inputs()))  # Unlike `bind`, it fuses nothing more.
        return [each.asnumpy() for each in (results if len(tensors) > 1 else [results])]

    def _quantised(self, excluded: set[str]) -> Model:
        feeds, options = self._feeds, {"calib_mode": "naive", "quantized_dtype": "auto"}
        options |= {"excluded_sym_names": ",".join(sorted(excluded))} if excluded else {}
        job = Quantise(
            feeds.model.target, "MKLDNN_QUANTIZE", options, feeds.weights, feeds.passes[:1], feeds.new_path()
        )
        made = feeds.model.require(job, "quantising")
        return replace(self._float, label="quantised", graph=made.graph, weights=feeds.weights | made.weights)

    def _compare(self, model: Model) -> Report:
        session = self._feeds.model.framework.session
        np.save(path := f"{session.new_path()}.npy", self._picture.load())
        options = parse_options(CompareOptions, {"input": {"data": path}, "edges": False})
        return compare(session, self._float, model, options)

    def _kernel(self, name: str) -> Node:
        return self._sound.graph.nodes[place_of(self._sound.graph, name)]

    def _count(self, kind: str, **counts: int) -> None:
        self._tally.update({(kind, key): int(count) for key, count in counts.items()})

    @property
    def _label(self) -> str:
        return f"{self._float.label}, seed {self._feeds.model.inputs.seed}"


def members(kernel: Node) -> list[str]:
    """The float model's nodes that it stands for."""
    return [node.name for _, node in kernel.subgraphs[0].operators()]


def mixed_sums(graph: Graph, codes: Mapping[str, Array]) -> list[Node]:
    """Convolutions whose addend has another type than their result. MXNet reads its bytes as the result's type."""
    # The ranges of the data and of the addend follow it.
    sums = [node for node in graph.nodes if is_kernel(node) and node.flag("with_sum")]
    return [node for node in sums if codes[graph.label(node.inputs[-5])].dtype != codes[node.name].dtype]


def last_kernels(graph: Graph) -> list[str]:
    """A classifier's scores, or a detector's predictions before they are decoded and sorted."""
    kernels = [(place, node) for place, node in graph.operators() if is_kernel(node)]
    inner = set(graph.producers(source for _, node in kernels for source in node.inputs))
    return [node.name for place, node in kernels if place not in inner]


def in_float(graph: Graph, place: int) -> Tensor:
    readers = (reader for reader, _ in graph.readers()[place] if graph.nodes[reader].op == DEQUANTISE)
    return Tensor(next(readers, place))


def neighbours(graph: Graph, place: int) -> set[str]:
    """The nodes up to two steps away, along the edges or against them."""
    near, readers = {place}, graph.readers()

    def beside(each: int) -> Iterator[int]:
        yield from (source.node for source in graph.nodes[each].inputs)
        yield from (reader for reader, _ in readers[each])

    for _ in range(2):
        near |= {other for each in near for other in beside(each)}
    return set(graph.names(near))


def print_tally(tally: Tally) -> None:
    keys = ("planted", "caught", "located", "tolerable", "tolerance", "withdrawn")
    rows = [[kind, *(tally[kind, key] for key in keys)] for kind in KINDS]
    total = ["all", *(sum(column) for column in list(zip(*rows))[1:])]
    header = ["fault", "planted", "caught", "located", "sound model tolerated", "tolerance caught", "withdrawn"]
    print("\n".join(table([header, *rows, total])))
    print(
        f"false alarms on {tally[CORRECT, 'kernels']} correct kernels in {tally[CORRECT, 'runs']} models: "
        f"partcheck {tally[CORRECT, 'caught']}, MXNet's tolerance {tally[CORRECT, 'tolerance']} models"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--size", type=int, default=96, help="the side of the picture")
    parser.add_argument("--seeds", type=int, default=11, help="each gives a correct and a faulty run of each model")
    arguments = parser.parse_args()
    tally: Tally = Counter()
    with Session() as session:
        framework = open_framework(session, Options())
        for name in arguments.models:
            model = open_model(session, f"gluoncv:{name}")
            excluded: set[str] = set()
            for seed in range(arguments.seeds):
                inputs = Inputs({"data": (1, 3, arguments.size, arguments.size)}, seed=seed)
                bench = Bench(Feeds(PreparedModel(framework, model, inputs)), excluded, tally)
                bench.correct_run()
                bench.faulty_run()
            print(f"done: {name}; left in float: {', '.join(sorted(excluded)) or 'nothing'}", flush=True)
    print_tally(tally)


if __name__ == "__main__":
    main()
