"""Names the declaration that would accept a finding or a doubt, for a backend that is that way by design."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from partcheck.engine.ledger import Ledger
from partcheck.engine.scenarios import EDGES, NEW_WEIGHTS, WITH_NEW
from partcheck.engine.trial import Trial
from partcheck.ir import operators
from partcheck.ir.graph import Tensor
from partcheck.numerics.judgement import NEAR
from partcheck.numerics.precision import SMALL_ERROR
from partcheck.results import causes
from partcheck.results.finding import Finding

# A suggested accuracy leaves room for other seeds, and is a power of ten.
_ROOM, _LOOSEST = 2, 0.1


def advise(ledger: Ledger) -> None:
    graph = ledger.reference.graph
    alone = {places: error for result in ledger.results for places, error in result.errors.items()}
    for trial in ledger.trials:
        for result in trial.results.values():
            result.findings = [_advised(trial, finding, alone) for finding in result.findings]
            near = {each.nodes: each.judgement.error for each in result.comparisons if each.judgement.note == NEAR}
            unproved = [*near.items(), *result.errors.items()] if result.doubts and not result.findings else []
            hints = dict.fromkeys(_accuracy_hint(trial, places, error, alone) for places, error in unproved)
            result.doubts += filter(None, hints)
    ledger.remarks += [
        f"--accuracy {selector} matches no node of this model."
        for selector, _ in ledger.reference.tolerance.accuracy
        if not any(operators.is_selected(node, selector) for node in graph.nodes)
    ]


def _advised(trial: Trial, finding: Finding, alone: Mapping[tuple[int, ...], float]) -> Finding:
    if finding.kind == "values" and (finding.scenario == NEW_WEIGHTS or finding.stage.startswith(WITH_NEW)):
        return finding.saying("If an executor keeps its first weights by design, declare that with --frozen-weights.")
    if (
        finding.scenario == EDGES
        and (finding.stage.startswith("shape") or "another size" in finding.stage)
        and trial.candidate.declared_sizes() is None
    ):
        finding = finding.saying("If it is only used at the stated shapes, declare that with --fixed-shape.")
    is_small = causes.is_located(finding) and finding.error is not None and "--precision" not in finding.message
    hint = _accuracy_hint(trial, finding.places, finding.error or 0, alone) if is_small else ""
    return finding.saying(hint) if hint else finding


def _accuracy_hint(trial: Trial, places: Collection[int], error: float, alone: Mapping[tuple[int, ...], float]) -> str:
    """Probes tell which of several nodes errs. Without them, it names each that kernels usually approximate."""
    if trial.correspondence.has_own_graph or trial.candidate.is_bit_exact:
        return ""
    specs = trial.reference.model.signature.tensors
    if places and all((spec := specs.get(Tensor(place))) and "float" not in spec.dtype for place in places):
        return ""
    probed = {piece: own for piece, own in alone.items() if set(piece).intersection(places)}
    error = max([error, *probed.values()])
    pieces = [[trial.reference.graph.nodes[place] for place in piece] for piece in probed or [places]]
    # A chain errs because of an operator that errs alone, if it has one.
    single = [piece for piece in pieces if len(set(map(operators.selector_of, piece))) == 1]
    suspects = [node for piece in single or pieces for node in piece]
    rounding = [node for node in suspects if not operators.is_exact(node)]
    selectors = dict.fromkeys(
        map(operators.selector_of, list(filter(operators.is_often_approximate, rounding)) or rounding)
    )
    if not selectors or not 0 < error <= SMALL_ERROR:
        return ""
    accuracy = min(_LOOSEST, 10 ** math.ceil(math.log10(_ROOM * error)))
    flags = " ".join(f"--accuracy {selector}={accuracy:.0e}".replace("e-0", "e-") for selector in selectors)
    return f"If the kernel is approximate by design, declare that with {flags}."
