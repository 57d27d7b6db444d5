import pytest

from partcheck.options import CompareOptions, Options
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.verdict import entry_outcome, verdict_of


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        ("faults errors doubts proved", "different"),
        ("errors doubts proved", "error"),
        ("doubts proved", "inconclusive"),
        ("", "inconclusive"),
        ("proved", "equivalent"),
    ],
)
def test_a_pass_needs_a_proof_and_nothing_against_it(given, verdict):
    assert verdict_of(**{key: key in given for key in ("faults", "errors", "doubts", "proved")}) == verdict


@pytest.mark.parametrize(
    ("given", "outcome"),
    [
        ("known", "known"),
        ("known new", "different"),
        ("known doubts", "inconclusive"),
        ("doubts unchanged", "unchanged"),
    ],
)
def test_a_known_fault_excuses_nothing_but_itself(given, outcome):
    keys = ("new", "known", "doubts", "proved", "errors", "unchanged")
    assert entry_outcome(**{key: key in given.split() for key in keys}) == outcome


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
