"""`verify` against a real extension backend, examples/toy_backend.cc, and the faults that it commits on request."""

import shutil

import pytest
from toy import EXAMPLES, FIRST, SECOND, compile_toy, toy_net

from partcheck.errors import PartcheckError
from partcheck.formats.symbol_file import write_symbol
from partcheck.ir.builder import Builder

ROUTES = ["optimize_for", "gluon", "gluon-static"]
MODEL = EXAMPLES / "toy-symbol.json"


@pytest.fixture
def toy(check, library):
    """Takes one route unless told otherwise, which halves the time."""

    def toy(fault=None, graph=None, **options):
        chosen = {"fault": fault} if fault else None
        defaults = {"library": library, "backend_option": chosen, "route": "optimize_for"}
        return check(graph or toy_net(), "toy", **defaults | options)

    return toy


def located(report):
    return [(finding.kind, finding.nodes) for finding in report.findings]


def test_the_example_file_is_the_toy_net(tmp_path):
    write_symbol(tmp_path / "toy-symbol.json", toy_net())
    assert (tmp_path / "toy-symbol.json").read_text() == MODEL.read_text()


@pytest.mark.parametrize("release", [None, "2.0.0b1"])
def test_a_sound_extension_passes_by_the_two_routes_that_apply_it(toy, release):
    report = toy(route=None, mxnet=release)
    assert report.verdict == "equivalent"
    assert [(run.route, run.regions, run.nodes_taken, run.coverage) for run in report.runs] == [
        (route, 2, 5, 1) for route in ROUTES
    ]


def test_an_absurd_request_for_memory_is_the_backends_fault(toy):
    (finding,) = toy("greedy", route="optimize_for").findings
    assert "bad_alloc" in finding.message and finding.nodes == ("leaky",)


def test_a_route_that_would_ignore_the_extension_is_refused(toy):
    with pytest.raises(
        PartcheckError, match=r"does not apply toy by bind\. It offers: optimize_for, gluon, gluon-static\."
    ):
        toy(route="bind")


def test_every_kernel_of_the_toy_agrees_with_mxnet(toy):
    b = Builder()
    wide = b.op("FullyConnected", "wide", b.var("data", __shape__=(2, 3, 4)), num_hidden=6, flatten=False, no_bias=True)
    relu, gate = (b.op("Activation", kind, wide, act_type=kind) for kind in ("relu", "sigmoid"))
    mixed = b.op("elemwise_add", "mixed", b.op("elemwise_mul", "gated", relu, gate), b.op("LeakyReLU", "leaky", wide))
    flat = b.op("FullyConnected", "flat", mixed, num_hidden=3)
    report = toy(graph=b.graph(b.op("Activation", "not_taken", flat, act_type="softrelu"), gate))
    assert (report.verdict, report.runs[0].nodes_taken) == ("equivalent", 7)


@pytest.mark.parametrize(
    ("fault", "nodes"), [("by-position", SECOND), ("attribute", FIRST), ("overwrite", ("centred",))]
)
def test_a_fault_is_blamed_on_its_own_region_alone_by_both_routes(toy, fault, nodes):
    report = toy(fault, route=None)
    assert [(f.kind, f.route, f.nodes) for f in report.findings] == [("values", route, nodes) for route in ROUTES]


def test_an_overwritten_input_is_named(toy):
    assert [(f.cause, f.names) for f in toy("overwrite").findings] == [("an input is overwritten", ("offset",))]


def test_stale_data_shows_in_the_second_pass(toy):
    report = toy("stale")
    assert located(report) == [("values", FIRST), ("values", SECOND)]
    assert {finding.stage for finding in report.findings} == {"pass 2"}


def test_stale_weights_show_with_new_weights(toy):
    report = toy("stale-weights")
    assert located(report) == [("values", FIRST), ("values", SECOND)]
    assert {(f.scenario, f.stage) for f in report.findings} == {("new-weights", "a pass with new weights")}


def test_a_sound_extension_survives_new_weights_and_a_reload(toy):
    report = toy(route=None, scenario=["new-weights", "reload"])
    assert report.verdict == "equivalent"
    assert [run.scenarios for run in report.runs] == [
        ["data", "new-weights", "reload", "second-executor", "edges"],
        *[["data", "new-weights", "second-executor"]] * 2,
    ]


