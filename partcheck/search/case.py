"""A self-contained test case, and one check of it by the same rule as `verify`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from partcheck.commands import assemble
from partcheck.commands.exporter import Exporter
from partcheck.commands.reporting import report_of
from partcheck.commands.setups import OpLists, open_framework
from partcheck.engine.correspondence import Relation
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import DEFAULT, EDGES
from partcheck.engine.trial import Trial
from partcheck.formats.checkpoint import Model
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, attribute_numbers
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import CompareOptions, Options
from partcheck.results.causes import same_defect_among
from partcheck.results.finding import Finding
from partcheck.results.report import Report
from partcheck.runtime.framework import Framework
from partcheck.runtime.mxnet_build import MXNetBuild
from partcheck.runtime.session import Session
from partcheck.search.oddities import oddities

MODEL_FILE = "model-symbol.json"
#: The attributes that hold lengths of axes.
SIZE_KEYS = ("__shape__", "num_filter", "num_hidden", "num_group")


@dataclass(frozen=True)
class Case:
    """The graph declares its data's shapes and dtypes. Weights and data that are not given are synthesised."""

    graph: Graph
    ops: tuple[str, ...] | None
    weights: Mapping[str, Blob] = field(default_factory=dict)
    data: Mapping[str, Blob] = field(default_factory=dict)

    def size(self) -> tuple[int, ...]:
        """The one order that defines "smaller"."""
        nodes = self.graph.nodes
        return (
            len(list(self.graph.operators())),
            len(self.graph.heads),
            len(nodes),
            len(self.ops or ()),
            len(self.weights) + len(self.data),
            sum(len(node.attrs) for node in nodes),
            len(oddities(self.graph)),
            sum(self.lengths()),
        )

    def lengths(self) -> list[int]:
        """Of axes, wherever an attribute states one."""
        stated = (node.attrs.get(key, "") for node in self.graph.nodes for key in SIZE_KEYS)
        return [length for text in stated for length in attribute_numbers(text)]

    def with_graph(self, graph: Graph) -> Case:
        """Forgets the ops, weights and data that the new graph has no use for."""
        names, types = set(graph.input_names()), graph.op_types()
        return Case(
            graph,
            self.ops and (tuple(op for op in self.ops if op in types) or self.ops[:1]),
            {name: blob for name, blob in self.weights.items() if name in names},
            {name: blob for name, blob in self.data.items() if name in names},
        )


class Checked(NamedTuple):
    case: Case
    reference: Reference
    report: Report
    trials: list[Trial]

    def trial_of(self, finding: Finding) -> Trial:
        """By one route, a quantiser may have two: the quantised model's, and the float graph's."""
        on_route = [trial for trial in self.trials if trial.candidate.setup.route == finding.route] or self.trials
        return next((each for each in on_route if same_defect_among(each.result.findings, finding)), on_route[0])


def counterexample_of(trials: Sequence[Trial], finding: Finding) -> tuple[Case, Finding] | None:
    """For a fault at an edge: a case in which it shows on the case's own data, and the finding that it gives there."""
    found = [each for trial in trials if (each := trial.result.counterexamples.get(finding.places))]
    if finding.scenario != EDGES or not found:
        return None
    graph, weights, data = found[0]
    case = Case(graph, finding.ops, weights, data).with_graph(graph)
    return case, finding.but(scenario=DEFAULT)


def check_case(framework: MXNetBuild, case: Case, options: Options) -> Checked:
    """Raises PartcheckError if the case is not a valid model."""
    reference = reference_of(framework, case, options)
    return Checked(case, reference, *check_lists(reference, {"": case.ops}, options))


def check_lists(reference: Reference, lists: OpLists, options: Options) -> tuple[Report, list[Trial]]:
    """Against the backend, another build, or MXNet's exporter."""
    session, label = reference.session, reference.model.source.label
    scope, command = replace(options.scope, investigates=True), "compare"
    if options.export:
        checked = exporter_of(session, options).check(reference, scope, cures=False).checked
        if checked.ledger.findings:
            reference.liveness()  # A file that does not load is no fault if the model does not run either.
    elif isinstance(options, CompareOptions):
        framework, model = candidate_framework(session, options), Model(label, reference.graph)
        listed = options.but(ops=next(iter(lists.values())) or ())
        checked = assemble.check_model(reference.feeds, framework, model, Relation.TENSORS, listed, scope)
    else:
        checked, command = assemble.check_backend(reference, lists, options, options.scope), "verify"
    return report_of(checked, options, (command, label)), checked.ledger.trials


def exporter_of(session: Session, options: Options) -> Exporter:
    return session.shared((Exporter, options.provider, options.opset), lambda: Exporter(session, options))


def candidate_framework(session: Session, options: CompareOptions) -> MXNetBuild:
    own = options.of_side("candidate")
    return session.shared((MXNetBuild, own.build, own.backend, own.device), lambda: open_framework(session, own))


def reference_of(framework: Framework, case: Case, options: Options) -> Reference:
    ranges = {name: bounds for name, bounds in options.range.items() if case.graph.input_places(name)}
    model = PreparedModel(
        framework, Model(MODEL_FILE, case.graph, case.weights), Inputs(seed=options.seed, ranges=ranges), case.data
    )
    is_onnx = options.export or not (options.backend or isinstance(options, CompareOptions))
    return assemble.reference_for(Feeds(model), options, bool(is_onnx))
