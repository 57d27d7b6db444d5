"""Models as Python has them: objects, custom operators and control flow."""

import subprocess
import sys

import nets
import pytest

from partcheck.commands.setups import open_framework
from partcheck.commands.verify import verify
from partcheck.errors import PartcheckError
from partcheck.gate.file import read_gate
from partcheck.ir.builder import Builder
from partcheck.options import Options
from partcheck.parallel.workplace import Workplace

pytestmark = pytest.mark.mxnet
SHAPE = {"data": (3, 4)}
SCALE = """
import mxnet as mx

class Scale(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        if self.by == 0:
            raise ValueError("nothing to scale by")
        self.assign(out_data[0], req[0], in_data[0] * self.by)
        if self.by < 0:
            self.by *= 2

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * self.by)

@mx.operator.register("scale")
class ScaleProp(mx.operator.CustomOpProp):
    def __init__(self, by):
        super().__init__()
        self.by = float(by)

    def create_operator(self, ctx, shapes, dtypes):
        op = Scale()
        op.by = self.by
        return op
"""
MODELS = """
from scale import mx
S = mx.sym

def bodies(by):
    yield "custom", lambda x: S.Custom(x, op_type="scale", by=by, name="it")
    yield "foreach", lambda x: S.contrib.foreach(
        lambda row, state: (S.tanh(row + state) * by, state + row), x, S.zeros((4,)), name="it")[0]
    yield "while_loop", lambda x: S.contrib.while_loop(
        lambda i, v: i < 2, lambda i, v: ([S.tanh(v) * by], [i + 1, v + 1]), [S.zeros((1,)), x], 4, name="it"
    )[0][0].slice_axis(axis=0, begin=0, end=2)
    yield "cond", lambda x: S.contrib.cond(
        S.sum(x * x), lambda: S.tanh(x) * by, lambda: S.sin(x), name="it")

for by in (2, 3):
    for name, body in bodies(by):
        with mx.name.NameManager():
            x = S.FullyConnected(S.var("data"), num_hidden=4, name="first")
            # MXNet infers no shape through cond or while_loop.
            last = S.var("last_weight", shape=(2, 4))
            model = S.FullyConnected(body(x), last, num_hidden=2, no_bias=True, flatten=False, name="last")
            model.save(f"{name}{by}.json")
    with mx.name.NameManager():
        x = S.var("data")
        for _ in range(20):
            x = -x
        S.contrib.cond(S.sum(x * x) > -1, lambda: S.tanh(x), lambda: S.sin(x) * by).save(f"untaken{by}.json")
"""
OBJECTS = """
import tempfile, mxnet as mx, numpy as np, pytest, partcheck
from mxnet.gluon import nn

quick = dict(timeout=30, edges=False)
x = np.random.RandomState(0).randn(3, 4).astype("float32")

class Two(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(2)

    def hybrid_forward(self, F, a, b):
        return F.relu(self.dense(a + b) + 1)

net = Two()
net.initialize()
with pytest.raises(partcheck.PartcheckError, match="run it once"):
    partcheck.verify(net)
net(mx.nd.array(x), mx.nd.array(x))
report = partcheck.testing.assert_equivalent(net, route="bind", input={"data0": x, "data1": mx.nd.array(x)}, **quick)
assert (report.model, report.weights) == ("<model Two>", "<model's parameters>")
assert tempfile.gettempdir() + "/partcheck-" not in repr(report)
assert not net._cached_graph and not net._active

dense = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
rounded = mx.sym.amp_cast(dense, dtype="float16")
params = {"arg:fc_weight": mx.nd.array(x[:2]), "fc_bias": x[0, :2]}
report = partcheck.compare(dense, rounded, params=params, input={"data": x}, **quick)
assert [finding.kind for finding in report.findings] == ["dtype"]
assert tempfile.gettempdir() + "/partcheck-" not in repr(report)
with pytest.raises(partcheck.PartcheckError, match="^<params> lacks fc_bias"):
    partcheck.testing.assert_equivalent(dense, dense, params=({"fc_weight": x[:2]}, {}), **quick)
for model, options in [(nn.Sequential(), {}), (dense, {"input": x}), (dense, {"params": {"fc_bias": None}})]:
    with pytest.raises(partcheck.PartcheckError):
        partcheck.verify(model, **options)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "scale.py").write_text(SCALE)
    subprocess.run([sys.executable, "-c", MODELS], cwd=folder, check=True)
    return folder


def test_blocks_symbols_and_arrays():
    subprocess.run([sys.executable, "-c", OBJECTS], check=True)


@pytest.mark.parametrize("backend", ["default", "MKLDNN"])
@pytest.mark.parametrize("name", ["custom", "foreach", "while_loop", "cond"])
def test_a_correct_model_passes(session, folder, name, backend):
    ops = ("FullyConnected",) if backend == "default" and name in ("while_loop", "cond") else ()
    options = Options(backend=backend, ops=ops, shape=SHAPE, timeout=30, import_=(str(folder / "scale.py"),))
    report = verify(session, str(folder / f"{name}2.json"), options)
    assert report.verdict == "equivalent", (report.findings, report.doubts)


@pytest.mark.parametrize("name", ["custom", "foreach", "while_loop", "cond"])
def test_a_changed_body_is_located(contrast, folder, monkeypatch, name):
    monkeypatch.chdir(folder)
    assert contrast(f"{name}2.json", f"{name}2.json", shape=SHAPE, import_="scale").verdict == "equivalent"
    (finding,) = contrast(f"{name}2.json", f"{name}3.json", shape=SHAPE, import_="scale").findings
    assert finding.nodes == ("it" if name == "custom" else f"_{name}0",)
    assert "--import scale" in finding.command


@pytest.mark.parametrize(("other", "verdict"), [("untaken2", "equivalent"), ("untaken3", "inconclusive")])
def test_a_branch_of_a_cond_that_never_runs_is_no_proof(contrast, folder, other, verdict):
    models = (str(folder / f"{name}.json") for name in ("untaken2", other))
    assert contrast(*models, shape=SHAPE, edges=False).verdict == verdict


def test_the_garbage_of_a_static_foreach_is_not_the_backends(session, folder):
    options = Options(backend="MKLDNN", route=("gluon", "gluon-static"), shape=SHAPE, edges=False, timeout=30)
    report = verify(session, str(folder / "foreach2.json"), options)
    assert (report.verdict, [run.outcome for run in report.runs]) == ("equivalent", ["equivalent", "skipped"])


@pytest.mark.parametrize(
    ("code", "said"),
    [("import absent", "No module named 'absent'"), ("raise SystemExit(3)", "sys.exit"), ("1 +", "SyntaxError")],
)
def test_a_failing_import_is_an_error(contrast, folder, tmp_path, code, said):
    (tmp_path / "bad.py").write_text(code)
    with pytest.raises(PartcheckError, match=f"bad.py fails: .*{said}"):
        contrast(str(folder / "cond2.json"), str(folder / "cond3.json"), import_=tmp_path / "bad.py")


def scaled(by):
    """Fusion rounds what the operator reads in another way."""
    b = Builder()
    x = b.op("BatchNorm", "norm", nets.conv(b, "conv", b.data("data", (2, 3, 4, 4))), fix_gamma=False)
    return b.graph(b.op("Custom", "it", x, op_type="scale", by=by))


def test_the_exception_of_a_custom_operator_is_told(check, folder):
    with pytest.raises(PartcheckError, match=r"CustomOp\.forward raised ValueError: nothing to scale by"):
        check(scaled(0), import_=folder / "scale.py", route="bind")


def test_a_custom_operator_may_remember_earlier_passes(check, contrast, save, folder):
    options = {"import_": folder / "scale.py", "edges": False}
    assert check(scaled(-1), "MKLDNN", route="bind", **options).verdict == "equivalent"
    assert contrast(save(scaled(-1)), save(scaled(-3)), **options).verdict == "different"


def test_a_forgotten_import_is_named(contrast, folder):
    with pytest.raises(PartcheckError, match="--import"):
        contrast(str(folder / "custom2.json"), str(folder / "custom3.json"), shape=SHAPE)


def test_no_result_outlives_a_command_that_imports_the_users_code(session, tmp_path):
    (tmp_path / "ops.py").write_text("")
    for imports, count in (((), 1), ((str(tmp_path / "ops.py"),), 2)):
        assert len({open_framework(session, Options(import_=imports)).build.fingerprint for _ in range(2)}) == count


def test_the_file_is_a_gate_key_and_travels(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ops.py").write_text("")
    (tmp_path / "gate.toml").write_text('[[check]]\nmodel = "m"\nbackend = "default"\nimport = ["ops.py", "json"]')
    packed = Workplace(read_gate(tmp_path / "gate.toml").checks[0].options).packed()
    (tmp_path / "ops.py").unlink()
    assert packed.framework(session).build


def test_a_report_does_not_replace_the_module(cli, folder, tmp_path):
    (tmp_path / "ops.py").write_text("a = 1")
    done = cli("verify", folder / "cond2.json", "--backend", "default", "--import", "ops", "--json", "ops.py")
    assert (done.returncode, (tmp_path / "ops.py").read_text()) == (2, "a = 1")


def test_a_reduced_case_runs_the_import(cli, folder, tmp_path):
    (tmp_path / "ops.py").write_text("")
    options = ("--backend", "default", "--route", "bind-arrays", "--shape", "data=3,4", "--timeout", 30)
    assert cli("reduce", folder / "cond2.json", *options, "--import", "ops.py", "-o", "case").returncode == 1
    (tmp_path / "ops.py").rename(tmp_path / "moved.py")
    script = [sys.executable, "case/repro.py"]
    assert [subprocess.run([*script, *moved], cwd=tmp_path).returncode for moved in ([], ["moved.py"])] == [2, 1]
