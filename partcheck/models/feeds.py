"""A value for every input of a prepared model: weights, and the data of each pass."""

from __future__ import annotations

import re
import threading
import weakref
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from partcheck.ir import operators
from partcheck.ir.blob import Array, Blob, Spec, TensorFile
from partcheck.ir.onnx_operators import AXES
from partcheck.ir.roles import Kind
from partcheck.models.pictures import read_picture
from partcheck.models.prepared import PreparedModel
from partcheck.numerics import contents, draws, edge_values
from partcheck.protocol.facts import Signature
from partcheck.protocol.jobs import Synthesise
from partcheck.results.report import DataRecord
from partcheck.runtime.failure import Failure
from partcheck.runtime.runtime import JobError

_THRESHOLDS = ("scalar", "a_min", "a_max")


class Feeds:
    """Its values lie in scratch files, which go when it does."""

    def __init__(self, model: PreparedModel, zeroed: Collection[str] = ()) -> None:
        """Any of `zeroed` that is synthetic data holds zeros."""
        self.model, self._zeroed = model, zeroed
        self._file, self._keeping = TensorFile(self.new_path()), threading.Lock()

    @cached_property
    def weights(self) -> dict[str, Blob]:
        """Those that were given and, calibrated on the first pass's data, the rest."""
        model, specs = self.model, self.model.signature.inputs
        given = {name: self._conformed(name, blob, specs[name]) for name, blob in model.given_weights.items()}
        if len(given) + len(model.data) == len(specs):
            return given
        if model.cache and (kept := model.cache.weights()) and kept.keys() == specs.keys() - {*given, *model.data}:
            return given | kept
        job = Synthesise(model.target, given | self.passes[0], model.inputs.seed, self.new_path())
        made = model.require(job, "synthesising weights")
        if model.cache:
            model.cache.keep_weights(made)
        return given | made

    @cached_property
    def passes(self) -> list[dict[str, Blob]]:
        """The data of the two default passes."""
        model = self.model
        first, second = (self.draw_data(model.signature, number) for number in range(2))
        # Data such as all ones cannot be varied, and without a change what it feeds would not look alive.
        given = [name for name in model.given_data if name in model.data and model.uses[name].role.is_main_data]
        constant = [name for name in given if np.array_equal(first[name].load(), second[name].load())]
        second |= {name: self.keep(self._synthetic(name, model.signature, 1)) for name in constant}
        return [first, second]

    @property
    def zeros(self) -> list[str]:
        """The data that holds zeros in every pass."""
        return [name for name in self.model.data if name in self._zeroed and name not in self.model.given_data]

    @property
    def varied(self) -> set[str]:
        """The data that can differ from pass to pass."""
        model = self.model
        return {
            name
            for name in set(model.data) - set(self.zeros)
            for content in [model.uses[name].content]
            if not (content and contents.Site(model.graph, model.signature.tensors, content, 1).has_one_value)
        }

    def on_files(self, files: Mapping[str, str], given: Mapping[str, Blob] | None = None) -> Feeds:
        """The same weights with other data, which is valid while the feeds that made those weights live."""
        return Feeds(self.model.on_files(files, given or {}, self.weights), self._zeroed)

    def draw_data(self, signature: Signature, number: int) -> dict[str, Blob]:
        return {name: self.keep(self._data(name, signature, number)) for name in self.model.data}

    def draw_edge(self, signature: Signature, kind: str, number: int) -> dict[str, Blob]:
        """Synthetic data of one of `edge_values.KINDS`. Indices, masks, boxes and the like stay valid."""
        number = 2 + number * len(edge_values.KINDS) + edge_values.KINDS.index(kind)
        return {
            name: self.keep(
                np.zeros(*signature.inputs[name].held)
                if name in self.zeros
                else self._synthetic(name, signature, number, kind)
            )
            for name in self.model.data
        }

    def draw_like_own(self, signature: Signature, number: int) -> dict[str, Blob]:
        """Returns the given data, cut or extended to other shapes. Lengths, boxes and the like are drawn anew."""
        data = self.draw_edge(signature, edge_values.USUAL, number)
        for name in data.keys() & self.model.given_data.keys():
            content, shape = self.model.uses[name].content, signature.inputs[name].shape
            if not content or content.kind is Kind.INDEX:
                own = draws.extended(self.passes[0][name].load(), shape, self._random(name, number))
                data[name] = self.keep(self._within_range(name, own))
        return data

    def keep(self, array: Array) -> Blob:
        with self._keeping:
            return self._file.put(array)

    def data_records(self) -> list[DataRecord]:
        model, signature = self.model, self.model.signature
        declared = {node.name for _, node in model.graph.variables() if "__shape__" in node.attrs}
        fixed = {
            node.name for _, node in model.graph.variables() if re.fullmatch(r"\[[\d, ]*]", node.attrs.get(AXES, ""))
        }
        given = (*model.inputs.shapes, *fixed, *(declared - signature.given_shapes.keys()))
        sources = {**dict.fromkeys(given, "given"), **dict.fromkeys(model.given_data, "recorded"), **model.inputs.files}
        sources |= dict.fromkeys(self.zeros, "zeros")
        return [DataRecord(name, *signature.inputs[name], sources.get(name, "worked out")) for name in model.data]

    def new_path(self) -> str:
        """Of a scratch file that lasts as long as these feeds."""
        path = self.model.framework.session.new_path()
        weakref.finalize(self, path.unlink, missing_ok=True)
        return str(path)

    def _conformed(self, name: str, blob: Blob, spec: Spec) -> Blob:
        if blob.spec.size != spec.size:  # Some operators overrule the shape that inference is given.
            line = f"{name} has the shape {blob.spec.shape}, and its operator needs {spec.shape}"
            raise JobError(
                f"{self.model.source.label}: {line}. Check the weights.", Failure("error", "inference", line)
            )
        return blob if blob.spec == spec else self.keep(blob.load().astype(spec.held.dtype).reshape(spec.shape))

    def _data(self, name: str, signature: Signature, number: int) -> Array:
        spec, content = signature.inputs[name].held, self.model.uses[name].content
        if name in self.model.given_data:
            if number and content and not content.kind.is_uniform:  # Shifted, a box's corner becomes a batch index.
                return self._synthetic(name, signature, number)
            blob, path = self.model.given_data[name], Path(self.model.inputs.files.get(name, ""))
            given = np.resize(blob.load(), spec.shape).astype(spec.dtype) if blob else read_picture(path, spec)
            return self._within_range(name, draws.vary_data(given, self._random(name, number))) if number else given
        return np.zeros(*spec) if name in self._zeroed else self._synthetic(name, signature, number)

    def _random(self, name: str, number: int) -> np.random.Generator:
        return draws.generator(self.model.inputs.seed, name, purpose=2 + number)

    @cached_property
    def _thresholds(self) -> dict[str, list[float]]:
        """For each input, the numbers that its readers compare it with."""
        graph = self.model.graph
        found: dict[str, list[float]] = defaultdict(list)
        for _, node in graph.operators():
            if node.inputs and graph.nodes[node.inputs[0].node].is_variable and operators.is_exact(node):
                found[graph.label(node.inputs[0])] += [float(node.attrs[k]) for k in _THRESHOLDS if k in node.attrs]
        return found

    def _within_range(self, name: str, values: Array) -> Array:
        bounds = self.model.inputs.ranges.get(name)
        return edge_values.clipped(values, bounds, values) if bounds else values

    def _synthetic(self, name: str, signature: Signature, number: int, kind: str = edge_values.USUAL) -> Array:
        use, random = self.model.uses[name], self._random(name, number)
        if use.content or use.role.is_parameter:
            return self._within_range(name, self._meaningful(name, signature, number, kind != edge_values.USUAL))
        bounds = self.model.inputs.ranges.get(name, edge_values.UNBOUNDED)
        usual = draws.draw_data(signature.inputs[name].held, random)
        return edge_values.edge_values(kind, usual, bounds, random, self._thresholds.get(name, ()))

    def _meaningful(self, name: str, signature: Signature, number: int, is_at_edge: bool) -> Array:
        spec, use, random = signature.inputs[name].held, self.model.uses[name], self._random(name, number)
        if use.content:
            side = contents.picture_side(self.model.data, self.model.uses, signature.inputs)
            site = contents.Site(self.model.graph, signature.tensors, use.content, side, is_at_edge)
            return site.draw(spec, random, number)
        reader = None if use.reader is None else self.model.graph.nodes[use.reader]
        return draws.draw_weight(use.role, spec, reader, random)
