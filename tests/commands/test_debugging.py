"""What a backend's developer is handed: its own words, a backtrace, a log, and the tensors."""

import numpy as np
import pytest
from toy import EXAMPLES

from partcheck.ir.builder import Builder
from partcheck.models import prepared


def deep(guilty=30):
    """One region of 121 nodes, with one LeakyReLU."""
    b = Builder()
    x = b.data("data", (4, 16))
    for layer in range(40):
        dense = b.op("FullyConnected", f"dense{layer}", x, num_hidden=16)
        x = b.op("elemwise_add", f"sum{layer}", x, b.op("Activation", f"tanh{layer}", dense, act_type="tanh"))
        x = b.op("LeakyReLU", "leaky", x, slope=0.1) if layer == guilty else x
    return b.graph(x)


@pytest.fixture
def toy(check, library):
    def toy(fault, **options):
        return check(deep(), "toy", library=library, backend_option={"fault": fault}, route="optimize_for", **options)

    return toy


def test_an_error_comes_with_its_node_and_the_backends_own_words(toy):
    (finding,) = toy("error").findings
    assert (finding.kind, finding.nodes, finding.printed[0]) == ("error", ("leaky",), "toy: running leaky")
    assert finding.printed[-1].endswith("toy has no kernel for this slope")


def test_a_crash_comes_with_its_node_its_signal_and_a_backtrace(toy):
    (finding,) = toy("segfault").findings
    assert (finding.kind, finding.nodes, finding.printed[0]) == ("crash", ("leaky",), "SIGSEGV, at:")
    assert "killed by SIGSEGV" in finding.message  # MXNet's own handler would exit, abort or hang.
    assert "libtoy.so" in finding.printed[1]


def test_the_saved_tensors_are_those_of_the_guilty_node(toy, tmp_path):
    (finding,) = toy("attribute", save=tmp_path / "out", edges=False).findings
    assert (finding.saved, finding.printed) == (str(tmp_path / "out" / "01-leaky"), ())
    (x,), (expected,), (got,) = (
        np.load(f"{finding.saved}/{name}.npz").values() for name in ("inputs", "expected", "got")
    )
    np.testing.assert_allclose(expected, np.where(x > 0, x, 0.1 * x), atol=1e-6)
    np.testing.assert_allclose(got, np.where(x > 0, x, 0.25 * x), atol=1e-4)


def test_nothing_is_saved_without_a_fault(toy, tmp_path):
    assert toy("none", save=tmp_path / "out", edges=False).verdict == "equivalent"
    assert not (tmp_path / "out").exists()


def test_a_hang_ends_without_a_timeout_soon_after_the_reference_is_timed(toy, monkeypatch):
    monkeypatch.setattr(prepared, "_LEAST_PATIENCE_S", 2)
    assert [finding.kind for finding in toy("hang", timeout=None).findings] == ["hang"]


def test_a_model_that_is_slow_on_both_sides_is_not_taken_for_hung(toy, monkeypatch):
    monkeypatch.setattr(prepared, "_LEAST_PATIENCE_S", 1e-4)
    assert toy("none", timeout=None, edges=False).verdict == "equivalent"


def test_the_log_has_each_step_and_all_that_was_printed(cli, library, tmp_path):
    model = tmp_path / "toy-symbol.json"
    model.write_bytes((EXAMPLES / "toy-symbol.json").read_bytes())
    command = ["verify", model, "--library", library, "--backend", "toy", "--backend-option", "fault=error"]
    done = cli(*command, "--route", "gluon", "-v", "--log", "run.log")
    assert "| toy: running leaky" in done.stdout
    for text in (done.stderr, (tmp_path / "run.log").read_text()):
        assert "route gluon: partition" in text and "| toy: running leaky" in text
    assert cli(*command, "--log", model).returncode == 2
