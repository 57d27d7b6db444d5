"""The engine's policy, on a toy side and without MXNet."""

import ast
import itertools
import re
from dataclasses import replace

import nets
import numpy as np
import pytest
from toy_side import KERNELS, Toy, ToyRuntime, ToySide

from partcheck.engine import driver
from partcheck.engine.reference import Reference
from partcheck.engine.scope import Scope
from partcheck.engine.summary import summarise
from partcheck.formats.checkpoint import Model
from partcheck.ir.builder import Builder
from partcheck.models.data import Inputs
from partcheck.models.dataset import DataSet
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.precision import Tolerance
from partcheck.protocol.jobs import Setup
from partcheck.render.terminal import report_lines
from partcheck.results.report import Report
from partcheck.runtime.failure import Failure
from partcheck.runtime.runtime import JobError
from partcheck.runtime.session import Session

RIGHT = {"bend": KERNELS["bend"]}
CRASH = Failure("crash", "pass 1", "killed by SIGSEGV", 2)
NO_KERNEL = Failure("error", "pass 1", "no such kernel", 2)


def net(*ops):
    b = Builder()
    x = b.data("data", (4, 8))
    for number, op in enumerate(ops):
        x = b.op(op, f"{op}{number}", *[x] * (2 if op == "minus" else 1))
    return b.graph(x)


NET = net("twice", "bend", "twice")


@pytest.fixture
def judged():
    """Checks one toy candidate for each set of fields, by the routes r0, r1…"""

    def judged(*candidates, graph=NET, reference=ToySide, cost=None, files=None, **scope):
        model = PreparedModel(Toy(ToyRuntime(scratch)), Model("net", graph), Inputs(files=files or {}))
        model.cost = cost or model.cost
        feeds, report = Feeds(model), Report()
        sides = [
            ToySide(feeds, Setup(f"r{n}", "toy"), **{"kernels": RIGHT} | each) for n, each in enumerate(candidates)
        ]
        ledger = driver.check_pairs(
            Reference(reference(feeds, Setup()), Tolerance()), sides, Scope(investigates=True, **scope)
        )
        summarise(ledger, report, "")
        return report.concluded()

    with Session() as scratch:
        yield judged


def outcomes(report, route="r0"):
    return {each.check: each.outcome for each in report.checks if each.route == route}


def test_a_right_backend_holds_every_obligation_that_is_required(judged):
    report = judged({})
    assert report.verdict == "equivalent"
    assert {each.check for each in report.checks if each.required} == {
        *("interface", "values", "races", "liveness", "edges", "backend")
    }
    assert all(each.reason for each in report.checks if each.outcome == "skipped")


@pytest.mark.parametrize(
    ("kernel", "check"), [(lambda x: np.maximum(x, 0.01), "values"), (lambda x: np.clip(x, 0, 60), "edges")]
)
def test_a_wrong_kernel_fails_one_obligation_at_its_node(judged, kernel, check):
    report = judged({"kernels": {"bend": kernel}})
    assert next(each.check for each in report.checks if each.outcome == "failed") == check
    assert (report.verdict, [finding.nodes for finding in report.findings]) == ("different", [("bend1",)])


def test_a_fault_of_one_free_run_in_three_is_a_race(judged):
    free_runs = itertools.count(1)
    report = judged({"mishap": lambda _, tapped: not tapped and not next(free_runs) % 3 and {"bend": np.abs}})
    assert outcomes(report)["races"] == "failed"
    assert (report.findings[0].failed_runs, report.findings[0].runs) == (2, 6)


@pytest.mark.parametrize(("kernel", "verdict"), [(KERNELS["bend"], "equivalent"), (np.abs, "different")])
def test_a_large_model_races_with_no_nudged_rerun(judged, monkeypatch, kernel, verdict):
    monkeypatch.setattr("partcheck.models.prepared.LARGE_TENSOR_BYTES", 0)
    monkeypatch.setattr(ToySide, "is_bit_exact", True)
    monkeypatch.setattr("partcheck.replay.reruns.Reruns.perturbed", lambda *_: pytest.fail("It was nudged."))
    assert judged({"mishap": lambda _, tapped: not tapped and {"bend": kernel}}).verdict == verdict


def test_dead_values_and_an_idle_backend_prove_nothing(judged):
    dead, idle = judged({}, graph=net("minus", "bend")), judged({"kernels": {}})
    assert (dead.verdict, outcomes(dead)["liveness"]) == ("inconclusive", "undecided")
    assert (idle.verdict, idle.runs[0].outcome, len(idle.doubts)) == ("inconclusive", "unchanged", 1)
    assert judged({"kernels": {}}, {}).verdict == "equivalent"


