"""A model made ready on one build: loaded, with every shape known and a value for every input."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from partcheck.errors import PartcheckError, listing, suggest
from partcheck.formats.checkpoint import Model
from partcheck.formats.files import require_room
from partcheck.ir import operators
from partcheck.ir.blob import Array, Blob, Spec, TensorFile
from partcheck.ir.graph import Tensor
from partcheck.ir.roles import variable_uses
from partcheck.models import data
from partcheck.models.cache import Prepared, ReferenceCache, inputs_identity
from partcheck.numerics import draws
from partcheck.protocol.facts import Loaded, Signature
from partcheck.protocol.jobs import Infer, Load, Synthesise, Target
from partcheck.results.report import DataRecord
from partcheck.runtime.failure import Failure
from partcheck.runtime.framework import Framework

Shape = tuple[int, ...]
# A pass needs about three times its largest tensor. Above this, two at once would strain a small machine.
_LARGE_TENSOR_BYTES = 512 << 20
_WORTH_REMEMBERING = 1e7


class Subject:
    def __init__(
        self,
        side: Framework,
        model: Model,
        seed: int | None = None,
        given: Mapping[str, Blob] | None = None,
        zeroed: Collection[str] = (),
        remember: bool = False,
    ) -> None:
        """`given` is data that does not come from the options. Any of `zeroed` that is synthetic data holds zeros.

        `remember` turns on the cache. It is for a model and data that come from the user's files and options alone.
        """
        self.side, self.model, options = side, model, side.options
        self._seed = options.seed if seed is None else seed
        self._spool, self._keeping = TensorFile(self._new_path()), threading.Lock()
        self._files = {**_checked_inputs(side, model), **(given or {})}
        self._zeroed = zeroed
        #: For each route that has been tried without a backend, how its bind failed, if it did.
        self.plain_failures: dict[str, Failure | None] = {}

        identity = remember and inputs_identity(model, options)  # While MXNet is still being imported.
        memory = ReferenceCache(side.build.fingerprint, identity) if remember else None
        prepared = memory.prepared() if memory else None
        loaded = prepared.loaded if prepared else self._load()
        self.graph, self.aux, self.output_names = loaded.graph, loaded.aux, loaded.outputs
        self.uses = variable_uses(self.graph)
        self.data = data.data_names(model, self.uses, {*options.shape, *self._files})
        self._given = {
            name: blob for name, blob in model.weights.items() if name in self.uses and name not in self.data
        }
        signature = prepared.signature if prepared else self._infer()
        self.target = Target(self.graph, signature, self.data, side.build.off_switch, options.device)
        largest = max(signature.tensors, key=lambda tensor: signature.tensors[tensor].nbytes)
        spec = signature.tensors[largest]
        require_room(spec.nbytes, f"{model.label}: {self.graph.label(largest)}, of shape {spec.shape},")
        self.is_large = spec.nbytes > _LARGE_TENSOR_BYTES
        self.cache = memory if memory and self.multiplications >= _WORTH_REMEMBERING else None
        if self.cache and not prepared:
            self.cache.keep_prepared(Prepared(loaded, signature))

    @cached_property
    def weights(self) -> dict[str, Blob]:
        """Those that were given and, calibrated on the first pass's data, the rest."""
        specs = self.target.signature.inputs
        given = {name: self._conformed(blob, specs[name]) for name, blob in self._given.items()}
        if len(given) + len(self.data) == len(specs):
            return given
        if self.cache and (kept := self.cache.weights()) and kept.keys() == specs.keys() - {*given, *self.data}:
            return given | kept
        job = Synthesise(self.target, given | self.passes[0], self._seed, self._new_path())
        made = self.side.runtime.require(job, *self.cannot_run, "synthesising weights", self.is_large)
        if self.cache:
            self.cache.keep_weights(made)
        return given | made

    @cached_property
    def passes(self) -> list[dict[str, Blob]]:
        """The data of the two default passes."""
        signature = self.target.signature
        first, second = (self.draw_data(signature, number) for number in range(2))
        if all(np.array_equal(first[name].load(), second[name].load()) for name in self.data):
            # Data such as all ones cannot be varied, and without a change nothing would look alive.
            constant = [name for name in self._files if name in self.data and self.uses[name].role.is_main_data]
            second |= {name: self.keep(self._synthetic(name, signature, 1)) for name in constant}
        return [first, second]

    @property
    def zeros(self) -> list[str]:
        """The data that holds zeros in every pass."""
        return [name for name in self.data if name in self._zeroed and name not in self._files]

    @property
    def cannot_run(self) -> tuple[str, str]:
        """The problem and the fix, for when the reference fails."""
        problem = f"{self.model.label} does not run on MXNet {self.side.build.version}, even unpartitioned"
        return problem, "Check --shape and --dtype, and the build."

    @property
    def multiplications(self) -> int:
        """In the linear layers of one pass: a measure of its cost that is the same on every machine."""
        specs = self.target.signature.tensors
        layers = [(Tensor(p), node.inputs[1]) for p, node in self.graph.operators() if node.op in operators.LINEAR]
        return sum(
            specs[out].size * specs[w].size // specs[w].shape[0] for out, w in layers if {out, w} <= specs.keys()
        )

    def draw_data(self, signature: Signature, number: int) -> dict[str, Blob]:
        return {name: self.keep(self._data(name, signature, number)) for name in self.data}

    def keep(self, array: Array) -> Blob:
        with self._keeping:
            return self._spool.put(array)

    def reshaped(self) -> Target | None:
        """The same graph with a larger batch or, if it takes none, larger pictures."""
        shapes = {name: self.target.signature.inputs[name].shape for name in self.data}
        attempts = [
            {name: (shape[0] + 1, *shape[1:]) for name, shape in shapes.items()},
            {name: _larger_picture(shape) for name, shape in shapes.items()},
        ]
        job = self._inference([attempt for attempt in attempts if attempt != shapes], self.weights)
        signature = self.side.runtime.attempt(job).value if job.attempts else None
        return replace(self.target, signature=signature) if signature else None

    def data_records(self) -> list[DataRecord]:
        options, specs = self.side.options, self.target.signature.inputs
        declared = {node.name for _, node in self.graph.variables() if "__shape__" in node.attrs}
        given = (*options.shape, *(declared - self.target.signature.given_shapes.keys()))
        sources = dict.fromkeys(given, "given") | dict.fromkeys(self._files, "recorded") | options.input
        sources |= dict.fromkeys(self.zeros, "zeros")
        return [DataRecord(name, *specs[name], sources.get(name, "worked out")) for name in self.data]

    def _new_path(self) -> str:
        """A scratch file that goes when this subject does."""
        path = self.side.runtime.session.new_path()
        weakref.finalize(self, path.unlink, missing_ok=True)
        return str(path)

    def _load(self) -> Loaded:
        return self.side.runtime.require(
            Load(self.model.graph),
            f"{self.model.label}: MXNet {self.side.build.version} cannot load it",
            "Use a build that knows its operators and attributes.",
        )

    def _infer(self) -> Signature:
        shapes = {name: blob.spec.shape for name, blob in self._files.items() if blob} | self.side.options.shape
        guesses = data.shape_attempts(self.graph, self.uses, [n for n in self.data if n not in shapes], self._given)
        attempts = [guess | shapes for guess in guesses]
        tried = f"the shapes {attempts[0]}" if attempts[0] else "any usual data shape"
        return self.side.runtime.require(
            self._inference(attempts, self._given),
            f"{self.model.label} does not take {tried}" + (f" with {self.model.params_file}" if self._given else ""),
            f"Give --shape NAME=… for {listing(self.data) or 'its data'}.",
        )

    def _inference(self, attempts: list[dict[str, Shape]], weights: Mapping[str, Blob]) -> Infer:
        shapes = {name: blob.spec.shape or (1,) for name, blob in weights.items()}
        dtypes = {name: blob.spec.dtype for name, blob in weights.items()}
        return Infer(self.graph, self.data, attempts, self.side.options.dtype, shapes, dtypes)

    def _conformed(self, blob: Blob, spec: Spec) -> Blob:
        return blob if blob.spec == spec else self.keep(blob.load().astype(spec.dtype).reshape(spec.shape))

    def _data(self, name: str, signature: Signature, number: int) -> Array:
        spec = signature.inputs[name]
        if name in self._files:
            blob, path = self._files[name], Path(self.side.options.input.get(name, ""))
            given = np.resize(blob.load(), spec.shape).astype(spec.dtype) if blob else data.read_picture(path, spec)
            return draws.vary_data(given, self._random(name, number)) if number else given
        return np.zeros(*spec) if name in self._zeroed else self._synthetic(name, signature, number)

    def _random(self, name: str, number: int) -> np.random.Generator:
        return draws.generator(self._seed, name, purpose=2 + number)

    def _synthetic(self, name: str, signature: Signature, number: int) -> Array:
        spec, use, random = signature.inputs[name], self.uses[name], self._random(name, number)
        if use.role.is_parameter:
            return draws.draw_weight(
                use.role, spec, None if use.reader is None else self.graph.nodes[use.reader], random
            )
        return draws.draw_data(use.role, spec, data.index_choices(self.graph, use, signature.tensors), random)


def _checked_inputs(side: Framework, model: Model) -> dict[str, Blob | None]:
    """Reads the input files and checks the names and shapes, all before MXNet is waited for."""
    options, names = side.options, model.graph.input_names()
    for flag, given in (("shape", options.shape), ("dtype", options.dtype), ("input", options.input)):
        for name in given.keys() - set(names):
            raise PartcheckError(f"--{flag}: {model.label} has no input {name!r}. {suggest(name, names)}")
    for name, shape in options.shape.items():
        require_room(Spec(shape, options.dtype.get(name, "float32")).nbytes, f"--shape {name}={shape}")
    arrays = {name: data.read_input(name, Path(path)) for name, path in options.input.items()}
    for name, blob in arrays.items():
        if blob and name in options.shape and not data.can_reshape(blob.spec.shape, options.shape[name]):
            raise PartcheckError(f"{options.input[name]} has the shape {blob.spec.shape}. Drop --shape {name}.")
    return arrays


def _larger_picture(shape: Shape) -> Shape:
    axes = () if len(shape) != 4 else (1, 2) if draws.is_channels_last(shape) else (2, 3)
    return tuple(length + 32 * (axis in axes) for axis, length in enumerate(shape))
