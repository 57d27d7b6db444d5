"""Judges each claim of a quantised graph on the candidate's own integers. The usual replay does the float nodes."""

from __future__ import annotations

import ctypes
from dataclasses import replace
from typing import Iterator

from partcheck.ir.blob import Array, Blob
from partcheck.ir.graph import Node, Tensor
from partcheck.ir.quantised import DEQUANTISE, QUANTISE, REQUANTISE, Claim, calibrated_range, is_kernel
from partcheck.numerics import quanta
from partcheck.numerics.judgement import Status
from partcheck.numerics.quanta import Calibration, Held, Scale
from partcheck.protocol.facts import SATURATED, Comparison, Loss, Miss, Replayed
from partcheck.protocol.jobs import ReplayQuantised
from partcheck.worker import progress
from partcheck.worker.int8.kernels import STUDIED, Kernel, Reading
from partcheck.worker.mx import compat
from partcheck.worker.reference.interpreter import MXNetInterpreter, replay

_KNOWN_CONVERSIONS = (QUANTISE, REQUANTISE, DEQUANTISE)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def replay_quantised(job: ReplayQuantised) -> Replayed:
    progress.stage("integer kernels")
    _reuse_freed_memory()
    claims = _Claims(job)
    comparisons = [claims.judged(claim) for claim in job.quantisation.claims if claims.is_studied(claim)]
    others = [claim for claim in job.quantisation.claims if not claims.is_studied(claim)]
    unstudied = [place for claim in others for place in claim.blamed or [claim.origin.node]]
    ranges, losses = claims.against_float() if job.replay.step.is_own else ([], [])
    replayed = replay(replace(job.replay, granted=claims.granted()))
    replayed.comparisons = [*comparisons, *replayed.comparisons]
    return replace(
        replayed, ranges=ranges, losses=losses, shortcuts=claims.shortcuts, unstudied=unstudied, misses=claims.misses
    )


