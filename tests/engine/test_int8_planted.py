"""A kernel answers for the nodes that a backend puts before it, or at its end."""

from dataclasses import replace

import pytest
from test_int8 import against, declared_convnet, faults, layer, place_of  # noqa: F401  `against` is a fixture.

from partcheck.ir import surgery
from partcheck.ir.graph import Graph, Node, Tensor


def casting_its_data(dtype):
    def edit(graph, _):
        place = place_of(graph, "conv_bn_act_1")
        data, *others = graph.nodes[place].inputs
        kernel = replace(graph.nodes[place], inputs=(Tensor(len(graph.nodes)), *others))
        return surgery.with_nodes(graph, {place: kernel}, [Node("Cast", "cast", (data,), {"dtype": dtype})])

    return edit


def ending_in_a_relu(graph, _):
    place = place_of(graph, "sg_mkldnn_conv")
    node, (inner,) = graph.nodes[place], graph.nodes[place].subgraphs
    relu = Node("Activation", "added", inner.heads, {"act_type": "relu"})
    longer = Graph.build([*inner.nodes, relu], [Tensor(len(inner.nodes))], inner.saved_by)
    attrs = {**node.attrs, "with_act": "true", "min_calib_range": "0"}
    return surgery.with_nodes(graph, {place: replace(node, attrs=attrs, subgraphs=(longer,))})


@pytest.mark.parametrize(
    ("dtype", "found"), [("int8", [("values", "two_conv", "two_norm", "two_relu")]), ("uint8", [])]
)
def test_a_cast_of_its_codes_is_a_fault_if_it_changes_them(against, dtype, found):  # noqa: F811
    report = against(declared_convnet(), casting_its_data(dtype), edges=False)
    assert (faults(report), report.doubts) == (found, [])


def test_a_kernel_that_clips_its_sign_is_blamed_without_its_reader(against):  # noqa: F811
    assert faults(against(layer(("transpose", {})), ending_in_a_relu, edges=False)) == [("range", "conv")]


@pytest.mark.parametrize("kernel", ["conv_bn_act_1", "fully_connected"])
def test_a_kernel_under_other_names_is_neither_passed_nor_blamed(against, kernel):  # noqa: F811
    def renaming(graph, _):
        place = place_of(graph, kernel)
        (inner,) = graph.nodes[place].subgraphs
        nodes = tuple(node if node.is_variable else replace(node, name=f"other_{node.name}") for node in inner.nodes)
        return surgery.with_nodes(graph, {place: replace(graph.nodes[place], subgraphs=(replace(inner, nodes=nodes),))})

    report = against(declared_convnet(), renaming)
    assert report.verdict == "inconclusive" and kernel in report.doubts[0]


def test_what_spoils_an_output_after_the_last_kernel_is_not_laid_on_the_others(against):  # noqa: F811
    def clipping(graph, _):
        return Graph.build(
            [*graph.nodes, Node("relu", "added", graph.heads)], [Tensor(len(graph.nodes))], graph.saved_by
        )

    assert faults(against(declared_convnet(), clipping, edges=False)) == [("values", "scores")]
