"""The operators that `export` writes itself, and the axes that it leaves free."""

import numpy as np
import onnx
import pytest

from partcheck.errors import PartcheckError
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Tensor
from partcheck.worker.export.formulas import FORMULAS
from partcheck.worker.export.lengths import fitted

BINARY = "_hypot _mod _grad_add _scatter_elemwise_div _identity_with_attr_like_rhs _equal _not_equal _greater _lesser"
ATTRS = {"smooth_l1": {"scalar": 2}, "cast_storage": {"stype": "default"}, "amp_cast": {"dtype": "float32"}}
PROPOSAL = {"scales": (2, 4), "ratios": (0.5, 2), "rpn_pre_nms_top_n": 40, "rpn_post_nms_top_n": 12}
ROWS = (3, 4, 5)


def declared(path):
    return {
        i.name: [d.dim_param or d.dim_value for d in i.type.tensor_type.shape.dim] for i in onnx.load(path).graph.input
    }


def test_every_formula_holds(exported, save):
    b = Builder()
    x, y = b.data("x", (3, 5)), b.data("y", (3, 5))

    def node(op):
        is_binary = op in BINARY.split() or op.startswith("broadcast") or op.endswith(("_equal", "_and", "_or", "_xor"))
        return b.op(
            op,
            f"{op}_node",
            *[x, y][: 1 + is_binary],
            **ATTRS.get(op, {"scalar": 1.5} if op.endswith("_scalar") else {}),
        )

    report = exported(save(b.graph(*map(node, sorted(set(FORMULAS) - {"_copyto", "IdentityAttachKLSparseReg"})))))
    # Some comparisons of noise never change, and that is a doubt.
    assert not report.findings and all("Output _" in doubt for doubt in report.doubts)


@pytest.mark.parametrize(
    ("op", "shapes", "attrs"),
    [
        ("_np_cumsum", [ROWS], {"axis": 1}),
        ("pick", [ROWS, (3, 5)], {"axis": 1}),
        ("sort", [ROWS], {"axis": 1}),
        ("SequenceLast", [ROWS, (4,)], {"use_sequence_length": True}),
        ("_contrib_box_iou", [(3, 4), (2, 5, 4)], {}),
        ("_contrib_interleaved_matmul_encdec_qk", [(3, 2, 8), (5, 2, 16)], {"heads": 2}),
        ("_contrib_interleaved_matmul_encdec_valatt", [(5, 2, 16), (4, 3, 5)], {"heads": 2}),
        ("_contrib_MultiBoxPrior", [(1, 2, 3, 5)], {"sizes": (0.2, 0.5), "ratios": (2, 0.5), "steps": (0.1, 0.2)}),
        ("_contrib_MultiBoxDetection", [(2, 4, 30), (2, 120), (1, 30, 4)], {"nms_topk": 9}),
        ("_contrib_Proposal", [(1, 8, 5, 6), (1, 16, 5, 6), (1, 3)], PROPOSAL),
        ("_contrib_MultiProposal", [(2, 8, 5, 6), (2, 16, 5, 6), (2, 3)], {**PROPOSAL, "output_score": True}),
    ],
)
def test_an_operator_without_a_converter_is_written(exported, save, op, shapes, attrs):
    b = Builder()
    result = b.op(op, "added", *(b.data(f"in{slot}", shape) for slot, shape in enumerate(shapes)), **attrs)
    report = exported(save(b.graph(result, *[Tensor(result.node, 1)] * ("output_score" in attrs))))
    assert (report.verdict, report.findings, report.doubts) == ("equivalent", [], [])


@pytest.mark.parametrize("op", ["_sample_gamma", "_sample_uniform", "_sample_exponential"])
def test_a_sampler_takes_its_parameters_from_tensors(exported, save, op):
    b = Builder()
    low = b.op("_plus_scalar", "low", b.op("sigmoid", "squashed", b.data("data", (4, 3))), scalar=0.5)
    parameters = [low, b.op("_plus_scalar", "high", low, scalar=1)][: 1 if op.endswith("exponential") else 2]
    assert exported(save(b.graph(b.op(op, "drawn", *parameters, shape=(300,))))).verdict == "equivalent"


