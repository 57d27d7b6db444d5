"""The models that `fuzz` makes for ONNX Runtime."""

import json
from random import Random

import onnx
import pytest
from onnx_nets import NORM

from partcheck.generation.taste import GeneratorWeights
from partcheck.protocol.provider_jobs import GenerateOnnx, ReadOnnxPatterns
from partcheck.worker import progress
from partcheck.worker.ort.generation import models, near_misses, seen_patterns


@pytest.mark.parametrize("pattern", near_misses.patterns(), ids=lambda pattern: pattern.name)
def test_every_pattern_is_valid(pattern):
    assert near_misses.drawn(Random(0), pattern).results()


@pytest.mark.parametrize("share", [0, 1])
def test_a_seed_gives_one_valid_model(share):
    for seed in map(str, range(25)):
        drawn, again = (models.generate(GenerateOnnx(seed, GeneratorWeights(), share)) for _ in range(2))
        assert drawn.case.model == again.case.model
        onnx.checker.check_model(onnx.load_from_string(drawn.case.model), full_check=True)
        assert not drawn.change or drawn.pattern.model != drawn.case.model


def test_an_aimed_model_has_the_operator():
    for seed in map(str, range(10)):
        drawn = models.generate(GenerateOnnx(seed, GeneratorWeights(aim=frozenset(["onnx::Resize"])), 0.5))
        assert "Resize" in [node.op_type for node in onnx.load_from_string(drawn.case.model).graph.node]


def test_near_misses_find_a_fault_of_the_norm_fusions(cli):
    done = cli("fuzz", "--backend", "CPU", "--ops", "Sqrt", "--graphs", 80, "--no-edges", "-o", "out", "--json", "-")
    found = json.loads(done.stdout)["search"]["causes"]
    assert any("LayerNormFusion" in each["finding"]["optimisation"] for each in found)


def test_patterns_are_cut_from_a_model_and_changed(written, monkeypatch):
    monkeypatch.setattr(progress, "stage", lambda _: None)
    patterns = seen_patterns.read(ReadOnnxPatterns(written(NORM)))
    longest = max(patterns, key=len)
    assert len(onnx.GraphProto.FromString(longest).node) == 9
    drawn = [models.generate(GenerateOnnx(str(seed), GeneratorWeights(), 0, longest)) for seed in range(20)]
    assert len({each.change for each in drawn}) > 4


def test_a_model_of_the_other_kind_is_refused(cli, written):
    done = cli("fuzz", written(NORM), "--backend", "MKLDNN", "-o", "out")
    assert done.returncode == 2 and "goes with --backend CPU" in done.stderr
