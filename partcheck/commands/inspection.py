"""What is in this model, and what does the backend take of it?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from partcheck.commands.assemble import reference_for, sides_for
from partcheck.commands.opening import open_adapted
from partcheck.commands.providers import open_provider, provider_pair
from partcheck.commands.setups import backend_setups, listed_ops, op_lists, open_framework, require_excluded_nodes
from partcheck.engine.driver import run_checks
from partcheck.engine.reference import Reference
from partcheck.engine.scope import INTERFACE
from partcheck.engine.side import Side
from partcheck.engine.trial import Trial
from partcheck.errors import listing
from partcheck.formats.onnx_file import is_onnx
from partcheck.ir.blob import Spec
from partcheck.models.adapting import tensors_by_name
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.protocol.jobs import Setup
from partcheck.results.inspection import Inspection, PartitionRecord, RegionRecord
from partcheck.results.report import DataRecord
from partcheck.runtime.session import Session


class _Subject(NamedTuple):
    reference: Reference
    sides: Sequence[Side]
    backends: list[str]
    remarks: list[str]


def _mxnet_model(session: Session, name: str, options: Options) -> _Subject:
    framework, listed = open_framework(session, options), listed_ops(options)
    model = PreparedModel(framework, open_adapted(session, name, options), options.inputs)
    reference = reference_for(Feeds(model), options)
    lists, remarks = op_lists(model, options.backend, listed) if options.backend else ({}, [])
    require_excluded_nodes(model.graph, options)
    setups: dict[str, Setup] = {}
    for label, setup in backend_setups(framework, lists, options):
        setups.setdefault(label, setup)
    for how in filter(None, (setup.quantise for setup in setups.values())):
        remarks.append(f"Each region is an integer kernel, quantised with {listing(map('='.join, how.items()), 8)}.")
    backends = [*framework.build.backends, *framework.build.extensions]
    return _Subject(reference, sides_for(reference.feeds, list(setups.items())), backends, remarks)


def _onnx_model(session: Session, name: str, options: Options) -> _Subject:
    reference, side = provider_pair(session, name, options)
    known = dict.fromkeys([*open_provider(session, options)[0].build.providers, side.provider.name])
    backends = [each.removesuffix("ExecutionProvider") for each in known]
    return _Subject(reference, [side] if options.backend else [], backends, [])


def inspect(session: Session, name: str, options: Options) -> Inspection:
    reference, sides, backends, remarks = (_onnx_model if is_onnx(name) else _mxnet_model)(session, name, options)
    model = reference.model
    graph, signature = model.graph, model.signature
    weights = [spec for key, spec in signature.inputs.items() if key not in model.data]
    outputs = [(head, signature.tensors.get(head, Spec((), "unknown"))) for head in graph.heads]
    return Inspection(
        model=name,
        mxnet=model.framework.record().version,
        backend=options.backend,
        backends=backends,
        data=reference.feeds.data_records(),
        outputs=[DataRecord(graph.label(head), spec.shape, spec.dtype, "inferred") for head, spec in outputs],
        tensors=[
            DataRecord(
                graph.label(tensor), *signature.tensors.get(tensor, Spec((), "unknown")), graph.nodes[tensor.node].op
            )
            for tensor in dict.fromkeys(each for named in tensors_by_name(graph).values() for each in named)
        ],
        weights=model.source.params_file or "synthesised",
        weight_count=len(weights),
        aux_count=len(model.aux),
        weight_values=sum(spec.size for spec in weights),
        operators=dict(Counter(node.op for _, node in graph.operators()).most_common()),
        partitions=list(
            map(_partition, run_checks(reference, sides, replace(options.scope, only=(INTERFACE,))).trials)
        ),
        remarks=[*model.source.remarks, *remarks],
    )


def _partition(trial: Trial) -> PartitionRecord:
    nodes, partition = trial.reference.graph.nodes, trial.correspondence.partition
    regions = partition.regions if partition else ()
    return PartitionRecord(
        trial.candidate.label,
        trial.candidate.setup.route,
        [RegionRecord(region.name, region.op, [nodes[place].name for place in region.nodes]) for region in regions],
        dict(Counter(nodes[place].op for place in trial.correspondence.taken)),
        trial.candidate.moved_inputs,
        [finding.message for finding in trial.result.findings]
        + trial.result.doubts * (trial.candidate.setup.quantise is not None)
        + ([str(trial.result.control_failure)] if trial.result.control_failure else []),
    )
