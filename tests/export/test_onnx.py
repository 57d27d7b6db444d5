"""`compare MODEL F.onnx`, `export`, and what is built on them."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from partcheck.commands.export import export
from partcheck.commands.record import record
from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import save_checkpoint
from partcheck.gate.run import run_gate
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Tensor
from partcheck.options import Options, SearchOptions
from partcheck.results import causes
from partcheck.search.reduce import reduce
from partcheck.search.reduce_onnx import reduce_onnx
from partcheck.testing import assert_equivalent


def convnet():
    b = Builder()
    x = b.op("Convolution", "conv", b.data("data", (2, 3, 8, 8)), kernel=(3, 3), num_filter=16)
    x = b.op("clip", "six", b.op("BatchNorm", "norm", x, eps=1e-3, fix_gamma=False), a_min=0, a_max=60)
    x = b.op("FullyConnected", "dense", b.op("Flatten", "flat", x), num_hidden=5)
    return b.graph(b.op("softmax", "scores", x), b.op("tanh", "bent", x))


def chain(op, shape=(3, 4), **attrs):
    b = Builder()
    return b.graph(b.op("sin", "after", b.op(op, "guilty", b.op("tanh", "before", b.data("data", shape)), **attrs)))


def producer(model, name):
    return next(node for node in model.graph.node if name in node.output)


def with_eps(model):
    (epsilon,) = (each for each in producer(model, "norm").attribute if each.name == "epsilon")
    epsilon.f = 2e-3


def without_upper_clip(model):
    del producer(model, "six").input[2]


def anonymous(model):
    kept = {each.name for each in (*model.graph.input, *model.graph.initializer)}
    for node in model.graph.node:
        node.input[:], node.output[:] = ([n if n in kept else f"t_{n}" for n in e] for e in (node.input, node.output))
    for output in model.graph.output:
        output.name = f"t_{output.name}"


def faults(report):
    return [(finding.kind, *finding.nodes) for finding in report.findings]


@pytest.fixture(scope="module")
def sound(session, tmp_path_factory):
    """A symbol without weights, and its export."""
    folder = tmp_path_factory.mktemp("sound")
    symbol = str(save_checkpoint(str(folder / "net"), convnet(), {}, ())[0])
    assert export(session, symbol, folder / "net.onnx", False, Options()).verdict == "equivalent"
    return symbol, str(folder / "net.onnx")


@pytest.fixture
def edited(sound, tmp_path):
    def edited(*edits, **saving):
        model = onnx.load(sound[1])
        for edit in edits:
            edit(model)
        onnx.save(model, tmp_path / "edited.onnx", **saving)
        return sound[0], str(tmp_path / "edited.onnx")

    return edited


def test_an_export_is_standard_keeps_its_input_and_takes_any_batch(sound):
    model = onnx.load(sound[1])
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    outputs = onnxruntime.InferenceSession(sound[1]).run(None, {"data": np.ones((7, 3, 8, 8), "float32")})
    assert [each.shape for each in outputs] == [(7, 5), (7, 5)]


def test_a_model_without_weights_takes_those_of_the_file(contrast, sound):
    report = contrast(*sound)
    assert (report.verdict, report.runs[0].scenarios) == ("equivalent", ["data", "edges"])
    assert "The weights were taken from" in report.remarks[0]


def test_a_fault_inside_a_fusion_is_located_and_its_onnx_node_shown(contrast, edited):
    report = contrast(*edited(with_eps))
    assert faults(report) == [("values", "norm")]
    assert report.findings[0].table[1][0] == "BatchNormalization"


def test_a_fault_that_only_an_edge_shows_is_found(contrast, edited):
    assert contrast(*edited(without_upper_clip), edges=False).verdict == "equivalent"
    assert faults(contrast(*edited(without_upper_clip))) == [("values", "six")]


def test_a_free_batch_axis_is_held_to_other_sizes(contrast, edited):
    def two_samples(model):
        model.graph.initializer.append(numpy_helper.from_array(np.int64([2, -1]), "two"))
        producer(model, "flat").CopyFrom(helper.make_node("Reshape", ["six", "two"], ["flat"]))

    assert faults(contrast(*edited(two_samples))) == [("error", "flat")]


@pytest.mark.parametrize(("edits", "verdict"), [([anonymous], "equivalent"), ([with_eps, anonymous], "different")])
def test_a_file_without_telling_names_is_judged_by_its_outputs(contrast, edited, edits, verdict):
    assert contrast(*edited(*edits)).verdict == verdict


def test_outputs_in_another_order_blame_no_node(contrast, edited):
    report = contrast(*edited(lambda model: model.graph.output.reverse()))
    assert {(finding.cause, finding.nodes) for finding in report.findings} == {(causes.OTHER_OUTPUTS, ())}


def test_a_renamed_input_is_a_fault(contrast, edited):
    def renamed(model):
        model.graph.input[0].name = producer(model, "conv").input[0] = "picture"

    assert [finding.names for finding in contrast(*edited(renamed)).findings] == [("data",), ("picture",)]


def test_a_static_check_reads_what_the_file_declares(contrast, edited, sound):
    def wider(model):
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 6

    assert contrast(*sound, static=True).verdict == "equivalent"
    assert faults(contrast(*edited(wider), static=True)) == [("shape",)]


def test_external_weights_are_read_missed_and_never_overwritten(contrast, edited, cli, tmp_path):
    pair = edited(save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert contrast(*pair, edges=False).verdict == "equivalent"
    assert "is an input" in cli("compare", *pair, "--json", "weights.bin").stderr
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(PartcheckError, match="external weights cannot be read"):
        contrast(*pair)


@pytest.mark.parametrize("kept", [0, 100, -3])
def test_a_file_that_is_cut_short_is_refused(contrast, sound, tmp_path, kept):
    with open(sound[1], "rb") as whole:
        (tmp_path / "short.onnx").write_bytes(whole.read()[:kept])
    with pytest.raises(PartcheckError, match=r"short\.onnx: not an ONNX model, or cut short"):
        contrast(sound[0], str(tmp_path / "short.onnx"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"provider": "Abacus"}, "has only .*CPUExecutionProvider"),
        ({"grad": True}, "--grad does not apply"),
        ({"shape": "data=2,3,8,9"}, "does not take|takes data of shape"),
    ],
)
def test_what_cannot_apply_is_refused(contrast, sound, options, words):
    with pytest.raises(PartcheckError, match=words):
        contrast(*sound, **options)


def test_an_onnx_file_is_no_reference(contrast, sound):
    with pytest.raises(PartcheckError, match="An ONNX file is the candidate"):
        contrast(*sound[::-1])


def test_a_python_without_onnx_gets_the_command_that_installs_it(contrast, sound, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    with pytest.raises(PartcheckError, match="-m pip install onnx onnxruntime"):
        contrast(*sound, candidate_python=tmp_path / "bare/bin/python")


def test_a_recording_stands_for_the_model(session, contrast, sound, edited, tmp_path):
    record(session, sound[0], tmp_path / "old.rec", Options())
    assert contrast(sound[1], expected=tmp_path / "old.rec").verdict == "equivalent"
    assert faults(contrast(*edited(with_eps), expected=tmp_path / "old.rec")) == [("values", "norm")]


def test_ties_may_be_ranked_otherwise_but_other_values_may_not(contrast, exported, save, tmp_path):
    b = Builder()
    model = save(b.graph(b.op("topk", "best", b.op("relu", "relu", b.data("data", (3, 40))), k=35)))
    assert exported(model).verdict == "equivalent"
    file = onnx.load(tmp_path / "model.onnx")
    (largest,) = (a for node in file.graph.node for a in node.attribute if a.name == "largest")
    largest.i = 0
    onnx.save(file, tmp_path / "model.onnx")
    assert faults(contrast(model, str(tmp_path / "model.onnx"))) == [("values", "best")]


def test_all_operators_without_a_converter_are_listed_at_once(exported, save, tmp_path):
    b = Builder()
    report = exported(
        save(b.graph(b.op("gammaln", "root", b.op("erfinv", "error", b.data("data", (2, 3)))))), keep=True
    )
    assert (faults(report), report.findings[0].table[1:]) == (
        [("error", "error", "root")],
        (("erfinv", "error"), ("gammaln", "root")),
    )
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("keep", [False, True])
def test_a_file_that_is_not_proved_is_written_only_on_request(exported, save, tmp_path, keep):
    report = exported(save(chain("_mul_scalar", scalar=0)), keep)
    assert (report.verdict, (tmp_path / "model.onnx").exists()) == ("inconclusive", keep)


def test_a_model_that_fixes_its_batch_is_exported_with_fixed_shapes(exported, save):
    b = Builder()
    report = exported(
        save(b.graph(b.op("elemwise_add", "sum", b.data("data", (3, 4)), b.op("_ones", "one", shape=(3, 4)))))
    )
    assert (report.verdict, "fixed shapes" in report.remarks[-1]) == ("equivalent", True)


def test_namesakes_repeated_outputs_and_labels_survive(exported, save):
    b = Builder()
    parts = b.op("SliceChannel", "n", b.data("data", (2, 4)), num_outputs=2)
    left, right = b.op("sin", "n0", parts), b.op("cos", "n", Tensor(parts.node, 1))
    assert (
        exported(save(b.graph(b.op("SoftmaxOutput", "n", right, b.var("label")), left, parts, left))).verdict
        == "equivalent"
    )


@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh", "rnn_relu"])
def test_deep_bidirectional_rnns_keep_a_free_batch(exported, save, mode):
    b = Builder()
    states = [b.var(f"state{n}") for n in range(1 + (mode == "lstm"))]
    attrs = {"mode": mode, "state_size": 4, "num_layers": 3, "bidirectional": True, "state_outputs": True}
    steps = b.op("RNN", "rnn", b.data("data", (5, 2, 3)), b.var("packed"), *states, **attrs)
    report = exported(save(b.graph(steps, Tensor(steps.node, len(states)))))
    assert (report.verdict, "batch" in report.remarks[-1]) == ("equivalent", True)


@pytest.mark.parametrize(
    "attrs",
    [
        {"id_index": 0, "background_id": 0, "valid_thresh": 0.3},
        {"id_index": 0, "force_suppress": True, "topk": 7, "out_format": "center"},
        {"in_format": "center", "out_format": "corner", "valid_thresh": -1},
    ],
)
def test_nms_is_exact_with_ties_inverted_boxes_and_empty_pictures(exported, save, tmp_path, attrs):
    random = np.random.default_rng(0)
    rows = np.concatenate([random.integers(-1, 3, (4, 60, 1)), random.integers(-2, 9, (4, 60, 5)) / 7], axis=2)
    rows[3, :, 1] = -1
    np.save(tmp_path / "rows.npy", rows.astype("float32"))
    b = Builder()
    model = save(b.graph(b.op("_contrib_box_nms", "nms", b.var("rows"), overlap_thresh=0.13, **attrs)))
    report = exported(model, input={"rows": tmp_path / "rows.npy"})
    assert (report.verdict, report.runs[0].largest_error) == ("equivalent", 0)


def test_another_opset_is_verified_too(exported, save, tmp_path):
    assert exported(save(convnet()), opset=18).verdict == "equivalent"
    assert onnx.load(tmp_path / "model.onnx").opset_import[0].version == 18


def test_export_refuses_to_overwrite_its_own_report(cli, sound):
    assert "would both write" in cli("export", sound[0], "-o", "a.onnx", "--json", "a.onnx").stderr


def test_reduce_cuts_the_guilty_node_out_of_both_files(session, edited, cli, tmp_path):
    report = reduce_onnx(session, *edited(with_eps), tmp_path / "case", SearchOptions())
    assert report.remarks == [
        "Reduced from 7 to 1 operator.",
        f"{tmp_path}/case/repro.py reproduces it in a fresh process.",
    ]
    done = cli(*report.findings[0].command.split()[1:], "--json", "-", "--html", "page.html", "--junit", "tests.xml")
    assert [finding["nodes"] for finding in json.loads(done.stdout)["findings"]] == [["norm"]]
    small = onnx.load(tmp_path / "case/model.onnx")
    next(each for each in small.graph.node[0].attribute if each.name == "epsilon").f = 1e-3
    onnx.save(small, tmp_path / "case/model.onnx")
    assert subprocess.run([sys.executable, tmp_path / "case/repro.py"]).returncode == 0


def test_reduce_shrinks_a_fault_of_mxnets_exporter(session, save, tmp_path):
    report = reduce(session, save(chain("_rminus_scalar", scalar=1)), tmp_path / "case", SearchOptions(export="onnx"))
    assert report.remarks[0] == "Reduced from 3 to 1 operator."
    assert report.remarks[1].endswith("reproduces it in a fresh process.")


def test_reduce_can_be_held_to_the_static_checks(session, save, tmp_path):
    model = save(chain("_rminus_scalar", scalar=1))
    assert reduce(session, model, tmp_path / "case", SearchOptions(export="onnx", static=True)).verdict == "equivalent"


def test_the_assertion_takes_an_export_for_a_comparison(session, save):
    with pytest.raises(AssertionError, match="FAIL"):
        assert_equivalent(save(chain("_rminus_scalar", scalar=1)), export="onnx")


def test_the_gate_holds_files_to_its_baseline(session, sound, edited, tmp_path):
    gate = tmp_path / "partcheck.toml"
    check = '[[check]]\nmodel = "{}"\ncandidate = "{}"\nedges = false\n'
    gate.write_text(check.format(*sound) + check.format(*edited(with_eps)))
    assert [entry.outcome for entry in run_gate(session, gate, None, None, False).entries] == [
        "equivalent",
        "different",
    ]
    assert run_gate(session, gate, None, None, True).verdict == "equivalent"
