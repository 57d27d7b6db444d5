"""A model made ready on one build: loaded, with every shape and dtype known."""

from __future__ import annotations

import copy
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from partcheck.errors import PartcheckError, listing, suggest
from partcheck.formats.checkpoint import Model
from partcheck.formats.files import require_room
from partcheck.ir import operators, sparsity
from partcheck.ir.blob import Blob, Shape, Spec
from partcheck.ir.graph import Tensor
from partcheck.ir.roles import variable_uses
from partcheck.models import data
from partcheck.models.cache import Prepared, ReferenceCache, inputs_identity
from partcheck.models.data import Inputs
from partcheck.models.dataset import is_set
from partcheck.numerics import draws
from partcheck.protocol.facts import Loaded, Signature
from partcheck.protocol.jobs import Backward, BindSpec, Forward, Infer, Job, Load, Setup
from partcheck.runtime.framework import Framework
from partcheck.runtime.process import Outcome
from partcheck.runtime.runtime import Runtime

Result = TypeVar("Result")
Passes = TypeVar("Passes", Forward, Backward)
# A pass is given a minute, and the time that a slow core needs for its multiplications.
_LEAST_PATIENCE_S, _SLOWEST_RATE, _TIMES_SLOWER = 60, 1e9, 20
# A pass needs about three times its largest tensor. Above this, two at once would strain a small machine.
LARGE_TENSOR_BYTES = 512 << 20
# In multiplications. Writing an element to memory takes as long as many of those.
_WORTH_REMEMBERING, _COST_OF_AN_ELEMENT = 1e7, 16
_SMALL_SIDES = (64, 96, 128)


