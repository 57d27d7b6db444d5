"""What users stored with a release keeps its meaning: baselines hold the text of causes, and programs read reports."""

import json
from dataclasses import replace

import msgspec
import nets
import pytest

from partcheck.diagnostics.failures import failure_finding
from partcheck.diagnostics.gradients import check_training, missing_gradients
from partcheck.diagnostics.interface import check_interface
from partcheck.diagnostics.quantised import check_ranges
from partcheck.diagnostics.shapes import check_shapes
from partcheck.diagnostics.structure import check_structure, explain_failure
from partcheck.diagnostics.values import check_inputs_kept, check_untapped, check_values, mixup_finding
from partcheck.ir.blob import Spec
from partcheck.ir.graph import Tensor
from partcheck.ir.partition import Partition, Region
from partcheck.numerics.judgement import Judgement, Status, Worst
from partcheck.protocol.facts import Bound, Comparison, Quantity, Signature, Specs, TrainingJudged
from partcheck.results import causes
from partcheck.runtime.failure import Failure

STORED = nets.ROOT / "tests" / "stored"
GRAPH = nets.chain("sin", "cos")
WRONG = Judgement(Status.WRONG)


def static_findings():
    for bound in (
        Bound(arguments=["other"], output_count=2),
        Bound(arguments=[], aux=["data"], output_count=1),
    ):
        yield from check_interface(GRAPH, (), bound, ())
    yield from check_interface(GRAPH, ["data"], Bound(arguments=["data"], output_count=1), ())
    right, wrong = Spec((2,), "float32"), Spec((3,), "int8")
    signature = Signature({"data": right}, {GRAPH.heads[0]: right}, {}, {})
    for specs in (Specs([("data", wrong)], []), Specs([], [wrong])):
        yield from check_shapes(GRAPH, signature, Bound(inferred=specs), ())
    yield from check_structure(GRAPH, Partition((Region("r", "op", (1,), frozenset()),), (2,), (1,), True, ()), ())
    for line in ("loop in the graph", "no inputs in computation graph"):
        yield explain_failure(GRAPH, Bound(), (), line)


def dynamic_findings():
    comparisons = [Comparison(Tensor(2), 0, WRONG, (2,))]
    for regions in ((), [Region("r", "_sg_mkldnn_conv", (2,), frozenset())]):
        yield from check_values(GRAPH, regions, comparisons)
    yield from check_untapped(GRAPH, comparisons)
    yield from check_inputs_kept(GRAPH, comparisons, ())
    yield mixup_finding({}, [])
    error = Failure("error", "bind", "Error in operator sin0: Check failed: cos1 'x' has (2, 3) (1 vs. 2) at dim3")
    for kind in ("error", "crash", "hang"):
        yield failure_finding(GRAPH, replace(error, kind=kind))
    for quantity in (Quantity("output", "0"), Quantity("aux", "mean")):
        yield from check_training(GRAPH, TrainingJudged({quantity: WRONG}, True))
    for request in ("write", "add", "null"):
        wrong = {Quantity("gradient", "data", request): WRONG}
        for zeros in (frozenset(), frozenset(wrong)):
            yield from check_training(GRAPH, TrainingJudged(wrong, True, zeros=zeros))
    yield missing_gradients(("data",))
    yield from check_ranges(GRAPH, [Comparison(Tensor(2), None, WRONG._replace(worst=Worst((0,), 0, -1, 1, 1)), (2,))])


def test_no_released_cause_is_reworded():
    texts = [finding.cause for finding in (*static_findings(), *dynamic_findings())]
    texts += [causes.CHANGED_MEANING, causes.EXPECTED_DIFFERENCE_GONE]
    texts += [causes.OTHER_OUTPUTS, causes.OPTIMISED, causes.NOT_CONVERTED]
    assert texts == (STORED / "causes-1.txt").read_text().splitlines()


def holds(stored, today):
    """Keys may be added."""
    if isinstance(stored, dict):
        return all(key in today and holds(value, today[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(today) and all(map(holds, stored, today))
    return type(today) is type(stored) if stored == "…" or isinstance(stored, float) else stored == today


@pytest.mark.parametrize(
    ("name", "graph", "options"),
    [
        ("values", nets.convnet(axis=2), {"backend": "MKLDNN", "shape": nets.PICTURE}),
        ("structure", nets.crossed(), {"ops": "cos,elemwise_mul", "shape": {"x": (2, 3), "y": (2, 3)}}),
        ("unchanged", nets.chain("sin"), {"backend": "MKLDNN", "shape": {"data": (2, 3)}}),
    ],
)
def test_a_report_keeps_what_format_1_had(check, name, graph, options):
    """The stored reports have … for prose and paths. Of a measured number, only the type is held."""
    today = json.loads(msgspec.json.encode(check(graph, route="bind", edges=False, **options)))
    assert holds(json.loads((STORED / f"report-1-{name}.json").read_text()), today)
