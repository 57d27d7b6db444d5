"""Masks, boxes, lengths and indices are valid, and give their operator work to do."""

import nets
import numpy as np
import pytest

from partcheck.commands.setups import open_framework
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Node
from partcheck.ir.roles import Kind, variable_uses
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options

MAP, ROIS, POOL = (3, 4, 7, 5), (19, 5), {"pooled_size": (2, 2), "spatial_scale": 0.25}
SENSITIVE = {"pooled_size": 2, "output_dim": 1, "group_size": 2, "spatial_scale": 0.25}


def alone(op, *inputs, **attrs):
    """Each input is a shape, or a shape and a dtype."""
    b = Builder()
    specs = [each if each and isinstance(each[-1], str) else (each, "float32") for each in inputs]
    return b.graph(b.op(op, "op", *(b.data(f"in{slot}", *spec) for slot, spec in enumerate(specs)), **attrs))


@pytest.fixture
def feeds(session):
    def feeds(graph, **shapes):
        return Feeds(PreparedModel(open_framework(session, Options()), Model("model", graph), Inputs(shapes)))

    return feeds


@pytest.fixture
def drawn(feeds):
    def drawn(graph, name):
        kept = feeds(graph)  # Its files go when it does.
        return kept.passes[0][name].load()

    return drawn


def kind(graph, name):
    content = variable_uses(graph)[name].content
    return content and content.kind


def overlaps(boxes):
    low, high = np.maximum(boxes[:, None, :2], boxes[:, :2]), np.minimum(boxes[:, None, 2:], boxes[:, 2:])
    shared, areas = (high - low).clip(0).prod(-1), (boxes[:, 2:] - boxes[:, :2]).prod(-1)
    return (shared / (areas[:, None] + areas - shared))[np.triu_indices(len(boxes), 1)]


ALONE = [
    alone("where", MAP, MAP, MAP),
    alone("ROIPooling", MAP, ROIS, **POOL),
    alone("_contrib_ROIAlign", MAP, ROIS, **POOL),
    alone("_contrib_RROIAlign", MAP, (19, 6), **POOL),
    alone("_contrib_PSROIPooling", MAP, ROIS, **SENSITIVE),
    alone("_contrib_DeformablePSROIPooling", MAP, ROIS, (19, 2, 2, 2), trans_std=0.1, **SENSITIVE),
    alone("_contrib_box_iou", (3, 7, 4), (5, 4), format="center"),
    alone("_contrib_box_decode", (3, 19, 4), (1, 19, 4)),
    alone("_contrib_box_nms", (3, 19, 7, 5), coord_start=1, score_index=0),
    alone("_contrib_MultiBoxDetection", (3, 5, 19), (3, 76), (1, 19, 4)),
    alone("_contrib_MultiBoxTarget", (1, 19, 4), (3, 7, 5), (3, 5, 19)),
    alone("_contrib_MultiProposal", (3, 24, 7, 5), (3, 48, 7, 5), (3, 3), rpn_post_nms_top_n=7),
    alone("softmax", MAP, ((3, 7, 5), "int32"), axis=1, use_length=True),
    alone("CTCLoss", (19, 3, 7), (3, 9)),
    alone("CTCLoss", (19, 3, 7), (3, 9), (3,), (3,), use_data_lengths=True, use_label_lengths=True, blank_label="last"),
    alone("gather_nd", MAP, (3, 19)),
    alone("scatter_nd", (19,), (2, 19), shape=(7, 5)),
    alone("_contrib_index_copy", (7, 5), (3,), (3, 5)),
    alone("take", MAP, (19,), axis=2, mode="raise"),
]


@pytest.mark.parametrize("graph", ALONE, ids=lambda graph: graph.nodes[-1].op)
def test_an_operator_alone_is_alive_on_its_inputs(save, contrast, graph):
    assert any(use.content for use in variable_uses(graph).values())
    assert contrast(save(graph), save(graph)).verdict == "equivalent"


def test_a_wrong_else_branch_shows(save, contrast):
    def model(otherwise):
        b = Builder()
        data = b.data("data", (4, 16))
        return save(b.graph(b.op("where", "out", b.var("mask"), data, b.op(otherwise, "otherwise", data))))

    assert [contrast(model("tanh"), model(op)).verdict for op in ("tanh", "sin")] == ["equivalent", "different"]


def test_an_attention_mask_has_both_values_in_every_row(drawn):
    b = Builder()
    hidden = b.op("_rminus_scalar", "hidden", b.op("expand_dims", "wide", b.data("mask", (19, 3)), axis=1), scalar=1)
    mask = drawn(b.graph(b.op("_mul_scalar", "penalty", hidden, scalar=-1e4)), "mask")
    assert all(set(row) == {0, 1} for row in mask)


