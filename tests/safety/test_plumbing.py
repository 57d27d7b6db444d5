"""Neither a verdict nor a refusal may come from paths, limits, caches or the way in which a file was saved."""

import json
import os
import re
import shutil
import subprocess
import sys

import nets
import numpy as np
import onnx
import pytest
from PIL import Image

import partcheck
from partcheck.formats.array_file import write_arrays
from partcheck.formats.checkpoint import save_checkpoint
from partcheck.ir.blob import Blob, Spec
from partcheck.ir.builder import Builder
from partcheck.models.dataset import DataSet
from partcheck.models.pictures import read_picture
from partcheck.options import Options, parse_options
from partcheck.render.markdown import markdown_text
from partcheck.results.report import Entry, Report
from partcheck.runtime import builds

pytestmark = pytest.mark.usefixtures("models")
BLOCKS = """
import mxnet as mx, partcheck
block = mx.gluon.nn.Dense(3, in_units=4, prefix="dense_")
block.initialize()
params = {name: each.data().asnumpy() for name, each in block.collect_params().items()}
symbol = block(mx.sym.var("data"))
for factor in (1, 3):
    block.weight.set_data(mx.nd.array(factor * params["dense_weight"]))
    for models in ((symbol, block), (block, symbol)):
        print(partcheck.compare(*models, params=params, shape={"data": (2, 4)}).verdict)
deferred = mx.gluon.nn.Dense(3, prefix="dense_")
deferred.initialize()
print(partcheck.compare(symbol, deferred, params=params, shape={"data": (2, 4)}).verdict)
"""
LAZY_OP = """
import mxnet as mx

class Scale(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        import factor
        self.assign(out_data[0], req[0], in_data[0] * factor.VALUE)

@mx.operator.register("scale")
class Properties(mx.operator.CustomOpProp):
    def create_operator(self, *_):
        return Scale()
"""


@pytest.fixture
def exported(cli, tmp_path):
    assert cli("export", "dense", "-o", "m.onnx").returncode == 0
    return tmp_path / "m.onnx"


@pytest.mark.mxnet
def test_a_candidate_block_keeps_its_own_weights():
    done = subprocess.run([sys.executable, "-c", BLOCKS], capture_output=True, text=True)
    assert done.stdout.split() == ["equivalent", "equivalent", "different", "different", "equivalent"]


@pytest.mark.parametrize("name", ["dense.params", "dense-10.params"])
def test_export_takes_the_one_params_file_that_fits(cli, tmp_path, models, name):
    (tmp_path / "dense-0000.params").rename(tmp_path / name)
    write_arrays(tmp_path / "dense-optimiser.params", {"momentum": Blob.of(np.ones(3))})
    assert cli("export", "dense", "-o", "m.onnx").returncode == 0
    held = {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(tmp_path / "m.onnx").graph.initializer}
    assert np.allclose(held["dense_bias"], models["dense_bias"])


@pytest.mark.parametrize(
    "names",
    [
        ("dense.params", "dense-10.params"),
        ("dense-0000.params", "dense-10.params"),
        ("best.params",),
        ("axis-0000.params",),
    ],
)
def test_export_refuses_to_guess_among_params_files(cli, tmp_path, names):
    weights = (tmp_path / "dense-0000.params").rename(tmp_path / "weights")
    for name in names:
        shutil.copy(weights, tmp_path / name)
    done = cli("export", "dense", "-o", "m.onnx")
    assert done.returncode == 2 and all(name in done.stderr for name in names)


def test_another_models_weights_are_no_candidate(cli, tmp_path):
    (tmp_path / "dense-0000.params").rename(tmp_path / "dense-big-0000.params")
    shutil.copy(tmp_path / "dense-symbol.json", tmp_path / "dense-big-symbol.json")
    assert json.loads(cli("inspect", "dense", "--json", "-").stdout)["weights"] == "synthesised"


def test_a_provider_that_runs_no_node_proves_nothing(cli, exported):
    done = cli("compare", "dense", exported, "--provider", "Azure")
    assert done.returncode == 3 and "run no node" in done.stdout
    assert cli("compare", "dense", exported, "--provider", "CPU").returncode == 0