class PreparedModel:
    def __init__(
        self,
        framework: Framework,
        source: Model,
        inputs: Inputs,
        given: Mapping[str, Blob] | None = None,
        remember: bool = False,
    ) -> None:
        """`given` is data that comes from no file of `inputs`.

        `remember` turns on the cache. It is for a model and data that come from the user's files and options alone.
        """
        self.framework, self.source, self.inputs = framework, source, inputs
        self._patience: float | None = None
        #: None stands for a picture, which is read once its shape is known.
        self.given_data = {**_checked_inputs(source, inputs), **(given or {})}

        identity = remember and inputs_identity(source, inputs)  # While MXNet is still being imported.
        device = framework.runtime.device
        fingerprint = remember and framework.fingerprint(source.graph)
        cache = ReferenceCache.of(fingerprint, device, identity) if fingerprint else None
        prepared = cache.prepared() if cache else None
        loaded = prepared.loaded if prepared else self._load()
        self.graph, self.aux, self.output_names = loaded.graph, loaded.aux, loaded.outputs
        self.uses = variable_uses(self.graph)
        self.data = data.data_names(source, self.uses, {*inputs.shapes, *self.given_data})
        self.given_weights = {
            name: blob for name, blob in source.weights.items() if name in self.uses and name not in self.data
        }
        self.signature = signature = prepared.signature if prepared else self._infer()
        sparse = sparsity.sparse_inputs(self.graph, {**self.given_weights, **self.given_data})
        self.target = BindSpec(self.graph, signature, self.data, framework.off_switch, device, sparse)
        self._measure()
        self.cache = cache if cache and self.cost >= _WORTH_REMEMBERING else None
        if self.cache and not prepared:
            self.cache.keep_prepared(Prepared(loaded, signature))

    @property
    def cannot_run(self) -> tuple[str, str]:
        """The problem and the fix, for when the reference fails."""
        problem = f"{self.source.label} does not run on {self.framework.name}, even unpartitioned"
        return problem, "Check --shape and --dtype, and the build."

    @cached_property
    def plain_route(self) -> str:
        """How it is run without a backend. `simple_bind` refuses a graph with shapes that only a pass can tell."""
        is_static = all(Tensor(place) in self.signature.tensors for place, _ in self.graph.operators())
        return "bind" if is_static else "bind-arrays"

    @property
    def dtypes(self) -> set[str]:
        return {spec.dtype for spec in self.signature.tensors.values()}

    @cached_property
    def cost(self) -> int:
        return self.cost_at(self.signature)

    def cost_at(self, signature: Signature) -> int:
        """Estimates one pass, in multiplications. Unlike a time, that is the same on every machine."""
        specs, cost = signature.tensors, 0
        for place, node in self.graph.operators():
            if (output := specs.get(Tensor(place))) and all(source in specs for source in node.inputs):
                inputs = [specs[source] for source in node.inputs]
                cost += operators.multiplications(node, inputs, output) + _COST_OF_AN_ELEMENT * output.size
        return cost

    def attempt(self, job: Job[Result], activity: str) -> Outcome[Result]:
        return self.framework.runtime.attempt(job, activity, self.is_large)

    def attempt_passes(self, job: Passes, activity: str, runtime: Runtime | None = None) -> Outcome[Any]:
        """Gives up on a hang once it has taken many times as long as the unpartitioned model does."""
        runtime = runtime or self.framework.runtime
        patience = self._patience or _LEAST_PATIENCE_S + self.cost / _SLOWEST_RATE
        outcome: Outcome[Any] = runtime.attempt(job, activity, self.is_large, patience=patience)
        if outcome.failure and outcome.failure.kind == "hang" and not runtime.timeout:
            if self._patience is None:  # The unpartitioned model is timed only now, as that costs its passes.
                started = time.monotonic()
                runtime.attempt(replace(job, setup=Setup(self.plain_route)), "timing the reference", self.is_large)
                self._patience = max(patience, _TIMES_SLOWER * (time.monotonic() - started))
            if self._patience > patience:
                return runtime.attempt(job, activity, self.is_large, patience=self._patience)
        return outcome

    def require(self, job: Job[Result], activity: str) -> Result:
        """For a job on the unpartitioned model, without which nothing can be said."""
        return self.framework.runtime.require(job, *self.cannot_run, activity, self.is_large)

    @property
    def data_shapes(self) -> dict[str, Shape]:
        return {name: self.signature.inputs[name].shape for name in self.data}

    def reshaped(self, weights: Mapping[str, Blob]) -> BindSpec | None:
        """The same graph with a larger batch or, if it takes none, larger pictures."""
        shapes = self.data_shapes
        attempts = [
            {name: (*(batch + 1 for batch in shape[:1]), *shape[1:]) for name, shape in shapes.items()},
            {name: _larger_picture(shape) for name, shape in shapes.items()},
        ]
        return self.with_shapes(weights, [attempt for attempt in attempts if attempt != shapes])

    def reduced(self, weights: Mapping[str, Blob]) -> BindSpec | None:
        """Returns the same graph with one small picture, if it takes large ones and can do with that."""
        shapes = self.data_shapes
        attempts = [{name: _smaller_picture(shape, side) for name, shape in shapes.items()} for side in _SMALL_SIDES]
        return self.with_shapes(weights, [attempt for attempt in attempts if attempt != shapes])

    def at(self, shapes: Mapping[str, Shape], weights: Mapping[str, Blob], must_fit: bool = True) -> BindSpec | None:
        """Returns the same graph with these shapes for those of its data that they name, if it takes them.

        Unless they `must_fit`, it takes all that inference lets through, and may then be silently wrong.
        """
        own = self.data_shapes
        wanted = {name: shapes.get(name, shape) for name, shape in own.items()}
        return self.target if wanted == own else self.with_shapes(weights, [wanted], must_fit)

    def with_shapes(
        self, weights: Mapping[str, Blob], attempts: list[dict[str, Shape]], must_fit: bool = True
    ) -> BindSpec | None:
        """The same graph with the first of these data shapes that it takes."""
        signature = self._resizing(weights, attempts, must_fit).value if attempts else None
        # BatchNorm's inference overrules the shapes of the weights that it is given.
        if not signature or any(signature.inputs[name] != self.signature.inputs[name] for name in self._fixed(weights)):
            return None
        return replace(self.target, signature=signature)

    def _fixed(self, weights: Mapping[str, Blob]) -> list[str]:
        return [name for name in weights if name in self.signature.inputs and name not in self.data]

    def refusing_node(self, weights: Mapping[str, Blob], shapes: dict[str, Shape]) -> str:
        """Names the node at which inference refuses these data shapes, if it says."""
        failure = self._resizing(weights, [shapes], True).failure
        found = re.findall(r"Error in operator (.+?): |while inferring node (.+)", failure.output) if failure else []
        return "".join(found[-1]) if found else ""

    def _resizing(
        self, weights: Mapping[str, Blob], attempts: list[dict[str, Shape]], must_fit: bool
    ) -> Outcome[Signature]:
        return self.framework.runtime.attempt(replace(self._inference(attempts, weights), is_resizing=must_fit))

    def on_files(
        self, files: Mapping[str, str], given: Mapping[str, Blob], weights: Mapping[str, Blob]
    ) -> PreparedModel:
        """The same model on other data. Raises JobError if it does not take that data's shapes with these weights."""
        other = copy.copy(self)
        for key in ("cost", "plain_route"):  # They follow from the shapes.
            vars(other).pop(key, None)
        other.inputs = replace(self.inputs, files={name: files[name] for name in self.inputs.files})
        other.given_data = _checked_inputs(self.source, other.inputs) | {n: given[n] for n in self.data if n in given}
        other.given_weights, other.cache = dict(weights), None
        before = {name: self.signature.inputs[name].shape for name in other.given_data}
        # A picture is resized to the input as it is.
        shapes = {name: blob.spec.shape if blob else before[name] for name, blob in other.given_data.items()}
        if any(shape != before[name] for name, shape in shapes.items() if name not in self.inputs.shapes):
            other.signature = other._infer(shapes)
            other.target = replace(self.target, signature=other.signature)
            other._measure()
        return other

    def _measure(self) -> None:
        tensors = self.signature.tensors
        largest = max(tensors, key=lambda tensor: tensors[tensor].nbytes)
        spec = tensors[largest]
        require_room(spec.nbytes, f"{self.source.label}: {self.graph.label(largest)}, of shape {spec.shape},")
        self.is_large = spec.nbytes > LARGE_TENSOR_BYTES

    def _load(self) -> Loaded:
        return self.framework.runtime.require(
            Load(self.source.graph),
            f"{self.source.label}: {self.framework.name} cannot load it",
            "Use a build that knows its operators and attributes.",
        )

    def _infer(self, known: Mapping[str, Shape] | None = None) -> Signature:
        known = known or {name: blob.spec.shape for name, blob in self.given_data.items() if blob}
        shapes = {**known, **self.inputs.shapes}
        unknown = [name for name in self.data if name not in shapes]
        guesses = data.shape_attempts(self.graph, self.uses, unknown, self.given_weights)
        attempts = [guess | shapes for guess in guesses]
        open_batches = data.open_batches(self.graph, [name for name in unknown if name not in self.given_data])
        missing = [name for name in unknown if name not in operators.unread_labels(self.graph)]
        missing = [name for name in missing if self.uses[name].role.is_main_data] or missing
        tried = f"the shapes {attempts[0]}" if attempts[0] else "any usual data shape"
        return self.framework.runtime.require(
            replace(self._inference(attempts, self.given_weights), open_batches=open_batches),
            f"{self.source.label} does not take {tried}"
            + (f" with {self.source.params_file}" if self.given_weights else ""),
            f"Give --shape NAME=… for {listing(missing)}." if missing else "Check the shapes that you gave.",
        )

    def _inference(self, attempts: list[dict[str, Shape]], weights: Mapping[str, Blob]) -> Infer:
        shapes = {name: blob.spec.shape or (1,) for name, blob in weights.items()}
        dtypes = {name: blob.spec.dtype for name, blob in weights.items()}
        job = Infer(self.graph, self.data, attempts, dict(self.inputs.dtypes), shapes, dtypes)
        values = {**{name: blob for name, blob in self.given_data.items() if blob}, **weights}
        return replace(job, values=values) if self.framework.infers_by_running else job


