"""The defects of MXNet's own partitioner that a user is likely to meet, each with the way round it."""

from __future__ import annotations

from partcheck.ir.graph import Graph
from partcheck.results import causes
from partcheck.results.finding import Finding

_LISTED = "See docs/mxnet-faults.md."


def known_defect(finding: Finding, graph: Graph, backend: str | None, version: str, is_regrouping: bool) -> str:
    """Returns what is known of a finding, if the released builds of this version show the same."""
    is_confused = finding.cause in (causes.INPUT_ORDER, causes.wrong_input("shape"), causes.wrong_input("dtype"))
    if version.startswith(("1.4.", "1.5.")) and is_confused and finding.route.startswith("bind"):
        return (
            "MXNet 1.4 and 1.5 hand out a partitioned graph's arrays by position. That is no fault of the model or "
            f"of the op list, and 1.6.0 mends it. {_LISTED}"
        )
    if version.startswith("1.9.") and is_regrouping and causes.is_race(finding):
        return (
            f"MXNet 1.9 races where the regions of {backend} meet the nodes around them. That is a known defect, and "
            f"no fault of yours. An op list with all of the model's operators avoids it. {_LISTED}"
        )
    is_fused = version.startswith("1.9.") and finding.cause == causes.wrong_values_from("_sg_mkldnn_conv")
    return _of_a_fused_convolution(finding, graph) if is_fused else ""


def _of_a_fused_convolution(finding: Finding, graph: Graph) -> str:
    readers = graph.readers()
    # A node that was dropped is not among the blamed, and its convolution is.
    near = {*finding.places, *(reader for place in finding.places for reader, _ in readers[place])}
    for node in (graph.nodes[place] for place in sorted(near)):
        source = node.inputs[0].node if node.inputs else None
        if source is None or graph.nodes[source].op != "Convolution":
            continue
        if node.op == "BatchNorm" and node.attrs.get("axis", "1") not in ("1", "-3"):
            return (
                "MXNet folds a BatchNorm on any axis into the convolution's channels. "
                f"MXNET_DISABLE_MKLDNN_FUSE_CONV_BN=1 avoids it. {_LISTED}"
            )
        if node.op == "Activation" and any(graph.nodes[reader].op == "elemwise_add" for reader, _ in readers[source]):
            return (
                "MXNet drops the activation after a convolution whose result is also added to something. "
                f"MXNET_DISABLE_MKLDNN_FUSE_CONV_RELU=1 avoids it. {_LISTED}"
            )
    return ""
