import pytest

from partcheck.options import CompareOptions, Options
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.verdict import Obligation, verdict_of


@pytest.mark.parametrize(
    ("required", "has_errors", "verdict"),
    [
        ("failed undecided held", True, "different"),
        ("undecided held", True, "error"),
        ("undecided held", False, "inconclusive"),
        ("skipped held", False, "inconclusive"),
        ("", False, "inconclusive"),
        ("held", False, "equivalent"),
    ],
)
def test_a_pass_needs_all_that_is_required_to_hold(required, has_errors, verdict):
    excused = Obligation(check="a", outcome="skipped", required=False)
    obligations = [excused, *(Obligation(check="b", outcome=outcome) for outcome in required.split())]
    assert verdict_of(obligations, has_errors) == verdict


def fault(**fields):
    return Finding(**{"kind": "values", "route": "bind", "message": "", "cause": causes.WRONG_VALUES} | fields)


def test_one_fault_by_two_routes_is_one_occurrence_and_at_two_places_one_defect():
    here, there = fault(nodes=("twin",), places=(1,)), fault(nodes=("twin",), places=(2,))
    again = fault(nodes=("twin",), places=(1,), route="gluon", stage="pass 2")
    assert causes.grouped([here, there, again]) == [[here, again], [there]]
    assert causes.defect(here) == causes.defect(there) != causes.defect(fault(cause=causes.RACE))


def test_options_narrow_to_the_route_and_scenario_of_a_fault():
    options = Options(backend="default", scenario=("all",), grad=True, output_grad="g.npy")
    narrow = Options(backend="default", route=("bind",), ops=("sin",), scenario=("train",))
    assert options.narrowed(fault(scenario="train", ops=("sin",))) == narrow
    assert options.narrowed(fault(scenario="gradients")).output_grad == "g.npy"
    assert options.narrowed(fault()).static
    assert not CompareOptions(expected="y.npy").narrowed(fault()).static
