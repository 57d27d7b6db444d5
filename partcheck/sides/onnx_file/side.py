"""An ONNX file, run on the reference's data. Its tensors pair up with the reference's by the exporter's names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from partcheck.diagnostics.onnx_interface import check_declared, check_names
from partcheck.diagnostics.values import with_precision_hint
from partcheck.engine.correspondence import Correspondence, Relation
from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.engine.scenarios import EDGES, GRADIENTS, SCENARIOS, Scenario
from partcheck.engine.scope import Scope
from partcheck.engine.side import Expected, Side
from partcheck.engine.trial import Trial
from partcheck.ir import operators
from partcheck.ir.blob import Blob, Shape
from partcheck.ir.graph import Tensor
from partcheck.ir.onnx_graph import onnx_names, other_lengths
from partcheck.models.feeds import Feeds
from partcheck.protocol.facts import Bound, Observed
from partcheck.protocol.jobs import Setup, Step
from partcheck.protocol.onnx_jobs import CPU_PROVIDER, CountKernels, RunOnnx
from partcheck.results.finding import Finding
from partcheck.runtime.process import Outcome
from partcheck.sides.onnx_file.file import OnnxFile
from partcheck.sides.onnx_file.locating import located, traced

ROUTE = "onnxruntime"


@dataclass(frozen=True, eq=False, kw_only=True)
class OnnxSide(Side):
    """Its `feeds` are the reference's."""

    file: OnnxFile
    #: Taps go on every tensor, even where that undoes a fusion.
    is_unfused: bool = False
    #: The other shapes to try it at, if whoever wrote it knows them.
    sizes: list[dict[str, Shape]] | None = None
    can_be_cut = may_race = False

    @classmethod
    def of(cls, feeds: Feeds, file: OnnxFile, is_fresh: bool) -> OnnxSide:
        """In a file that `is_fresh` from the exporter, no tensor differs from its namesake on purpose."""
        correspondence = Correspondence(Relation.TENSORS if is_fresh else Relation.OUTPUTS, is_foreign=True)
        return cls(
            feeds, Setup(ROUTE), "" if file.provider == CPU_PROVIDER else file.provider, correspondence, file=file
        )

    @cached_property
    def names(self) -> dict[Tensor, str]:
        return onnx_names(self.model.graph, self.file.graph.tensors)

    def refusal(self, check: str) -> str | None:
        return "an ONNX file runs as it is" if check in (GRADIENTS, *SCENARIOS) else None

    def with_all_taps(self) -> Side | None:
        return None if self._taps == self.names else replace(self, is_unfused=True)

    def examine(self, reference: Reference, scope: Scope) -> tuple[Side, Result]:
        if findings := self._check_interface(scope, any_float=bool(reference.tolerance.precision)):
            dtypes = [port.dtype for port in self.file.graph.inputs]
            return self, Result(with_precision_hint(findings, reference.model.dtypes, dtypes, reference.tolerance))
        _, result = super().examine(reference, scope)
        if not (result.findings or result.control_failure):
            reference.draw_data()
            result.doubts += self._idle_provider()
        return self, result

    def explained(self, trial: Trial, finding: Finding, scenario: Scenario | None) -> Finding:
        if scenario and scenario.name == EDGES:  # The rest is said later, when these passes are gone.
            return traced(self, finding, scenario.passes)
        scenario = scenario or (None if finding.scenario or trial.scope.static else trial.reference.default_scenario)
        return located(self, finding, scenario.passes if scenario else [])

    def _check_interface(self, scope: Scope, any_float: bool) -> list[Finding]:
        """What the file declares of its outputs counts only if no pass will tell."""
        model, onnx, specs = self.model, self.file.graph, self.model.signature
        graph = model.graph
        read = graph.producers(graph.heads, (), operators.forward_inputs)
        sources = {graph.label(source) for place in read for source in operators.forward_inputs(graph.nodes[place])}
        sources |= set(map(graph.label, graph.heads))
        if findings := list(check_names(graph, sources.intersection(model.data), onnx, scope.allowed_changes)):
            return findings
        inputs = {port.name: (specs.inputs[port.name], port) for port in onnx.inputs if port.name in specs.inputs}
        heads = [(head, port) for head, port in zip(graph.heads, onnx.outputs) if scope.static or not port.is_numeric]
        outputs = {graph.label(head): (specs.tensors[head], port) for head, port in heads if head in specs.tensors}
        return [*check_declared("input", inputs, any_float), *check_declared("output", outputs, any_float)]

    def _idle_provider(self) -> list[str]:
        """Returns a doubt if the provider leaves every node to the CPU."""
        if self.file.provider == CPU_PROVIDER:
            return []
        with self.model.framework.session.scratch_folder() as scratch:
            feeds = self.fed(Step({**self.model.given_weights, **self.feeds.passes[0]}))
            count = self.file.attempt(CountKernels(self.file.path, self.file.provider, feeds, scratch), self.name).value
        return [] if count else [f"{self.file.provider} was seen to run no node, so nothing of it was put to the test."]

    def declared_sizes(self) -> list[dict[str, Shape]]:
        if self.sizes is not None:
            return self.sizes
        return other_lengths(self.file.graph.inputs, self.model.data_shapes)

    def bind(self) -> Outcome[Bound]:
        failure = self.file.loaded.failure
        return Outcome(None if failure else Bound(), failure)

    def run(
        self, scenario: Scenario, spool: str | None, tapped: bool, expected: Expected = ()
    ) -> Outcome[list[Observed]]:
        self.file.require_fit(self.model)  # Each file of a data set has its own shape.
        steps = [each.step for each in scenario.passes]
        return self.run_steps(steps, self._taps if tapped else {}, spool or self.feeds.new_path())

    def run_steps(
        self, steps: Sequence[Step], taps: Mapping[Tensor, str], spool: str, taps_only: bool = False
    ) -> Outcome[list[Observed]]:
        job = RunOnnx(self.file.path, self.file.provider, list(map(self.fed, steps)), taps, spool, taps_only)
        return self.file.attempt(job, self.name + ", with inner tensors read" * bool(taps), self.model.is_large)

    def fed(self, step: Step) -> dict[str, Blob]:
        """In the file's dtypes. An input that it has gained on purpose gets zeros."""
        feeds = {}
        for port in self.file.graph.inputs:
            shape = [1 if isinstance(length, str) else length for length in port.shape or ()]
            blob = step.feeds.get(port.name) or Blob.of(np.zeros(shape, port.dtype))
            feeds[port.name] = blob if blob.spec.dtype == port.dtype else Blob.of(blob.load().astype(port.dtype))
        return feeds

    @property
    def _taps(self) -> dict[Tensor, str]:
        surviving = self.file.loaded.value or frozenset()
        return {tensor: name for tensor, name in self.names.items() if self.is_unfused or name in surviving}
