"""The script that `reduce` writes, run on real releases."""

import itertools
import os
import subprocess
from typing import NamedTuple

import msgspec
import nets
import numpy as np
import pytest
from toy import toy_net

from partcheck.commands.setups import open_framework
from partcheck.ir.blob import Blob
from partcheck.ir.builder import Builder
from partcheck.models.suite import sample
from partcheck.options import Options, parse_options
from partcheck.runtime.builds import BuildSpec, find_python
from partcheck.search.case import Case, check_case
from partcheck.search.repro import write_case

ROUTES = ["bind", "bind-arrays", "symbol", "optimize_for", "gluon", "gluon-static"]


class Written(NamedTuple):
    #: What `verify` finds in this case.
    findings: list
    script: str

    def exits(self, status, saying="", release=None, **env):
        command = [find_python(BuildSpec(release), print), self.script]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
        assert done.stdout, done.stderr  # Python's own errors exit 1 too.
        assert (done.returncode, saying in done.stdout) == (status, True), done.stdout


@pytest.fixture
def written(session, tmp_path):
    """Writes a case unreduced. Its script looks for the case's own fault, or for that of the case `like`."""
    numbers = itertools.count()

    def written(graph, like=None, ops=None, weights=None, tries=1, told=None, **options):
        """`told` are options that only the script gets."""
        parsed = parse_options(Options, {"backend": "MKLDNN", "route": "symbol", **options})
        blobs = {name: Blob.of(array) for name, array in (weights or {}).items()}
        checked = check_case(open_framework(session, parsed), Case(graph, ops, blobs), parsed)
        folder, findings = tmp_path / f"case{next(numbers)}", checked.report.findings
        folder.mkdir()
        finding = (like.findings if like else findings)[0]
        write_case(folder, checked, finding, msgspec.structs.replace(parsed, **told or {}), tries)
        return Written(findings, str(folder / "repro.py"))

    return written


@pytest.fixture
def toy(written, library):
    def toy(fault, **options):
        chosen = {"backend": "toy", "library": library, "backend_option": {"fault": fault}}
        return written(toy_net(), route="optimize_for", **chosen, **options)

    return toy


def normed(b, axis):
    """MKLDNN folds the BatchNorm into the convolution as if its axis were 1."""
    return b.op("BatchNorm", "norm", nets.conv(b, "conv", b.data("data", (2, 8, 8, 8))), fix_gamma=False, axis=axis)


def folded(axis):
    b = Builder()
    return b.graph(normed(b, axis))


@pytest.mark.parametrize("route", ROUTES)
def test_the_script_agrees_with_verify(written, route):
    faulty = written(folded(axis=2), route=route)
    sound = written(folded(axis=1), like=faulty, route=route)
    assert ([finding.kind for finding in faulty.findings], sound.findings) == (["values"], [])
    faulty.exits(1, "The fault is there")
    sound.exits(0, "The fault is gone")


@pytest.mark.parametrize(
    ("route", "release", "saying"),
    [
        ("bind", "1.3.1", "cannot partition by bind"),
        ("bind", "1.5.1", "has no backend MKLDNN"),
        ("bind", "2.0.0b1", "cannot partition by bind"),
        ("optimize_for", "2.0.0b1", "MKLDNN is missing"),
        ("gluon", "2.0.0b1", "MKLDNN is missing"),
        ("gluon", "1.6.0", "cannot partition by gluon"),
    ],
)
def test_a_build_without_the_backend_or_the_route_says_nothing(written, route, release, saying):
    written(folded(axis=2), route=route).exits(2, saying, release)


def test_a_backend_that_is_switched_off_says_nothing(written):
    written(folded(axis=2), route="bind").exits(2, "switched off", MXNET_MKLDNN_ENABLED="0")