@pytest.mark.parametrize("check", list(driver.CHECKS))
@pytest.mark.parametrize("way", ["does nothing", "is never planned"])
def test_without_any_one_check_there_is_no_pass(judged, monkeypatch, tmp_path, check, way):
    for number in range(2):
        np.save(tmp_path / f"{number}.npy", np.random.default_rng(number).normal(size=(4, 8)).astype("float32"))
    data_set = DataSet.of({"data": str(tmp_path)})
    asked = {"scenarios": ("all",), "data_set": data_set, "files": data_set.samples[0], "grad": check == "gradients"}
    if check == "gradients":  # A toy has none, so this one check is taken as read.
        monkeypatch.setattr(ToySide, "refusal", lambda _, name: None if name == check else "no")
        monkeypatch.setattr(driver.CHECKS["values"], "obstacle", lambda _: None)
        monkeypatch.setattr(driver.CHECKS[check], "discharge", lambda _: driver.Result())
    assert judged({}, **asked).verdict == "equivalent"

    def discharge(planned, ledger, real=driver.discharge):
        if planned.name != check or ledger.scope.only:
            real(planned, ledger)
        elif way == "is never planned":
            ledger.trials[0].results.pop(check)

    monkeypatch.setattr(driver, "discharge", discharge)
    report = judged({}, **asked)
    assert report.verdict == "inconclusive" and report.doubts


@pytest.mark.parametrize(("effort", "compared"), [("quick", 1), ("normal", 3), ("thorough", 5)])
def test_effort_decides_how_many_routes_of_one_partition_get_passes(judged, effort, compared):
    report = judged(*[{}] * 5, cost=10**10, effort=effort)
    text = "\n".join(report_lines(report))
    assert (report.verdict, sum(bool(run.scenarios) for run in report.runs)) == ("equivalent", compared)
    assert text.count("values not checked") == 5 - compared
    assert ("--effort thorough would" in text) == (compared < 5)
    assert {run.outcome for run in report.runs} == {"equivalent"}


def test_the_least_effort_still_covers_each_partition_and_each_route_that_is_named(judged):
    wrong = {"kernels": {"twice": lambda x: 3 * x}}
    assert judged({}, {}, wrong, effort="quick").verdict == "different"
    assert all(run.scenarios for run in judged({}, {}, effort="quick", every_route=True).runs)


class WithoutKernels(ToySide):
    """A reference whose control fails by route r0."""

    def control_for(self, candidate, is_exact=False):
        return replace(self, mishap=lambda *_: NO_KERNEL if candidate.setup.route == "r0" else None)


def test_a_route_that_fails_without_the_backend_too_leaves_its_turn_to_another(judged):
    unusable = {"mishap": lambda *_: NO_KERNEL}
    report = judged(unusable, {}, reference=WithoutKernels, effort="quick")
    assert (report.verdict, [run.outcome for run in report.runs]) == ("equivalent", ["skipped", "equivalent"])
    with pytest.raises(JobError, match="even unpartitioned"):
        judged(unusable, reference=WithoutKernels)


def test_a_crash_stays_a_fault_where_the_control_fails_in_another_way(judged):
    assert [each.kind for each in judged({"mishap": lambda *_: CRASH}, reference=WithoutKernels).findings] == ["crash"]


def test_a_probe_that_crashes_does_not_count_as_tried(judged):
    report = judged({"mishap": lambda graph, _: "_" in graph.input_names()[0] and CRASH})
    assert (report.verdict, report.runs[0].edge_probes) == ("inconclusive", 0)
    assert "edges" not in report.runs[0].scenarios or outcomes(report)["edges"] == "undecided"


def test_edges_that_are_asked_for_and_cannot_be_tried_are_a_doubt(judged, monkeypatch):
    monkeypatch.setattr(ToySide, "probes", lambda *_: {})
    by_default, asked = judged({}), judged({}, edges=True)
    assert (by_default.verdict, asked.verdict) == ("equivalent", "inconclusive")
    assert "edge cases" not in "".join(list(report_lines(by_default))[4:6])


def test_a_tensor_that_was_put_off_is_judged_once_the_earlier_one_is_excused(judged):
    class Shifted(ToySide):
        """Its route gets `twice` wrong, with or without the backend, and shows no inner tensor."""

        def control_for(self, candidate, is_exact=False):
            return replace(self, kernels={"twice": lambda x: 2.1 * x})

        def run(self, scenario, spool, tapped, expected=()):
            return original(self, scenario, spool, False)

    b, original = Builder(), ToySide.run
    x = b.op("twice", "first", b.data("data", (4, 8)))
    for number in range(70):
        x = b.op("bend", f"bend{number}", x)
    graph = b.graph(x, b.op("minus", "last", x, b.data("other", (4, 8))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ToySide, "run", Shifted.run)
        report = judged(
            {"kernels": {"twice": lambda x: 2.1 * x, "minus": np.add}}, graph=graph, reference=Shifted, edges=False
        )
    assert [finding.names for finding in report.findings] == [("last",)]


def test_no_file_of_the_engine_names_an_operator():
    operators = set((nets.ROOT / "partcheck" / "runtime" / "released_ops.txt").read_text().split())
    words = {
        "normal",
        "reshape",
        "shape",
        "copy",
        "where",
        "size",
        "sum",
        "mean",
        "range",
        "all",
        "slice",
        "stack",
        "max",
        "min",
    }
    for path in (nets.ROOT / "partcheck" / "engine").rglob("*.py"):
        texts = [node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)]
        assert not operators.intersection(texts) - words, path
        assert not re.search(r"\.op (==|!=|in \()|\bMXNet\b|\bONNX\b|int8", path.read_text()), path