def test_cuda_is_asked_for_full_float32(cli, exported, tmp_path):
    (tmp_path / "gpu").mkdir()
    (tmp_path / "gpu" / "sitecustomize.py").write_text(
        "import onnxruntime\n"
        "onnxruntime.get_available_providers = lambda: ['CUDAExecutionProvider']\n"
        "def refuse(*_, providers, **__): raise RuntimeError(providers)\n"
        "onnxruntime.InferenceSession = refuse\n"
    )
    done = cli("compare", "dense", exported, "--provider", "CUDA", "--candidate-env", f"PYTHONPATH={tmp_path}/gpu")
    assert "'use_tf32': '0'" in " ".join(done.stdout.split())


def test_an_onnx_file_may_lie_in_a_latin_1_folder(cli, exported, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    assert cli("compare", "dense", exported.rename(folder / "m.onnx"), TMPDIR=str(folder)).returncode == 0


def test_external_weights_may_lie_behind_a_link_but_not_outside_the_folder(cli, exported, tmp_path):
    for name in ("snapshot", "blobs"):
        (tmp_path / name).mkdir()
    path = tmp_path / "snapshot" / "m.onnx"
    onnx.save(onnx.load(exported), path, save_as_external_data=True, location="weights", size_threshold=0)
    for name in ("weights", "m.onnx"):
        (path.parent / name).rename(tmp_path / "blobs" / f"{name}-hash")
        (path.parent / name).symlink_to(f"../blobs/{name}-hash")
    assert cli("compare", "dense", path).returncode == 0

    model = onnx.load(path, load_external_data=False)
    (path.parent / "copy.onnx").write_bytes(model.SerializeToString())  # Its link now leads where it does not lie.
    assert "leads out" in cli("compare", "dense", "snapshot/copy.onnx").stderr
    for entries in (each.external_data for each in model.graph.initializer if each.external_data):
        entries.remove(next(entry for entry in entries if entry.key == "length"))
    path.write_bytes(model.SerializeToString())
    assert cli("compare", "dense", path).returncode == 0

    for entry in (entry for each in model.graph.initializer for entry in each.external_data):
        entry.value = "../blobs/weights-hash" if entry.key == "location" else entry.value
    (path.parent / "out.onnx").write_bytes(model.SerializeToString())
    done = cli("compare", "dense", "snapshot/out.onnx")
    assert done.returncode == 2 and "leads out" in done.stderr


@pytest.mark.mxnet
@pytest.mark.parametrize("blocks", [1, 8])
def test_a_limit_on_file_size_is_no_fault_of_an_export(tmp_path, blocks):
    b = Builder()  # Its data and weights are small, so ONNX Runtime's results are the first to outgrow the limit.
    wide = b.op("Convolution", "conv", b.data("data", (1, 2, 8, 8)), kernel=(1, 1), num_filter=8 * blocks)
    save_checkpoint(str(tmp_path / "wide"), b.graph(wide), {}, ())
    line = f"ulimit -f {blocks}; {sys.executable} -m partcheck export wide -o m.onnx"
    done = subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and "ulimit -f" in done.stderr


@pytest.mark.mxnet
@pytest.mark.parametrize(("words", "advises"), [("verify dense --backend default", False), ("sweep dense", True)])
def test_only_a_command_that_has_jobs_is_told_to_lower_them(tmp_path, words, advises):
    (tmp_path / "greedy.py").write_text("raise MemoryError('no more')")
    command = [sys.executable, "-m", "partcheck", *words.split(), "--import", "greedy.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "ran out of memory" in done.stderr and ("--jobs" in done.stderr) == advises


def test_calibration_data_that_is_not_finite_is_named(cli, tmp_path):
    (tmp_path / "set").mkdir()
    for number, data in enumerate(np.random.default_rng(0).normal(size=(2, 2, 8)).astype("float32")):
        data[0, 0] = np.inf if number else 0
        np.save(tmp_path / "set" / f"{number}.npy", data)
    done = cli("verify", "dense", "--backend", "MKLDNN_QUANTIZE", "--input", "data=set")
    assert done.returncode == 2 and "set/1.npy holds NaN or infinity" in done.stderr


def test_the_command_for_a_quantisers_fault_keeps_the_calibration_set(cli, save, tmp_path):
    import quantised_nets

    graph = quantised_nets.grouped()
    shape = json.loads(cli("inspect", model := save(graph), "--json", "-").stdout)["data"][0]["shape"]
    (tmp_path / "set").mkdir()
    for number, data in enumerate(np.random.default_rng(0).normal(size=(2, *shape)).astype("float32")):
        np.save(tmp_path / "set" / f"{number}.npy", data)
    done = cli("verify", model, "--backend", "MKLDNN_QUANTIZE", "--input", "data=set", "--json", "-")
    assert {re.search(r"--input (\S+)", each["command"])[1] for each in json.loads(done.stdout)["findings"]} == {
        "data=set"
    }


def test_nothing_that_the_users_code_computed_is_cached(cli, save, tmp_path):
    b = nets.Builder()
    wide = b.op("FullyConnected", "wide", b.data("data", (64, 512)), num_hidden=512)
    model = save(b.graph(b.op("FullyConnected", "last", b.op("Custom", "scaled", wide, op_type="scale"), num_hidden=8)))
    (tmp_path / "ops.py").write_text(LAZY_OP)
    words = ("verify", model, "--backend", "default", "--ops", "FullyConnected", "--route", "bind", "--no-edges")
    for value, code in ((1, 0), (0, 3)):
        (tmp_path / "factor.py").write_text(f"VALUE = {value}")
        env = {"PARTCHECK_CACHE": str(tmp_path / "cache"), "MXNET_ENGINE_TYPE": "NaiveEngine"}
        assert cli(*words, "--import", "ops.py", **env).returncode == code


def test_a_strict_gate_says_where_a_fault_is_gone_and_counts_it_as_no_new_one(cli, tmp_path):
    check = '[[check]]\nmodel = "axis"\nbackend = "MKLDNN"\nroute = "bind"\nedges = false\n'
    (tmp_path / "partcheck.toml").write_text(check)
    cli("gate", "--update-baseline")
    symbol = tmp_path / "axis-symbol.json"
    symbol.write_text(symbol.read_text().replace('"axis": "2"', '"axis": "1"'))
    assert cli("gate", "--strict", "--html", "r.html").returncode == 1
    page = (tmp_path / "r.html").read_text()
    assert "1 gone" in page and "1 new" not in page
    assert re.search("no longer found: .* at conv, norm, by route bind", page)


def test_a_rotated_jpeg_may_have_a_tag_of_the_wrong_type(tmp_path):
    # Two entries: the orientation 6, and an XResolution that is text.
    entries = b"\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00" + b"\x01\x1a\x00\x02\x00\x00\x00\x03" + b"72\x00\x00"
    exif = b"Exif\x00\x00MM\x00*\x00\x00\x00\x08\x00\x02" + entries + bytes(4)
    Image.fromarray(np.repeat([[0] * 8 + [255] * 8], 16, 0).astype("uint8")).save(tmp_path / "turned.jpg", exif=exif)
    pixels = read_picture(tmp_path / "turned.jpg", Spec((1, 1, 16, 16), "float32"))[0, 0]
    assert pixels[:7].max() < 0.1 and pixels[9:].min() > 0.9


def test_a_data_set_may_be_a_glob_in_the_home_folder_with_jfif_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("a.jpg", "b.jfif"):
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    assert DataSet.of(parse_options(Options, {"input": "data=~/?.j*"}).input).size == 2


def test_a_cache_that_cannot_be_written_only_costs_time(cli, tmp_path):
    (tmp_path / "home").write_text("Not even root can make a folder in here.")
    for words in (("verify", "dense", "--backend", "default"), ("sweep", "dense", "--lists", 1)):
        assert cli(*words, "--static", "--route", "bind", PARTCHECK_CACHE=f"{tmp_path}/home/cache").returncode == 0


@pytest.mark.mxnet
def test_the_api_takes_numpys_dtypes_and_numbers(tmp_path):
    options = {"dtype": {"data": np.float32}, "seed": np.int64(3), "shape": {"data": np.array([4, 8])}}
    report = partcheck.verify(tmp_path / "dense", static=True, route="bind", timeout=np.float32(60), **options)
    assert (report.verdict, report.seed, report.data[0].shape) == ("equivalent", 3, (4, 8))


def test_a_markdown_summary_stays_within_githubs_limit():
    entries = [Entry(name=f"{number} {'é' * 100}", outcome="equivalent") for number in range(10_000)]
    text = markdown_text(Report(entries=entries))
    assert 100_000 < len(text.encode()) < 1 << 20 and "is left out" in text
    assert "is left out" not in markdown_text(Report(entries=entries[:10]))


def test_a_wait_for_another_commands_install_is_told(tmp_path, monkeypatch):
    monkeypatch.setenv("PARTCHECK_CACHE", str(tmp_path))

    def tell(text):
        raise InterruptedError(text)

    with pytest.raises(InterruptedError, match=r"waiting for another command that is installing mxnet==1\.4\.1"):
        builds.find_python(builds.BuildSpec(mxnet="1.4.1"), tell)
