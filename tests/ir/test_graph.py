import json

import nets
import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partcheck.errors import PartcheckError
from partcheck.formats.symbol_file import parse_symbol, read_symbol, symbol_json
from partcheck.ir.graph import Graph, Tensor


@given(nets.graphs())
def test_a_graph_survives_its_json(graph):
    assert parse_symbol(symbol_json(graph)) == graph


@given(nets.graphs(), st.randoms())
def test_the_order_of_nodes_in_the_file_is_irrelevant(graph, random):
    document = json.loads(symbol_json(graph))
    order = random.sample(range(len(graph.nodes)), len(graph.nodes))
    for edge in [*document["heads"], *(edge for node in document["nodes"] for edge in node["inputs"])]:
        edge[0] = order.index(edge[0])
    document["nodes"] = [document["nodes"][old] for old in order]
    assert parse_symbol(json.dumps(document)) == graph


@given(nets.graphs())
def test_producers_are_the_ancestors_that_are_operators(graph):
    edges = nx.DiGraph((source.node, place) for place, node in graph.operators() for source in node.inputs)
    head = graph.heads[0]
    expected = {place for place in {head.node, *nx.ancestors(edges, head.node)} if not graph.nodes[place].is_variable}
    assert graph.producers([head]) == sorted(expected)


def test_producers_stop_at_known_tensors():
    assert nets.chain("sin", "cos", "exp").producers([Tensor(3)], known={Tensor(1)}) == [2, 3]


def test_a_deep_graph_needs_no_recursion():
    graph = nets.chain(*["sin"] * 30_000)
    assert Graph.build(graph.nodes, graph.heads).input_names() == ["data"]


def test_legacy_keys_and_short_edges_load():
    nodes = [
        {"op": "null", "name": "x", "param": {}, "inputs": [], "backward_source_id": -1},
        {"op": "Activation", "name": "y", "param": {"act_type": "relu"}, "attr": {"lr_mult": "2"}, "inputs": [[0, 0]]},
    ]
    graph = parse_symbol(json.dumps({"nodes": nodes, "heads": [[1, 0]]}))
    assert graph.nodes[1].attrs == {"act_type": "relu", "lr_mult": "2"}


def symbol_text(*inputs):
    nodes = [{"op": "sin", "name": f"n{number}", "inputs": [edge]} for number, edge in enumerate(inputs)]
    return json.dumps({"nodes": nodes, "heads": [[0, 0, 0]]})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (symbol_text([1, 0], [0, 0]), "cycle: n1 -> n0 -> n1"),
        (symbol_text([7, 0]), "points nowhere"),
        (symbol_text([-1, 0]), "points nowhere"),
        (symbol_text([0, 0])[:-9], "cut short"),
        ("", "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"layers": []}', "not an MXNet symbol"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_symbol_file_is_refused_with_its_name_and_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(PartcheckError, match=rf"bad\.json: .*{cause}"):
        read_symbol(tmp_path / "bad.json")


JUNK = st.recursive(st.none() | st.integers(-2, 20) | st.text(max_size=3), lambda inner: st.lists(inner, max_size=3))


@given(nets.graphs(), st.data())
def test_a_damaged_symbol_file_is_read_or_refused(tmp_path_factory, graph, data):
    document = json.loads(symbol_json(graph))
    holder = data.draw(st.sampled_from([document, *document["nodes"]]))
    holder[data.draw(st.sampled_from([*holder, "attrs", "subgraphs"]))] = data.draw(JUNK)
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(document))
    try:
        read = read_symbol(path)
    except PartcheckError as error:
        assert "damaged.json" in str(error)
    else:
        assert all(source.node < place for place, node in read.operators() for source in node.inputs)
