from math import inf, nan

import nets
import pytest

from partcheck.gate.baseline import Baseline, Known, accepted, read_baseline, write_baseline
from partcheck.gate.entry import entry_of, gone_faults, new_faults
from partcheck.gate.file import Check
from partcheck.options import Options
from partcheck.parallel.workplace import PackedFiles
from partcheck.results.causes import RACE
from partcheck.results.finding import Finding
from partcheck.results.report import Report


def wrong(error, *nodes, cause="wrong values"):
    nodes = nodes or ("conv",)
    return Finding(kind="values", route="bind", scenario="data", nodes=nodes, message="", cause=cause, error=error)


def known_from(*findings):
    return accepted([Report(findings=list(findings))], Known())


@pytest.mark.parametrize(
    ("before", "now", "passes"),
    [
        (2e-4, 6e-4, True),
        (2e-4, 1e-5, True),
        (2e-4, 1e-3, False),
        (0.6, inf, False),
        (0.6, nan, False),
        (inf, inf, True),
        (nan, 0.6, True),
        (None, 0.6, True),
        (0.0, 0.6, True),
        (0.6, None, True),
    ],
)
def test_a_fault_has_grown_only_well_past_a_stored_size(tmp_path, before, now, passes):
    write_baseline(tmp_path / "b.json", Baseline(entries={"e": known_from(wrong(before))}))
    known = read_baseline(tmp_path / "b.json").of("e")
    assert known.covers(wrong(now)) == passes
    assert gone_faults([Report(findings=[wrong(now)])], known) == []


def test_a_large_fault_does_not_shelter_a_small_one():
    known = known_from(wrong(0.6, "large"), wrong(2e-4, "small", "relu"))
    assert [known.covers(wrong(0.6, *nodes)) for nodes in (["large"], ["small", "relu"], ["small"])] == [1, 0, 0]


def test_a_race_never_grows_and_does_not_shelter_a_steady_fault():
    known = known_from(wrong(2e-4, cause=RACE), wrong(2e-4))
    small, large = (Report(findings=[wrong(0.6, cause=RACE), wrong(error)]) for error in (2e-4, 0.6))
    assert (new_faults([large, small], known), new_faults([large] * 3, known)) == ([], [wrong(0.6)])


@pytest.mark.parametrize(("number", "passes"), [(1, True), (2, False)])
def test_a_stored_baseline_holds_a_fault_to_its_size_since_format_2(number, passes):
    (known,) = read_baseline(nets.ROOT / "tests" / "stored" / f"baseline-{number}.json").entries.values()
    assert (known.covers(wrong(2e-4)), known.covers(wrong(0.6))) == (True, passes)


def test_an_infinite_error_reaches_the_gate():
    report = Report(findings=[wrong(inf)])
    assert PackedFiles().at_home(None, report) == report


def test_a_large_known_error_does_not_shelter_a_result_of_zeros():
    known = known_from(wrong(0.3, "conv"))
    assert (known.covers(wrong(0.5, "conv")), known.covers(wrong(1, "conv"))) == (True, False)


def test_a_fault_is_gone_from_one_place_though_its_cause_remains_at_another():
    both = [wrong(0.1, "conv"), wrong(0.1, "norm")]
    known = known_from(*both)
    assert [len(gone_faults([Report(findings=shown)], known)) for shown in (both, both[:1])] == [0, 1]


def test_a_baseline_without_sizes_says_so():
    report, check = Report(verdict="different", findings=[wrong(0.1, "conv")]), Check("m", "m", None, Options(), "m")
    known = known_from(*report.findings)
    assert not any("could grow" in note for note in entry_of(check, [report], known).notes)
    known.faults[0].sizes = []
    assert any("could grow" in note for note in entry_of(check, [report], known).notes)
