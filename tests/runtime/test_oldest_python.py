"""The workers run under the oldest Python that a user's build may have."""

import os

import pytest
from nets import chain, convnet
from quantised_nets import INT8, layers

from partcheck.options import SearchOptions
from partcheck.search.fuzz import fuzz

PYTHON = os.environ.get("OLDEST_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="OLDEST_PYTHON does not name a Python 3.7 with MXNet 1.9.1.")


def test_verify_runs_there(check):
    assert check(convnet(), "MKLDNN", python=PYTHON, route="bind").verdict == "equivalent"
    assert check(chain("sin", "exp"), python=PYTHON, route="bind", grad=True).verdict == "equivalent"
    assert check(layers("one"), python=PYTHON, **INT8).verdict == "equivalent"


def test_fuzz_runs_there(session, save, tmp_path):
    options = SearchOptions(python=PYTHON, graphs=12, static=True, route=("bind",))
    assert fuzz(session, tmp_path / "out", options, [save(convnet())]).search.outcomes["equivalent"] >= 8
