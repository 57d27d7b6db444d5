"""What lies behind a report, as plain data that outlives the session. The HTML report draws it."""

from __future__ import annotations

from dataclasses import dataclass

from partcheck.ir.blob import Blob, Spec
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.partition import Region
from partcheck.numerics.judgement import Judgement
from partcheck.results.detections import Detections
from partcheck.results.report import Report


@dataclass(frozen=True)
class RunDetail:
    regions: tuple[Region, ...]
    #: Empty if there is no partitioned graph to read it from.
    input_order: tuple[str, ...]
    #: Each compared tensor's worst result in any pass.
    judgements: dict[Tensor, Judgement]
    detections: Detections | None = None


@dataclass(frozen=True)
class ReportDetail:
    graph: Graph
    specs: dict[Tensor, Spec]
    #: One for each of the report's runs.
    runs: tuple[RunDetail, ...]
    #: What a detector was shown, as bytes of shape (height, width, 3).
    picture: Blob | None = None


def detail_of(report: Report) -> ReportDetail | None:
    return vars(report).get("detail")


def attach(report: Report, detail: ReportDetail) -> None:
    """Not a field, so that it stays out of the JSON."""
    vars(report)["detail"] = detail