def test_a_segfault_is_a_crash_in_its_stage_and_the_next_route_still_runs(toy):
    report = toy("segfault", route=None)
    assert [(f.kind, f.route, f.stage) for f in report.findings] == [("crash", route, "pass 1") for route in ROUTES]


def test_a_hang_ends_at_the_timeout(toy):
    [finding] = toy("hang", timeout=5).findings
    assert (finding.kind, finding.stage) == ("hang", "pass 1")
    assert "within 5 s" in finding.message


def test_half_precision_is_a_fault_unless_it_is_declared(toy):
    assert located(toy("half")) == [("values", FIRST), ("values", SECOND)]
    assert toy("half", precision="float16").verdict == "equivalent"


def test_declared_precision_does_not_excuse_a_wrong_attribute(toy):
    assert located(toy("attribute", precision="float16")) == [("values", FIRST)]


@pytest.mark.parametrize(
    ("fault", "tolerance"), [("half", {"rtol": 1e-3}), ("attribute", {"atol": 10, "edges": False})]
)
def test_a_stated_tolerance_can_be_looser_than_the_budget(toy, fault, tolerance):
    assert toy(fault, **tolerance).verdict == "equivalent"


def test_a_stated_tolerance_can_be_tighter_than_the_budget(toy):
    assert located(toy("half", precision="float16", rtol=1e-5, atol=1e-7)) == [("values", FIRST), ("values", SECOND)]


def test_a_fault_goes_away_with_the_op_that_has_it(toy):
    report = toy(backend_option={"fault": "attribute", "skip": "LeakyReLU"})
    assert (report.verdict, report.runs[0].nodes_taken) == ("equivalent", 4)


def test_a_rebuilt_library_is_loaded_anew(toy, library, tmp_path):
    for built in library.parent.iterdir():
        shutil.copy(built, tmp_path)
    assert toy(library=tmp_path / library.name).verdict == "equivalent"
    assert located(toy(library=compile_toy(tmp_path, "attribute"))) == [("values", FIRST)]


def test_a_backend_that_rejects_an_option_is_quoted(toy):
    [finding] = toy("stael").findings
    assert (finding.kind, finding.stage) == ("error", "partition")
    assert "toy has no fault 'stael'. It has: none by-position stale" in finding.message


def test_the_command_exits_with_1_and_names_the_region(cli, library):
    done = cli("verify", MODEL, "--library", library, "--backend", "toy", "--backend-option", "fault=attribute")
    assert done.returncode == 1
    assert "hidden, leaky in region _op0" in done.stdout


def test_a_file_that_is_no_library_is_bad_input(cli, tmp_path):
    (tmp_path / "text.so").write_text("This is not a shared object.\n")
    done = cli("verify", MODEL, "--library", "text.so", "--backend", "toy")
    assert done.returncode == 2
    assert "text.so: not a shared library" in done.stderr


def test_a_library_for_another_release_is_bad_input(toy):
    with pytest.raises(PartcheckError, match=r"version \(11\) does not match MXNet version \(10\)"):
        toy(mxnet="1.8.0")


def test_a_mistyped_backend_is_offered_the_name_in_the_library(cli, library):
    done = cli("verify", MODEL, "--library", library, "--backend", "toyy")
    assert done.returncode == 2
    assert "has no backend 'toyy'. Did you mean toy?" in done.stderr


def test_a_guilty_node_is_shown_with_what_it_omits(check):
    b = Builder()
    x = b.op("Convolution", "conv", b.data("data", (2, 4, 4, 4)), b.var("w"), kernel=(1, 1), num_filter=4, no_bias=True)
    graph = b.graph(b.op("BatchNorm", "norm", x, *map(b.var, ("gamma", "beta", "mean", "var")), axis=2))
    guilty = {node.name: node for node in check(graph, "MKLDNN", route="bind", edges=False).findings[0].guilty}
    assert guilty["norm"].attributes.startswith("axis=2; omitted: eps (0.001)")


def test_an_op_list_is_said_to_be_ignored(toy, cli, library):
    assert any("ignores an op list" in remark for remark in toy(ops="relu").remarks)
    assert not any("ignores" in remark for remark in toy().remarks)
    done = cli("sweep", MODEL, "--backend", "toy", "--library", library)
    assert done.returncode == 2 and "nothing to vary" in done.stderr
