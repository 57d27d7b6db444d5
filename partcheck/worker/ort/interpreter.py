"""The reference for an ONNX model: each node in a session of its own on the CPU, where no pass can touch it."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

from partcheck.ir import onnx_operators
from partcheck.ir.blob import DTYPES, Array, Spec
from partcheck.ir.graph import Node, Tensor, attribute_numbers
from partcheck.ir.onnx_operators import AXES, CONTROL_FLOW, OUTPUTS, PROTO
from partcheck.numerics.judgement import AGREED, DISPUTED, Status
from partcheck.protocol.facts import Loaded, Replayed, Signature
from partcheck.protocol.jobs import BindSpec, Infer, Load, Replay
from partcheck.protocol.onnx_jobs import CPU_PROVIDER
from partcheck.replay import walk
from partcheck.replay.interpreter import Interpreter, Value
from partcheck.worker import progress
from partcheck.worker.onnx_protos import Proto
from partcheck.worker.ort import graphs
from partcheck.worker.ort.sessions import in_plain_words, session_options

# onnx's evaluator is written in Python, and a long stretch would take it minutes.
_MOST_DISPUTED = 16


class OnnxInterpreter(Interpreter):
    def __init__(self, target: BindSpec, evaluated: Collection[int] = ()) -> None:
        """The `evaluated` nodes run on onnx's own evaluator."""
        super().__init__(target)
        self._evaluated, self._data = evaluated, target.data

    @cached_property
    def structural(self) -> Collection[int]:
        return onnx_operators.structural(self.graph, self._data)

    def run(self, place: int, inputs: list[Value], filler: float | None = None) -> list[Value]:
        node = self.graph.nodes[place]
        kinds = tuple(_kind(value, has_rank=node.op in CONTROL_FLOW) for value in inputs)
        feeds = {f"in{slot}": value for slot, value in enumerate(inputs)}
        key = node.attrs[PROTO], len(graphs.output_names(node)), kinds
        if place in self._evaluated:
            return list(map(np.asarray, ReferenceEvaluator(_lone_model(*key)).run(None, feeds)))
        with in_plain_words(f"\nwhile running node {node.name}"):
            return list(_session(*key).run(None, feeds))

    def peek(self, value: Value) -> Array:
        """A sequence is seen as all of its elements in a row."""
        return value if isinstance(value, np.ndarray) else np.concatenate([[], *map(np.ravel, value or ())])

    def announce(self, stage: str) -> None:
        progress.stage(stage)


def _kind(value: Value, has_rank: bool) -> tuple[str, int | None, bool]:
    """Shapes stay undeclared, so that one session serves all. Control flow needs the rank."""
    if isinstance(value, list):
        return value[0].dtype.name if value else "float32", None, True
    return value.dtype.name, value.ndim if has_rank else None, False


def _lone_model(proto: str, outputs: int, kinds: tuple[tuple[str, int | None, bool], ...]) -> Proto:
    inputs = [
        (helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info)(
            f"in{slot}", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None if rank is None else [None] * rank
        )
        for slot, (dtype, rank, is_sequence) in enumerate(kinds)
    ]
    written = [f"out{number}" for number in range(outputs)]
    node = Node("", "", attrs={PROTO: proto, OUTPUTS: json.dumps(written)})
    return graphs.model_of([(node, [each.name for each in inputs], written)], inputs, written)


@lru_cache(maxsize=4096)
def _session(proto: str, outputs: int, kinds: tuple[tuple[str, int | None, bool], ...]) -> Any:
    options = session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False  # There are hundreds of them.
    model = _lone_model(proto, outputs, kinds).SerializeToString()
    return onnxruntime.InferenceSession(model, options, providers=[CPU_PROVIDER])


def load(job: Load) -> Loaded:
    return Loaded(job.graph, (), tuple(map(job.graph.label, job.graph.heads)))


def infer(job: Infer) -> Signature:
    """Takes the shapes from a pass, since ONNX's own inference stops at the first computed shape."""
    progress.stage("inference")
    problems = []
    for attempt in job.attempts:
        for filler in (1, 0):  # Either may be an index that is out of range.
            try:
                return _signature(job, attempt, filler)
            except (RuntimeError, ValueError) as error:
                problems.append(error)
    raise problems[0]


def _signature(job: Infer, shapes: Mapping[str, tuple[int, ...]], filler: int) -> Signature:
    graph, values = job.graph, {}
    for _, node in graph.variables():
        given = job.values.get(node.name)
        if node.name not in job.data:
            values[node.name] = job.values[node.name].load()
            continue
        shape = _data_shape(node, shapes)
        dtype = DTYPES[int(node.attrs["__dtype__"])]
        values[node.name] = np.resize(given.load(), shape).astype(dtype) if given else np.full(shape, filler, dtype)
    inputs = {name: Spec.of(array) for name, array in values.items()}
    tensors = {Tensor(place): inputs[node.name] for place, node in graph.variables()}
    signature, unknown = Signature(inputs, tensors, dict(shapes), {}), onnx_operators.dependence(graph, job.data)[1]

    def note(tensor: Tensor, value: Value) -> None:
        if isinstance(value, np.ndarray) and value.dtype.name in DTYPES and tensor.node not in unknown:
            tensors[tensor] = Spec.of(value)

    places = [place for place, _ in graph.operators()]
    OnnxInterpreter(BindSpec(graph, signature, job.data, None)).each(places, lambda t: values[graph.label(t)], note)
    return signature


def _data_shape(variable: Node, shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    if "__shape__" in variable.attrs:
        return shapes.get(variable.name, attribute_numbers(variable.attrs["__shape__"]))
    axes, shape = json.loads(variable.attrs[AXES]), shapes.get(variable.name)
    if shape is None:
        raise ValueError(f"the file declares no shape for {variable.name}")
    fits = axes is None or (len(axes) == len(shape) and all(isinstance(a, str) or a == n for a, n in zip(axes, shape)))
    if not fits:
        raise ValueError(f"the file declares {variable.name} as {tuple(axes)}")
    return shape


def replay(job: Replay) -> Replayed:
    """A wrong tensor is only disputed if onnx's evaluator, on the guilty nodes, sides with the candidate."""
    progress.stage("replay")
    replayed = walk.replay(job, OnnxInterpreter(job.target))
    wrong = [each for each in replayed.comparisons if each.judgement.status is Status.WRONG]
    guilty = {place for each in wrong if len(each.nodes) <= _MOST_DISPUTED for place in each.nodes}
    try:
        second = walk.replay(job, OnnxInterpreter(job.target, guilty)).comparisons if guilty else []
    except Exception:  # The evaluator lacks the operator, and has no opinion.
        second = []
    sided = {each.tensor for each in second if each.judgement.status in AGREED}
    replayed.comparisons = [
        each._replace(judgement=each.judgement._replace(status=Status.UNDECIDED, note=DISPUTED))
        if each in wrong and each.tensor in sided
        else each
        for each in replayed.comparisons
    ]
    return replayed
