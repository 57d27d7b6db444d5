"""Translates a graph node by node, through a cure where one applies, and puts the ONNX graph together.

A dimension stays free only if every node is written the same way at each of its lengths.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Iterator, Sequence

import numpy as np
from onnx import helper, numpy_helper

from partcheck.ir import operators
from partcheck.ir.graph import Tensor
from partcheck.ir.onnx_graph import spellings
from partcheck.protocol.onnx_jobs import Exported, ExportOnnx, Resizing
from partcheck.worker.export import cures
from partcheck.worker.export.mxnets_own import one_node
from partcheck.worker.export.site import CODES, Draft, Operand, Site
from partcheck.worker.mx.registry import schema
from partcheck.worker.onnx_protos import drop_unused


def translated(job: ExportOnnx) -> tuple[Any, Exported]:
    exported, translation = Exported({}, {}, {}), _Translation(job)
    while True:
        name, place = next(translation.pins(), ("", 0))
        if not name:
            return translation.write(exported), exported
        exported.pinned[name] = place
        job = replace(job, resizings=[each for each in job.resizings if name not in each.dimensions])
        translation = _Translation(job)


class _Translation:
    def __init__(self, job: ExportOnnx) -> None:
        self._job, self._graph, graph = job, job.graph, job.graph
        self._names = {tensor: known[0] for tensor, known in spellings(graph, job.specs).items()}
        self._names.update({Tensor(place): node.name for place, node in graph.variables()})
        self._data = {node.name: Tensor(place) for place, node in graph.variables() if node.name not in job.weights}
        self._magnified = operators.magnified(graph)
        self._results: dict[int, list[Tensor]] = {}
        last_read = dict(sorted([*graph.heads, *(source for node in graph.nodes for source in node.inputs)]))
        for tensor in sorted(job.specs):
            if tensor.output <= last_read[tensor.node]:
                self._results.setdefault(tensor.node, []).append(tensor)

    def pins(self) -> Iterator[tuple[str, int]]:
        """Yields a dimension that cannot stay free, with the node that fixes it."""
        job = self._job
        for resizing in job.resizings:
            for tensor, spec in sorted(job.specs.items()):
                if tensor not in resizing.shapes or len(resizing.shapes[tensor]) != len(spec.shape):
                    yield resizing.dimensions[-1], tensor.node
        for place in filter(self._is_known, self._results if job.resizings else ()):
            own = self._text(place, None)
            for resizing in job.resizings:
                if self._text(place, resizing) != own:
                    yield resizing.dimensions[-1], place

    def write(self, exported: Exported) -> Any:
        """Returns the ONNX graph, or None if a node is refused."""
        graph, draft = self._graph, self._draft(set(self._names.values()))
        draft.constants += [numpy_helper.from_array(blob.load(), name) for name, blob in self._job.weights.items()]
        for place, _ in graph.operators():
            if not self._is_known(place):
                exported.refused[place] = "its shapes depend on the data"
                continue
            site = self._site(draft, place, None)
            try:
                draft.name_as(cures.translate(site), [each.name for each in site.results])
            except Exception as error:  # The converters raise whatever comes.
                exported.refused[place] = " ".join(str(error).split()) or type(error).__name__
            if site.reasons:
                exported.cured[place] = site.reasons
        if exported.refused:
            return None
        outputs: list[Operand] = []
        for head in graph.heads:
            output = self._operand(head)
            if output in outputs or graph.nodes[head.node].is_variable:  # Each output needs a name of its own.
                output = output._replace(name=draft.emit(output.name, "Identity", [output.name])[0])
            outputs.append(output)
        made = helper.make_graph(
            draft.nodes, "model", self._declared(draft.data), self._declared(outputs), draft.constants
        )
        drop_unused(made, [each.name for each in outputs])
        return made

    def _is_known(self, place: int) -> bool:
        node = self._graph.nodes[place]
        return not node.is_variable and place in self._results and self._job.specs.keys() >= set(node.inputs)

    def _operand(self, tensor: Tensor, resizing: Resizing | None = None) -> Operand:
        shape, dtype = self._job.specs[tensor]
        lengths = tuple(zip(shape, *(each.shapes[tensor] for each in self._job.resizings)))
        return Operand(self._names[tensor], resizing.shapes[tensor] if resizing else shape, dtype, lengths)

    def _draft(self, reserved: set[str]) -> Draft:
        return Draft(reserved, list(map(self._operand, self._data.values())))

    def _site(self, draft: Draft, place: int, resizing: Resizing | None) -> Site:
        node = self._graph.nodes[place]
        inputs, results = ([self._operand(t, resizing) for t in each] for each in (node.inputs, self._results[place]))
        return Site(draft, one_node, node, schema(node.op), inputs, results, place in self._magnified)

    def _text(self, place: int, resizing: Resizing | None) -> list[bytes] | None:
        """Returns what is written for a node at one size. MXNet's own converters see no shapes, and need no asking."""
        site = self._site(self._draft(set()), place, resizing)
        if cures.is_left_to_mxnet(site):
            return []
        try:
            cures.translate(site)
        except Exception:
            return None
        return [proto.SerializeToString() for proto in (*site.draft.nodes, *site.draft.constants)]

    def _declared(self, operands: Sequence[Operand]) -> list[Any]:
        """An axis that follows a dimension has its name. Any other that changes has a name of its own."""
        free = {name for resizing in self._job.resizings for name in resizing.dimensions}
        names = {
            self._operand(self._data[data]).lengths[axis]: name
            for name, axes in self._job.dimensions.items()
            for data, axis in axes[:1]
            if name in free
        }

        def shape(operand: Operand) -> list[int | str]:
            return [
                names.get(lengths, f"{operand.name}_axis{axis}") if len(set(lengths)) > 1 else lengths[0]
                for axis, lengths in enumerate(operand.lengths)
            ]

        return [helper.make_tensor_value_info(each.name, CODES[np.dtype(each.dtype)], shape(each)) for each in operands]
