"""What `inspect` reports about a model."""

from __future__ import annotations

import msgspec

from partcheck.results.report import REPORT_FORMAT, DataRecord


class RegionRecord(msgspec.Struct):
    name: str
    op: str
    nodes: list[str]


class PartitionRecord(msgspec.Struct):
    label: str
    route: str
    regions: list[RegionRecord]
    #: Operators by type.
    taken: dict[str, int]
    moved_inputs: list[str]
    problems: list[str]


class Inspection(msgspec.Struct, kw_only=True):
    format: int = REPORT_FORMAT
    model: str
    #: The release. For an ONNX model, it starts with "ONNX Runtime".
    mxnet: str
    backend: str | None
    backends: list[str]
    data: list[DataRecord]
    outputs: list[DataRecord]
    #: Those that `--outputs` can name, in the graph's order. The source of each is its operator.
    tensors: list[DataRecord]
    weights: str
    weight_count: int
    aux_count: int
    weight_values: int
    operators: dict[str, int]
    partitions: list[PartitionRecord]
    remarks: list[str]
