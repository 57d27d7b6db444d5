"""The operators that MXNet's exporter has no converter for, and that `export` writes itself."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import Callable, List, Union

import numpy as np

from partcheck.worker.export import detectors
from partcheck.worker.export.formulas import FORMULAS
from partcheck.worker.export.samplers import SAMPLERS, sampled
from partcheck.worker.export.site import Site
from partcheck.worker.export.terms import Term
from partcheck.worker.mx.registry import schema

Addition = Callable[[Site], Union[Term, List[Term]]]
#: In inference, each computes what the other does.
ALIASES = {
    **dict.fromkeys(["BatchNorm_v1", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU"], "BatchNorm"),
    "Convolution_v1": "Convolution",
    "_contrib_SparseEmbedding": "Embedding",
}


def as_alias(site: Site) -> Site:
    op = ALIASES[site.node.op]
    known = {attribute.name for attribute in schema(op).attributes}
    attrs = {key: text for key, text in site.attrs.items() if key in known}
    return replace(site, node=replace(site.node, op=op, attrs=attrs), schema=schema(op))


def added(site: Site) -> list[str]:
    made = ADDITIONS[site.node.op](site)
    terms = made if isinstance(made, list) else [made]
    return [term.cast(result.dtype).name for term, result in zip(terms, site.results)]


def _by_formula(site: Site) -> Term:
    scalar = [site.terms[0].like(site.number("scalar"))] if "scalar" in site.attrs else []
    return FORMULAS[site.node.op](*site.terms, *scalar)


def _as_result(site: Site, term: Term) -> Term:
    return Term(site, site.as_result(term.name)[0], term.dtype)


def _reduced(site: Site, term: Term, op: str) -> Term:
    axes = site.reduced_axes()
    return _as_result(site, term if not axes else term.sum(*axes) if op == "ReduceSum" else term.op(op, axes=axes))


def _without_nan(x: Term, filler: float) -> Term:
    return x.equals(x).where(x, filler)


def _centred(x: Term, *axes: int) -> tuple[Term, Term, Term]:
    """Returns the mean, the deviations from it and the variance."""
    mean = x.mean(*axes)
    deviations = x - mean
    return mean, deviations, (deviations * deviations).mean(*axes)


def _moments(site: Site) -> list[Term]:
    mean, _, variance = _centred(site.terms[0], *site.axes("axes") or range(site.rank))
    return [_as_result(site, mean), _as_result(site, variance)]


def _group_norm(site: Site) -> Term:
    x, gamma, beta = site.terms
    _, deviations, variance = _centred(x.reshape(0, site.integer("num_groups"), -1), 2)
    normed = deviations / (variance + site.number("eps")).op("Sqrt")
    return (normed * gamma.reshape(-1, 1) + beta.reshape(-1, 1)).reshape(x.lengths())


def _cumulative_sum(site: Site) -> Term:
    x = site.terms[0].cast(site.results[0].dtype)
    return (x if site.axes() else x.reshape(-1)).op("CumSum", site.term([*site.axes(), 0][0], "int64"))


def _picked(site: Site, axis: int, wraps: bool = False) -> Term:
    (x, given), length = site.terms, site.length(0, axis)
    places = given.cast("int64").op("Mod", length) if wraps else given.cast("int64").clip(0, length - 1)
    beside = x.slice(axis, 0, 1).lengths()
    return x.taken(places.reshape(beside), axis)


def _pick(site: Site) -> Term:
    return _as_result(site, _picked(site, site.axes()[0], site.attrs["mode"] == "wrap"))


def _cross_entropy(site: Site) -> Term:
    chances = site.inputs[0]._replace(name=site.terms[0].op("Softmax", axis=1).name)
    return -_picked(replace(site, inputs=[chances, site.inputs[1]]), 1).op("Max", 1e-8).op("Log").sum(0).reshape(1)


def _last_step(site: Site) -> Term:
    (axis,), x = site.axes(), site.terms[0]
    if not site.flag("use_sequence_length"):
        return _as_result(site, x.slice(axis, -1))
    last = (site.terms[1].cast("int64") - 1).unsqueeze(axis, *range(2, site.rank))
    return _as_result(site, x.taken(last.expand(x.slice(axis, 0, 1).lengths()), axis))


def _sorted(site: Site) -> Term:
    x, axis = site.terms[0] if site.axes() else site.terms[0].reshape(-1), [*site.axes(), 0][0]
    values = -(-x).largest(x.length(axis), axis)[0] if site.flag("is_ascend") else x.largest(x.length(axis), axis)[0]
    return _as_result(site, values)


def _softmin(site: Site) -> Term:
    x = site.terms[0].cast(site.results[0].dtype)
    return (x / -float(site.attrs.get("temperature", 1))).op("Softmax", axis=site.axes()[0])


def _matrix(site: Site, x: Term, is_transposed: bool) -> Term:
    return x.transpose(*range(site.rank - 2), site.rank - 1, site.rank - 2) if is_transposed else x


def _gemm(site: Site) -> Term:
    if site.axes() != [site.rank - 2]:
        raise NotImplementedError("its matrices must lie along the last two axes")
    a, b = (_matrix(site, x, site.flag(f"transpose_{name}")) for x, name in zip(site.terms, "ab"))
    return a @ b * site.number("alpha") + site.terms[2] * site.number("beta")


def _gram(site: Site) -> Term:
    x, is_transposed = site.terms[0], site.flag("transpose")
    return _matrix(site, x, is_transposed) @ _matrix(site, x, not is_transposed) * site.number("alpha")


def _khatri_rao(site: Site) -> Term:
    return reduce(lambda a, b: (a.unsqueeze(1) * b).reshape(-1, b.length(1)), site.terms)


def _heads(site: Site, x: Term, parts: int = 1, part: int = 0) -> Term:
    """Takes (steps, batch, heads * parts * width) to (batch * heads, steps, width)."""
    by_head = x.reshape(0, x.length(1) * site.integer("heads"), parts, -1).slice(2, part, part + 1)
    return by_head.reshape(0, 0, -1).transpose(1, 0, 2)


def _attention_scores(site: Site) -> Term:
    queries, keys = _heads(site, site.terms[0]), _heads(site, site.terms[1], 2)
    return queries @ keys.transpose(0, 2, 1) / queries.length(2).cast(queries.dtype).op("Sqrt")


def _attended(site: Site) -> Term:
    pairs, weights = site.terms
    return (weights @ _heads(site, pairs, 2, 1)).transpose(1, 0, 2).reshape(0, pairs.length(1), -1)


def _overlaps(site: Site) -> Term:
    def corners(boxes: Term) -> tuple[Term, Term]:
        first, second = boxes.slice(2, 0, 2), boxes.slice(2, 2)
        return (first - second / 2, first + second / 2) if site.attrs["format"] == "center" else (first, second)

    def area(near: Term, far: Term) -> Term:
        return (far - near).op("Max", 0).op("ReduceProd", axes=[2])

    ours, theirs = corners(site.terms[0].reshape(-1, 1, 4)), corners(site.terms[1].reshape(1, -1, 4))
    shared = area(ours[0].op("Max", theirs[0]), ours[1].op("Min", theirs[1]))
    return _as_result(site, (shared > 0).where(shared / (area(*ours) + area(*theirs) - shared), 0))


def _constant(values: Callable[[Site], object]) -> Addition:
    return lambda site: site.term(values(site), site.results[0].dtype).expand(site.lengths())


ADDITIONS: dict[str, Addition] = {
    **dict.fromkeys(FORMULAS, _by_formula),
    **dict.fromkeys(SAMPLERS, sampled),
    **dict.fromkeys(["_contrib_Proposal", "_contrib_MultiProposal"], detectors.proposals),
    "_contrib_MultiBoxPrior": detectors.priors,
    "_contrib_MultiBoxDetection": detectors.detections,
    "_contrib_box_iou": _overlaps,
    "_contrib_interleaved_matmul_encdec_qk": _attention_scores,
    "_contrib_interleaved_matmul_encdec_valatt": _attended,
    "_contrib_quadratic": lambda s: (s.terms[0] * s.number("a") + s.number("b")) * s.terms[0] + s.number("c"),
    "GroupNorm": _group_norm,
    "SequenceLast": _last_step,
    **dict.fromkeys(["_np_cumsum", "_npi_cumsum"], _cumulative_sum),
    "pick": _pick,
    "batch_take": lambda site: _as_result(site, _picked(site, 1)),
    "softmax_cross_entropy": _cross_entropy,
    "argmax_channel": lambda site: _as_result(site, site.terms[0].op("ArgMax", axis=1, dtype="int64")),
    "sort": _sorted,
    "softmin": _softmin,
    "moments": _moments,
    "nansum": lambda site: _reduced(site, _without_nan(site.terms[0], 0), "ReduceSum"),
    "nanprod": lambda site: _reduced(site, _without_nan(site.terms[0], 1), "ReduceProd"),
    "_square_sum": lambda site: _reduced(site, site.terms[0] * site.terms[0], "ReduceSum"),
    "_linalg_gemm": _gemm,
    "_linalg_syrk": _gram,
    "_linalg_det": lambda site: _as_result(site, site.terms[0].op("Det")),
    "khatri_rao": _khatri_rao,
    "_full": _constant(lambda site: site.number("value")),
    "_zeros_without_dtype": _constant(lambda site: 0),
    "_eye": _constant(lambda site: np.eye(site.integer("N"), site.integer("M") or None, site.integer("k"))),
}
