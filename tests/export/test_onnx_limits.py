"""Wrong files that agree on the usual data, and odd ones."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from partcheck.engine.checks import values
from partcheck.errors import PartcheckError
from partcheck.ir.builder import Builder
from partcheck.runtime.runtime import JobError


def node(op, inputs, output, **attrs):
    return helper.make_node(op, inputs.split(), [output], **attrs)


def port(name, shape=None, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def alone(op, *shapes, dtype="float32", **attrs):
    b = Builder()
    return b.graph(b.op(op, "y", *(b.data(name, shape, dtype) for name, shape in zip("ab", shapes)), **attrs))


@pytest.fixture
def written(tmp_path):
    def written(nodes, inputs, output=None, opset=13, **constants):
        constants = [numpy_helper.from_array(value, name) for name, value in constants.items()]
        graph = helper.make_graph(nodes, "graph", inputs, [output or port("y")], constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)
        onnx.save(model, tmp_path / "file.onnx")
        return str(tmp_path / "file.onnx")

    return written


@pytest.fixture
def capped(written):
    """A ReLU that stops at 6."""
    return written([node("Clip", "a low high", "y")], [port("a", (2, 6))], low=np.float32(0), high=np.float32(6))


def refuse(monkeypatch, words):
    """The reference cannot run the edge passes with these words in their label."""
    judge = values.judge_values

    def picky(trial, scenario, free_runs):
        if any(words in run.label for run in scenario.passes):
            raise JobError("out of range")
        return judge(trial, scenario, free_runs)

    monkeypatch.setattr(values, "judge_values", picky)


def test_a_sigmoid_gets_its_edges(exported, save):
    report = exported(save(alone("sigmoid", (2, 6))))
    assert (report.verdict, len(report.remarks)) == ("equivalent", 1)


def test_an_edge_that_the_reference_cannot_run_leaves_the_others(contrast, save, capped, monkeypatch):
    refuse(monkeypatch, "10,000")
    assert contrast(save(alone("relu", (2, 6))), capped).verdict == "different"


@pytest.mark.parametrize("declared", [None, (2, 3, "H", "W"), (2, 3, 4, "W")])
def test_each_free_axis_is_tried_with_length_one(contrast, save, written, declared):
    file = written([node("Relu", "a", "r"), node("Squeeze", "r", "y")], [port("a", declared)])
    assert contrast(save(alone("relu", (2, 3, 4, 4))), file).verdict == "different"


def test_axes_with_other_names_get_other_lengths(contrast, save, written):
    nodes = [node("Concat", "a b", "both", axis=1), node("Shape", "a", "size"), node("Mul", "size twice", "end")]
    inputs = [port("a", (2, "S")), port("b", (2, "T"))]
    file = written(
        [*nodes, node("Slice", "both start end", "y")], inputs, twice=np.int64([1, 2]), start=np.int64([0, 0])
    )
    assert contrast(save(alone("Concat", (2, 3), (2, 3), num_args=2)), file).verdict == "different"


def test_a_batch_axis_is_free_only_if_it_was_tried(exported, save, monkeypatch):
    refuse(monkeypatch, "another size")
    report = exported(save(alone("relu", (2, 6))), edges=False)
    assert (report.verdict, "fixed shapes" in report.remarks[-1]) == ("equivalent", True)


def test_a_batch_that_tensors_follow_unevenly_is_free(exported, save):
    b = Builder()
    rows = b.op("slice", "rows", b.data("data", (1, 6)), begin=(None,), end=(None,), step=(2,))
    report = exported(save(b.graph(b.op("Reshape", "y", rows, shape=(-2, 1)))))
    assert (report.verdict, "(batch, length)" in report.remarks[-1]) == ("equivalent", True)


def test_data_that_is_baked_in_is_not_taken_for_a_weight(contrast, save, written):
    file = written([node("Relu", "a", "y")], [], a=np.linspace(-1, 1, 12, dtype="float32").reshape(2, 6))
    assert [finding.names for finding in contrast(save(alone("relu", (2, 6))), file).findings] == [("a",)]


def test_an_integer_input_that_the_model_cannot_take_is_the_files_fault(contrast, save, written):
    b = Builder()
    model = save(b.graph(b.op("dot", "y", b.var("a"), b.var("w"))), w=np.eye(3, dtype="float32"))
    file = written([node("Cast", "a", "y", to=TensorProto.FLOAT)], [port("a", (2, 3), TensorProto.INT32)])
    assert [finding.kind for finding in contrast(model, file).findings] == ["dtype"]


@pytest.mark.parametrize(
    ("last", "output"),
    [
        (node("Cast", "a", "y", to=TensorProto.STRING), port("y", dtype=TensorProto.STRING)),
        (node("SequenceConstruct", "a a", "y"), helper.make_tensor_sequence_value_info("y", TensorProto.FLOAT, None)),
    ],
)
def test_an_output_that_holds_no_numbers_has_the_wrong_dtype(contrast, save, written, last, output):
    report = contrast(save(alone("_copy", (2, 6))), written([last], [port("a", (2, 6))], output))
    assert [finding.kind for finding in report.findings] == ["dtype"]


def test_a_port_that_cannot_be_fed_is_no_fault(contrast, save, written):
    file = written([node("Cast", "a", "y", to=TensorProto.FLOAT)], [port("a", (2, 6), TensorProto.BFLOAT16)])
    with pytest.raises(PartcheckError, match="a is bfloat16"):
        contrast(save(alone("_copy", (2, 6))), file, precision="bfloat16")


def test_a_wrongly_declared_output_is_not_blamed_on_the_optimiser(contrast, save, written):
    file = written([node("Relu", "a", "y")], [port("a", (2, 6))], port("y", dtype=TensorProto.INT32))
    (finding,) = contrast(save(alone("relu", (2, 6))), file).findings
    assert "optimisations" not in finding.message


def test_an_opset_that_is_too_new_is_bad_input(contrast, save, written):
    model = save(alone("relu", (2, 6)))
    with pytest.raises(PartcheckError, match=r"too new .* \(Opset 99 is under development\)\. Export"):
        contrast(model, written([node("Relu", "a", "y")], [port("a", (2, 6))], opset=99))
    with pytest.raises(PartcheckError, match=r"--opset 99: .*its newest is"):
        contrast(model, export="onnx", opset=99)


def test_what_the_checker_rejects_is_traced_to_its_node(exported, save):
    assert [finding.nodes for finding in exported(save(alone("relu", (2, 6), dtype="uint8"))).findings] == [("y",)]


def test_a_node_without_a_name_is_exported(exported, save):
    b = Builder()
    assert exported(save(b.graph(b.op("relu", "ü /:", b.op("sin", "", b.data("a", (2, 6))))))).verdict == "equivalent"


def test_a_later_file_of_a_data_set_must_fit_like_the_first(contrast, save, capped, tmp_path):
    (tmp_path / "set").mkdir()
    for rows in (2, 3):
        np.save(tmp_path / f"set/{rows}.npy", np.linspace(-1, 1, rows * 6, dtype="float32").reshape(rows, 6))
    b = Builder()
    with pytest.raises(PartcheckError, match=r"3\.npy gives \(3, 6\)"):
        contrast(save(b.graph(b.op("relu", "y", b.var("a")))), capped, input={"a": tmp_path / "set"})


@pytest.mark.parametrize(("side", "eps", "is_wrong"), [(1, 1e-5, False), (3, 0.1, True)])
def test_a_norm_of_one_value_may_round_as_its_terms_do(contrast, save, written, side, eps, is_wrong):
    shape, weights = (64, 2, side), {"g": np.float32([2, 3]), "b": np.float32([0.1, -0.1])}
    b = Builder()
    graph = b.graph(b.op("InstanceNorm", "y", b.data("a", shape), b.var("g"), b.var("b"), eps=1e-5))
    file = written([node("InstanceNormalization", "a g b", "y", epsilon=eps)], [port("a", shape)], **weights)
    assert bool(contrast(save(graph, **weights), file, edges=False).findings) == is_wrong


def wrote(report):
    return next(remark for remark in report.remarks if remark.startswith("Wrote"))


def test_a_batch_that_many_inputs_share_is_free(exported, save):
    b = Builder()
    inputs = [b.data(f"in{number}", (2, 2)) for number in range(20)]
    joined = b.op("Concat", "joined", *inputs, num_args=len(inputs), dim=1)
    assert (
        wrote(exported(save(b.graph(b.op("FullyConnected", "dense", joined, num_hidden=4))))).count("(batch, 2)") == 8
    )


def test_a_condition_grows_with_what_it_selects_from(exported, save):
    b = Builder()
    chosen = b.op("where", "chosen", b.data("mask", (2, 3)), (x := b.data("data", (2, 3))), b.op("sin", "wave", x))
    told = wrote(exported(save(b.graph(b.op("elemwise_add", "sum", chosen, x)))))
    assert "mask as (batch, length)" in told and "data as (batch, length)" in told


def test_a_table_of_one_row_is_not_asked_to_follow_the_data(exported, save):
    def model(rows, scale):
        b = Builder()
        row = b.op("Embedding", "row", b.data("kind", (2,)), b.var("table"), input_dim=rows, output_dim=3)
        row = b.op("sin", "wave", b.op("_mul_scalar", "scaled", row, scalar=scale))
        return save(b.graph(b.op("elemwise_add", "sum", b.data("data", (2, 3)), row)))

    assert exported(model(1, 1)).verdict == "equivalent"
    assert exported(model(5, 0)).verdict == "inconclusive"
