"""Options that work alone also work in pairs, for each kind of candidate.

A seeded covering design turns on several options in each run, so that every pair meets in some run.
"""

from itertools import combinations
from random import Random

import nets
import numpy as np
import pytest

from partcheck.commands.compare import compare
from partcheck.commands.export import export
from partcheck.commands.record import record
from partcheck.commands.verify import verify
from partcheck.errors import PartcheckError
from partcheck.ir.builder import Builder
from partcheck.options import CompareOptions, Options, parse_options
from partcheck.render.terminal import report_lines

OPTIONS_IN_A_RUN = 10
#: They choose the candidate, the files or the build, and so make the kinds below. `device` needs a GPU.
CHOOSING = {
    "backend",
    "library",
    "then",
    "params",
    "mxnet",
    "python",
    "device",
    "export",
    "expected",
    "convert",
    "free",
    "outputs",
    "onnxruntime",
    "with_",
}
#: The pairs that are refused, and the options that a kind refuses outright.
CLASHES = {
    frozenset(["static", other]) for other in ("scenario", "scenario=train", "grad", "edges", "grad_req", "output_grad")
} | {frozenset(["scenario", "fixed_shape"])}
BACKENDS_OWN = {"route", "ops", "ops_file", "backend_option", "quantize"}
ONNXS_OWN = {"provider", "opset"}
NOT_FOR_ONNX = BACKENDS_OWN | {"grad", "grad_req", "output_grad", "scenario", "scenario=train"}
REFUSED = {
    "backend": {"quantize", "backend_option", *ONNXS_OWN},
    "int8": {"backend_option", *ONNXS_OWN},
    "two models": BACKENDS_OWN | ONNXS_OWN,
    "two builds": BACKENDS_OWN | ONNXS_OWN,
    "recording": BACKENDS_OWN | ONNXS_OWN | {"static", "grad", "grad_req", "output_grad"},
    "onnx file": NOT_FOR_ONNX | {"opset"},
    "export": NOT_FOR_ONNX,
}


def layer(tail=None, **attrs):
    b = Builder()
    x = b.op("Activation", "relu", nets.conv(b, "conv", b.data("data", (2, 8, 8, 8))), act_type="relu")
    return b.graph(b.op(tail, "tail", x, **attrs) if tail else x)


def misfused():
    b = Builder()
    return b.graph(b.op("BatchNorm", "norm", nets.conv(b, "conv", b.data("data", (2, 8, 8, 8))), axis=2))


@pytest.fixture
def options(tmp_path):
    """Each option with a value, and whatever else it needs."""
    random = np.random.default_rng(0)
    (tmp_path / "set").mkdir()
    for path in ("set/0.npy", "set/1.npy", "back.npy"):
        np.save(tmp_path / path, random.normal(size=(2, 8, 8, 8)).astype("float32"))
    (tmp_path / "ops.txt").write_text("Activation")
    (tmp_path / "nothing.py").touch()
    values = {
        "static": True,
        "grad": True,
        "edges": True,
        "scenario": "reshape",
        "repeat": 2,
        "effort": "quick",
        "precision": "float16",
        "accuracy": "Convolution=1e-4",
        "frozen_weights": True,
        "fixed_shape": True,
        "rtol": 0.02,
        "atol": 0.2,
        "seed": 7,
        "timeout": 100,
        "samples": 2,
        "shape": "data=2,8,8,8",
        "dtype": "data=float32",
        "range": "data=-9,9",
        "input": f"data={tmp_path}/set/0.npy",
        "route": "bind-arrays",
        "ops": "Convolution",
        "ops_file": tmp_path / "ops.txt",
        "backend_option": "a=b",
        "allow_interface_change": "nothing",
        "env": "UNRELATED=1",
        "import_": tmp_path / "nothing.py",
        "save": tmp_path / "saved",
        "quantize": "calib_mode=naive",
        "provider": "CPU",
        "opset": 13,
    }
    return {key: {key: value} for key, value in values.items()} | {
        "grad_req": {"grad": True, "grad_req": "add"},
        "output_grad": {"grad": True, "output_grad": tmp_path / "back.npy"},
        "scenario=train": {"scenario": "train"},
        "no-edges": {"edges": False},
        "data set": {"input": f"data={tmp_path}/set"},
    }