@pytest.mark.parametrize(
    ("fault", "other", "saying"),
    [
        ("attribute", "segfault", "crash: "),
        ("attribute", "unheard-of", "toy has no fault"),
        ("segfault", "attribute", "outputs: "),
        ("overwrite", "attribute", "outputs: "),
    ],
)
def test_another_kind_of_failure_is_not_the_fault(toy, fault, other, saying):
    own = toy(fault)
    own.exits(1)
    toy(other, like=own).exits(2, saying)


def test_another_error_is_not_the_fault(written):
    own = written(sample("suite:addend-input").graph, route="optimize_for")
    own.exits(1, "Shape inconsistent")
    written(sample("suite:identity-chain").graph, like=own, route="optimize_for").exits(2, "another error: ")


def test_a_race_may_show_as_a_crash(toy):
    toy("segfault", like=toy("attribute"), tries=2).exits(1, "crash: ")


@pytest.mark.parametrize(("route", "release"), [("bind", None), ("optimize_for", "2.0.0b1")])
def test_a_cycle_is_known_by_its_error(written, route, release):
    graph, ops, _ = sample("suite:crossed-regions")
    written(graph, ops=ops, backend="default", route=route, mxnet=release).exits(1, "a cycle", release)


def test_a_lost_node_is_never_said_to_be_gone(written):
    graph, ops, _ = sample("suite:repeated-names")
    options = {"backend": "default", "route": "optimize_for", "backend_option": {"dedup_subgraph": "True"}}
    written(graph, ops=ops, **options).exits(2, "cannot see the fault")


def test_a_fault_of_the_gpu_is_not_looked_for_on_the_cpu(written):
    written(folded(axis=2), told={"device": "gpu"}).exits(2, "GPU", CUDA_VISIBLE_DEVICES="")


def test_an_allowed_new_input_does_not_hide_wrong_values(written):
    b = Builder()
    dropped = b.op("Dropout", "drop", b.op("_copy", "copy", b.data("data", (4, 8))))
    graph = b.graph(b.op("elemwise_add", "sum", dropped, b.data("side", (4, 8))))
    allowed = written(graph, allow_interface_change="data?")
    allowed.exits(1, "outputs: ")
    written(graph, like=allowed).exits(2, "input names: ")


def test_an_input_may_be_overwritten_if_that_is_allowed(toy):
    toy("overwrite", like=toy("overwrite"), allow_interface_change="off*").exits(0)


@pytest.mark.parametrize("size", [-1e9, -1e4])
def test_a_mask_neither_hides_a_fault_nor_makes_one(written, size):
    def masked(axis):
        b = Builder()
        return b.graph(b.op("elemwise_add", "masked", normed(b, axis), b.data("mask_bias", (2, 8, 8, 8))))

    weights = {"mask_bias": np.resize(np.float32([0, size]), (2, 8, 8, 8))}
    faulty = written(masked(axis=2), weights=weights)
    faulty.exits(1)
    written(masked(axis=1), like=faulty, weights=weights).exits(0)


def test_a_large_channel_neither_hides_a_fault_nor_makes_one(written):
    """Channel 0 is huge, and right: the misplaced beta is below its rounding."""
    ones = np.ones(8, "float32")
    weights = {"norm_gamma": ones, "norm_moving_var": ones, "norm_moving_mean": 0 * ones}
    weights |= {
        "conv_weight": np.random.RandomState(0).normal(0, 1e-5, (8, 8, 3, 3)).astype("float32"),
        "conv_bias": np.float32([1000, 0, 0, 0, 0, 0, 0, 0]),
        "norm_beta": np.arange(8, dtype="float32") * 1e-4,
    }
    faulty = written(folded(axis=2), weights=weights)
    faulty.exits(1)
    written(folded(axis=1), like=faulty, weights=weights).exits(0)


def test_the_script_keeps_sparse_weights_sparse(written):
    b = Builder()
    weight, bias = (b.var(name, __shape__=(4, n), __storage_type__=1) for name, n in (("weight", 3), ("bias", 1)))
    graph = b.graph(b.op("FullyConnected", "decoder", b.data("data", (4, 3)), weight, bias, num_hidden=4))
    written(graph, route="bind-arrays").exits(1)
