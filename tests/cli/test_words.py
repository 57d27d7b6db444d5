import pytest

from partcheck.diagnostics.values import _blame
from partcheck.ir.partition import Region
from partcheck.render.terminal import run_rows
from partcheck.results.report import Run


@pytest.mark.parametrize(
    ("scenarios", "text"),
    [
        ([], "names and shapes only"),
        (["data"], "names and shapes; 3 tensors, identical"),
        (["data", "edges", "train"], "names and shapes; 3 tensors, identical; also edge cases, training"),
    ],
)
def test_a_row_says_what_was_checked(scenarios, text):
    assert text in run_rows([Run(route="bind", outcome="equivalent", scenarios=scenarios, tensors_compared=3)])[1]


def test_a_large_region_is_named_with_its_size():
    region = Region(name="big", op="_CachedOp", nodes=tuple(range(400)), values=frozenset())
    assert "lies in region big (400 nodes):" in _blame([f"n{place}" for place in region.nodes], region, [])
