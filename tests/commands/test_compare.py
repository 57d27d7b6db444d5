import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import nets
import numpy as np
import pytest

from partcheck.commands.record import record
from partcheck.errors import PartcheckError
from partcheck.formats.recording import read_expected
from partcheck.formats.symbol_file import read_symbol, write_symbol
from partcheck.ir import surgery
from partcheck.ir.blob import digest
from partcheck.ir.builder import Builder
from partcheck.models.zoo import open_model
from partcheck.options import Options
from partcheck.render.diagnostic import facts

OLD = {"reference_mxnet": "1.0.0", "shape": nets.PICTURE}
STORED = nets.ROOT / "tests" / "stored"


def blamed(report):
    return [finding.nodes for finding in report.findings]


def scaled(*factors):
    b = Builder()
    x = b.op("FullyConnected", "dense", b.var("data"), num_hidden=6)
    for number, factor in enumerate(factors):
        x = b.op("_mul_scalar", f"scale{number}", x, scalar=factor)
    return b.graph(b.op("tanh", "out", x))


@pytest.mark.parametrize(
    ("old", "new"), [("1.0.0", "1.9.1"), ("1.9.1", "1.1.0"), ("1.1.0", "2.0.0b1"), ("1.0.0", "1.2.1")]
)
def test_only_the_node_that_changed_is_named_and_the_change_is_explained(contrast, save, old, new):
    report = contrast(save(nets.padded_pool()), reference_mxnet=old, candidate_mxnet=new, shape=nets.PICTURE)
    assert blamed(report) == [("pool",)]
    assert "1.1" in report.findings[0].message


@pytest.mark.parametrize("new", ["1.3.1", "1.6.0", "1.9.1", "2.0.0b1"])
def test_rounding_across_releases_passes(contrast, save, new):
    assert contrast(save(nets.convnet()), candidate_mxnet=new, **OLD).verdict == "equivalent"


def test_each_side_runs_as_its_build_ships(contrast, save):
    model = save(nets.convnet(axis=2))
    for sides in ({"reference_mxnet": "1.5.1"}, {"candidate_mxnet": "1.5.1"}):
        assert blamed(contrast(model, shape=nets.PICTURE, **sides)) == [("two_conv", "two_norm", "two_relu")]
        assert contrast(model, shape=nets.PICTURE, backend="NONE", **sides).verdict == "equivalent"


def test_two_sides_that_fuse_wrongly_alike_agree(contrast, save):
    report = contrast(save(nets.convnet(axis=2)), save(nets.convnet(axis=2)), shape=nets.PICTURE)
    assert report.verdict == "equivalent"
    assert "both depart" in report.remarks[-1]
    assert [run.outcome for run in report.runs] == ["equivalent"]


@pytest.mark.parametrize("tolerance", [{}, {"rtol": 0, "atol": 0}])
def test_a_fault_that_both_sides_share_hides_no_other(contrast, save, tolerance):
    def net(factor):
        b = Builder()
        data = b.data("data", (2, 8, 8, 8))
        small = b.op("_mul_scalar", "small", data, scalar=factor)
        return save(b.graph(b.op("Concat", "both", nets.block(b, "fused", data, axis=3), small, num_args=2)))

    assert ("small",) in blamed(contrast(net(1e-6), net(-1e-6), **tolerance))


def after_a_wrong_fusion(op, name, **attrs):
    b = Builder()
    return b.graph(b.op(op, name, nets.block(b, "fused", b.data("data", (2, 8, 8, 8)), axis=3), **attrs))


@pytest.mark.parametrize(("frozen", "scenarios"), [(False, set()), (True, {"train"})])
def test_a_fault_that_both_sides_share_hides_none_in_another_scenario(contrast, save, frozen, scenarios):
    models = (after_a_wrong_fusion("BatchNorm", "last", use_global_stats=flag) for flag in (False, frozen))
    assert {finding.scenario for finding in contrast(*map(save, models), scenario="train").findings} == scenarios


def test_a_fault_that_both_sides_share_does_not_stand_in_for_the_gradients(contrast, save):
    models = (after_a_wrong_fusion(op, "last") for op in ("_copy", "BlockGrad"))
    assert contrast(*map(save, models), grad=True).verdict != "equivalent"


