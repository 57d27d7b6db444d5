"""--save, the Python API, `inspect` and `record` with a backend that quantises."""

from pathlib import Path

import numpy as np
import pytest
from quantised_nets import BACKEND, INT8, branching, grouped, layers, leaky

import partcheck
from partcheck.commands.inspection import inspect
from partcheck.commands.record import record
from partcheck.options import Options


def saved(finding):
    return [np.load(Path(finding.saved) / f"{name}.npz") for name in ("inputs", "got", "expected")]


def test_a_wrong_kernel_is_saved_with_its_integers_and_their_ranges(check, tmp_path):
    [finding] = check(grouped(), **INT8, save=tmp_path / "out").findings
    inputs, got, expected = saved(finding)
    assert list(inputs) == ["0 data", "0 data codes", "0 data range", "1 conv_weight", "2 conv_bias"]
    assert inputs["0 data codes"].dtype == got["0 conv codes"].dtype == np.int8
    np.testing.assert_allclose(got["0 conv"], got["0 conv codes"] * abs(got["0 conv range"]).max() / 127.5, rtol=1e-5)
    error = abs(got["0 conv"] - expected["0 conv"]).max() / abs(expected["0 conv"]).max()
    assert error == pytest.approx(finding.error)


def test_a_range_fault_is_saved_with_the_float_result(check, tmp_path):
    [finding] = check(leaky(), **INT8, save=tmp_path / "out").findings
    inputs, got, expected = saved(finding)
    assert inputs["1 first_weight codes"].dtype == np.int8
    assert expected["0 act"].min() < 0 == got["0 act"].min()


def test_the_command_of_a_crash_in_the_quantiser_quantises(check):
    assert "--static" not in check(branching(), **INT8).findings[0].command


@pytest.mark.mxnet
def test_python_callers_may_give_lists_and_numbers(save):
    quantize = {"excluded_sym_names": ["one", "three"], "num_calib_examples": 2}
    report = partcheck.verify(save(layers("one", "two", "three")), **INT8, quantize=quantize)
    assert [layer.nodes for layer in report.runs[0].precision.layers] == [("two",)]
    assert "excluded_sym_names=one,three --quantize num_calib_examples=2" in report.command


def test_inspect_lists_what_is_quantised(session, save):
    options = Options(backend=BACKEND, quantize={"excluded_sym_names": "one"})
    [partition] = inspect(session, save(layers("one", "two")), options).partitions
    assert [region.nodes for region in partition.regions if "quantised" in region.op] == [["two"]]


def test_record_says_that_it_does_not_quantise(session, save, tmp_path):
    model, output = save(layers("one")), tmp_path / "recording"
    assert "float graph" in record(session, model, output, Options(backend=BACKEND))[1][-1]
    with pytest.raises(partcheck.PartcheckError, match="does not quantise"):
        record(session, model, output, Options(backend=BACKEND, quantize={"calib_mode": "none"}))
