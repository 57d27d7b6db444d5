"""What is in this model, and what does the backend take of it?"""

from __future__ import annotations

from collections import Counter

import msgspec

from partcheck.commands.verify import listed_ops, op_lists
from partcheck.engine.candidate import Candidate
from partcheck.engine.trial import Trial
from partcheck.ir.blob import Spec
from partcheck.models.prepared import Subject
from partcheck.models.zoo import open_model
from partcheck.options import Options
from partcheck.protocol.jobs import Setup
from partcheck.results.report import REPORT_FORMAT, DataRecord
from partcheck.runtime.framework import Framework
from partcheck.runtime.session import Session


class RegionRecord(msgspec.Struct):
    name: str
    op: str
    nodes: list[str]


class PartitionRecord(msgspec.Struct):
    label: str
    route: str
    regions: list[RegionRecord]
    #: Operators by type.
    taken: dict[str, int]
    moved_inputs: list[str]
    problems: list[str]


class Inspection(msgspec.Struct, kw_only=True):
    format: int = REPORT_FORMAT
    model: str
    mxnet: str
    backend: str | None
    backends: list[str]
    data: list[DataRecord]
    outputs: list[DataRecord]
    weights: str
    weight_count: int
    aux_count: int
    weight_values: int
    operators: dict[str, int]
    partitions: list[PartitionRecord]
    remarks: list[str]


def inspect(session: Session, model: str, options: Options) -> Inspection:
    side = Framework(session, options)
    listed = listed_ops(options)
    subject = Subject(side, open_model(session, model, options.params))
    graph, signature = subject.graph, subject.target.signature
    lists, remarks = op_lists(subject, listed) if options.backend else ({}, [])
    route = side.routes(options.backend)[0] if options.backend else ""
    setups = {label: Setup(route, options.backend, ops, options.backend_option) for label, ops in lists.items()}
    weights = [spec for name, spec in signature.inputs.items() if name not in subject.data]
    outputs = [(head, signature.tensors.get(head, Spec((), "unknown"))) for head in graph.heads]
    return Inspection(
        model=model,
        mxnet=side.build.version,
        backend=options.backend,
        backends=[*side.build.backends, *side.build.extensions],
        data=subject.data_records(),
        outputs=[DataRecord(graph.label(head), spec.shape, spec.dtype, "inferred") for head, spec in outputs],
        weights=subject.model.params_file or "synthesised",
        weight_count=len(weights),
        aux_count=len(subject.aux),
        weight_values=sum(spec.size for spec in weights),
        operators=dict(Counter(node.op for _, node in graph.operators()).most_common()),
        partitions=[_partition(Trial(Candidate(subject, setup, label))) for label, setup in setups.items()],
        remarks=[*subject.model.remarks, *remarks],
    )


def _partition(trial: Trial) -> PartitionRecord:
    trial.check_statically()
    nodes = trial.candidate.subject.graph.nodes
    regions = trial.partition.regions if trial.partition else ()
    return PartitionRecord(
        trial.candidate.label,
        trial.candidate.setup.route,
        [RegionRecord(region.name, region.op, [nodes[place].name for place in region.nodes]) for region in regions],
        dict(Counter(nodes[place].op for place in trial.taken)),
        trial.moved_inputs,
        [finding.message for finding in trial.findings]
        + ([str(trial.control_failure)] if trial.control_failure else []),
    )