def test_a_reference_that_departs_from_its_graph_is_named_and_no_row_passes(contrast, save):
    report = contrast(save(nets.convnet(axis=2)), candidate_mxnet="1.5.1", shape=nets.PICTURE)
    assert [run.outcome for run in report.runs] == ["different"]
    assert dict(facts(report.findings, report))["seen"].endswith("MXNet 1.9.1 (the reference)")


def test_a_row_shows_the_error_against_saved_outputs(contrast, save, tmp_path):
    data = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)
    np.save(tmp_path / "x.npy", data)
    np.save(tmp_path / "y.npy", np.sin(data) + 1)
    report = contrast(save(nets.chain("sin")), expected=tmp_path / "y.npy", input={"data": tmp_path / "x.npy"})
    assert [(run.outcome, run.largest_error) for run in report.runs] == [("different", report.findings[0].error)]
    assert "--static" not in report.findings[0].command


def through_half(cast):
    b = Builder()
    x = b.op("_mul_scalar", "huge", b.data("data", (4, 16)), scalar=1e5)
    for number, dtype in enumerate(["float16", "float32"] if cast else []):
        x = b.op("amp_cast", f"cast{number}", x, dtype=dtype)
    return b.graph(b.op("_mul_scalar", "back", x, scalar=1e-5))


def test_the_casts_of_mixed_precision_are_run(contrast, save):
    assert contrast(save(through_half(False)), save(through_half(True))).verdict == "different"


def test_migrate_keeps_the_casts_of_mixed_precision(cli, save, tmp_path):
    assert cli("migrate", save(through_half(True)), "--from", "1.6.0", "-o", "new").returncode == 0
    assert read_symbol(tmp_path / "new-symbol.json").op_types() == ["_mul_scalar", "amp_cast"]


def test_an_operator_that_the_candidate_lacks_is_its_fault(contrast, save):
    report = contrast(save(nets.chain("erf")), candidate_mxnet="1.0.0")
    assert [(finding.kind, finding.stage) for finding in report.findings] == [("error", "load")]


def test_between_two_models_the_outputs_decide(contrast, save):
    assert contrast(save(scaled(2, 0.5)), save(scaled(4, 0.25))).verdict == "equivalent"
    assert blamed(contrast(save(scaled(2, 0.5)), save(scaled(2, 0.6)))) == [("scale1",)]


def test_two_models_must_give_outputs_of_one_shape(contrast, save):
    graph = scaled(1)
    wider = surgery.with_nodes(
        graph, {5: replace(graph.nodes[5], op="Flatten"), 4: replace(graph.nodes[4], op="transpose", attrs={})}
    )
    assert [(f.kind, f.nodes) for f in contrast(save(graph), save(wider)).findings] == [("shape", ("scale0",))]


@pytest.mark.parametrize("backend", [None, "MKLDNN"])
def test_one_changed_attribute_in_a_detector_is_located(contrast, session, tmp_path, backend):
    graph = open_model(session, "gluoncv:ssd_300_mobilenet0.25_voc").graph
    place = [place for place, node in graph.operators() if node.op == "BatchNorm"][9]
    write_symbol(tmp_path / "changed.json", surgery.with_attrs(graph, place, eps=0.001))
    write_symbol(tmp_path / "original.json", graph)
    report = contrast(str(tmp_path / "original.json"), str(tmp_path / "changed.json"), backend=backend, route="bind")
    # The fused region around it: a convolution before, and a ReLU after.
    assert [finding.nodes[1:2] for finding in report.findings] == [graph.names([place])]


def test_a_forks_own_operator_needs_no_knowledge_of_ours(contrast, save, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FORK)
    b = Builder()
    graph = b.graph(
        b.op(
            "tanh",
            "out",
            b.op("Custom", "scale0", b.op("FullyConnected", "dense", b.var("data"), num_hidden=6), op_type="doubled"),
        )
    )
    fork = {"python": sys.executable, "env": {"PYTHONPATH": tmp_path}, "shape": {"data": (4, 8)}}
    assert contrast(save(graph), save(scaled(2)), **fork).verdict == "equivalent"
    assert blamed(contrast(save(graph), save(scaled(3)), **fork)) == [("scale0",)]


