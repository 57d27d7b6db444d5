"""A folder or a glob as a data set."""

import json
import shlex

import numpy as np
import pytest
from PIL import Image

from partcheck.cli import paths
from partcheck.commands.record import record
from partcheck.errors import PartcheckError
from partcheck.ir.builder import Builder
from partcheck.models.dataset import DataSet
from partcheck.options import Options
from partcheck.parallel.workplace import PackedFiles, option_files

SMALL, LARGE = (2, 4), (3, 4)


def net(op="_copy", **attrs):
    b = Builder()
    return b.graph(b.op("FullyConnected", "dense", b.op(op, "first", b.var("data"), **attrs), num_hidden=3))


@pytest.fixture
def folder(tmp_path):
    def folder(*shapes, name="set", last_scale=1):
        (path := tmp_path / name).mkdir()
        for n, shape in enumerate(shapes):
            scale = last_scale if n == len(shapes) - 1 else 1
            np.save(path / f"{n:02}.npy", np.random.default_rng(n).uniform(-scale, scale, shape).astype("float32"))
        return path

    return folder


def test_sets_pair_up_and_a_single_file_serves_all(folder):
    a, b = folder(SMALL, SMALL, name="a[1]"), folder(SMALL, SMALL, name="b")
    for stray in ("README.md", ".hidden.npy"):
        (a / stray).write_text("no data")
    data_set = DataSet.of({"a": str(a), "b": f"{b}/*.npy", "c": f"{a}/00.npy"})
    assert data_set.samples[1:] == [{"a": f"{a}/01.npy", "b": f"{b}/01.npy", "c": f"{a}/00.npy"}]
    assert data_set.strays == (f"{a}/README.md",)
    with pytest.raises(PartcheckError, match="cannot be paired"):
        DataSet.of({"a": str(a), "b": f"{b}/00.*"})


@pytest.mark.parametrize("tail", ["", "/*.npy"])
def test_an_empty_set_is_an_error(folder, tail):
    with pytest.raises(PartcheckError, match=r"set.*: no \.npy"):
        DataSet.of({"data": f"{folder()}{tail}"})


def test_the_files_of_a_set_are_guarded_and_travel(folder, session):
    path = folder(SMALL, SMALL)
    assert set(paths.inputs({"input": (f"data={path}",)})) == set(path.iterdir())
    options = Options(input={"data": f"{path}/*.npy"})
    moved = PackedFiles.of(option_files(options)).options(session, options)
    assert moved.input != options.input
    assert DataSet.of(moved.input).size == 2


def test_a_sound_backend_passes_on_every_shape(check, folder):
    report = check(net(), input={"data": folder(SMALL, SMALL, SMALL, LARGE)}, route="bind", edges=False)
    assert report.verdict == "equivalent"
    assert "Tried 4 of the data set's 4 files." in report.remarks


def test_a_fault_on_the_last_file_names_it(contrast, save, folder):
    path, sides = folder(*[SMALL] * 19, last_scale=100), (save(net()), save(net("clip", a_min=-9, a_max=9)))
    (finding,) = contrast(*sides, input={"data": path}).findings
    assert (finding.scenario, finding.files) == ("data", (("data", f"{path}/18.npy"),))
    assert "18.npy" in finding.message
    assert f"data={path}/18.npy" in shlex.split(finding.command)
    report = contrast(*sides, input={"data": path}, samples=2)
    assert report.verdict == "equivalent"
    assert "Tried 2 of the data set's 19 files; --samples 2 left out the rest." in report.remarks


@pytest.mark.parametrize(
    "wrong", [net("Reshape", shape=(2, 4)), net("slice_axis", axis=0, begin=0, end=2)], ids=["refuses", "cuts"]
)
def test_a_fault_on_another_shape(contrast, save, folder, wrong):
    path = folder(SMALL, LARGE, SMALL)
    (finding,) = contrast(save(net()), save(wrong), input={"data": path}, edges=False).findings
    assert finding.files == (("data", f"{path}/01.npy"),)


@pytest.mark.parametrize("name", ["01.npy", "02.npy", "02.png"])
def test_a_bad_file_is_an_error_that_names_it(check, folder, name):
    path = folder(SMALL, (2, 5) if name == "01.npy" else SMALL)
    if name != "01.npy":
        (path / name).write_text("damaged")
    with pytest.raises(PartcheckError, match=name):
        check(net(), input={"data": path}, route="bind", edges=False)


def test_other_commands_refuse_a_set(session, save, folder, tmp_path):
    with pytest.raises(PartcheckError, match="take a data set"):
        record(session, save(net()), tmp_path / "out", Options(input={"data": str(folder(SMALL))}))


def test_a_gate_takes_a_folder_of_pictures(cli, save, folder, tmp_path):
    path = folder()
    for side in (5, 6, 7):
        Image.fromarray(np.random.default_rng(side).integers(0, 255, (side, 9, 3), "uint8")).save(path / f"{side}.png")
    (tmp_path / "partcheck.toml").write_text(
        f'[[check]]\nmodel = "{save(net())}"\nbackend = "default"\nroute = "bind"\nedges = false\n'
        'input = {data = "set"}\nshape = {data = "1,3,4,4"}\nsamples = 3\n'
    )
    assert json.loads(cli("gate", "--json", "-").stdout)["verdict"] == "equivalent"
    (path / "7.png").write_text("damaged")
    assert "7.png" in (done := cli("gate")).stdout + done.stderr
    assert done.returncode == 2
