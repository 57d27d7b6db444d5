"""Runs MXNet's exporter, with or without the cures, and checks what it wrote."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from partcheck.commands.assemble import Checked, check_file, refused
from partcheck.commands.free_axes import FreeAxes
from partcheck.commands.onnx_files import open_onnx_runtime
from partcheck.diagnostics.failures import failure_finding, in_general
from partcheck.engine.reference import Reference
from partcheck.engine.scope import Scope
from partcheck.errors import PartcheckError, listing
from partcheck.ir.graph import Graph
from partcheck.options import Options
from partcheck.protocol.onnx_jobs import NATIVE_OPSET, OPSET, ExportOnnx, ListConverters
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.builds import BuildSpec
from partcheck.runtime.runtime import Runtime
from partcheck.runtime.session import Session
from partcheck.sides.onnx_file.file import OnnxFile
from partcheck.sides.onnx_file.side import ROUTE

_LABEL = "MXNet's export"
# Protobuf's limit, less room for the nodes.
_MOST_WEIGHT_BYTES = 2000 << 20


class CheckedExport(NamedTuple):
    checked: Checked
    #: A scratch file, unless the export failed.
    path: Path | None = None
    #: The reasons for each node that was cured.
    cured: Mapping[int, list[str]] = {}
    #: For each dimension that could not stay free, the node that fixes it.
    pinned: Mapping[str, int] = {}


class Exporter:
    def __init__(self, session: Session, options: Options) -> None:
        """Starts both workers, and does not wait for them."""
        self.onnx_runtime = open_onnx_runtime(session, options)
        self._runtime = Runtime(session, BuildSpec(worker="export"), timeout=options.timeout)
        self._opset = options.opset or NATIVE_OPSET

    def operators(self, cures: bool = False) -> list[str]:
        return self._runtime.require(
            ListConverters(cures), "MXNet's exporter does not start", "Install MXNet 1.9.1 again."
        )

    def check(self, reference: Reference, scope: Scope, cures: bool, free: FreeAxes = FreeAxes()) -> CheckedExport:  # noqa: B008
        model, weights, path = reference.model, reference.feeds.weights, Path(reference.feeds.new_path())
        if sum(blob.spec.nbytes for blob in weights.values()) > _MOST_WEIGHT_BYTES:
            raise PartcheckError(
                f"{model.source.label}: its weights pass the limit of {_MOST_WEIGHT_BYTES >> 20} MiB for one file. "
                "Export it in parts."
            )
        job = ExportOnnx(model.graph, model.signature.tensors, weights, self._opset, str(path), cures)
        job = replace(job, dimensions={name: each.axes for name, each in free.named.items()}, resizings=free.resizings)
        outcome = self._runtime.attempt(job, "MXNet's exporter")
        if outcome.failure and outcome.failure.stage == OPSET:
            raise PartcheckError(
                f"--opset {self._opset}: ONNX cannot convert to it ({outcome.failure.line}). Lower it."
            )
        if outcome.failure or not outcome.value or outcome.value.refused:
            reference.liveness()  # A model that does not run is no fault of the exporter.
            findings = [failure_finding(model.graph, outcome.failure)] if outcome.failure else []
            findings += _refusals(model.graph, outcome.value.refused) if outcome.value else []
            builds = [model.framework.record("reference"), self.onnx_runtime.record()]
            return CheckedExport(Checked(refused(reference, scope, findings), builds, _LABEL, ROUTE))
        file = OnnxFile(self.onnx_runtime, path, _LABEL)
        sizes = free.without(outcome.value.pinned).to_prove(reference.feeds, scope.effort) if cures else None
        checked = check_file(reference, file, replace(scope, proves_sizes=bool(sizes)), is_fresh=True, sizes=sizes)
        return CheckedExport(checked, path, outcome.value.cured, outcome.value.pinned)


def _refusals(graph: Graph, refused: Mapping[int, str]) -> Iterator[Finding]:
    """One finding lists all the operators without a converter."""
    for reason in dict.fromkeys(refused.values()):
        places = tuple(place for place, each in refused.items() if each == reason)
        ops = sorted({graph.nodes[place].op for place in places})
        rows = [(op, listing(graph.names(p for p in places if graph.nodes[p].op == op), 3)) for op in ops]
        told = f"refuses {listing(ops)}: {reason.rstrip('.')}" if reason else f"has no converter for {', '.join(ops)}"
        yield Finding(
            kind="error",
            nodes=graph.names(places),
            places=places,
            message=f"MXNet's exporter {told}. Cut the model before these nodes, or write them in other operators.",
            cause=causes.failed("error", in_general(graph, reason)) if reason else causes.NOT_CONVERTED,
            table=(("operator", "nodes"), *rows),
            stage="export",
        )
