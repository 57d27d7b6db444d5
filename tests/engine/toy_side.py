"""A whole side in one file: a runtime of three numpy operators, and a backend for it that goes wrong on request."""

from dataclasses import dataclass, field, replace

import numpy as np

from partcheck.engine.side import Side
from partcheck.ir.blob import Blob, Spec, digest
from partcheck.ir.graph import Tensor, attribute_numbers
from partcheck.ir.partition import Partition, Region
from partcheck.protocol import jobs
from partcheck.protocol.facts import Bound, Loaded, Observed, Seen, Signature
from partcheck.replay import walk
from partcheck.replay.interpreter import Interpreter
from partcheck.results.report import BuildRecord
from partcheck.runtime.failure import Failure
from partcheck.runtime.framework import Framework
from partcheck.runtime.process import Outcome
from partcheck.runtime.runtime import Runtime

KERNELS = {"twice": lambda x: 2 * x, "bend": lambda x: np.maximum(x, 0), "minus": lambda x, y: x - y}


class ToyInterpreter(Interpreter):
    def run(self, place, inputs, filler=None):
        return [KERNELS[self.graph.nodes[place].op](*inputs)]


class ToyRuntime(Runtime):
    """Does the reference's jobs in this process."""

    def __init__(self, session):
        self.session, self.device = session, "cpu"

    def attempt(self, job, *_, **__):
        match job:
            case jobs.Load(graph):
                return Outcome(Loaded(graph, (), tuple(map(graph.label, graph.heads))))
            case jobs.Choose(choices):
                return Outcome([0] * len(choices))
            case jobs.Infer(graph, _, [shapes, *_]):
                specs = {}
                for place, node in enumerate(graph.nodes):
                    shape = shapes.get(node.name) or attribute_numbers(node.attrs.get("__shape__", ""))
                    specs[Tensor(place)] = Spec(shape, "float32") if node.is_variable else specs[node.inputs[0]]
                inputs = {node.name: specs[Tensor(place)] for place, node in graph.variables()}
                return Outcome(Signature(inputs, specs, shapes, {}))
        return Outcome(walk.replay(job, ToyInterpreter(job.target)))


class Toy(Framework):
    def record(self, side="both"):
        return BuildRecord(side, "toy", "")


@dataclass(frozen=True, eq=False)
class ToySide(Side):
    #: The operators that its backend takes, each as a region, with the kernel that it runs for them.
    kernels: dict = field(default_factory=dict)
    #: Called before each run with the graph and whether it is tapped. It returns other kernels, or a Failure.
    mishap: object = None

    def plain(self):
        return replace(super().plain(), kernels={}, mishap=None)

    def bind(self):
        graph = self.model.graph
        taken = [place for place, node in graph.operators() if node.op in self.kernels]
        regions = tuple(Region(f"region{place}", "toy", (place,), frozenset([place])) for place in taken)
        partition = Partition(regions, (), (), bool(regions), tuple(graph.input_names()))
        return Outcome(Bound(partition, arguments=graph.input_names(), output_count=len(graph.heads)))

    def run(self, scenario, spool, tapped, expected=()):
        graph = self.model.graph
        mishap = self.mishap and self.mishap(graph, tapped)
        if isinstance(mishap, Failure):
            return Outcome(None, mishap)
        kernels, passes = KERNELS | self.kernels | (mishap or {}), []
        for run in scenario.passes:
            values = []
            for node in graph.nodes:
                inputs = (values[source.node] for source in node.inputs)
                values.append(run.step.feeds[node.name].load() if node.is_variable else kernels[node.op](*inputs))
            seen = [Seen(digest(value), Blob.of(value)) for value in values]
            taps = {Tensor(place): [seen[place]] for place, _ in graph.operators() if tapped}
            passes.append(Observed([seen[head.node] for head in graph.heads], taps))
        return Outcome(passes)