FORK = """
import mxnet as mx

class Doubled(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * 2)

@mx.operator.register("doubled")
class DoubledProperties(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Doubled()
"""


def test_a_recording_locates_a_change_after_the_old_build_is_gone(contrast, session, save, tmp_path):
    model, path = save(nets.padded_pool()), tmp_path / "old.recording"
    record(session, model, path, Options(mxnet="1.0.0", shape=nets.PICTURE))
    assert blamed(contrast(model, expected=path)) == [("pool",)]
    assert contrast(model, expected=path, mxnet="1.1.0").verdict == "equivalent"

    path.write_bytes(path.read_bytes()[:-4000] + b"x" * 8 + path.read_bytes()[-3992:])
    with pytest.raises(PartcheckError, match=r"old\.recording"):
        contrast(model, expected=path)


def test_a_recording_keeps_a_scalar(contrast, session, save, tmp_path):
    b = Builder()
    model, path = save(b.graph(b.op("_npi_mean", "mean", b.data("data", (2, 3))))), tmp_path / "old.recording"
    record(session, model, path, Options())
    assert contrast(model, expected=path).verdict == "equivalent"


def test_each_tensor_of_a_recording_is_hashed_once(contrast, session, save, tmp_path, monkeypatch):
    model, path, hashed = save(nets.padded_pool()), tmp_path / "old.recording", []
    record(session, model, path, Options(mxnet="1.0.0", shape=nets.PICTURE))
    for module in ("formats.recording", "sides.recording"):
        monkeypatch.setattr(f"partcheck.{module}.digest", lambda array: hashed.append(digest(array)) or hashed[-1])
    assert contrast(model, expected=path).verdict == "different"
    assert len(hashed) == len(set(hashed)) > 0


def test_a_recording_of_format_1_still_opens(contrast, save, tmp_path):
    (tmp_path / "old").write_bytes(bytes.fromhex((STORED / "recording-1.hex").read_text()))
    assert read_expected(tmp_path / "old").mxnet == "1.0.0"
    assert contrast(save(nets.chain("sin", "exp")), expected=tmp_path / "old").verdict == "equivalent"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "equivalent"), (1.001, "different")])
def test_saved_outputs_pass_up_to_rounding(contrast, save, tmp_path, factor, verdict):
    random = np.random.RandomState(0)
    data, weight = random.randn(4, 8), random.randn(6, 8).astype("float32")
    np.save(tmp_path / "data.npy", data)
    np.savez(tmp_path / "outputs.npz", anything=np.tanh(0.25 * data @ weight.T) * factor)
    model = save(scaled(0.25), dense_weight=weight, dense_bias=np.zeros(6, "float32"))
    assert contrast(model, expected=tmp_path / "outputs.npz", input={"data": tmp_path / "data.npy"}).verdict == verdict
    with pytest.raises(PartcheckError, match="--input data=FILE"):
        contrast(model, expected=tmp_path / "outputs.npz")


@pytest.mark.parametrize(
    ("factor", "flags", "code"), [(2, [], 0), (3, [], 1), (3, ["--expect-fail"], 0), (2, ["--expect-fail"], 1)]
)
def test_a_converter_is_run_and_judged(cli, save, factor, flags, code):
    copy = f"echo noise; cp {shlex.quote(save(scaled(factor)))} new-symbol.json"
    done = cli("compare", save(scaled(2)), "new-symbol.json", "--convert", copy, "--json", "-", *flags)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (code, "equivalent" if factor == 2 else "different")


@pytest.mark.parametrize(("command", "cause"), [("echo broken; exit 3", "status 3: broken"), ("true", "stale")])
def test_a_converter_that_does_not_deliver_is_an_error_even_if_failure_is_expected(cli, save, command, cause):
    done = cli("compare", save(scaled(2)), save(scaled(3)), "--convert", command, "--expect-fail")
    assert done.returncode == 2 and cause in done.stderr


def test_a_gpu_that_is_not_there_is_an_error(contrast, save):
    with pytest.raises(PartcheckError, match="sees no GPU"):
        contrast(save(scaled(2)), candidate_device="gpu")


