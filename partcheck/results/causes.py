"""The causes of faults, and when two findings are the same.

Baselines hold these texts, so none is ever reworded. Code that reads a cause asks here, and parses no prose.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

from partcheck.results.finding import Finding

LOST_INPUTS, GAINED_INPUTS = "lost inputs", "gained inputs"
STATES_BECAME_ARGUMENTS = "turned auxiliary states into arguments"
ARGUMENTS_BECAME_STATES = "turned arguments into auxiliary states"
OUTPUT_COUNT = "another number of outputs"
OTHER_OUTPUTS = "other tensors are returned"
INPUT_ORDER = "inputs are matched by DFS position, not by name"

LOST_NODES, DOUBLED_NODES = "nodes were lost", "nodes were doubled"
UNLISTED_OPS = "regions took ops that are not on the list"
CYCLE, REGION_WITHOUT_INPUTS = "a cycle between regions", "a region without inputs"

WRONG_VALUES = "wrong values"
RACE = "wrong values only when the engine runs freely"
OPTIMISED = "wrong values only when fully optimised"
NOT_CONVERTED = "an operator cannot be exported"
RANGE = "a quantised tensor cannot hold its values"
OVERWRITTEN_INPUT = "an input is overwritten"
CHANGED_MEANING = "an operator changed its meaning"
EXPECTED_DIFFERENCE_GONE = "an expected difference is gone"
KNOWN_FAULT_GONE, FEWER_NODES = "a known fault is gone", "the backend takes fewer nodes"

TRAINING_OUTPUTS, TRAINING_STATES = "wrong outputs in training", "wrong auxiliary-state updates"
MISSING_GRADIENTS = "gradients are missing"
#: By the way in which the gradients were asked for.
GRADIENT_CONDITIONS = {
    "write": "",
    "add": " with grad_req add",
    "null": " while the others have grad_req null",
    "again": " in a second step",
    "frozen": " while the weights are frozen",
}

_ERROR, _LONGEST_MESSAGE = "error: ", 120


def wrong_input(aspect: str) -> str:
    return f"wrong input {aspect}s"


def wrong_output(aspect: str) -> str:
    return f"wrong output {aspect}s"


def wrong_values_from(region_op: str) -> str:
    return f"{WRONG_VALUES} from {region_op}"


def wrong_gradients(request: str) -> str:
    return f"wrong gradients{GRADIENT_CONDITIONS[request]}"


def zero_gradients(request: str) -> str:
    return f"gradients are all zeros{GRADIENT_CONDITIONS[request]}"


def failed(kind: str, general_message: str) -> str:
    return _ERROR + general_message[:_LONGEST_MESSAGE] if kind == "error" else f"a {kind}"


def error_words(finding: Finding) -> list[str]:
    """The words of an error's message, but for one that was cut."""
    message = finding.cause.removeprefix(_ERROR)
    words = re.findall("[A-Za-z]+", message)
    return words[:-1] if len(message) >= _LONGEST_MESSAGE else words


def is_silent(finding: Finding) -> bool:
    """A user would get a result, and no warning."""
    return finding.kind not in ("error", "crash", "hang", "structure", "interface")


def is_wrong_output_form(finding: Finding) -> bool:
    return finding.cause in (wrong_output("shape"), wrong_output("dtype"))


def is_wrong_kernel(finding: Finding) -> bool:
    """Wrong values from known nodes. A region that only regroups nodes has no kernel of its own to be wrong."""
    return is_located(finding) and finding.cause != wrong_values_from("_CachedOp")


def is_located(finding: Finding) -> bool:
    """Wrong values from known nodes, which leave the others worth checking."""
    return bool(finding.places) and (
        finding.cause in (WRONG_VALUES, RANGE) or finding.cause.startswith(wrong_values_from(""))
    )


def is_outdated_baseline(finding: Finding) -> bool:
    """Says whether it only tells a strict gate that its baseline is out of date. That is no new fault."""
    return finding.cause in (KNOWN_FAULT_GONE, FEWER_NODES)


def is_race(finding: Finding) -> bool:
    """It may not show in the next run, or show elsewhere."""
    return finding.cause == RACE or finding.runs is not None


def defect(finding: Finding) -> Hashable:
    """The same for findings that have one defect behind them, in whatever model."""
    return finding.kind, finding.cause


def occurrence(finding: Finding) -> Hashable:
    """The same for one defect at one place of one model, by whatever route and in whatever pass."""
    where = () if is_race(finding) else (finding.places, finding.nodes) if finding.nodes else finding.names
    return finding.entry, finding.side, defect(finding), where


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """By occurrence, in the order of their first findings."""
    groups: dict[Hashable, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(occurrence(finding), []).append(finding)
    return list(groups.values())


def by_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Groups them by occurrence, and joins the occurrences of one defect in nodes of the same operators."""
    groups: dict[Hashable, list[Finding]] = {}
    for first, *others in grouped(findings):
        ops = tuple(node.op for node in first.guilty)
        key = (first.entry, first.side, defect(first), first.scenario, ops) if ops else occurrence(first)
        groups.setdefault(key, []).extend([first, *others])
    return list(groups.values())


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    return [group[0] for group in grouped(findings)]


def same_defect_among(findings: Iterable[Finding], finding: Finding) -> Finding | None:
    return next((other for other in findings if defect(other) == defect(finding)), None)
