"""Takes a route as far as the bound executor, and reports what it made of the graph."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Mapping

import mxnet as mx

from partcheck.ir.blob import Spec
from partcheck.ir.graph import CycleError, Node, Tensor, depth_first
from partcheck.ir.partition import read_partition
from partcheck.protocol.facts import Bound, Signature
from partcheck.protocol.jobs import Bind
from partcheck.worker import progress
from partcheck.worker.mx import compat
from partcheck.worker.mx.compat import Symbol
from partcheck.worker.mx.inference import inferred_specs
from partcheck.worker.mx.routes import Route


def bind(job: Bind) -> Bound:
    bound = Bound()

    def describe(symbol: Symbol, executed: Symbol | None) -> None:
        try:
            bound.partition = bound.partition or read_partition(
                job.target.graph, compat.to_graph(executed), route.supplied
            )
        except (mx.base.MXNetError, CycleError):
            bound.cycle = _cycle_in(executed)
            progress.keep(bound)
            raise
        bound.arguments, bound.aux = symbol.list_arguments(), symbol.list_auxiliary_states()
        bound.output_count = len(symbol.list_outputs())

    def describe_and_infer(symbol: Symbol) -> None:
        describe(symbol, symbol)
        progress.keep(bound)
        progress.stage("inference")
        bound.inferred = inferred_specs(symbol, _told_of(route.supplied, job.target.signature))
        progress.keep(bound)

    progress.stage("load")
    route = Route(job.target, job.setup, job.weights)
    if not job.allocate:
        progress.stage("partition")
        symbol = route.partitioned_symbol()
        progress.keep(Bound(cycle=_cycle_in(symbol)))  # Before 1.5, saving a cycle aborts the process.
        describe(symbol, symbol)
        return bound
    route.on_partitioned = describe_and_infer
    runner = route.open()
    if bound.partition is None:
        bound.partition = runner.partition(job.target.graph) if runner.executed is None else None
        describe(runner.symbol, runner.executed)
    bound.allocated = runner.specs()
    return bound


def _told_of(supplied: Mapping[str, Spec], signature: Signature) -> Signature:
    """The user holds the backend's arrays, so their shapes need not be inferred."""
    return replace(
        signature,
        given_shapes={**signature.given_shapes, **{name: spec.shape for name, spec in supplied.items()}},
        given_dtypes={**signature.given_dtypes, **{name: spec.dtype for name, spec in supplied.items()}},
    )


def _cycle_in(symbol: Symbol) -> tuple[str, ...]:
    """Reads the edges from MXNet's debug listing, the one view of a graph that survives a cycle."""
    listed = re.findall(r"^Op:(\S+), Name=(.*)\nInputs:\n((?:\targ.*\n)*)", symbol.debug_str(), re.MULTILINE)
    places = {name: place for place, (_, name, _) in reversed(list(enumerate(listed)))}
    nodes = []
    for place, (op, name, arguments) in enumerate(listed):
        sources = re.findall(r"\]=(.*)\(\d+\)", arguments)
        nodes.append(Node(op, name, tuple(Tensor(places[source]) for source in sources if source in places)))
        places[name] = place
    try:
        depth_first(nodes, range(len(nodes)))
    except CycleError as cycle:
        return cycle.names
    return ()