def convolved(*tail):
    b = Builder()
    x = b.op("Convolution", "conv", b.data("data", (2, 3, 12, 12)), kernel=(3, 3), stride=(2, 2), num_filter=4)
    for op, attrs in tail:
        x = b.op(op, op.lower(), x, **attrs)
    return b.graph(x)


def test_every_axis_that_the_model_leaves_free_is_free_in_the_file(exported, save, tmp_path):
    report = exported(save(convolved(("Reshape", {"shape": (-3, -2)}))))
    assert declared(tmp_path / "model.onnx") == {"data": ["batch", 3, "height", "width"]}
    assert "The model takes only one length on axis 1 of data (node conv)." in report.remarks


@pytest.mark.parametrize(
    ("options", "axes"), [({"free": "data=3"}, [2, 3, 12, "width"]), ({"fixed_shape": True}, [2, 3, 12, 12])]
)
def test_the_free_axes_can_be_chosen(exported, save, tmp_path, options, axes):
    assert exported(save(convolved()), **options).verdict == "equivalent"
    assert declared(tmp_path / "model.onnx") == {"data": axes}


def test_an_axis_that_the_model_fixes_cannot_be_asked_for(exported, save):
    with pytest.raises(PartcheckError, match="--free data=1"):
        exported(save(convolved()), free="data=1")


def test_a_node_whose_translation_holds_a_length_fixes_that_axis(exported, save, tmp_path):
    model = save(convolved(("topk", {"k": 0, "axis": 3, "ret_typ": "value"})))
    assert "The axis 'width' stays fixed, because of node topk." in exported(model).remarks
    assert declared(tmp_path / "model.onnx") == {"data": ["batch", 3, "height", 12]}
    assert exported(model, free="data=3").verdict == "inconclusive"


def test_axes_that_must_agree_share_a_name(exported, save, tmp_path):
    b = Builder()
    exported(save(b.graph(b.op("dot", "product", b.data("a", (4, 4)), b.data("b", (4, 3))))))
    shapes = declared(tmp_path / "model.onnx")
    assert shapes["a"][1] == shapes["b"][0] and len({*shapes["a"], *shapes["b"]}) == 3


def test_a_tail_that_cannot_be_exported_can_be_cut_off(exported, save):
    model = save(convolved(("erfinv", {})))
    assert exported(model).verdict == "different"
    assert exported(model, outputs="conv_output").verdict == "equivalent"
    with pytest.raises(PartcheckError, match="no tensor 'cnov'"):
        exported(model, outputs="cnov")


def test_a_float16_checkpoint_is_exported_in_float32(exported, save):
    b = Builder()
    half = b.op("Cast", "half", b.data("data", (2, 4)), dtype="float16")
    graph = b.graph(b.op("FullyConnected", "dense", half, num_hidden=3, no_bias=True))
    report = exported(save(graph, dense_weight=np.eye(3, 4, dtype="float16")))
    assert report.verdict == "equivalent" and "float32 form" in report.remarks[0]


def test_a_label_that_is_reshaped_needs_no_shape(exported, save):
    b = Builder()
    label = b.op("Reshape", "flat", b.var("label"), shape=(-1,))
    assert exported(save(b.graph(b.op("SoftmaxOutput", "loss", b.data("data", (6, 4)), label)))).verdict == "equivalent"


@pytest.mark.parametrize(
    ("wanted", "formula"), [((6, 9, 20), ((0, 1), 1, 0, 1)), ((5, 7, 11), ((0,), 2, 1, 1)), ((1, 1, 2), None)]
)
def test_a_length_gets_a_formula_only_if_one_fits_every_size(wanted, formula):
    assert fitted(wanted, [(2, 3, 5), (3, 3, 4)]) == formula