def test_migrate_restores_the_old_meaning_and_leaves_the_original(cli, contrast, save, tmp_path):
    model = save(nets.padded_pool())
    before = Path(model).read_bytes()
    assert cli("migrate", model, "--from", "1.0.0", "--shape", "data=2,8,8,8", "-o", "new").returncode == 0
    assert contrast(model, str(tmp_path / "new"), **OLD).verdict == "equivalent"
    assert cli("migrate", model, "--from", "1.0.0", "-o", "model0").returncode == 2
    assert Path(model).read_bytes() == before


def test_what_migrate_cannot_repair_is_named_and_nothing_is_written(cli, save, tmp_path):
    done = cli("migrate", save(nets.convnet(axis=2)), "--from", "1.4.1", "--shape", "data=2,8,8,8", "-o", "new")
    assert done.returncode == 1 and "two_norm" in done.stdout
    assert not list(tmp_path.glob("new*"))


def test_a_dropped_data_input_is_a_fault_unless_it_is_allowed(contrast, save):
    b = Builder()
    summed = b.graph(b.op("sin", "sin0", b.op("elemwise_add", "sum", b.var("data"), b.var("extra"))))
    pair = save(summed), save(nets.chain("sin"))
    assert [(finding.kind, finding.names) for finding in contrast(*pair).findings] == [("interface", ("extra",))]
    assert contrast(*pair, allow_interface_change="extra").verdict == "equivalent"


def test_other_weights_for_the_reference_are_held_against_the_models_own(contrast, save, tmp_path):
    models = [
        save(scaled(1), dense_weight=np.eye(6, dtype="float32") * n, dense_bias=np.zeros(6, "float32")) for n in (1, 2)
    ]
    assert contrast(models[0], reference_params=tmp_path / "model1-0000.params").verdict == "different"


def test_a_backend_that_changes_nothing_is_no_pass_in_compare_either(contrast, save):
    assert contrast(save(nets.chain("sin")), backend="default", ops="cos", route="bind").verdict == "inconclusive"
    with pytest.raises(PartcheckError, match="Add --backend"):
        contrast(save(scaled(1)), save(scaled(1)), route="gluon")


def test_gradients_are_checked_though_both_sides_fuse_wrongly(contrast):
    report = contrast("suite:inner-output", "suite:inner-output", grad=True)
    assert (report.verdict, report.runs[0].scenarios) == ("equivalent", ["data", "gradients", "edges"])


def test_a_graph_of_the_suite_takes_the_weights_that_are_given(contrast, save, tmp_path):
    for factor in (1, 2):
        save(scaled(1), dense_weight=np.eye(8, dtype="float32") * factor, dense_bias=np.zeros(8, "float32"))
    weights = {"reference_params": tmp_path / "model0-0000.params", "candidate_params": tmp_path / "model1-0000.params"}
    assert blamed(contrast("suite:shared-tensor", backend="NONE", **weights)) == [("dense",)]
    with pytest.raises(PartcheckError, match="lacks conv_weight"):
        contrast("suite:inner-output", **weights)


def test_an_input_that_is_lost_beside_an_rnn_is_not_taken_for_its_state(contrast, save):
    def model(with_speaker):
        b = Builder()
        inputs = b.data("data", (5, 2, 4)), b.var("packed"), b.var("state")
        x = b.op("RNN", "rnn", *inputs, mode="gru", state_size=4, num_layers=1)
        return save(b.graph(b.op("elemwise_add", "sum", x, b.data("speaker", (5, 2, 4))) if with_speaker else x))

    assert [(f.kind, f.names) for f in contrast(model(True), model(False)).findings] == [("interface", ("speaker",))]


def test_saved_outputs_are_matched_by_mxnets_own_names(contrast, save, tmp_path):
    b = Builder()
    halves = b.op("SliceChannel", "halves", b.var("data"), num_outputs=2)
    model, data = (
        save(b.graph(halves, halves._replace(output=1))),
        np.random.RandomState(0).rand(3, 4).astype("float32"),
    )
    np.save(tmp_path / "data.npy", data)
    np.savez(tmp_path / "outputs.npz", halves_output1=data[:, 2:], halves_output0=data[:, :2])
    assert contrast(model, expected=tmp_path / "outputs.npz", input={"data": tmp_path / "data.npy"}).exit_code == 0


