"""ONNX models on ONNX Runtime's own optimisations."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from nets import ROOT
from onnx import numpy_helper
from onnx_nets import NORM, NORM_NODES, REVERSED_NORM, TOY

import partcheck
from partcheck.commands.verify import verify
from partcheck.errors import PartcheckError
from partcheck.options import Options

BRANCHING = """(float[2,4] x) => (float[2,4] y) <float zero = {0}, float[4,4] w = {1,2,3,4,0,1,0,1,2,0,2,0,1,1,3,1},
    float[4] b = {1,2,3,4}> {
    p = MatMul(x, w)  h = Add(p, b)  total = ReduceSum<keepdims=0>(h)  c = Greater(total, zero)
    y = If(c) <then_branch = t () => (float[2,4] u) { u = Sin(h) },
    else_branch = e () => (float[2,4] v) { v = Cos(h) }> }"""
TOKENS = """(int64[batch,length] ids) => (float[batch,length,2] y) <float[3,2] table = {1,2,3,4,5,6},
    float[2,2] w = {1,-2,3,1}, float k = {3}> { e = Gather(table, ids)  p = MatMul(e, w)  y = Mul(p, k) }"""


def test_a_right_fusion_passes(on_provider):
    report = on_provider(NORM)
    assert (report.verdict, report.runs[0].nodes_taken) == ("equivalent", len(NORM_NODES))


def test_a_wrong_fusion_is_told_by_its_nodes_and_its_pass(on_provider):
    (finding,) = on_provider(REVERSED_NORM).findings
    assert finding.nodes == NORM_NODES and finding.optimisation.startswith("LayerNormFusion")
    assert f"disabled_optimizers=['{finding.optimisation}']" in finding.message


def test_a_model_that_nothing_changes_proves_nothing(on_provider):
    assert on_provider(TOY).verdict == "inconclusive"


def test_control_flow_is_followed(on_provider):
    assert on_provider(BRANCHING).verdict == "equivalent"


def test_tokens_and_free_axes_need_no_flag(on_provider):
    report = on_provider(TOKENS)
    assert (report.verdict, report.data[0].dtype) == ("equivalent", "int64")


def test_external_weights_are_read_and_missed(session, written, tmp_path):
    model = onnx.load(path := written(REVERSED_NORM))
    for each in model.graph.initializer:
        each.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(each), each.name))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert verify(session, path, Options(backend="CPU")).verdict == "different"
    (tmp_path / "weights").unlink()
    with pytest.raises(PartcheckError, match="external weights"):
        verify(session, path, Options(backend="CPU"))


@pytest.mark.parametrize(
    ("options", "words"),
    [({"ops": "Conv"}, "no op list"), ({"backend": "CUDAA"}, "no provider"), ({"route": "bind"}, "does not apply")],
)
def test_what_cannot_apply_is_refused_with_the_reason(on_provider, options, words):
    with pytest.raises(PartcheckError, match=words):
        on_provider(NORM, **options)


def test_a_file_that_is_cut_short_is_named(cli, written):
    path = Path(written(NORM))
    path.write_bytes(path.read_bytes()[:100])
    done = cli("verify", path, "--backend", "CPU")
    assert done.returncode == 2 and path.name in done.stderr


def test_sweep_is_refused(cli, written):
    done = cli("sweep", written(NORM), "--backend", "CPU")
    assert done.returncode == 2 and "no op list" in done.stderr


def test_inspect_shows_the_fusions(cli, written):
    found = json.loads(cli("inspect", written(NORM), "--backend", "CPU", "--json", "-").stdout)
    assert [tuple(region["nodes"]) for region in found["partitions"][0]["regions"]] == [NORM_NODES]


def test_a_reduced_case_needs_only_onnxruntime_and_tells_when_the_fault_is_gone(cli, written, tmp_path):
    assert cli("reduce", written(REVERSED_NORM), "-o", "case").returncode == 1
    script, model = tmp_path / "case" / "repro.py", onnx.load(tmp_path / "case" / "model.onnx")
    onnx.checker.check_model(model)
    assert len(model.graph.node) == len(NORM_NODES) and "import partcheck" not in script.read_text()
    assert subprocess.run([sys.executable, script]).returncode == 1
    script.write_text(
        script.read_text().replace(
            "entries={}", "entries={'optimization.disable_specified_optimizers': 'LayerNormFusionL1;LayerNormFusionL2'}"
        )
    )
    assert subprocess.run([sys.executable, script]).returncode == 0


def test_every_report_and_the_tensors_are_written(cli, written, tmp_path):
    reports = "--html r.html --junit r.xml --markdown r.md --save saved".split()
    assert cli("verify", written(REVERSED_NORM), "--backend", "CPU", *reports).returncode == 1
    assert all("LayerNormFusion" in (tmp_path / name).read_text() for name in ("r.html", "r.xml", "r.md"))
    (inputs,) = (tmp_path / "saved").glob("*/inputs.npz")
    assert np.load(inputs).files


def test_a_gate_keeps_a_known_fault(cli, written, tmp_path):
    entry = f'[[check]]\nmodel = "{Path(written(REVERSED_NORM)).name}"\nbackend = "CPU"\n'
    (tmp_path / "partcheck.toml").write_text(f'format = 1\nbaseline = "known.json"\n{entry}')
    assert [cli("gate", *flags).returncode for flags in ([], ["--update-baseline"], [])] == [1, 0, 0]


@pytest.mark.mxnet
def test_python_callers_get_the_same(written):
    assert partcheck.verify(Path(written(REVERSED_NORM)), backend="CPU").findings[0].nodes == NORM_NODES


@pytest.mark.mxnet
def test_each_listed_defect_of_the_cpu_shows_in_a_plain_script():
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / "provider_faults.py", "CPU"], capture_output=True, text=True
    )
    listed = (ROOT / "docs" / "provider-faults.md").read_text()
    assert done.returncode == 0 and all(f"`{line.split()[1]}`" in listed for line in done.stdout.splitlines())


def test_a_fusion_goes_with_the_level_that_has_it(on_provider):
    def at(level):
        return on_provider(REVERSED_NORM, backend_option={"graph_optimization_level": level}).verdict

    assert (at("ORT_ENABLE_BASIC"), at("ORT_DISABLE_ALL")) == ("different", "inconclusive")
    with pytest.raises(PartcheckError, match="no such level"):
        at("off")


def test_the_options_of_two_mxnet_builds_are_refused(cli, written):
    done = cli("verify", written(NORM), "--backend", "CPU", "--reference-env", "A=1")
    assert done.returncode == 2 and "--reference-env does not apply" in done.stderr


def test_a_secret_setting_stays_out_of_the_report(on_provider):
    report = on_provider(REVERSED_NORM, backend_option={"session.api_key": "hunter22"})
    assert "hunter22" not in report.command + report.findings[0].command
