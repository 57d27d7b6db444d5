"""The jobs that make models: one from a seed, and the simpler ones beside a model that has failed."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from random import Random

import numpy as np
import onnx
from onnx import numpy_helper

from partcheck.generation.taste import PROPOSALS, GeneratorWeights
from partcheck.ir.blob import Spec
from partcheck.ir.graph import Node
from partcheck.ir.schema import Schema
from partcheck.protocol.provider_jobs import Drawn, GenerateOnnx, OnnxCase, ReadOnnxSchemas, SimplifyOnnx
from partcheck.worker.onnx_protos import Proto
from partcheck.worker.ort.generation import near_misses
from partcheck.worker.ort.generation.draft import Draft, with_node
from partcheck.worker.ort.generation.operators import OPSETS, first_input, registry
from partcheck.worker.ort.graphs import attribute_text

_MOST_TRIES, _MOST_MISSES = 30, 4


def schemas(_: ReadOnnxSchemas) -> list[Schema]:
    return list(registry().values())


def generate(job: GenerateOnnx) -> Drawn:
    random, aim = Random(job.seed), job.taste.aim
    if job.pattern:
        return _near_miss(random, near_misses.drawn(random, onnx.GraphProto.FromString(job.pattern)))
    fitting = [p for p in near_misses.patterns() if _hits(p.node, aim)]
    if fitting and random.random() < job.share_of_near_misses:
        return _near_miss(random, near_misses.drawn(random, random.choice(fitting)), aim)
    return _grown(random, job.taste)


def _hits(nodes: Iterable[Proto], aim: Collection[str]) -> bool:
    return not aim or any(f"onnx::{node.op_type}" in aim for node in nodes)


def _near_miss(random: Random, pattern: Draft, aim: Collection[str] = ()) -> Drawn:
    enclosed = pattern.copy()
    near_misses.enclose(enclosed)
    pattern = enclosed if random.random() < 0.7 and enclosed.results() else pattern
    if not pattern.results():
        return Drawn(None)
    for _ in range(_MOST_TRIES):
        draft = pattern.copy()
        with suppress(IndexError):
            change = random.choice(near_misses.CHANGES)(random, draft)
            if _hits(draft.nodes, aim) and _is_finite(draft) and draft.model() != pattern.model():
                return Drawn(_case(draft), change, _case(pattern))
    return Drawn(_case(pattern))


def _grown(random: Random, taste: GeneratorWeights) -> Drawn:
    draft, missed, last = Draft(random.choice(OPSETS)), list[str](), ""
    ops = [op for op in sorted(registry()) if onnx.defs.has(op.removeprefix("onnx::"), draft.opset)]
    wanted = random.choice([1, 1, 2, 3])
    while len(draft.nodes) < wanted and len(missed) < _MOST_MISSES and (not draft.nodes or _is_finite(draft)):
        op = taste.choose(random, last, {op: len(registry()[op].attributes) for op in ops})
        results = draft.results() if draft.nodes else None
        proposals = _proposals(random, taste, draft, op, Spec.of(results[0]) if results else None)
        if grown := next((each for each in proposals if not taste.is_known(_last_node(each)) and each.results()), None):
            draft, last = grown, op
        elif not draft.nodes:
            missed.append(op)
        else:
            wanted -= 1
    return Drawn(_case(draft) if draft.nodes else None, missed=tuple(missed))


def _is_finite(draft: Draft) -> bool:
    """The standard seldom says what an operator makes of NaN, so none is fed any."""
    results = draft.results()
    return results is not None and all(np.isfinite(each).all() for each in results)


def _proposals(random: Random, taste: GeneratorWeights, draft: Draft, op: str, last: Spec | None) -> Iterator[Draft]:
    """Yields the draft with one more node, in each of several rounds those first that try the most that is new."""
    schema = onnx.defs.get_schema(op.removeprefix("onnx::"), draft.opset)
    for _ in range(2 * _MOST_TRIES // PROPOSALS):
        first = last or first_input(random, schema)
        drafts = [with_node(random, draft, schema, first) for _ in range(PROPOSALS)]
        yield from taste.newest_first(drafts, _last_node, first)


def _last_node(draft: Draft) -> Node:
    node = draft.nodes[-1]
    return Node(f"onnx::{node.op_type}", "", attrs={each.name: attribute_text(each) for each in node.attribute})


def _case(draft: Draft) -> OnnxCase:
    """Floats are left for `verify` to choose."""
    model, file = draft.model(), io.BytesIO()
    given = {each.name: draft.data[each.name] for each in model.graph.input if draft.data[each.name].dtype.kind != "f"}
    np.savez(file, **given)
    return OnnxCase(model.SerializeToString(), file.getvalue(), tuple(given))


def simplify(job: SimplifyOnnx) -> list[OnnxCase]:
    """Returns the valid models that have one attribute less, or float32 for another dtype."""
    graph, data = onnx.load_from_string(job.case.model), np.load(io.BytesIO(job.case.data))
    draft = Draft(graph.opset_import[0].version, list(graph.graph.node))
    draft.data = {each.name: data[each.name] for each in graph.graph.input}
    draft.constants = {each.name: numpy_helper.to_array(each) for each in graph.graph.initializer}
    draft.outputs = [each.name for each in graph.graph.output]
    cases = []
    for simpler in (each for each in _simpler(draft) if each.results()):
        file = io.BytesIO()
        np.savez(file, **simpler.data)
        cases.append(OnnxCase(simpler.model().SerializeToString(), file.getvalue(), tuple(simpler.data)))
    return cases


def _simpler(draft: Draft) -> Iterator[Draft]:
    if (dtype := next(iter(draft.data.values())).dtype) != "float32":
        usual = draft.copy()
        for held in (usual.data, usual.constants):
            held.update({name: array.astype("float32") for name, array in held.items() if array.dtype == dtype})
        yield usual
    for place, node in enumerate(draft.nodes):
        for number in range(len(node.attribute)):
            fewer = draft.copy()
            del fewer.nodes[place].attribute[number]
            yield fewer
