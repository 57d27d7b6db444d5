"""Models that AMP converted really run in bfloat16, and are judged by how that rounds."""

import subprocess
import sys
from pathlib import Path

import nets
import numpy as np
import pytest

from partcheck.formats.checkpoint import save_checkpoint
from partcheck.ir.blob import Blob
from partcheck.ir.builder import Builder

pytestmark = pytest.mark.skipif("avx512bw" not in Path("/proc/cpuinfo").read_text(), reason="needs AVX-512")

CONVERT = """
import sys, mxnet as mx
from mxnet.contrib import amp
for prefix in sys.argv[1:]:
    model = amp.convert_model(*mx.model.load_checkpoint(prefix, 0), target_dtype="bfloat16")
    mx.model.save_checkpoint(prefix + "-half", 0, *model, remove_amp_cast=False)
"""


def network(**second):
    b = Builder()
    x = b.var("data")  # AMP looks for a weight behind every input that declares a dtype.
    for name, attrs in (("one", {}), ("two", second), ("three", {})):
        x = b.op("Activation", f"{name}_relu", nets.conv(b, name, x, no_bias=True, **attrs), act_type="relu")
    return b.graph(b.op("softmax", "chances", x, axis=1))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The float model, and what AMP makes of it and of two wrong ones."""
    folder, random = tmp_path_factory.mktemp("amp"), np.random.RandomState(0)
    weights = {f"{name}_weight": random.randn(8, 8, 3, 3).astype("f") / 6 for name in ("one", "two", "three")}
    variants = {
        "sound": (network(), weights),
        "scaled": (network(), weights | {"two_weight": weights["two_weight"] * np.float32(1.1)}),
        "dilated": (network(dilate=(2, 2), pad=(2, 2)), weights),
    }
    for name, (graph, arrays) in variants.items():
        save_checkpoint(str(folder / name), graph, {key: Blob.of(array) for key, array in arrays.items()}, ())
    subprocess.run([sys.executable, "-c", CONVERT, *variants], cwd=folder, check=True, capture_output=True)
    return {"float": str(folder / "sound"), **{name: str(folder / f"{name}-half") for name in variants}}


def test_a_sound_conversion_passes_once_its_precision_is_declared(contrast, models):
    pair = models["float"], models["sound"]
    assert contrast(*pair, shape=nets.PICTURE, precision="bfloat16").verdict == "equivalent"
    undeclared = contrast(*pair, shape=nets.PICTURE, edges=False)
    assert undeclared.verdict == "different" and "--precision bfloat16" in undeclared.findings[0].message


@pytest.mark.parametrize("wrong", ["scaled", "dilated"])
def test_a_wrong_layer_is_located(contrast, models, wrong):
    report = contrast(models["float"], models[wrong], shape=nets.PICTURE, precision="bfloat16", edges=False)
    assert [finding.nodes[0] for finding in report.findings] == ["two"]


def test_a_model_that_lost_its_casts_is_told_apart(contrast, models):
    options = {"shape": nets.PICTURE, "precision": "bfloat16", "edges": False}
    reports = (contrast(models["float"], models[name], **options) for name in ("float", "sound"))
    assert [sum("remove_amp_cast" in remark for remark in report.remarks) for report in reports] == [1, 0]


def test_a_processor_that_cannot_run_it_is_no_fault_of_the_model(cli, models):
    options = "--shape", "data=2,8,8,8", "--precision", "bfloat16"
    done = cli("compare", models["float"], models["sound"], *options, DNNL_MAX_CPU_ISA="AVX2")
    assert done.returncode == 2 and "computes in bfloat16" in done.stderr and "AVX-512" in done.stderr
