"""Work that many op lists share saves time, and never changes a verdict."""

import nets
import numpy as np
import psutil
import pytest

from partcheck.commands.assemble import reference_for
from partcheck.commands.setups import open_framework
from partcheck.engine.scenarios import Scenario
from partcheck.formats.checkpoint import Model
from partcheck.ir.blob import Blob, digest
from partcheck.ir.builder import Builder
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.judgement import Status
from partcheck.options import Options
from partcheck.protocol.facts import Observed, Seen
from partcheck.protocol.jobs import Setup
from partcheck.runtime.session import Session
from partcheck.search.case import check_lists
from partcheck.search.list_families import sweep_lists
from partcheck.sides.mxnet import MXNetSide


def reference_of(session, graph, options, many_lists=False):
    model = PreparedModel(open_framework(session, options), Model("model", graph), options.inputs)
    return reference_for(Feeds(model), options, serves_many_lists=many_lists)


@pytest.mark.parametrize(
    ("release", "graph", "shape"),
    [
        ("1.4.1", nets.reordered(), nets.reordered_shapes(second=(3, 5))),
        ("1.9.1", nets.crossed(), {"x": (2, 3), "y": (2, 3)}),
        ("2.0.0b1", nets.crossed(), {"x": (2, 3), "y": (2, 3)}),
    ],
)
def test_binds_that_share_a_process_find_what_binds_of_their_own_do(session, release, graph, shape):
    options = Options(backend="default", mxnet=release, shape=shape, static=True)
    lists = {str(ops): ops for ops in sweep_lists(graph, (), 15, seed=0)}
    alone, shared = (
        check_lists(reference_of(session, graph, options, many), lists, options)[0] for many in (False, True)
    )
    assert {"different", "equivalent"} <= {run.outcome for run in alone.runs}
    assert shared == alone


@pytest.mark.mxnet
def test_the_death_of_a_process_that_binds_share_is_no_fault_of_the_next_list():
    options = Options(backend="default", route=("bind",), static=True)
    before = set(psutil.Process().children())
    with Session(jobs=1) as session:
        reference = reference_of(session, nets.chain("sin", "cos"), options, many_lists=True)
        [supervisor] = set(psutil.Process().children()) - before
        others = set(supervisor.children())

        def process_after(op):
            assert check_lists(reference, {"": (op,)}, options)[0].verdict == "equivalent"
            return nets.wait_for(lambda: len(new := set(supervisor.children()) - others) == 1 and new.pop())

        first = process_after("sin")
        assert process_after("cos") == first
        first.kill()
        assert process_after("sin") != first


@pytest.mark.mxnet
def test_a_second_wrong_output_is_judged_without_rerunning_the_model():
    b = Builder()
    middle = b.data("data", (4, 8))
    for layer in range(70):
        middle = b.op("sin", f"wave{layer}", middle)
    told = []
    with Session(tell=told.append) as session:
        reference = reference_of(session, b.graph(b.op("exp", "grown", middle), middle), Options())
        reference.liveness()
        first = reference.default_scenario.passes[0]
        waves = first.step.feeds["data"].load()
        for _ in range(70):
            waves = np.sin(waves)

        def judged(*outputs):
            told.clear()
            observed = Observed([Seen(digest(output), Blob.of(output)) for output in outputs])
            comparisons = reference.replay(first, observed).comparisons
            wrong = [each.output for each in comparisons if each.judgement.status is Status.WRONG]
            return wrong, any("rerun" in text for text in told)

        assert judged(np.exp(waves), waves * 1.01) == ([1], True)
        assert judged(np.exp(waves) * 1.01, waves) == ([0], False)
        assert judged(np.exp(waves), waves * (1 + 1.5e-5)) == ([], True)  # A small error needs finer nudges.
        assert judged(np.exp(waves), waves * (1 - 1.5e-5)) == ([], False)


def activities(session, monkeypatch):
    lines = []
    monkeypatch.setattr(session, "log", lines.append)
    return lines


@pytest.mark.parametrize(("ops", "is_tapped"), [("sin,cos", False), ("sin", True)])
def test_only_one_region_of_all_nodes_goes_without_a_tapped_run(check, session, monkeypatch, ops, is_tapped):
    lines = activities(session, monkeypatch)
    report = check(nets.chain("sin", "cos"), ops=ops, route="bind", edges=False)
    assert (report.verdict, report.coverage) == ("equivalent", 1)
    assert any("with inner tensors read" in line for line in lines) == is_tapped


def test_the_outputs_of_another_graph_are_not_taken_for_the_references(session):
    options = Options(backend="default", route=("bind",), edges=False)
    reference = reference_of(session, nets.chain("sin", "cos"), options)
    other = PreparedModel(reference.model.framework, Model("other", nets.chain("sin", "tanh")), options.inputs)
    candidate = MXNetSide(reference.feeds, Setup("bind", "default", ("sin", "cos", "tanh")))
    passes = reference.default_scenario.passes
    for each in passes:
        reference.learn_outputs(each)
    with session.spool() as spool:
        own, wrong = (
            candidate.run(Scenario("data", [each._replace(target=target) for each in passes]), spool, False).value
            for target in (reference.model.target, other.target)
        )
    assert all(map(reference.gives, passes, own))
    assert not any(map(reference.gives, passes, wrong))


def test_routes_with_one_partition_share_six_free_runs(check, session, monkeypatch):
    lines = activities(session, monkeypatch)
    routes = ("bind", "bind-arrays", "symbol", "optimize_for")
    assert check(nets.chain("sin", "cos"), ops="sin", route=routes, edges=False).verdict == "equivalent"
    assert sum(line.endswith("listed ops: pass 1") for line in lines) == 6 + 1  # The last has short passes.