def _checked_inputs(model: Model, inputs: Inputs) -> dict[str, Blob | None]:
    """Reads the input files and checks the names and shapes, all before MXNet is waited for."""
    names = model.graph.input_names()
    for flag, given in (
        ("shape", inputs.shapes),
        ("dtype", inputs.dtypes),
        ("input", inputs.files),
        ("range", inputs.ranges),
    ):
        for name in given.keys() - set(names):
            raise PartcheckError(f"--{flag}: {model.label} has no input {name!r}. {suggest(name, names)}")
    for name, shape in inputs.shapes.items():
        require_room(Spec(shape, inputs.dtypes.get(name, "float32")).nbytes, f"--shape {name}={shape}")
    for path in filter(is_set, inputs.files.values()):
        raise PartcheckError(
            f"{path} is a folder or a glob, and only verify, compare without --expected, and gate take a data set. "
            "Give one file."
        )
    arrays = {name: data.read_input(name, Path(path)) for name, path in inputs.files.items()}
    for name, blob in arrays.items():
        if blob and name in inputs.shapes and not data.can_reshape(blob.spec.shape, inputs.shapes[name]):
            raise PartcheckError(f"{inputs.files[name]} has the shape {blob.spec.shape}. Drop --shape {name}.")
    return arrays


def _sides(shape: Shape) -> tuple[int, ...]:
    """Returns the axes of a picture's height and width."""
    return () if len(shape) != 4 else (1, 2) if draws.is_channels_last(shape) else (2, 3)


def _larger_picture(shape: Shape) -> Shape:
    return tuple(length + 32 * (axis in _sides(shape)) for axis, length in enumerate(shape))


def _smaller_picture(shape: Shape, side: int) -> Shape:
    if all(shape[axis] <= side for axis in _sides(shape)):
        return shape
    return (1, *(min(length, side) if axis in _sides(shape) else length for axis, length in enumerate(shape) if axis))