def _reuse_freed_memory() -> None:
    """Each kernel takes a dozen temporary tensors. Left alone, glibc maps and zeroes new pages for each large one."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        mallopt(_M_MMAP_THRESHOLD, 1 << 25)
        mallopt(_M_TRIM_THRESHOLD, 1 << 28)


class _Claims:
    def __init__(self, job: ReplayQuantised) -> None:
        self._job, self._plan, self._original = job, job.quantisation, job.replay.target.graph
        self._interpreter = MXNetInterpreter(job.replay.target)
        self.shortcuts: dict[Tensor, str] = {}
        self.misses: list[Miss] = []

    def judged(self, claim: Claim) -> Comparison:
        result = self._form(claim.result)
        got, misses = result.real, []
        for reading in self._readings(claim, result.scale):
            judgement = quanta.judge_codes(got, reading.values, result.scale, reading.reach)
            if judgement.status is not Status.WRONG:
                self.shortcuts.update({claim.origin: reading.shortcut} if reading.shortcut else {})
                return Comparison(claim.origin, None, judgement)
            misses.append((judgement, reading.values))
        judgement, nearest = min(misses, key=lambda miss: miss[0].error)
        self._keep("values", claim, result.scale.clipped(nearest) if result.scale else nearest)
        return Comparison(claim.origin, None, judgement, claim.blamed)

    def _keep(self, kind: str, claim: Claim, expected: Array) -> None:
        if claim.origin in self._job.replay.keep:
            self.misses.append(Miss(kind, claim, Blob.of(expected)))

    def granted(self) -> dict[Tensor, Blob]:
        """The real values of the kernels' results, wherever a float node or an output is to carry on from one."""
        kernels = self._plan.kernels
        inner = {place for claim in kernels for place in claim.nodes}
        read = {source for place, node in self._original.operators() if place not in inner for source in node.inputs}
        read.update(self._original.heads)
        granted = {claim.origin: self._job.tensors[claim.result] for claim in self._exits()}
        for claim in (claim for claim in kernels if claim.origin in read and claim.origin not in granted):
            granted[claim.origin] = Blob.of(self._form(claim.result).real)
        return granted

    def against_float(self) -> tuple[list[Comparison], list[Loss]]:
        """Runs the float model on its own, for the ranges that its tensors need and the precision that they lose."""
        progress.stage("float model")
        waiting: dict[Tensor, list[Claim]] = {}
        for claim in self._plan.claims:
            if claim.is_computed and self.is_studied(claim) and not self._node(claim).is_variable:
                waiting.setdefault(claim.origin, []).append(claim)
        exits = {claim.origin for claim in self._exits()}
        ranges: list[Comparison] = []
        losses: list[Loss] = []

        def fetch(tensor: Tensor) -> compat.NDArray:
            array = compat.load(self._job.replay.step.feeds[self._original.label(tensor)], self._interpreter.context)
            visit(tensor, array)
            return array

        def visit(tensor: Tensor, array: compat.NDArray) -> None:
            claims = waiting.pop(tensor, [])
            exact = array.asnumpy() if claims else None
            ranges.extend(comparison for claim in claims for comparison in self._range(claim, exact))
            if claims and claims[0].nodes and self._job.measures_loss:
                losses.append(self._loss(claims, exact, tensor in exits))

        self._interpreter.each(self._original.producers(waiting), fetch, visit)
        return ranges, losses

    def _range(self, claim: Claim, exact: Array) -> Iterator[Comparison]:
        """Only where a range is chosen. Other nodes pass theirs on."""
        node, scale = self._node(claim), self._scale(claim.result)
        if scale and scale.dtype != "int32" and (calibrated_range(node) or node.op in (QUANTISE, REQUANTISE)):
            calibration = self._job.calibration if calibrated_range(node) else Calibration.CLIPPED
            judgement = quanta.judge_range(exact, scale, calibration)
            if judgement.status is Status.WRONG:
                self._keep("range", claim, exact)
            yield Comparison(claim.origin, None, judgement, claim.blamed)

    def _loss(self, claims: list[Claim], exact: Array, is_exit: bool) -> Loss:
        """`claims` are a kernel's, and those of the changes of type after it."""
        narrowed = [claim for claim in claims if self._node(claim).op == REQUANTISE]
        got, kernel = self._form((narrowed or claims)[0].result).real, claims[0]
        if got.shape != exact.shape:
            return Loss(kernel.origin, kernel.nodes, (0, 1), (0, 1), is_exit)
        # A weight that was rounded ahead of time is part of what its layer loses.
        data = {
            origin: form
            for origin, form in kernel.operands.items()
            if not self._plan.graph.nodes[form.node].is_variable
        }
        alone = self._kernel(kernel._replace(operands=data), None).in_float()
        return Loss(kernel.origin, kernel.nodes, quanta.energies(got, alone), quanta.energies(got, exact), is_exit)

    def _exits(self) -> list[Claim]:
        return [claim for claim in self._plan.claims if claim.is_computed and claim.result not in self._plan.coded]

    def _readings(self, claim: Claim, scale: Scale | None) -> Iterator[Reading]:
        kernel, node = self._kernel(claim, scale), self._node(claim)
        if claim.is_computed and claim.nodes:
            yield from kernel.readings(SATURATED in self.shortcuts.values())
        elif claim.is_computed and scale and (node.is_variable or node.op == REQUANTISE):
            yield Reading(kernel.in_float() * scale.shortfall)
        else:
            yield Reading(kernel.in_float())

    def _kernel(self, claim: Claim, scale: Scale | None) -> Kernel:
        def read(tensor: Tensor) -> Held:
            form = claim.operands.get(tensor)
            if form is None or (self._plan.graph.nodes[form.node].is_variable and form not in self._plan.coded):
                return Held(self._job.replay.step.feeds[self._original.label(tensor)].load())
            return self._form(form)

        return Kernel(self._interpreter, claim, self._node(claim), scale, read)

    def is_studied(self, claim: Claim) -> bool:
        node = self._node(claim)
        if is_kernel(node) and claim.is_computed:
            return self._original.nodes[claim.nodes[0]].op in STUDIED
        return node.is_variable or is_kernel(node) or node.op in _KNOWN_CONVERSIONS

    def _node(self, claim: Claim) -> Node:
        return self._plan.graph.nodes[claim.result.node]

    def _form(self, tensor: Tensor) -> Held:
        return Held(self._job.tensors[tensor].load(), self._scale(tensor))

    def _scale(self, tensor: Tensor) -> Scale | None:
        if tensor not in self._plan.coded:
            return None
        low, high = (float(self._job.tensors[limit].load().flat[0]) for limit in self._plan.range_of(tensor))
        return Scale(self._job.tensors[tensor].spec.dtype, low, high)
