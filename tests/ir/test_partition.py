"""What counts as a change to a graph that has no new region."""

from dataclasses import replace

import nets
from hypothesis import given

from partcheck.ir import surgery
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Node
from partcheck.ir.partition import read_partition


def holding(op, body):
    b = Builder()
    return b.graph(b.op("sin", "after", b.add(Node(op, "holder", (b.var("data"),), subgraphs=(body,)))))


def changed(original, other):
    return original.names(read_partition(original, other).changed_nodes)


@given(nets.graphs(repeated_names=True))
def test_a_graph_is_no_change_to_itself(graph):
    assert not read_partition(graph, graph).changed and not changed(graph, graph)


def test_a_pass_that_makes_no_region_changes_the_nodes_that_it_touches():
    graph = nets.chain("sin", "relu", "cos")
    capped = surgery.with_nodes(graph, {2: replace(graph.nodes[2], op="clip", attrs={"a_min": "0", "a_max": "6"})})
    assert changed(graph, capped) == ("relu1",)
    assert changed(graph, surgery.with_attrs(graph, 3, axis=1)) == ("cos2",)


def test_so_does_one_that_changes_only_the_body_of_a_loop():
    assert changed(holding("_foreach", nets.chain("sin")), holding("_foreach", nets.chain("cos"))) == ("holder",)


def test_a_region_that_was_saved_with_the_symbol_is_no_work_of_the_backend():
    fused = holding("_sg_mkldnn_conv", nets.chain("relu"))
    partition = read_partition(fused, fused)
    assert not (partition.changed or partition.regions or partition.lost)