def test_data_that_is_inverted_or_tested_is_no_mask():
    b = Builder()
    data = b.var("data")
    assert kind(b.graph(b.op("_rminus_scalar", "inverted", data, scalar=1)), "data") is None
    assert kind(b.graph(b.op("logical_not", "missing", data)), "data") is Kind.MASK
    assert kind(b.graph(b.op("logical_not", "missing", data), nets.conv(b, "conv", data)), "data") is None


def test_rois_lie_in_the_picture_however_they_are_put_together(drawn):
    b = Builder()
    boxes = b.op("Reshape", "rows", b.op("transpose", "turned", b.data("boxes", (4, 19, 1))), shape=(-1, 4))
    rois = b.op("Concat", "rois", b.data("samples", (19, 1)), boxes, dim=1, num_args=2)
    graph = b.graph(b.op("ROIPooling", "pool", b.data("map", MAP), rois, **POOL))
    left, top, right, bottom = drawn(graph, "boxes")
    assert set(drawn(graph, "samples").flat) == {0, 1, 2}
    assert ((left >= 0) & (left < right) & (right < 20) & (top >= 0) & (top < bottom) & (bottom < 28)).all()


def test_given_rois_are_not_shifted_for_the_second_pass(check, tmp_path):
    np.save(tmp_path / "rois.npy", np.tile(np.float32([0, 9, 9, 19, 27]), (19, 1)))
    graph = alone("ROIPooling", MAP, ROIS, **POOL)
    report = check(graph, ops="ROIPooling", route="bind", input={"in1": str(tmp_path / "rois.npy")})
    assert report.verdict == "equivalent"


def test_stacked_coordinates_fit_every_axis(drawn):
    b = Builder()
    both = b.op("stack", "both", b.data("rows", (19,)), b.data("columns", (19,)), num_args=2)
    assert set(drawn(b.graph(b.op("gather_nd", "picked", b.data("table", (7, 3, 2)), both)), "columns")) == {0, 1, 2}


def test_detections_have_few_classes_and_all_scores_and_overlaps(drawn):
    rows = drawn(alone("_contrib_box_nms", (60, 6), coord_start=0, score_index=4, id_index=5), "in0")
    assert set(rows[:, 5]) == {0, 1, 2}
    assert rows[:, 4].min() < 0.01 < 0.95 < rows[:, 4].max()
    assert np.histogram(overlaps(rows[:, :4]), 10, (0, 1))[0].all()


def test_lengths_that_are_compared_with_a_range_fit_it_and_vary(drawn):
    b = Builder()
    steps = b.op("Reshape", "row", b.op("_arange", "steps", start=0, stop=5), shape=(1, -1))
    lengths = drawn(b.graph(b.op("broadcast_lesser", "valid", steps, b.data("lengths", (7, 1)))), "lengths")
    assert set(lengths.flat) == {1, 2, 3, 4, 5}


def test_only_a_constant_that_multiplies_an_exp_is_an_anchor_size(feeds):
    b = Builder()
    grown = b.op("exp", "grown", b.data("data", (1, 2, 100, 100)))
    anchors = b.var("anchors", __shape__=(1, 2, 1, 1), __lr_mult__=1)
    graph = b.graph(*(b.op("broadcast_mul", "sized", grown, each) for each in (anchors, b.data("noise", (1,)))))
    kept = feeds(graph)
    assert kept.weights["anchors"].load().min() >= 20
    assert kind(graph, "noise") is None


@pytest.mark.parametrize(
    ("declared", "last", "given", "batch"),
    [
        ((), (0, -1), {}, 2),
        ((0, 3, 0, 0), (-1, 8), {}, 2),
        ((1, 3, 0, 0), (0, -1), {}, 1),
        ((), (0, -1), {"data": (1, 3, 8, 8)}, 1),
        ((), (1, -1), {}, 1),
        ((), (1, 8, 224, 224), {}, 1),
    ],
)
def test_a_guessed_batch_is_two_if_the_outputs_double(feeds, declared, last, given, batch):
    b = Builder()
    data = b.var("data", **({"__shape__": declared} if declared else {}))
    graph = b.graph(b.op("Reshape", "out", nets.conv(b, "conv", data), shape=last))
    assert feeds(graph, **given).model.signature.inputs["data"].shape[0] == batch


def test_numpy_samplers_are_random_and_their_namesakes_are_not():
    random = "_npi_gumbel _npi_gamma _npi_powerd _npi_multinomial _npi_normal_n _npi_logistic".split()
    steady = "gamma _npi_power _random_pdf_gamma _npi_exp _npi_log".split()
    assert [op for op in random + steady if operators.is_random(Node(op, "node"), training=False)] == random
    assert operators.is_sampler(Node("_foreach", "loop", subgraphs=(alone("_npi_gumbel"),)))


def test_numpy_aliases_are_known_by_their_classic_names(feeds):
    model = feeds(alone("_npx_dropout", MAP)).model
    assert operators.is_random(model.graph.nodes[-1], training=True)
