"""The graphs that `fuzz` tries."""

from random import Random

import pytest

from partcheck.commands.setups import open_framework
from partcheck.formats.checkpoint import Model
from partcheck.generation.attributes import Proposer
from partcheck.generation.layers import layered
from partcheck.generation.taste import GeneratorWeights, needs
from partcheck.ir.graph import Node, attribute_numbers
from partcheck.ir.schema import parse_schema
from partcheck.models.data import Inputs
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.protocol.jobs import Generate, ReadSchemas

OPS = ["BatchNorm", "Concat", "Convolution", "Pooling", "SliceChannel", "broadcast_add", "dot", "sum", "take"]


@pytest.fixture
def grown(session):
    framework = open_framework(session, Options())
    schemas = framework.runtime.attempt(ReadSchemas(OPS)).value

    def grown(count, taste):
        made = (framework.runtime.attempt(Generate(str(seed), taste, schemas)).value for seed in range(count))
        return [each.graph for each in made if each.graph]

    return grown


def test_layered_graphs_are_valid_and_rich(session):
    graphs = [layered(Random(seed), GeneratorWeights()) for seed in range(60)]
    side = open_framework(session, Options(mxnet="1.4.1"))
    subjects = session.map(lambda graph: PreparedModel(side, Model("generated", graph), Inputs()), graphs)
    assert any(subject.aux for subject in subjects)
    assert any(spec.dtype != "float32" for subject in subjects for spec in subject.target.signature.inputs.values())
    assert any(graph.readers()[head.node] for graph in graphs for head in graph.heads)
    assert any(len({node.name for node in graph.nodes}) < len(graph.nodes) for graph in graphs)


def test_layered_graphs_lean_towards_what_the_backend_takes():
    def share(taste):
        graphs = [layered(Random(seed), taste) for seed in range(200)]
        return sum(n.op == "clip" and g.nodes[n.inputs[0].node].op == "Convolution" for g in graphs for n in g.nodes)

    taught = GeneratorWeights()
    taught.learn([("Convolution", "clip")], [("Convolution", "clip")])
    assert share(taught) > 3 * share(GeneratorWeights())


def test_grown_graphs_pass_inference_and_have_every_operator_and_rank(session, grown):
    graphs, framework = grown(60, GeneratorWeights()), open_framework(session, Options())
    models = [PreparedModel(framework, Model("generated", graph), Inputs()) for graph in graphs]
    assert len(models) > 50 and {op for graph in graphs for op in graph.op_types()} == set(OPS)
    assert {len(spec.shape) for model in models for spec in model.signature.inputs.values()} >= {1, 2, 3, 4, 5}
    assert graphs == grown(60, GeneratorWeights())


def test_a_known_defect_is_not_generated_again(grown):
    def showing(taste):
        return sum(known <= needs(node) for graph in grown(60, taste) for _, node in graph.operators())

    known = needs(Node("sum", "sum", attrs={"keepdims": "True"}))
    assert showing(GeneratorWeights()) and not showing(GeneratorWeights(known=[known]))


def test_an_unheard_of_operator_gets_each_choice_and_axes_that_fit():
    declared = [("data", "NDArray"), ("mode", "{'a', 'b', 'c'}, required"), ("axis", "int, optional, default='0'")]
    schema = parse_schema("mine", declared, "")
    proposals = [Proposer(Random(seed), GeneratorWeights(), schema, (2, 3, 4)).attrs() for seed in range(200)]
    assert {attrs["mode"] for attrs in proposals} == {"a", "b", "c"}
    assert {attribute_numbers(attrs.get("axis", "")) for attrs in proposals} == {(), *zip(range(-3, 3))}


def test_an_operator_is_worth_less_once_it_is_worn_out_invalid_or_never_taken():
    def worth(taken=0, offered=0, failed=0):
        taste = GeneratorWeights()
        taste.learn([("", "op")] * offered, [("", "op")] * taken, ["op"] * failed)
        return taste.worth("before", "op", attributes=2)

    assert worth() > worth(taken=9, offered=9) > worth(offered=9) and worth() > worth(failed=3)
