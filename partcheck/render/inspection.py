"""What `inspect` prints."""

from __future__ import annotations

from collections.abc import Iterator

from click import style

from partcheck.errors import counted, listing
from partcheck.render.terminal import data_rows, note_lines
from partcheck.render.text import paragraph, printable, table
from partcheck.results.inspection import Inspection, PartitionRecord
from partcheck.results.report import BuildRecord

_MOST_REGIONS, _LAST_TENSORS = 10, 12


def inspection_lines(found: Inspection) -> Iterator[str]:
    yield style(printable(f"{found.model} · {BuildRecord('both', found.mxnet, '').name}"), bold=True)
    sizes = f"{counted(found.weight_count, 'array')} ({found.aux_count} auxiliary), {found.weight_values:,} values"
    outputs = [(f"output {n}", f"{out.shape} {out.dtype}, {out.name}") for n, out in enumerate(found.outputs)]
    weights, backends = ("weights", f"{sizes}, {found.weights}"), ("backends", ", ".join(found.backends) or "none")
    yield from table([*data_rows(found.data), *outputs, weights, backends])
    yield ""
    header = ("op", "nodes", *(f"taken, {each.label}" if each.label else "taken" for each in found.partitions))
    rows = [(op, n, *(each.taken.get(op, "") for each in found.partitions)) for op, n in found.operators.items()]
    totals = ("all", sum(found.operators.values()), *(sum(each.taken.values()) for each in found.partitions))
    yield from table([header, *rows, totals])
    if not found.partitions:
        last = [(each.name, each.source, each.shape) for each in found.tensors[-_LAST_TENSORS:]]
        yield ""
        yield from table([("tensor", "op", "shape"), *last])
        more = f"These are the last of {len(found.tensors)}, and --json lists all. " * (len(found.tensors) > len(last))
        yield from paragraph(f"{more}--outputs cuts the model at any of them.")
    for partition in found.partitions:
        yield ""
        yield from _partition_lines(found, partition)
    yield from note_lines(found.remarks)


def _partition_lines(found: Inspection, partition: PartitionRecord) -> Iterator[str]:
    parts = [f"backend {found.backend}", partition.label, f"route {partition.route}"]
    yield style(printable(" · ".join(filter(None, [*parts, counted(len(partition.regions), "region")]))), bold=True)
    if partition.regions:
        rows = [(region.name, len(region.nodes), listing(region.nodes, 3)) for region in partition.regions]
        yield from table([("region", "size", "nodes"), *rows], _MOST_REGIONS)
    if partition.moved_inputs:
        yield from paragraph(
            f"Partitioning moves these inputs in depth-first (DFS) order: {listing(partition.moved_inputs)}."
        )
    for problem in partition.problems:
        yield from paragraph(problem)