def test_saved_outputs_need_the_label_only_if_they_depend_on_it(contrast, save, tmp_path):
    def against_saved(op):
        b = Builder()
        model = save(b.graph(b.op(op, "loss", b.var("data"), b.data("label", (3,)))))
        return contrast(model, expected=tmp_path / "outputs.npy", input={"data": tmp_path / "data.npy"})

    data = np.random.RandomState(0).rand(3, 4).astype("float32")
    np.save(tmp_path / "data.npy", data)
    np.save(tmp_path / "outputs.npy", np.exp(data) / np.exp(data).sum(axis=1, keepdims=True))
    assert against_saved("SoftmaxOutput").verdict == "equivalent"
    with pytest.raises(PartcheckError, match="--input label=FILE"):
        against_saved("softmax_cross_entropy")


def test_a_node_that_is_read_only_for_its_shape_is_not_blamed(contrast, save):
    b = Builder()
    anchors = b.op("_contrib_MultiBoxPrior", "anchors", b.op("sin", "wave", b.var("data")), ratios=(2, 1))
    model = save(b.graph(anchors, b.op("cos", "other", b.op("exp", "grown", b.var("more")))))
    shapes = {**nets.PICTURE, "more": (3, 4)}
    assert blamed(contrast(model, reference_mxnet="1.4.1", shape=shapes)) == [("anchors",)]


@pytest.mark.parametrize(("op", "attrs"), [("log_softmax", {}), ("Activation", {"act_type": "softrelu"})])
def test_a_formula_that_cancels_has_the_rounding_of_its_input(contrast, save, op, attrs):
    def model(shift):
        b = Builder()
        wide = b.op("_mul_scalar", "wide", b.data("data", (1, 64)), scalar=20)
        return save(b.graph(b.op("_plus_scalar", "out", b.op(op, "bend", wide, **attrs), scalar=shift)))

    assert contrast(model(0), reference_mxnet="1.6.0").verdict == "equivalent"
    assert blamed(contrast(model(0), model(0.01))) == [("out",)]


@pytest.mark.parametrize(("weight", "verdict"), [("l0_h2h_weight", "equivalent"), ("other_weight", "different")])
def test_only_an_input_that_the_cell_reads_is_a_first_state(contrast, save, weight, verdict):
    def dense(b, name, x, weight):
        return b.op("FullyConnected", name, x, b.var(weight), b.var(f"l0_{name}_bias"), num_hidden=4)

    b = Builder()
    step, state = b.op("Reshape", "step", b.data("data", (1, 2, 4)), shape=(2, 4)), b.data("first", (2, 4))
    total = b.op("elemwise_add", "sum", dense(b, "i2h", step, "l0_i2h_weight"), dense(b, "h2h", state, weight))
    cell = b.graph(b.op("expand_dims", "out", b.op("tanh", "squashed", total), axis=0))
    b = Builder()
    inputs = b.data("data", (1, 2, 4)), b.var("packed"), b.var("state")
    fused = b.graph(b.op("RNN", "rnn", *inputs, mode="rnn_tanh", state_size=4, num_layers=1))
    weights = {
        name: np.full((4, 4) if "weight" in name else 4, 0.1, "float32") for name in cell.input_names() if "_" in name
    }
    report = contrast(
        save(cell, **weights),
        save(fused, packed=np.full(40, 0.1, "float32")),
        shape={"data": (1, 2, 4), "first": (2, 4)},
    )
    assert (report.verdict, [f.kind for f in report.findings]) == (verdict, ["interface"] * (verdict == "different"))
    if verdict == "equivalent":
        assert contrast(save(fused), save(cell)).verdict == "equivalent"


def test_models_that_share_no_data_prove_nothing(contrast, save):
    def model(name):
        b = Builder()
        return save(b.graph(b.op("sin", "wave", b.data(name, (3, 4)))))

    assert contrast(model("old"), model("new"), allow_interface_change="*").verdict == "inconclusive"
