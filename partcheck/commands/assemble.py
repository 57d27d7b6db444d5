"""From options to pairs of sides, and through the driver. Every command, search and gate comes this way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from partcheck.commands import pairing
from partcheck.commands.setups import OpLists, backend_setups, shipped_setups, unused_libraries
from partcheck.diagnostics import values
from partcheck.diagnostics.failures import failure_finding
from partcheck.engine.correspondence import Correspondence, Relation
from partcheck.engine.driver import check_pairs
from partcheck.engine.ledger import Ledger
from partcheck.engine.reference import Reference
from partcheck.engine.result import STOPPED, Result
from partcheck.engine.scope import INTERFACE, Scope
from partcheck.engine.side import Side
from partcheck.errors import listing
from partcheck.formats.checkpoint import Model
from partcheck.ir.blob import Shape
from partcheck.ir.graph import Graph
from partcheck.models.feeds import Feeds
from partcheck.numerics.quanta import Calibration
from partcheck.options import CompareOptions, Options
from partcheck.protocol.jobs import Setup
from partcheck.releases.explanation import explained, latent_remarks
from partcheck.results.finding import Finding
from partcheck.results.report import BuildRecord
from partcheck.runtime.mxnet_build import MXNetBuild
from partcheck.runtime.runtime import JobError
from partcheck.sides.int8.quantiser import QuantiserSide
from partcheck.sides.int8.side import QuantisedSide
from partcheck.sides.mxnet import MXNetSide, mxnet_of
from partcheck.sides.onnx_file.file import OnnxFile
from partcheck.sides.onnx_file.side import ROUTE, OnnxSide

#: The obligation that a library which was loaded is also used.
LIBRARY = "library"


class Checked(NamedTuple):
    ledger: Ledger
    builds: list[BuildRecord]
    #: What the user calls the candidate, if it is another model.
    candidate: str = ""
    #: For the findings that belong to no one run.
    route: str = "bind"


def reference_for(feeds: Feeds, options: Options, serves_many_lists: bool = False) -> Reference:
    return Reference(MXNetSide.unpartitioned(feeds), options.tolerance, serves_many_lists)


def sides_for(feeds: Feeds, setups: Sequence[tuple[str, Setup]], is_foreign: bool = False) -> list[MXNetSide]:
    correspondence = Correspondence(is_foreign=is_foreign)
    kinds = (MXNetSide if setup.quantise is None else QuantiserSide for _, setup in setups)
    return [kind(feeds, setup, label, correspondence) for kind, (label, setup) in zip(kinds, setups)]


def check_backend(reference: Reference, lists: OpLists, options: Options, scope: Scope) -> Checked:
    """Applies the backend with each op list, by each route."""
    framework = mxnet_of(reference.model)
    sides = sides_for(reference.feeds, backend_setups(framework, lists, options))
    return Checked(check_pairs(reference, sides, scope), [framework.record()])


def check_model(
    feeds: Feeds, framework: MXNetBuild, model: Model, relation: Relation, options: CompareOptions, scope: Scope
) -> Checked:
    """Holds `model` on `framework` to the reference, whose `feeds` are given."""
    ours = mxnet_of(feeds.model)
    # Each node of a quantised file is judged, so nothing may fuse the reference's either.
    fuses = options.backend is None and ours.build.fuses_by_default and relation is not Relation.KERNELS
    reference = Reference(MXNetSide.unpartitioned(feeds, fuses), options.tolerance)
    builds = [ours.record("reference"), framework.record("candidate")]
    feeds.weights  # noqa: B018  A reference that cannot run must fail as the reference.
    try:
        other = pairing.candidate_feeds(framework, model, feeds, options.on_first_sample().inputs)
        other.weights  # noqa: B018  And weights that do not fit the candidate must fail as the candidate.
    except JobError as error:
        assert error.failure
        return Checked(
            refused(reference, scope, [failure_finding(reference.graph, error.failure)]), builds, model.label
        )
    if findings := list(pairing.check_pair(feeds.model, other.model, scope, options.tolerance)):
        findings = values.with_precision_hint(findings, feeds.model.dtypes, other.model.dtypes, options.tolerance)
        ledger = refused(reference, scope, findings)
    else:
        sides, remarks = _sides_of_model(reference, other, relation, options)
        ledger = check_pairs(reference, sides, scope)
        require_used_libraries(ledger, framework, options, feeds.model.graph, other.model.graph)
        zeros = [*feeds.zeros, *other.zeros]
        ledger.remarks += (
            [*remarks, f"Only one model has {listing(zeros)}, so it got zeros there."] if zeros else remarks
        )
    specs, versions = feeds.model.signature.tensors, (ours.build.version, framework.build.version)
    for result in ledger.results:
        result.findings = explained(result.findings, reference.graph, specs, *versions)
    ledger.remarks += [] if scope.fixed_shape else latent_remarks(reference.graph, specs, *versions)
    ledger.remarks[:0] = model.remarks
    return Checked(ledger, builds, model.label)


def _sides_of_model(
    reference: Reference, own: Feeds, relation: Relation, options: Options
) -> tuple[Sequence[Side], list[str]]:
    setups, remarks = shipped_setups(own.model, options)
    if relation is not Relation.KERNELS:
        return [side.against(reference.feeds, relation) for side in sides_for(own, setups)], remarks
    calibration = Calibration.CLIPPED if options.input else Calibration.UNRELATED
    remarks = [f"{options.backend} was not applied: the model is quantised already."] if setups[0][1].backend else []
    return [QuantisedSide.of(reference, own, Setup(own.model.plain_route), calibration)], remarks


def check_file(
    reference: Reference,
    file: OnnxFile,
    scope: Scope,
    is_fresh: bool = False,
    sizes: list[dict[str, Shape]] | None = None,
) -> Checked:
    """Holds an ONNX file to the reference. In one that `is_fresh` from the exporter, every tensor must agree."""
    ledger = check_pairs(reference, [replace(OnnxSide.of(reference.feeds, file, is_fresh), sizes=sizes)], scope)
    return Checked(ledger, [reference.model.framework.record("reference"), file.framework.record()], file.label, ROUTE)


def refused(reference: Reference, scope: Scope, findings: list[Finding]) -> Ledger:
    """Returns the ledger of a candidate that does not get as far as a run of its own."""
    stopped = {check: Result(skip=STOPPED) for check in scope.checks}
    return Ledger(reference, scope, shared=stopped | {INTERFACE: Result(findings)})


def require_used_libraries(ledger: Ledger, framework: MXNetBuild, options: Options, *graphs: Graph) -> None:
    if framework.runtime.libraries:
        ledger.enter(LIBRARY, Result(doubts=unused_libraries(framework, options.backend, *graphs)))
