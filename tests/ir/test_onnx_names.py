"""The ONNX names of an MXNet graph's tensors."""

from hypothesis import given
from hypothesis import strategies as st

from partcheck.ir.builder import Builder
from partcheck.ir.graph import Tensor
from partcheck.ir.onnx_graph import spellings


@given(st.lists(st.tuples(st.sampled_from(["", "n", "n0", "n1", "n10", "data"]), st.integers(1, 12)), min_size=1))
def test_no_two_tensors_share_a_name_however_the_nodes_are_called(nodes):
    b = Builder()
    last, tensors = b.var("data"), []
    for name, outputs in nodes:
        last = b.op("SliceChannel", name, last, num_outputs=outputs)
        tensors += [Tensor(last.node, output) for output in range(outputs)]
    names = [name for known in spellings(b.graph(last), tensors).values() for name in known]
    assert len({"", "data", *names}) == len(names) + 2