@pytest.fixture
def kinds(session, save, tmp_path):
    """For each kind: a function that gives the command, its arguments and its options, for a right or a wrong model."""

    def recording(is_wrong):
        record(session, save(layer("sin")), tmp_path / "old", Options())
        return compare, [save(layer("cos" if is_wrong else "sin")), None], {"expected": tmp_path / "old"}

    def onnx_file(is_wrong):
        path = tmp_path / f"{is_wrong}.onnx"
        export(session, save(layer("cos" if is_wrong else "sin")), path, False, Options())
        return compare, [save(layer("sin")), str(path)], {}

    pools = {True: {"pad": (4, 4)}, False: {}}
    return {
        "backend": lambda bad: (verify, [save(misfused() if bad else layer())], {"backend": "MKLDNN", "route": "bind"}),
        "int8": lambda bad: (
            verify,
            [save(misfused() if bad else layer())],
            {"backend": "MKLDNN_QUANTIZE", "route": "bind"},
        ),
        "two models": lambda bad: (compare, [save(layer("sin")), save(layer("cos" if bad else "sin"))], {}),
        "two builds": lambda bad: (
            compare,
            [save(layer("Pooling", kernel=(2, 2), global_pool=True, pool_type="avg", **pools[bad])), None],
            {"reference_mxnet": "1.1.0"},
        ),
        "recording": recording,
        "onnx file": onnx_file,
        "export": lambda bad: (
            compare,
            [save(layer("_rminus_scalar", scalar=1) if bad else layer("sin")), None],
            {"export": "onnx"},
        ),
    }


def design(options, names):
    """Returns sets of options that together hold every pair that does not clash."""

    def clash(one, other):
        shared = options[one].keys() & options[other].keys()
        return frozenset([one, other]) in CLASHES or any(options[one][key] != options[other][key] for key in shared)

    random, runs = Random(0), []
    left = {frozenset(pair) for pair in combinations(names, 2) if not clash(*pair)}
    while left:
        run = sorted(random.choice(sorted(map(sorted, left))))
        while len(run) < OPTIONS_IN_A_RUN:
            free = [name for name in names if name not in run and not any(clash(name, other) for other in run)]
            run.append(max(free, key=lambda name: sum(frozenset([name, other]) in left for other in run)))
        left -= set(map(frozenset, combinations(run, 2)))
        runs.append(run)
    return runs


def test_the_table_has_every_option(options):
    assert set(Options.__struct_fields__) - CHOOSING <= set(options)


@pytest.mark.parametrize("kind", list(REFUSED))
def test_no_pair_raises_passes_a_wrong_model_or_fails_a_right_one(session, kinds, options, kind, tmp_path):
    def run(is_wrong, names):
        command, models, own = cases[is_wrong]
        given = own | {key: value for name in names for key, value in options[name].items()}
        if kind == "int8" and given.keys() & {"rtol", "atol"}:  # It must hold what calibration clips.
            given["atol"] = 1.5
        if kind == "two builds" and "output_grad" in given:
            np.save(given["output_grad"], np.ones((2, 8, 1, 1), "float32"))
        return command(session, *models, parse_options(Options if command is verify else CompareOptions, given))

    cases = {is_wrong: kinds[kind](is_wrong) for is_wrong in (False, True)}
    for names in (*({name} for name in REFUSED[kind]), *CLASHES):
        with pytest.raises(PartcheckError, match=r"--|ONNX"):
            run(False, names)
    for names in design(options, sorted(options.keys() - REFUSED[kind])):
        right, wrong = run(False, names), run(True, names)
        assert not right.findings, names
        assert wrong.verdict != "equivalent" or ("static" in names and not wrong.runs[0].scenarios), names


def test_a_pass_says_what_it_assumes_and_which_options_would_check_more(session, kinds):
    def limits(kind, **given):
        command, models, own = kinds[kind](False)
        report = command(session, *models, parse_options(Options if command is verify else CompareOptions, own | given))
        return report.assumes, " ".join(report_lines(report))

    assumes, text = limits("backend", range="data=0,1")
    assert assumes[0] == "--range data=0.0,1.0: the data stays within these values"
    assert "It assumes --range" in text and "(--grad)" in text
    assumes, text = limits("onnx file")
    assert not assumes and "--grad" not in text and "--scenario" not in text
