"""The control excuses a candidate only for the very same failure."""

from dataclasses import replace

import nets
import pytest

from partcheck.engine.control import weigh_failures
from partcheck.errors import PartcheckError
from partcheck.ir.builder import Builder
from partcheck.runtime.failure import Failure

GRAPH = nets.chain("sin")
SHAPE_ERROR = Failure("error", "pass 1", "Error in operator sin0: Shape inconsistent, (2, 3) vs (3, 2)", 2)
SEGFAULT = Failure("crash", "pass 1", "killed by SIGSEGV", 2)


@pytest.mark.parametrize(
    ("failure", "control", "findings", "doubts"),
    [
        (SHAPE_ERROR, None, 1, 0),
        (SHAPE_ERROR, SHAPE_ERROR, 0, 0),
        (SHAPE_ERROR, replace(SHAPE_ERROR, line="Shape inconsistent, (4, 4) vs (1, 1)"), 0, 0),
        (replace(SHAPE_ERROR, stage="partition", progress=1), SHAPE_ERROR, 0, 0),
        (SEGFAULT, SEGFAULT, 0, 0),
        (SEGFAULT, SHAPE_ERROR, 1, 0),
        (SHAPE_ERROR, replace(SHAPE_ERROR, stage="pass 2", progress=3), 1, 0),
        (SEGFAULT, replace(SEGFAULT, stage="pass 2", progress=3), 1, 0),
        (SHAPE_ERROR, replace(SHAPE_ERROR, line="not implemented"), 0, 1),
        (SEGFAULT, replace(SEGFAULT, stage="bind", progress=1), 0, 1),
    ],
)
def test_only_the_same_failure_is_excused(failure, control, findings, doubts):
    result = weigh_failures(GRAPH, failure, control)
    assert (len(result.findings), len(result.doubts)) == (findings, doubts)


def test_a_model_that_fails_alike_on_both_sides_is_an_error_and_no_fault(contrast, save):
    b = Builder()
    model = save(b.graph(b.op("FullyConnected", "dense", b.data("data", (2, 4), "int32"), num_hidden=3)))
    with pytest.raises(PartcheckError, match="even unpartitioned"):
        contrast(model, model)
