"""`reduce`, repro.py and `sweep` with a backend that quantises."""

import os
import subprocess

import numpy as np
import pytest
from quantised_nets import INT8, branching, grouped, layers, leaky

from partcheck.commands.setups import open_framework
from partcheck.formats.symbol_file import read_symbol, write_symbol
from partcheck.options import Options, SearchOptions, parse_options
from partcheck.runtime.builds import BuildSpec, find_python
from partcheck.search.case import Case, check_case
from partcheck.search.reduce import reduce
from partcheck.search.repro import write_case
from partcheck.search.sweep import sweep


@pytest.fixture
def written(session, tmp_path):
    def written(graph, kind, **quantize):
        options = parse_options(Options, {**INT8, "quantize": quantize})
        checked = check_case(open_framework(session, options), Case(graph, None), options)
        finding = next(each for each in checked.report.findings if each.kind == kind)
        write_case(tmp_path, checked, finding, options, 1)
        return tmp_path

    return written


def replayed(folder, release=None, options=None, **env):
    """`options` change how the script quantises, which stands for a mended build."""
    script, change = folder / "changed.py", f"\nCASE.quantise.update({options or {}})\nLEVELS = "
    script.write_text((folder / "repro.py").read_text().replace("\nLEVELS = ", change))
    command = [find_python(BuildSpec(release), print), script]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    assert done.stdout, done.stderr  # Python's own errors exit 1 too.
    return done.returncode


def test_a_wrong_kernel_is_reduced_to_itself(session, save, tmp_path):
    report = reduce(session, save(grouped(then=["sin"])), tmp_path / "case", parse_options(SearchOptions, INT8))
    assert "reproduces it" in report.remarks[-1]
    assert read_symbol(tmp_path / "case" / "model-symbol.json").op_types() == ["Convolution"]


@pytest.mark.parametrize("env", [{}, {"DNNL_MAX_CPU_ISA": "AVX2"}])
def test_the_script_tells_a_wrong_kernel_from_lost_precision(written, env):
    folder = written(grouped(then=["sign"]), "values")
    assert replayed(folder, **env) == 1
    assert replayed(folder, options={"calib_mode": "none"}, **env) == 0


def test_the_script_cannot_tell_without_a_quantised_operator_or_with_another_fault(written):
    folder = written(grouped(), "values")
    assert replayed(folder, options={"excluded_op_names": ["_sg_mkldnn_conv"]}) == 2
    assert replayed(folder, options={"no_such_option": 1}) == 2
    assert replayed(folder, options={"calib_mode": "none", "quantized_dtype": "uint8"}) == 2


def test_the_script_sees_a_lost_sign_inside_the_model(written):
    folder = written(leaky(), "range", quantize_granularity="channel-wise")
    assert "'quantize_granularity': 'channel-wise'" in (folder / "repro.py").read_text()
    assert replayed(folder) == 1
    assert replayed(folder, options={"excluded_sym_names": ["second"]}) == 0


def test_the_script_quantises_on_2_0_too(written):
    assert replayed(written(leaky(), "range"), "2.0.0b1") in (0, 1)


def test_the_script_sees_a_crash_of_the_quantiser(written):
    folder = written(branching(), "crash")
    assert "calibration:data" in np.load(folder / "passes.npz")
    assert replayed(folder) == 1
    graph = branching()
    write_symbol(folder / "model-symbol.json", type(graph).build(graph.nodes, graph.heads[:1], graph.saved_by))
    assert replayed(folder) == 0


def test_a_sweep_quantises_and_says_what_its_lists_are_for(session, save):
    report = sweep(session, [save(grouped())], SearchOptions(**INT8, lists=1))
    assert [finding.nodes for finding in report.findings] == [("conv",)]
    assert any("The quantiser takes none" in remark for remark in report.remarks)


def test_a_sound_model_has_nothing_to_reduce(session, save, tmp_path):
    report = reduce(session, save(layers("conv")), tmp_path / "case", parse_options(SearchOptions, INT8))
    assert report.verdict == "equivalent" and not (tmp_path / "case").exists()
