"""The sizes at which an exported file's free axes are checked."""

import pytest

from partcheck.commands.assemble import reference_for
from partcheck.commands.free_axes import free_axes
from partcheck.commands.setups import open_framework
from partcheck.formats.checkpoint import Model
from partcheck.ir.builder import Builder
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options


@pytest.mark.parametrize(("side", "batches"), [(8, [2, 3, 4, 11, 46]), (2048, [2, 3, 4, 11])])
def test_a_batch_that_makes_a_tensor_huge_is_not_tried(session, side, batches):
    b, options = Builder(), Options(free={"data": (0,)})
    graph = b.graph(b.op("_contrib_BilinearResize2D", "up", b.data("data", (1, 1, 4, 4)), height=side, width=side))
    feeds = Feeds(PreparedModel(open_framework(session, options), Model("segmenter", graph), Inputs()))
    sizes = free_axes(reference_for(feeds, options), options).to_prove(feeds, "normal")
    assert [each["data"][0] for each in sizes] == batches
