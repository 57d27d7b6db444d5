"""Recomputes the original graph on the candidate's tensors, so that each error is local to where it arose."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from partcheck.ir import operators
from partcheck.ir.blob import Array, Blob, digest
from partcheck.ir.graph import Tensor
from partcheck.ir.onnx_operators import DEQUANTISE, QUANTISE
from partcheck.numerics import ties
from partcheck.numerics.gap import distance, is_rescaled, shorter_float
from partcheck.numerics.judge import judge
from partcheck.numerics.judgement import Judgement, Status
from partcheck.numerics.noise import Exact, RunningSum
from partcheck.numerics.precision import SMALL_ERROR, Tolerance
from partcheck.numerics.sketch import sketch
from partcheck.protocol.facts import Comparison, Replayed, Seen
from partcheck.protocol.jobs import Replay
from partcheck.replay.interpreter import Interpreter, Value
from partcheck.replay.reruns import LONG_RERUN, Reruns
from partcheck.replay.segment import Segment, StandIn

_FLOAT16_ROUNDOFF = 2**-11


def replay(job: Replay, interpreter: Interpreter) -> Replayed:
    return _Replayer(job, interpreter).run()


class _Replayer:
    def __init__(self, job: Replay, interpreter: Interpreter) -> None:
        if job.step.is_edge:
            looseness = min(max(job.tolerance.explicit or (0,)), SMALL_ERROR)
            # A tolerance that admits float16 may be meant for it, with its subnormals and its early overflow.
            precision = job.tolerance.precision or ("float16" if looseness >= _FLOAT16_ROUNDOFF else None)
            tolerance = job.tolerance._replace(is_at_edge=True, looseness=looseness, precision=precision)
            job = replace(job, tolerance=tolerance)
        self._job, self._graph = job, job.target.graph
        self._interpreter = interpreter
        self._read, self._heads = interpreter.read, set(self._graph.heads)
        self._outputs: dict[Tensor, list[int]] = defaultdict(list)
        for position, head in enumerate(self._graph.heads[: len(job.observed.outputs)]):
            self._outputs[head].append(position)
        #: The candidate's tensors that the walk carried on from, where their values were kept.
        self._carried: dict[Tensor, Blob] = dict(job.granted)
        #: Those, and the ones that were settled by digest.
        self._agreed: set[Tensor] = set(job.granted)
        self._blamed: set[int] = set()
        self._result = Replayed()
        #: Whether every value so far is the reference's own.
        self._is_pure = not job.granted
        #: With nothing to carry on from, reruns do not depend on the candidate, and one serves every output.
        self._whole = self._reruns(sorted(set(self._graph.heads)), job.memo) if job.memo else None

    def run(self) -> Replayed:
        if self._whole and self._job.sketch_all_but is None and not self._job.all_digests:
            for head, reference in self._whole.plain().items():
                self._result.digests[head] = digest(reference)
                self._compare_outputs(head, reference, {})
            return self._result
        granted = self._job.granted
        for head in self._outputs:
            if self._graph.nodes[head.node].is_variable or head in granted:
                self._visit(head, self._fetch(head))
        wanted = {*self._graph.heads, *self._job.observed.taps} - granted.keys()
        self._interpreter.walk(self._graph.producers(wanted, granted), self._fetch, self._compute)
        return self._result

    def _fetch(self, tensor: Tensor) -> Value:
        blob = self._carried.get(tensor) or self._job.step.feeds[self._graph.nodes[tensor.node].name]
        spec = self._interpreter.specs.get(tensor, blob.spec).held
        array = self._interpreter.load(blob)
        return array if blob.spec.held.dtype == spec.dtype else array.astype(spec.dtype)

    def _compute(self, place: int, inputs: list[Value]) -> list[Value]:
        outputs = self._interpreter.run(place, inputs)
        for source, array in zip(self._graph.nodes[place].inputs, inputs):
            self._compare_overwritten(source, array, place)
        inputs.clear()
        return [self._visit(Tensor(place, output), array) for output, array in enumerate(outputs)]

    def _visit(self, tensor: Tensor, array: Value) -> Value:
        """Compares whatever the candidate has for this tensor, and returns the value to carry on from."""
        job, result = self._job, self._result
        if tensor in job.keep:
            result.kept[tensor] = Blob.of(self._interpreter.to_numpy(array))
        taps = [seen for seen in job.observed.taps.get(tensor, []) if _is_comparable(seen, array)]
        wants_sketch = job.sketch_all_but is not None and tensor.node not in job.sketch_all_but
        wants_digest = self._is_pure and (job.all_digests or tensor in self._heads)
        if tensor not in self._read or not (taps or wants_sketch or wants_digest or tensor in self._outputs):
            return array
        reference = self._interpreter.peek(array)
        if wants_sketch:
            result.sketches[tensor] = sketch(reference)
        if wants_digest:
            result.digests[tensor] = digest(reference)

        judged = {seen.digest: self._compare(tensor, None, seen, reference) for seen in taps}
        result.comparisons += filter(None, judged.values())
        self._compare_outputs(tensor, reference, judged)
        if not taps:
            return array

        statuses = {key: each.judgement.status if each else Status.WRONG for key, each in judged.items()}
        best = min(taps, key=lambda seen: statuses[seen.digest] is Status.WRONG)
        self._agreed.add(tensor)
        if best.blob is not None:
            self._carried[tensor] = best.blob
        if statuses[best.digest] is Status.IDENTICAL:
            result.digests.update({tensor: best.digest} if self._is_pure else {})
            return array
        self._is_pure = False
        return self._fetch(tensor)

    def _compare_outputs(self, tensor: Tensor, reference: Array, judged: dict[str, Comparison | None]) -> None:
        """`judged` holds what is known already, by digest."""
        for position in self._outputs.get(tensor, []):
            seen = self._job.observed.outputs[position]
            comparison = judged.get(seen.digest) or self._compare(tensor, position, seen, reference)
            self._result.comparisons += [comparison._replace(output=position)] if comparison else []

    def _compare(self, tensor: Tensor, position: int | None, seen: Seen, reference: Array) -> Comparison | None:
        stands_in = position is not None and position < len(self._job.stand_ins)
        expected = self._job.stand_ins[position or 0].load() if stands_in else reference
        if seen.blob is None or _is_identical(seen.blob.load(), expected):
            return Comparison(tensor, position, Judgement(Status.IDENTICAL))
        if self._breaks_ties_otherwise(tensor, seen.blob.load(), expected):
            return Comparison(tensor, position, Judgement(Status.SENSITIVE, note=ties.NOTE))
        if self._is_one_step_off(tensor, seen.blob.load(), expected):
            return Comparison(tensor, position, Judgement(Status.SENSITIVE, note="codes are at most one step off"))
        own = self._reruns([tensor])
        if len(self._blamed.intersection(own.places)) >= LONG_RERUN and not self._job.is_exhaustive:
            self._result.deferred.append(tensor)  # It would take many passes, and could only blame the same nodes.
            return None
        reruns = self._whole if self._whole and len(own.places) >= LONG_RERUN else own
        segment = Segment(self._interpreter, tensor, own.places, reruns)
        segment = StandIn(segment, reference, expected) if stands_in else segment
        judgement = judge(seen.blob.load(), expected, self._job.tolerance, segment)
        if self._job.step.is_edge and segment.may_tie and judgement.status is Status.WRONG:
            judgement = judgement._replace(status=Status.UNDECIDED)
        blamed = (
            ()
            if judgement.status is Status.ROUNDING
            else self._suspects(tensor, seen.blob.spec.shape == reference.shape)
        )
        self._blamed.update(blamed if judgement.status is Status.WRONG else ())
        rescaled = judgement.status is Status.WRONG and is_rescaled(seen.blob.load(), expected)
        is_off = judgement.status in (Status.WRONG, Status.UNDECIDED)
        stored = shorter_float(seen.blob.load(), expected) if is_off else ""
        return Comparison(tensor, position, judgement, tuple(blamed), tuple(segment.unstable), rescaled, stored)

    def _breaks_ties_otherwise(self, tensor: Tensor, got: Array, expected: Array) -> bool:
        node = self._graph.nodes[tensor.node]
        is_mask = operators.gives_rank_mask(node)
        if not (is_mask or operators.gives_ranks(node, tensor.output)):
            return False
        source = node.inputs[0]
        values = self._carried[source].load() if source in self._carried else self._reruns([source]).plain()[source]
        return (ties.mask_alike if is_mask else ties.select_alike)(values, got, expected, operators.ranked_axis(node))

    def _is_one_step_off(self, tensor: Tensor, got: Array, expected: Array) -> bool:
        """A fused integer kernel may round to the neighbouring code, though not for most elements."""
        node = self._graph.nodes[tensor.node]
        if node.op not in (QUANTISE, DEQUANTISE) or got.shape != expected.shape:
            return False
        if node.inputs[0] in self._agreed or self._graph.nodes[node.inputs[0].node].is_variable:
            return False  # Alone, it has nothing to round but its own result.
        step, scale = 1.0, node.inputs[1]
        if node.op == DEQUANTISE:
            is_given = self._graph.nodes[scale.node].is_variable
            step = float(np.abs(self._fetch(scale) if is_given else self._reruns([scale]).plain()[scale]).min())
        apart = distance(got, expected)
        return bool(apart.max(initial=0) <= step * 1.001 and np.count_nonzero(apart > step / 1000) <= apart.size / 2)

    def _suspects(self, tensor: Tensor, has_its_shape: bool) -> list[int]:
        """A node whose result is read only for its shape cannot be to blame for values."""
        if tensor in self._job.granted:  # It was judged on its own, so whatever spoilt it came after.
            return [tensor.node]
        if has_its_shape:
            return self._graph.producers([tensor], self._agreed, operators.value_inputs)
        return self._graph.producers([tensor], self._agreed)

    def _reruns(self, tensors: list[Tensor], memo: str | None = None) -> Reruns:
        return Reruns(self._interpreter, tensors, self._carried, self._fetch, self._job.tolerance, memo)

    def _compare_overwritten(self, source: Tensor, array: Value, reader: int) -> None:
        """Some operators write to their inputs by design. The candidate may, where the reference does too."""
        node = self._graph.nodes[source.node]
        seen = self._job.observed.overwritten.get(node.name) if node.is_variable else None
        if seen is not None and seen.blob is not None:
            given, reference = self._job.step.feeds[node.name].load(), self._interpreter.to_numpy(array)
            if _is_identical(given, reference):
                judgement = judge(seen.blob.load(), reference, Tolerance(), Exact())
            else:
                judgement = judge(seen.blob.load(), reference, self._job.tolerance, RunningSum(reference))
            self._result.inputs.append(Comparison(source, None, judgement, (reader,)))


def _is_identical(candidate: Array, reference: Array) -> bool:
    # Tensors that differ at all nearly always differ in their first few elements.
    start = np.s_[:256]
    if candidate.shape != reference.shape or candidate.flat[start].tobytes() != reference.flat[start].tobytes():
        return False
    return bool(np.array_equal(candidate, reference)) or candidate.tobytes() == reference.tobytes()


def _is_comparable(tap: Seen, array: Value) -> bool:
    """Between its regions a backend may use another layout or quantised values. Only outputs must keep their form."""
    if tap.blob is None:
        return True
    shape, dtype = tap.blob.spec.held
    return shape == array.shape and np.dtype(dtype).kind == np.dtype(array.dtype).kind
